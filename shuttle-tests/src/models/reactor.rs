//! The reactor's whole loop: arrivals, sleep, replies, cancellations and its end.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::{PLENTY, any_reactor, any_timeline, fault};
use crate::Error;
use crate::completion::{Fence, FnFence, Reactor, Timeline};
use crate::deferred::wait_for_cleanup;
use crate::rig::{
    Device, Latch, Work, below, block_on, dawdle, explore, in_threads, one_in, poll_once, race,
    reached, spin_until,
};
use crate::sync::SPIN_TIME;
use crate::sync::thread::UNJOINED;

/// Launches work, and gives a fence of any kind for it. Each kind holds an event of the pool.
fn launch(pool: &crate::EventPool<Device>, timeline: &Timeline<Device>) -> (Work, Arc<dyn Fence>) {
    let work = timeline.stream().launch();
    let fence: Arc<dyn Fence> = match below(3) {
        0 => Arc::new(timeline.mark().unwrap()),
        1 => Arc::new(pool.record(timeline.stream()).unwrap()),
        _ => {
            let event = pool.record(timeline.stream()).unwrap();
            Arc::new(FnFence::new(move || event.is_complete()))
        }
    };
    (work, fence)
}

/// Sleeps until the reactor replies, through a future or a callback.
fn outcome_of(reactor: &Reactor, fence: impl Fence) -> Result<(), Error> {
    if one_in(2) {
        let (sender, receiver) = shuttle::sync::mpsc::channel();
        reactor.on_complete(fence, move |outcome| sender.send(outcome).unwrap()).unwrap();
        return receiver.recv().unwrap();
    }
    let mut future = pin!(reactor.wait(fence));
    match poll_once(future.as_mut()) {
        std::task::Poll::Ready(outcome) => outcome,
        std::task::Poll::Pending => block_on(future),
    }
}

#[test]
fn every_wait_resolves_after_its_work() {
    explore(125, || {
        let (pool, reactor) = (Device::new().pool(PLENTY), any_reactor());
        let timeline = any_timeline(&pool);
        in_threads(2, |_| {
            for _ in 0..2 {
                dawdle();
                let (work, fence) = launch(&pool, &timeline);
                outcome_of(&reactor, fence).unwrap();
                assert!(work.is_finished());
            }
        });
        let stats = reactor.stats();
        assert_eq!((stats.pending, stats.resolved, stats.failed, stats.cancelled), (0, 4, 0, 0));
        reactor.shutdown(Duration::MAX).unwrap();
        drop(timeline);
        pool.close().unwrap();
    });
}

#[test]
fn a_fence_is_dropped_before_its_future_resolves() {
    explore(125, || {
        let (pool, reactor) = (Device::new().pool(PLENTY), any_reactor());
        let timeline = any_timeline(&pool);
        let (_, fence) = launch(&pool, &timeline);
        let watched = Arc::downgrade(&fence);
        block_on(reactor.wait(fence)).unwrap();
        assert_eq!(watched.strong_count(), 0);
    });
}

#[test]
fn the_pool_closes_after_cancellations_and_shutdown() {
    let outcomes = explore(250, || {
        let (pool, reactor) = (Device::new().pool(PLENTY), any_reactor());
        let timeline = any_timeline(&pool);
        // On a shut stream only the cancellations can empty the reactor.
        let gate = one_in(2).then(|| timeline.stream().shut());
        in_threads(2, |_| {
            let mut future = pin!(reactor.wait(launch(&pool, &timeline).1));
            dawdle();
            if one_in(2) {
                let _ = poll_once(future.as_mut());
            }
        });
        if one_in(2) {
            spin_until(|| reactor.stats().pending == 0);
            let stats = reactor.stats();
            assert_eq!(stats.resolved + stats.cancelled, 2);
            reached(["both resolved", "one of each", "both cancelled"][stats.cancelled]);
        }
        drop(timeline);
        reactor.shutdown(Duration::MAX).unwrap();
        gate.inspect(Work::finish);
        pool.close().unwrap();
    });
    assert_eq!(outcomes, ["both cancelled", "both resolved", "one of each"]);
}

