//! Other threads, while one is stuck in the driver with a timeline's or a recycler's events.

use std::sync::Arc;
use std::thread;

use gpu_event_pool::Reactor;

use crate::lab::*;
use crate::rivals::{stick_in, while_threads_repeat};

/// Runs `ask` while another thread is stuck in a query of the one event that a recycler holds. `ask`
/// gets the pool's other event.
fn while_a_holder_is_stuck(ask: impl Fn(&Pool, Event)) {
    let lab = Lab::new();
    let (pool, recycler, stream) = (lab.full_pool(2), lab.recycler(1), lab.stream());
    let (spare, gate) = (pool.acquire().unwrap(), shut(&stream));
    recycler.take().unwrap().release_after(pool.record(&stream).unwrap());
    let (stuck, unstick) = stick_in(&lab, Step::Query, Ok(()), &pool, |pool| drop(pool.acquire()));
    ask(&pool, spare);
    drop((gate, unstick));
    stuck.join().unwrap();
}

#[test]
fn a_waiter_keeps_its_limit() {
    while_a_holder_is_stuck(|pool, _spare| {
        assert!(pool.acquire_timeout(GLANCE).unwrap().is_none());
    });
}

#[test]
fn every_kind_of_acquire_gets_an_idle_event() {
    let acquires: [fn(&Pool) -> Event; 3] = [
        |pool| pool.acquire().unwrap(),
        |pool| pool.acquire_many(1).unwrap().remove(0),
        |pool| pool.acquire_timeout(PATIENCE).unwrap().unwrap(),
    ];
    for acquire in acquires {
        while_a_holder_is_stuck(|pool, spare| {
            drop(spare);
            drop(acquire(pool));
        });
    }
}

#[test]
fn a_refusal_does_not_wait_for_it() {
    while_a_holder_is_stuck(|pool, _spare| assert_exhausted(pool.acquire()));
}

#[test]
fn a_first_waiter_that_is_stuck_in_the_driver_holds_back_no_other() {
    let lab = Lab::new();
    let (pool, recycler, (stream, gate)) = (lab.full_pool(3), lab.recycler(1), lab.shut_stream());
    let others = pool.acquire_many(2).unwrap();
    recycler.take().unwrap().release_after(pool.record(&stream).unwrap());
    let wait = |pool: &Pool| pool.acquire_timeout(PATIENCE).unwrap().unwrap();
    let (first, unstick) = stick_in(&lab, Step::Query, Ok(()), &pool, wait);
    thread::scope(|scope| {
        let behind = scope.spawn(|| wait(&pool));
        eventually(|| pool.stats().waiting == 2);
        drop(others);
        drop(behind.join().unwrap());
    });
    drop((unstick, gate));
    drop(first.join().unwrap());
}

#[test]
fn a_refusal_gets_through_while_others_keep_a_slow_holder_busy() {
    let lab = Lab::new();
    let pool = lab.full_pool(1);
    let (recycler, (stream, _gate)) = (lab.recycler(1), lab.shut_stream());
    recycler.take().unwrap().release_after(pool.record(&stream).unwrap());
    lab.steps.intercept(Step::Query, |_| {
        thread::sleep(GLANCE / 4);
        Ok(())
    });
    let refuse = |_| assert_exhausted(pool.acquire());
    let queries = |_| lab.steps.calls_in(Step::Query, || refuse(0));
    let most = while_threads_repeat(4, refuse, || (0..20).map(queries).max());
    // Two are needed, and the rest allow for this thread's own naps and preemption.
    assert!(most < Some(100), "{most:?}");
}

#[test]
fn a_reactor_goes_on_with_the_same_timeline() {
    let lab = Lab::new();
    let (pool, reactor) = (lab.pool(), Reactor::new().unwrap());
    let timeline = lab.timeline(&pool);
    let [_first, second, third] = [(); 3].map(|()| timeline.mark().unwrap());
    timeline.stream().synchronize().unwrap();
    let (poll, gate) = stick_in(&lab, Step::Reset, Ok(()), &pool, move |_| second.is_complete());
    block_on(reactor.wait(third)).unwrap();
    gate.open();
    assert!(poll.join().unwrap().unwrap());
}

/// A runtime that lent the stream may destroy it as soon as the timeline and its marks are gone.
#[test]
fn a_pool_that_is_asking_a_timeline_does_not_keep_its_stream() {
    let lab = Lab::new();
    let (pool, stream) = (lab.full_pool(1), lab.stream());
    let timeline = pool.timeline(Arc::clone(&stream)).unwrap();
    let mark = timeline.mark().unwrap();
    stream.synchronize().unwrap();
    let (trim, gate) = stick_in(&lab, Step::Query, Ok(()), &pool, Pool::trim);
    drop((timeline, mark));
    assert_eq!(Arc::strong_count(&stream), 1);
    gate.open();
    assert!(trim.join().unwrap().is_ok());
}
