//! Finished events inside a quiet timeline or recycler serve every way of asking for one.

use std::sync::{Barrier, Mutex, mpsc};
use std::time::Duration;

use crate::lab::*;

const CAP: usize = 64;

/// Runs `ask` once for each kind of holder and reuse rule, with all the pool's events held.
fn with_finished_events_held(ask: impl Fn(&Lab, &Pool)) {
    for rule in RULES {
        let lab = Lab::with_rule(rule);
        let pool = lab.builder().max_events(CAP).timing(true).build().unwrap();

        let timeline = lab.timeline(&pool);
        let gate = shut(timeline.stream());
        let marks = Vec::from_iter((0..CAP).map(|_| timeline.mark().unwrap()));
        assert_exhausted(pool.acquire());
        drain(timeline.stream(), gate);
        ask(&lab, &pool);
        assert!(marks.iter().all(|mark| mark.is_complete().unwrap()));

        let (recycler, (stream, gate)) = (lab.recycler(CAP), lab.shut_stream());
        let loans = Vec::from_iter((0..CAP).map(|_| recycler.take().unwrap()));
        loans.into_iter().for_each(|loan| loan.release_after(pool.record(&stream).unwrap()));
        assert_exhausted(pool.acquire());
        drain(&stream, gate);
        ask(&lab, &pool);
    }
}

#[test]
fn another_timeline_marks() {
    with_finished_events_held(|lab, pool| {
        lab.timeline(pool).mark().unwrap().synchronize().unwrap()
    });
}

#[test]
fn a_batch_takes_them_all() {
    with_finished_events_held(|_, pool| assert_eq!(pool.acquire_many(CAP).unwrap().len(), CAP));
}

#[test]
fn a_timer_gets_two() {
    with_finished_events_held(|_, pool| drop(pool.timer().unwrap()));
}

#[test]
fn a_waiter_gets_one_without_waiting() {
    with_finished_events_held(|_, pool| {
        assert!(pool.acquire_timeout(Duration::ZERO).unwrap().is_some())
    });
}

#[test]
fn trim_frees_them() {
    with_finished_events_held(|_, pool| assert_eq!(pool.trim().unwrap(), CAP));
}

#[test]
fn recording_again_in_flight_takes_one() {
    let lab = Lab::new();
    let pool = lab.full_pool(2);
    let (timeline, (stream, _gate)) = (lab.timeline(&pool), lab.shut_stream());
    let (mut event, _mark) = (pool.record(&stream).unwrap(), timeline.mark().unwrap());
    timeline.stream().synchronize().unwrap();
    event.record(&stream).unwrap();
    assert_eq!(census(&pool), [0, 1, 1, 0]);
}

#[test]
fn threads_that_all_find_the_pool_empty_are_all_served() {
    for _ in 0..100 {
        with_finished_events_held(|_, pool| {
            let start = Barrier::new(8);
            on_threads(8, |_| {
                start.wait();
                pool.acquire().unwrap()
            });
        });
    }
}

#[test]
fn a_first_waiter_that_is_stuck_in_a_fence_holds_back_no_other() {
    let lab = Lab::new();
    let (pool, recycler, (stream, gate)) = (lab.full_pool(3), lab.recycler(2), lab.shut_stream());
    let (stuck, is_stuck) = mpsc::channel();
    let (unstick, unstuck) = mpsc::channel::<()>();
    let unstuck = Mutex::new(unstuck);
    let slow = move || Ok(stuck.send(()).is_ok() && unstuck.lock().unwrap().recv().is_err());
    let [first, second] = [(); 2].map(|()| recycler.take().unwrap());
    let others = pool.acquire_many(2).unwrap();
    first.release_after(pool.record(&stream).unwrap());
    second.release_after(gpu_event_pool::FnFence::new(slow));
    std::thread::scope(|scope| {
        let _unstick = unstick;
        scope.spawn(|| pool.acquire_timeout(PATIENCE).unwrap().unwrap());
        is_stuck.recv().unwrap();
        let behind = scope.spawn(|| pool.acquire_timeout(PATIENCE).unwrap());
        eventually(|| pool.stats().waiting == 2);
        drop(others);
        assert!(behind.join().unwrap().is_some());
    });
    gate.open();
}