#[test]
fn shutdown_runs_pending_callbacks_and_joins_the_thread() {
    explore(125, || {
        let (pool, reactor) = (Device::new().pool(PLENTY), any_reactor());
        let (timeline, calls) = (any_timeline(&pool), [Latch::default(), Latch::default()]);
        for call in calls.clone() {
            let (work, fence) = launch(&pool, &timeline);
            let callback = move |outcome: Result<(), Error>| {
                assert!(outcome.is_ok() && work.is_finished());
                call.set();
            };
            reactor.on_complete(fence, callback).unwrap();
        }
        drop(timeline);
        reactor.shutdown(Duration::MAX).unwrap();
        assert!(calls.iter().all(Latch::is_set));
        pool.close().unwrap();
    });
}

#[test]
fn a_stuck_stream_or_a_failing_fence_delays_no_other() {
    explore(75, || {
        let (pool, reactor) = (Device::new().pool(PLENTY), any_reactor());
        let (stuck, free) = (any_timeline(&pool), any_timeline(&pool));
        let gate = stuck.stream().shut();
        let mut held_back = pin!(reactor.wait(launch(&pool, &stuck).1));
        let (passed, failed) = race(
            || outcome_of(&reactor, launch(&pool, &free).1),
            || outcome_of(&reactor, FnFence::new(|| Err(fault()))),
        );
        assert!(passed.is_ok() && matches!(failed, Err(Error::Driver { .. })));
        assert!(poll_once(held_back.as_mut()).is_pending());
        assert_eq!((reactor.stats().pending, reactor.stats().failed), (1, 1));
        assert!(matches!(reactor.shutdown(SPIN_TIME), Err(Error::TimedOut)));
        gate.finish();
        block_on(held_back).unwrap();
    });
}

#[test]
fn futures_outlive_the_reactor_and_the_pool() {
    explore(125, || {
        let (pool, reactor) = (Device::new().pool(PLENTY), any_reactor());
        let timeline = any_timeline(&pool);
        let (work, fence) = launch(&pool, &timeline);
        let future = reactor.wait(fence);
        let resolve = || {
            block_on(future).unwrap();
            assert!(work.is_finished());
        };
        race(resolve, move || drop((reactor, timeline, pool)));
        assert!(wait_for_cleanup(Duration::MAX));
        assert_eq!(UNJOINED.get(), 0);
    });
}

#[test]
fn a_callback_may_use_the_reactor_and_drop_its_last_clone() {
    let outcomes = explore(250, || {
        let (reactor, done) = (any_reactor(), Latch::default());
        let (clone, latch) = (reactor.clone(), done.clone());
        let again = move |_| {
            clone.on_complete(FnFence::new(|| Ok(one_in(2))), move |_| latch.set()).unwrap();
        };
        reactor.on_complete(FnFence::new(|| Ok(true)), again).unwrap();
        dawdle();
        match reactor.shutdown(Duration::MAX) {
            Ok(()) => {
                assert!(done.is_set() && UNJOINED.get() == 0);
                reached("shut down");
            }
            Err(Error::InUse) => reached("in use"),
            Err(error) => panic!("{error}"),
        }
        done.wait();
    });
    assert_eq!(outcomes, ["in use", "shut down"]);
}

#[test]
fn lazy_marks_resolve_with_the_pool_at_its_cap() {
    explore(125, || {
        let (device, reactor) = (Device::new(), any_reactor());
        let pool = device.pool(1);
        let timeline = pool.lazy_timeline(device.stream()).unwrap();
        let _only = one_in(2).then(|| pool.acquire().unwrap());
        in_threads(2, |_| {
            let work = timeline.stream().launch();
            outcome_of(&reactor, timeline.mark().unwrap()).unwrap();
            assert!(work.is_finished());
        });
    });
}

#[test]
fn a_lazy_mark_waits_for_nothing_queued_after_its_hand_over() {
    explore(75, || {
        let (device, reactor) = (Device::new(), any_reactor());
        let timeline = device.pool(PLENTY).lazy_timeline(device.stream()).unwrap();
        let work = timeline.stream().launch();
        let future = reactor.wait(timeline.mark().unwrap());
        let gate = timeline.stream().shut();
        block_on(future).unwrap();
        assert!(work.is_finished());
        gate.finish();
    });
}
