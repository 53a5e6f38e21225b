//! Finished events inside a quiet recycler serve every way of asking for one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use gpu_event_pool::{Fence, FnFence};

use crate::lab::*;

const CAP: usize = 64;

/// Runs `ask` once for each reuse rule, with all the pool's events held.
fn with_finished_events_held(ask: impl Fn(&Lab, &Pool)) {
    for rule in RULES {
        let lab = Lab::with_rule(rule);
        let pool = lab.builder().max_events(CAP).timing(true).build().unwrap();

        let (recycler, (stream, gate)) = (lab.recycler(CAP), lab.shut_stream());
        let loans = Vec::from_iter((0..CAP).map(|_| recycler.take().unwrap()));
        loans.into_iter().for_each(|loan| loan.release_after(pool.record(&stream).unwrap()));
        assert_exhausted(pool.acquire());
        drain(&stream, gate);
        ask(&lab, &pool);
    }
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
    let (recycler, running, (stream, _gate)) = (lab.recycler(1), lab.stream(), lab.shut_stream());
    let mut event = pool.record(&stream).unwrap();
    recycler.take().unwrap().release_after(pool.record(&running).unwrap());
    running.synchronize().unwrap();
    event.record(&stream).unwrap();
    assert_eq!(census(&pool), [0, 1, 1, 0]);
}

#[test]
fn no_way_of_asking_runs_a_users_fence() {
    let lab = Lab::new();
    let (pool, recycler, (stream, gate)) = (lab.full_pool(1), lab.recycler(2), lab.shut_stream());
    let calls = Arc::new(AtomicUsize::new(0));
    let [first, second] = [(); 2].map(|()| recycler.take().unwrap());
    let theirs = Arc::clone(&calls);
    let users: Arc<dyn Fence> =
        Arc::new(FnFence::new(move || Ok(theirs.fetch_add(1, Relaxed) > 0)));
    first.release_after(Arc::clone(&users));
    second.release_after(pool.record(&stream).unwrap());
    assert_exhausted(pool.acquire());
    assert!(pool.acquire_timeout(GLANCE).unwrap().is_none());
    assert_eq!(pool.trim().unwrap(), 0);
    drain(&stream, gate);
    drop(pool.acquire().unwrap());
    assert_eq!(calls.load(Relaxed), 0);
}

#[test]
fn a_fence_may_ask_an_exhausted_pool_while_its_recycler_polls_it() {
    let lab = Lab::new();
    let (pool, recycler, (stream, _gate)) = (lab.full_pool(1), lab.recycler(2), lab.shut_stream());
    let [first, second] = [(); 2].map(|()| recycler.take().unwrap());
    first.release_after(pool.record(&stream).unwrap());
    second.release_after(FnFence::new(move || Ok(pool.acquire().is_err())));
    assert!(recycler.try_take().unwrap().is_some());
}
