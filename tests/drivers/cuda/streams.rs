//! The kinds of stream, under any current context.

use std::sync::Arc;
use std::thread;

use cudarc::driver::{CudaContext, result, sys};
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{EventPool, Status};

use crate::support::Rig;
use crate::support::checks::{RigExt, assert_error};
use crate::support::gpu::Gpu;
use crate::{block_on, timing_pool};

fn current_context() -> Option<sys::CUcontext> {
    result::ctx::get_current().unwrap()
}

#[test]
fn availability_agrees_with_cudarc_and_never_panics() {
    // cudarc panics when there is no driver.
    let opens = std::panic::catch_unwind(|| CudaContext::new(0).is_ok()).unwrap_or(false);
    assert_eq!(Cuda::is_available(), opens);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn every_kind_of_stream_works_under_any_current_context() {
    let gpu = &Gpu::new();
    let (owned, other) = (gpu.stream(), gpu.second_context());
    // SAFETY: `owned` outlives it.
    let borrowed = unsafe { gpu.context.wrap_borrowed_stream(owned.cu_stream()) };
    let streams =
        [gpu.context.default_stream(), gpu.context.per_thread_stream(), gpu.stream(), borrowed];
    let backend = gpu.backend();
    for context in [None, Some(other), Some(&gpu.context)] {
        let run = || {
            context.inspect(|context| context.bind_to_thread().unwrap());
            let pool = EventPool::builder(backend.clone()).timing(true).build().unwrap();
            for stream in &streams {
                let mut timer = pool.timer().unwrap();
                timer.start(stream).unwrap();
                streams.iter().for_each(|then| pool.order(stream, then).unwrap());
                timer.stop(stream).unwrap();
                timer.elapsed().unwrap();
            }
            assert!(pool.timeline(streams[0].clone()).unwrap().is_idle().is_ok());
            pool.close().unwrap();
            assert_eq!(current_context(), context.map(|context| context.cu_ctx()));
        };
        thread::scope(|scope| scope.spawn(run).join().unwrap());
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_default_stream_is_the_right_contexts_under_another() {
    let gpu = &Gpu::new();
    let (pool, stream, other) = (gpu.pool(), gpu.context.default_stream(), gpu.second_context());
    let gate = gpu.shut(&stream);
    other.bind_to_thread().unwrap();
    let event = pool.record(&stream).unwrap();
    assert_eq!(event.status().unwrap(), Status::Pending);
    gate.open();
    event.synchronize().unwrap();
    assert_error!(pool.record(&other.default_stream()), WrongContext);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn stream_ids_follow_streams_rather_than_handles() {
    let gpu = &Gpu::new();
    let pool = gpu.pool();
    let id = |stream| pool.record(stream).unwrap().stream_id().unwrap();
    let (default, again, per_thread) = (
        gpu.context.default_stream(),
        gpu.context.default_stream(),
        gpu.context.per_thread_stream(),
    );
    assert_eq!(id(&default), id(&again));
    assert_eq!(id(&per_thread), id(&per_thread));
    assert_ne!(id(&per_thread), id(&default));
    assert_ne!(
        id(&per_thread),
        thread::scope(|scope| scope.spawn(|| id(&per_thread)).join().unwrap())
    );
    let foreign = EventPool::new(Cuda::new(gpu.second_context().clone())).unwrap();
    assert_ne!(
        foreign.record(&gpu.second_context().default_stream()).unwrap().stream_id(),
        Some(id(&default))
    );
    assert_error!(pool.timeline(per_thread.clone()), Unsupported);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_destroyed_stream_with_work_left_holds_back_no_successor() {
    let gpu = &Gpu::new();
    let (pool, reactor) = (gpu.pool(), gpu_event_pool::Reactor::new().unwrap());
    // With no stream left, cudarc would synchronize the context when it makes the next.
    let (stream, _bystander) = (gpu.stream(), gpu.stream());
    let _gate = gpu.shut(&stream);
    let stuck = Arc::new(pool.record(&stream).unwrap());
    let _waiting = reactor.wait(stuck.clone());
    drop(stream);
    // The driver gives this stream the old one's handle.
    let successor = pool.record(&gpu.stream()).unwrap();
    block_on(reactor.wait(successor)).unwrap();
    assert_eq!(stuck.status().unwrap(), Status::Pending);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_users_stored_error_is_left_for_the_user() {
    let gpu = &Gpu::new();
    let stream = gpu.context.default_stream();
    let stored = Err::<(), _>(result::DriverError(sys::CUresult::CUDA_ERROR_INVALID_VALUE));
    gpu.context.record_err(stored);
    gpu.pool().record(&stream).unwrap().synchronize().unwrap();
    assert_eq!(gpu.context.check_err(), stored);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_lease_seen_complete_asks_the_driver_no_more() {
    let gpu = &Gpu::new();
    let (pool, stream) = (timing_pool(gpu, 1), gpu.stream());
    let event = pool.record(&stream).unwrap();
    event.synchronize().unwrap();
    let _gate = gpu.shut(&stream);
    // SAFETY: both are alive. From here the driver would say "pending".
    unsafe { result::event::record(event.raw(), stream.cu_stream()) }.unwrap();
    assert_eq!(event.status().unwrap(), Status::Complete);
}
