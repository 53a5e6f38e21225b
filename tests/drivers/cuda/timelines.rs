//! Timelines around graph captures.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{EventPool, Mark, Timeline};

use crate::support::Rig;
use crate::support::checks::{RigExt, Witness, assert_error};
use crate::support::gpu::Gpu;
use crate::{capture, eventually, replay, settle, through_reactor, word};

/// A mark that has no event yet. The timeline's pool holds no other lease.
fn unrecorded_mark(pool: &EventPool<Cuda>, timeline: &Timeline<Cuda>) -> Mark<Cuda> {
    // Quick marks get long batches, so one that leaves the leases as they were soon comes.
    let mut attempts = (0..1000).filter_map(|_| {
        timeline.mark().unwrap().synchronize().unwrap();
        let mark = timeline.mark().unwrap();
        (pool.stats().leased == 0).then_some(mark)
    });
    attempts.next().expect("every mark was recorded")
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn an_unrecorded_lazy_mark_gives_captured_until_the_capture_ends() {
    let gpu = &Gpu::new();
    let (pool, stream, other) = (gpu.pool(), gpu.stream(), gpu.stream());
    let (timeline, one, count) =
        (pool.lazy_timeline(stream.clone()).unwrap(), word(gpu, 1), gpu.word());
    let mark = unrecorded_mark(&pool, &timeline);
    let assert_refused = || {
        for _ in 0..2 {
            assert_error!(mark.is_complete(), Captured);
        }
        assert_error!(mark.synchronize(), Captured);
        assert_error!(mark.wait_timeout(Duration::ZERO), Captured);
        assert_error!(mark.enqueue_wait(&other), Captured);
        assert_error!(through_reactor(mark.clone()), Captured);
        assert_error!(timeline.flush(), Captured);
        assert_error!(timeline.mark(), Captured);
        assert_error!(timeline.poll(), Captured);
        assert_error!(timeline.is_idle(), Captured);
    };
    let graph = capture(&stream, || {
        gpu.add(&stream, count, one);
        assert_refused();
        thread::scope(|scope| scope.spawn(assert_refused).join().unwrap());
    });
    eventually(|| mark.is_complete().unwrap());
    replay(&graph, &stream);
    assert_eq!(count.load(SeqCst), 1);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_flushed_lazy_mark_works_during_a_capture() {
    let gpu = &Gpu::new();
    let (pool, stream, other) = (gpu.pool(), gpu.stream(), gpu.stream());
    let timeline = pool.lazy_timeline(stream.clone()).unwrap();
    let gate = gpu.shut(&stream);
    let marks: Vec<_> = (0..50).map(|_| timeline.mark().unwrap()).collect();
    timeline.flush().unwrap();
    capture(&stream, || {
        gpu.empty(&stream);
        timeline.flush().unwrap();
        assert!(marks.iter().all(|mark| !mark.is_complete().unwrap()));
        marks[49].enqueue_wait(&other).unwrap();
        gate.open();
        through_reactor(marks[49].clone()).unwrap();
        assert!(marks.iter().all(|mark| mark.is_complete().unwrap()));
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_lazy_timeline_dropped_in_a_capture_frees_its_values_and_resolves_its_marks_afterwards() {
    let gpu = &Gpu::new();
    let (pool, stream, witness) = (gpu.pool(), gpu.stream(), Witness::default());
    let timeline = pool.lazy_timeline(stream.clone()).unwrap();
    let mark = unrecorded_mark(&pool, &timeline);
    timeline.keep_until_done(witness.value()).unwrap();
    capture(&stream, || {
        gpu.empty(&stream);
        drop(timeline);
        thread::sleep(Duration::from_millis(50));
    });
    settle();
    assert_eq!(witness.alive(), 0);
    mark.synchronize().unwrap();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_value_kept_on_the_default_stream_during_another_threads_capture_is_freed_later() {
    let gpu = &Gpu::new();
    let (pool, witness, per_thread) =
        (gpu.pool(), Witness::default(), gpu.context.per_thread_stream());
    for make in [EventPool::timeline, EventPool::lazy_timeline] {
        for is_dropped_in_capture in [false, true] {
            let mut timeline = Some(make(&pool, gpu.context.default_stream()).unwrap());
            let keep = || {
                assert_error!(
                    timeline.as_ref().unwrap().keep_until_done(witness.value()),
                    Captured
                );
                timeline.take_if(|_| is_dropped_in_capture);
            };
            capture(&per_thread, || {
                gpu.empty(&per_thread);
                thread::scope(|scope| scope.spawn(keep).join().unwrap());
                thread::sleep(Duration::from_millis(50));
                assert_eq!(witness.alive(), 1);
            });
            eventually(|| {
                timeline.iter().for_each(|timeline| timeline.poll().unwrap());
                witness.alive() == 0
            });
            settle();
        }
    }
}
