//! Driver calls that block do not hold up those that promise an answer.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use gpu_event_pool::cuda::EventFence;
use gpu_event_pool::cuda_raw::RawCuda;
use gpu_event_pool::{EventPool, Fence, Reactor};

use crate::support::checks::{GLANCE, RigExt};
use crate::support::deadline::PATIENCE;
use crate::support::gpu::Gpu;
use crate::support::{RawCudaRig, Rig};
use crate::{block_on, both_timelines, eventually, settle};

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_timeline_with_a_pending_mark_answers_while_a_launch_queue_is_full() {
    /// Far more than a stream queues.
    const LAUNCHES: usize = 20_000;
    let gpu = &Gpu::new();
    for timeline in both_timelines(gpu) {
        let (stream, launched) = (timeline.stream(), AtomicUsize::new(0));
        let gate = gpu.shut(stream);
        let mark = timeline.mark().unwrap();
        timeline.flush().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..LAUNCHES {
                    gpu.empty(stream);
                    launched.fetch_add(1, SeqCst);
                }
            });
            let mut blocked_at = 0;
            eventually(|| {
                blocked_at = launched.load(SeqCst);
                thread::sleep(GLANCE);
                blocked_at > 0 && launched.load(SeqCst) == blocked_at
            });
            // A call that blocked would return only after the gate had given way.
            assert!(!timeline.is_idle().unwrap());
            timeline.poll().unwrap();
            assert!(!mark.is_complete().unwrap());
            assert!(launched.load(SeqCst) < LAUNCHES && !mark.wait_timeout(GLANCE).unwrap());
            gate.open();
        });
        stream.synchronize().unwrap();
        assert!(timeline.is_idle().unwrap());
    }
}

/// Stands for a context whose destruction lasts until the test ends it.
struct SlowOwner {
    has_begun: mpsc::Sender<()>,
    may_end: Mutex<mpsc::Receiver<()>>,
}

impl Drop for SlowOwner {
    fn drop(&mut self) {
        let _ = self.has_begun.send(());
        let _ = self.may_end.lock().unwrap().recv();
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_lease_or_mark_that_is_a_contexts_last_owner_does_not_hold_up_the_reactor() {
    let rig = &RawCudaRig::new();
    let ([stream, other], bystanders, reactor) =
        (rig.streams(), rig.pool(), Reactor::new().unwrap());
    for as_mark in [false, true] {
        let ((has_begun, begun), (end, may_end)) = (mpsc::channel(), mpsc::channel());
        let owner = SlowOwner { has_begun, may_end: Mutex::new(may_end) };
        // SAFETY: the rig's context outlives the cleanup.
        let backend = unsafe { RawCuda::with_owner(rig.backend().context(), owner) }.unwrap();
        let pool = EventPool::new(backend).unwrap();
        let gate = rig.shut(&stream);
        let fence: Arc<dyn Fence> = match as_mark {
            true => Arc::new(pool.timeline(stream.clone()).unwrap().mark().unwrap()),
            false => Arc::new(pool.record(&stream).unwrap()),
        };
        drop(pool);
        let future = reactor.wait(fence);
        gate.open();
        begun.recv_timeout(PATIENCE).unwrap();
        block_on(future).unwrap();
        block_on(reactor.wait(bystanders.record(&other).unwrap())).unwrap();
        drop::<mpsc::Sender<()>>(end);
    }
    drop(reactor);
    settle();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_reactor_leaves_the_drop_of_a_cudarc_event_to_the_cleanup_thread() {
    let gpu = &Gpu::new();
    let (stream, pool, reactor) = (gpu.stream(), gpu.pool(), Reactor::new().unwrap());
    // The cleanup thread is kept busy, so an event that survives the reactor was handed to it.
    let ((has_begun, begun), (end, may_end)) = (mpsc::channel(), mpsc::channel::<()>());
    let timeline = pool.timeline(stream.clone()).unwrap();
    let gate = gpu.shut(&stream);
    timeline.keep_until_done(SlowOwner { has_begun, may_end: Mutex::new(may_end) }).unwrap();
    gpu_event_pool::cuda::in_host_function(|| drop(timeline));
    gate.open();
    begun.recv_timeout(PATIENCE).unwrap();

    let gate = gpu.shut(&stream);
    let event = Arc::new(stream.record_event(None).unwrap());
    let (is_alive, future) = (Arc::downgrade(&event), reactor.wait(EventFence::new(event)));
    gate.open();
    block_on(future).unwrap();
    block_on(reactor.wait(pool.record(&stream).unwrap())).unwrap();
    assert_eq!(is_alive.strong_count(), 1);
    drop(end);
    eventually(|| is_alive.strong_count() == 0);
}
