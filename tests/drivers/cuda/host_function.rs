//! Last handles dropped inside `cuLaunchHostFunc`, where driver calls are forbidden.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use cudarc::driver::{CudaStream, sys};
use gpu_event_pool::cuda::EventFence;
use gpu_event_pool::cuda_raw::{Pools, RawCuda, RawStream, in_host_function};
use gpu_event_pool::{EventPool, Recycler, Tracked};

use crate::settle;
use crate::support::Rig;
use crate::support::deadline::PATIENCE;
use crate::support::gpu::Gpu;

const CLEANUP_THREAD: &str = "gpu-event-cleanup";

/// Reports the name of the thread that drops it.
struct Reporter(Sender<String>);

struct Report(Receiver<String>);

fn reporter() -> (Reporter, Report) {
    let (sender, receiver) = mpsc::channel();
    (Reporter(sender), Report(receiver))
}

impl Drop for Reporter {
    fn drop(&mut self) {
        let _ = self.0.send(thread::current().name().unwrap_or_default().to_owned());
    }
}

impl Report {
    #[track_caller]
    fn thread(self) -> String {
        self.0.recv_timeout(PATIENCE).expect("it was never dropped")
    }
}

pub type Handles = Box<dyn Send>;

pub fn drop_in_host_function(stream: &CudaStream, handles: Handles) {
    unsafe extern "C" fn run(data: *mut c_void) {
        // SAFETY: this is the box from below, and the driver calls us once.
        in_host_function(|| drop(unsafe { Box::from_raw(data.cast::<Handles>()) }));
    }
    let data = Box::into_raw(Box::new(handles)).cast();
    // SAFETY: the stream is alive, and `run` makes no driver call.
    unsafe { sys::cuLaunchHostFunc(stream.cu_stream(), Some(run), data) }.result().unwrap();
}

/// `make` gives the last users of a pool and of a value. Both must end on the cleanup thread.
#[track_caller]
fn assert_handed_on(make: impl FnOnce(EventPool<RawCuda>, Arc<RawStream>, Reporter) -> Handles) {
    let gpu = &Gpu::new();
    let (stream, (owner, owner_report), (value, value_report)) =
        (gpu.stream(), reporter(), reporter());
    // SAFETY: the context and the stream outlive the cleanup.
    let (backend, raw_stream) = unsafe {
        let backend = RawCuda::with_owner(gpu.context.cu_ctx().cast(), owner).unwrap();
        let raw_stream = RawStream::new(stream.cu_stream().cast()).unwrap();
        (backend, Arc::new(raw_stream))
    };
    let pool = EventPool::new(backend).unwrap();
    let gate = gpu.shut(&stream);
    drop_in_host_function(&stream, make(pool, raw_stream, value));
    gate.open();
    assert_eq!([owner_report.thread(), value_report.thread()], [CLEANUP_THREAD; 2]);
    settle();
    stream.synchronize().unwrap();
}

/// A pool whose teardown drops `value` too.
fn holding(pool: EventPool<RawCuda>, value: Reporter) -> EventPool<RawCuda> {
    let backend = pool.backend().clone();
    // SAFETY: the old back end keeps the context alive.
    EventPool::new(unsafe { RawCuda::with_owner(backend.context(), (backend, value)) }.unwrap())
        .unwrap()
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_pool_a_lease_or_a_mark() {
    assert_handed_on(|pool, _, value| Box::new(holding(pool, value)));
    assert_handed_on(|pool, stream, value| Box::new(holding(pool, value).record(&stream).unwrap()));
    assert_handed_on(|pool, stream, value| {
        Box::new(holding(pool, value).lazy_timeline(stream).unwrap().mark().unwrap())
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_back_end_a_stream_or_a_set_of_pools() {
    assert_handed_on(|pool, stream, value| {
        // SAFETY: the stream outlives the cleanup.
        let stream = unsafe { pool.backend().stream_with_owner(stream.raw(), value) }.unwrap();
        Box::new((pool.backend().clone(), stream))
    });
    assert_handed_on(|pool, _, value| {
        let pools = Pools::new();
        drop(pools.acquire(holding(pool, value).backend()).unwrap());
        Box::new(pools)
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_timeline_with_a_kept_value() {
    for make in [EventPool::timeline, EventPool::lazy_timeline] {
        assert_handed_on(|pool, stream, value| {
            let timeline = make(&pool, stream).unwrap();
            timeline.keep_until_done(value).unwrap();
            Box::new(timeline)
        });
    }
}

/// A recycler that can make `value`, and nothing else.
fn recycler_of(value: Reporter) -> Recycler<Reporter> {
    let value = std::sync::Mutex::new(Some(value));
    Recycler::new(1, move || Ok(value.lock().unwrap().take().unwrap()))
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_recycler_with_a_released_value() {
    assert_handed_on(|pool, stream, value| {
        let recycler = recycler_of(value);
        recycler.take().unwrap().release_after(pool.record(&stream).unwrap());
        Box::new(recycler)
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_wrapped_cudarc_event() {
    let gpu = &Gpu::new();
    let stream = gpu.stream();
    let users = Arc::strong_count(&gpu.context);
    drop_in_host_function(&stream, Box::new(EventFence::new(stream.record_event(None).unwrap())));
    stream.synchronize().unwrap();
    settle();
    assert_eq!(Arc::strong_count(&gpu.context), users);
    // cudarc stores the error that a destroy inside the host function would have met.
    gpu.context.check_err().unwrap();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_lent_or_tracked_value() {
    assert_handed_on(|pool, stream, value| {
        let mut lent = recycler_of(value).take().unwrap();
        lent.used_on(&pool.lazy_timeline(stream).unwrap());
        Box::new(lent)
    });
    for is_timeline_first in [true, false] {
        assert_handed_on(|pool, stream, value| {
            let timeline = pool.lazy_timeline(stream).unwrap();
            let value = Tracked::new(value, &timeline);
            if is_timeline_first {
                Box::new((timeline, value))
            } else {
                Box::new((value, timeline))
            }
        });
    }
}
