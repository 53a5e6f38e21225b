//! Batches that compete for the last events.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::lab::*;
use crate::rivals::while_threads_repeat;

#[test]
fn every_thread_wins_a_batch_that_only_one_can_hold() {
    for (threads, batch, cap) in [(4, 48, 64), (16, 48, 64), (8, 300, 400), (8, 2, 3)] {
        let lab = Lab::new();
        let pool = lab.full_pool(cap);
        let wins = Vec::from_iter((0..threads).map(|_| AtomicUsize::new(0)));
        let round = |index: usize| match pool.acquire_many(batch) {
            Ok(_events) => _ = wins[index].fetch_add(1, Relaxed),
            refusal => assert_exhausted(refusal),
        };
        let all_have_won = || wins.iter().all(|wins| wins.load(Relaxed) >= 10);
        while_threads_repeat(threads, round, || eventually(all_have_won));
        assert_eq!(census(&pool), [cap, 0, 0, 0]);
    }
}

#[test]
fn of_batches_that_start_together_exactly_as_many_win_as_fit() {
    const THREADS: usize = 8;
    for (batch, cap) in [(48, 64), (20, 64), (150, 400)] {
        let lab = Lab::new();
        let pool = lab.builder().block_size(16).max_events(cap).prewarm(0).build().unwrap();
        let step = Barrier::new(THREADS);
        let play = |_| {
            step.wait();
            let held = pool.acquire_many(batch);
            step.wait();
            let has_won = held.is_ok();
            drop(held);
            usize::from(has_won)
        };
        let results = on_threads(THREADS, |_| Vec::from_iter((0..100).map(play)));
        for round in 0..100 {
            assert_eq!(results.iter().map(|wins| wins[round]).sum::<usize>(), cap / batch);
        }
    }
}

#[test]
fn doomed_batches_get_nobody_refused() {
    let lab = Lab::new();
    let pool = lab.builder().max_events(64).timing(true).build().unwrap();
    let _in_use = pool.acquire_many(32).unwrap();
    let refusals = AtomicUsize::new(0);
    let doomed = |_| {
        assert_exhausted(pool.acquire_many(48));
        refusals.fetch_add(1, Relaxed);
    };
    while_threads_repeat(4, doomed, || {
        let mut rounds = 0;
        while rounds < 100 || refusals.load(Relaxed) < 500 {
            let _all_the_rest =
                (pool.acquire().unwrap(), pool.timer().unwrap(), pool.acquire_many(29).unwrap());
            rounds += 1;
        }
    });
}

#[test]
fn a_timer_that_lacks_its_second_event_gets_nobody_refused() {
    let lab = Lab::new();
    let pool = lab.builder().max_events(2).timing(true).build().unwrap();
    let (_in_use, refusals) = (pool.acquire().unwrap(), AtomicUsize::new(0));
    let doomed = |_| {
        assert_exhausted(pool.timer());
        refusals.fetch_add(1, Relaxed);
    };
    while_threads_repeat(2, doomed, || {
        while refusals.load(Relaxed) < 2000 {
            drop(pool.acquire().unwrap());
        }
    });
}

#[test]
fn a_batch_that_fails_or_panics_in_the_driver_leaves_nothing_behind() {
    let lab = Lab::new();
    let pool = lab.builder().block_size(4).max_events(8).prewarm(4).build().unwrap();
    lab.steps.fail_nth(Step::CreateEvent, 2);
    assert_driver_error(pool.acquire_many(6), INJECTED);
    lab.steps.panic_nth(Step::CreateEvent, 2);
    assert!(panics(|| pool.acquire_many(6)));
    assert_eq!(census(&pool), [4, 0, 0, 0]);
    let _all = pool.acquire_many(8).unwrap();
    // This would wait for ever for a batch that still counted as open.
    assert_exhausted(pool.acquire());
}
