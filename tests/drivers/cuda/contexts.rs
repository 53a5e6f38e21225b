//! Primary contexts that are reset, and green contexts.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::{CudaContext, result, sys};
use gpu_event_pool::cuda::{self, Cuda};
use gpu_event_pool::cuda_raw::{self, RawCuda};
use gpu_event_pool::{Backend, Error, EventPool};

use crate::support::checks::{RigExt, assert_error, on_threads};
use crate::support::gpu::{Gpu, driver_function};
use crate::support::subprocess::in_own_process;
use crate::support::{RawCudaRig, Rig};
use crate::{capture, through_reactor};

/// Destroys everything in the primary context. The handle stays valid.
fn reset(context: &CudaContext) {
    // SAFETY: the callers have the process to themselves, and keep no stream or memory of cudarc's.
    unsafe { sys::cuDevicePrimaryCtxReset_v2(context.cu_device()) }.result().unwrap();
}

#[track_caller]
fn assert_destroyed<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    assert!(matches!(outcome, Err(Error::Driver { code: 709, .. })), "{outcome:?}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn static_pools_work_again_after_each_reset() {
    static POOLS: cuda::Pools = cuda::Pools::new();
    static RAW_POOLS: cuda_raw::Pools = cuda_raw::Pools::new();
    in_own_process(|| {
        let first = CudaContext::new(0).unwrap();
        for round in 0..4 {
            let context = CudaContext::new(0).unwrap();
            // SAFETY: `first` keeps the context, and nothing is in use during a reset.
            let raw = unsafe { cuda_raw::RawStream::new(ptr::null_mut()) }.unwrap();
            let through_old_handle =
                || POOLS.record(&first.default_stream()).unwrap().synchronize();
            let through_new_handle = || {
                let mut event = POOLS.acquire(&context).unwrap();
                event.record(&context.new_stream().unwrap()).and_then(|()| event.synchronize())
            };
            // Either may be the first to meet the reset.
            if round % 2 == 0 {
                through_old_handle().unwrap();
            }
            for _ in 0..3 {
                through_new_handle().and_then(|()| through_old_handle()).unwrap();
                RAW_POOLS.record(&raw).unwrap().synchronize().unwrap();
            }
            on_threads(2, |_| through_new_handle().unwrap());
            through_old_handle().unwrap();
            reset(&context);
            assert_destroyed(POOLS.record(&context.default_stream()));
            assert_destroyed(RAW_POOLS.record(&raw));
        }
        POOLS.remove(&first).unwrap().close().unwrap();
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn events_from_before_a_reset_never_reach_the_driver() {
    in_own_process(|| {
        let timing = |context: &Arc<CudaContext>| {
            EventPool::builder(Cuda::new(context.clone())).timing(true).build().unwrap()
        };
        let context = CudaContext::new(0).unwrap();
        let (old_pool, closed_at_once, stream) =
            (timing(&context), timing(&context), context.default_stream());
        let [mut old, seen] = [(); 2].map(|()| old_pool.record(&stream).unwrap());
        let timeline = old_pool.timeline(stream.clone()).unwrap();
        let mark = timeline.mark().unwrap();
        seen.synchronize().unwrap();
        let before = old_pool.backend().stream_info(&stream).unwrap();
        context.synchronize().unwrap();
        reset(&context);
        closed_at_once.close().unwrap();

        // Its events take the addresses of the old ones.
        let new_pool = timing(&CudaContext::new(0).unwrap());
        let new: Vec<_> = (0..256).map(|_| new_pool.record(&stream).unwrap()).collect();
        let after = new_pool.backend().stream_info(&stream).unwrap();
        assert_ne!((before.id, before.generation), (after.id, after.generation));
        assert_destroyed(old.is_complete());
        assert_destroyed(old.synchronize());
        assert_destroyed(old.enqueue_wait(&stream));
        assert_destroyed(through_reactor(mark));
        assert_destroyed(timeline.mark());
        assert_destroyed(seen.elapsed_since(&seen));
        assert_error!(new[0].elapsed_since(&seen), WrongContext);
        assert!(seen.elapsed_since(&new[0]).is_err());
        assert_destroyed(old.record(&stream));
        assert_destroyed(old_pool.acquire_many(200));
        drop((old, seen, timeline));
        crate::settle();
        old_pool.trim().unwrap();
        old_pool.close().unwrap();
        new.iter().for_each(|event| _ = event.elapsed_since(&new[0]).unwrap());
        drop(new);
        new_pool.close().unwrap();
    });
}

fn green_context(gpu: &Gpu) -> sys::CUcontext {
    green_context_and_stream(gpu).0
}

/// A green context with a few of the device's multiprocessors, and a stream made by the call that
/// only green contexts have. Neither is ever destroyed.
fn green_context_and_stream(gpu: &Gpu) -> (sys::CUcontext, sys::CUstream) {
    /// Room for a `CUdevResource`, whose layout depends on the CUDA version.
    type Resource = [u64; 64];
    type Handle = *mut c_void;
    const MULTIPROCESSORS: c_uint = 1;
    const WITH_DEFAULT_STREAM: c_uint = 1;
    const NON_BLOCKING: c_uint = 1;
    macro_rules! call {
        ($name:literal $(, $argument:expr => $type:ty)*) => {{
            let function = driver_function::<unsafe extern "system" fn($($type),*) -> c_uint>($name);
            assert_eq!(function($($argument),*), 0, $name);
        }};
    }
    let (device, mut groups) = (gpu.context.cu_device(), 1);
    let [mut whole, mut part, mut rest]: [Resource; 3] = [[0; 64]; 3];
    let [mut description, mut green, mut context, mut stream] = [ptr::null_mut(); 4];
    // SAFETY: the types follow `cuda.h`, and the outputs are ours.
    unsafe {
        call!("cuDeviceGetDevResource", device => c_int, &mut whole => *mut Resource, MULTIPROCESSORS => c_uint);
        call!(
            "cuDevSmResourceSplitByCount", &mut part => *mut Resource, &mut groups => *mut c_uint,
            &whole => *const Resource, &mut rest => *mut Resource, 0 => c_uint, 16 => c_uint
        );
        call!("cuDevResourceGenerateDesc", &mut description => *mut Handle, &part => *const Resource, 1 => c_uint);
        call!(
            "cuGreenCtxCreate", &mut green => *mut Handle, description => Handle, device => c_int,
            WITH_DEFAULT_STREAM => c_uint
        );
        call!("cuCtxFromGreenCtx", &mut context => *mut Handle, green => Handle);
        call!("cuGreenCtxStreamCreate", &mut stream => *mut Handle, green => Handle, NON_BLOCKING => c_uint, 0 => c_int);
    }
    (context.cast(), stream.cast())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_green_contexts_own_stream_can_be_wrapped_even_in_a_capture() {
    in_own_process(|| {
        let rig = &RawCudaRig::new();
        let (context, handle) = green_context_and_stream(&rig.0);
        // SAFETY: the context and the stream last as long as the process.
        let wrap = || unsafe { cuda_raw::RawStream::new(handle.cast()) }.unwrap();
        assert_eq!(wrap().backend().context(), context.cast());
        cuda_raw::Pools::new().record(&wrap()).unwrap().synchronize().unwrap();
        // SAFETY: as above.
        let through_primary = unsafe { rig.backend().stream(handle.cast()) }.unwrap();
        rig.pool().record(&through_primary).unwrap().synchronize().unwrap();

        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        // SAFETY: as above.
        unsafe { result::stream::begin_capture(handle, mode) }.unwrap();
        assert_eq!(wrap().backend().context(), context.cast());
        // SAFETY: as above.
        unsafe { result::stream::end_capture(handle) }.unwrap();
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn green_contexts_record_and_time_wherever_the_bare_driver_does() {
    in_own_process(|| {
        let rig = &RawCudaRig::new();
        let gpu = &rig.0;
        let contexts = [
            gpu.context.cu_ctx(),
            green_context(gpu),
            green_context(gpu),
            gpu.second_context().cu_ctx(),
        ];
        // SAFETY: the contexts and streams last as long as the process.
        let sides = contexts.map(|context| unsafe {
            result::ctx::set_current(context).unwrap();
            let created = result::stream::create(result::stream::StreamKind::NonBlocking).unwrap();
            let backend = RawCuda::new(context.cast()).unwrap();
            let streams =
                [created.cast(), ptr::null_mut()].map(|handle| backend.stream(handle).unwrap());
            (EventPool::builder(backend).timing(true).build().unwrap(), streams)
        });
        let mut accepted = 0;
        for (pool, own_streams) in &sides {
            let start = pool.record(&own_streams[0]).unwrap();
            start.synchronize().unwrap();
            for (other_pool, streams) in &sides {
                let mut lease = pool.acquire().unwrap();
                // SAFETY: both are alive.
                let bare =
                    unsafe { result::event::record(lease.raw().cast(), streams[0].raw().cast()) };
                let end = other_pool.record(&streams[0]).unwrap();
                if bare.is_ok() {
                    accepted += 1;
                    end.elapsed_since(&start).unwrap();
                    for stream in streams {
                        lease.record(stream).unwrap();
                        lease.elapsed_since(&start).unwrap();
                        let timeline = pool.timeline(stream.clone().into()).unwrap();
                        timeline.mark().unwrap().synchronize().unwrap();
                    }
                } else {
                    assert_error!(end.elapsed_since(&start), WrongContext);
                    streams
                        .iter()
                        .for_each(|stream| assert_error!(lease.record(stream), WrongContext));
                }
            }
        }
        assert_eq!(accepted, 3 * 3 + 1);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn first_meeting_a_green_context_of_cudarcs_spares_a_capture() {
    in_own_process(|| {
        let gpu = &Gpu::new();
        // SAFETY: the context is leaked below, because cudarc would destroy it as an ordinary one.
        let green = unsafe {
            CudaContext::from_raw_context(0, gpu.context.cu_device(), green_context(gpu))
        };
        let green: &Arc<_> = Box::leak(Box::new(green.unwrap()));
        let (pool, green_stream) = (gpu.timing_pool(), green.new_stream().unwrap());
        // This one is a blocking stream, which a question about the default stream would break.
        let capturing = gpu.context.per_thread_stream();
        let start = pool.record(&gpu.stream()).unwrap();
        start.synchronize().unwrap();
        capture(&capturing, || {
            gpu.empty(&capturing);
            pool.record(&green_stream).unwrap().elapsed_since(&start).unwrap();
        });
    });
}
