//! Other threads, while one is inside the driver's create.

use std::sync::Barrier;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gpu_event_pool::Error;
use gpu_event_pool::host::Call;

use crate::lab::*;
use crate::support::rivals;

type Acquiring = JoinHandle<Result<Event, Error>>;

fn acquire_on_a_thread(pool: &Pool) -> Acquiring {
    let pool = pool.clone();
    thread::spawn(move || pool.acquire())
}

/// Starts an acquire on a pool with no idle event. It stays in create until the gate opens, and
/// that call then ends with `outcome`.
fn stick_in_create(lab: &Lab, pool: &Pool, outcome: Result<(), Error>) -> (Acquiring, Gate) {
    rivals::stick_in(lab, Step::CreateEvent, outcome, pool, Pool::acquire)
}

#[test]
fn others_use_idle_events_from_a_live_threads_cache() {
    let lab = Lab::new();
    let (pool, stream) = (lab.builder().block_size(4).prewarm(4).build().unwrap(), lab.stream());
    let all = pool.acquire_many(4).unwrap();
    let (grower, gate) = stick_in_create(&lab, &pool, Ok(()));
    drop(all);
    let use_all = || {
        for mut event in (0..20).flat_map(|_| pool.acquire_many(4).unwrap()) {
            event.record(&stream).unwrap();
            event.synchronize().unwrap();
        }
    };
    use_all();
    thread::scope(|scope| drop(scope.spawn(use_all)));
    assert_eq!(census(&pool), [4, 0, 0, 0]);
    gate.open();
    drop(grower.join().unwrap().unwrap());
}

#[test]
fn others_reclaim_parked_events() {
    let lab = Lab::new();
    let pool = lab.builder().block_size(1).prewarm(1).build().unwrap();
    let (stream, stream_gate) = lab.shut_stream();
    drop(pool.record(&stream).unwrap());
    let (grower, gate) = stick_in_create(&lab, &pool, Ok(()));
    drain(&stream, stream_gate);
    let _reclaimed = pool.acquire().unwrap();
    assert_eq!(census(&pool), [0, 1, 0, 0]);
    gate.open();
    drop(grower.join().unwrap().unwrap());
}

#[test]
fn at_the_cap_acquire_waits_for_the_last_block_even_if_it_fails() {
    for outcome in [Ok(()), Err(Error::driver("create", 9, INJECTED))] {
        let lab = Lab::new();
        let pool = lab.builder().block_size(4).max_events(4).prewarm(0).build().unwrap();
        let (grower, gate) = stick_in_create(&lab, &pool, outcome.clone());
        let waiters = [(); 3].map(|()| acquire_on_a_thread(&pool));
        // The gate keeps the block unfinished. This only gives a wrong refusal time to happen.
        thread::sleep(Duration::from_millis(50));
        assert!(!waiters.iter().any(JoinHandle::is_finished));
        gate.open();
        let _leases = waiters.map(|waiter| waiter.join().unwrap().unwrap());
        let grown = grower.join().unwrap();
        assert!(grown.is_ok() || outcome.is_err());
        assert_eq!(lab.ledger.events.get(), 4);
    }
}

#[test]
fn a_prewarmed_pool_serves_several_threads_with_no_further_create() {
    const THREADS: usize = 8;
    for (prewarm, each) in [(64, 1), (64, 3), (1024, 32)] {
        let lab = Lab::new();
        let pool = lab.builder().prewarm(prewarm).build().unwrap();
        let all_hold_theirs = Barrier::new(THREADS);
        let work = || {
            for _ in 0..50 {
                let _held = pool.acquire_many(each).unwrap();
                all_hold_theirs.wait();
            }
        };
        thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(work))));
        assert_eq!(lab.host.calls(Call::Create), prewarm as u64);
    }
}

#[test]
fn more_pools_than_a_thread_has_shortcuts_for_keep_their_events_apart() {
    let lab = Lab::new();
    let pools = Vec::from_iter((0..100).map(|_| lab.full_pool(1)));
    let take_all = || Vec::from_iter(pools.iter().map(|pool| pool.acquire().unwrap()));
    let raws = |events: Vec<Event>| Vec::from_iter(events.iter().map(Event::raw));
    let first = raws(take_all());
    for _ in 0..3 {
        assert_eq!(raws(take_all()), first);
        assert!(pools.iter().all(|pool| census(pool) == [1, 0, 0, 0]));
    }
}
