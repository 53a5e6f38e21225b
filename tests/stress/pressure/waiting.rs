//! `acquire_timeout`.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gpu_event_pool::Error;

use crate::lab::*;
use crate::rivals::{stick_in, while_threads_repeat};

type Waiter = JoinHandle<Result<Option<Event>, Error>>;

/// Returns once the new thread is in line.
fn join_the_line(pool: &Pool, limit: Duration) -> Waiter {
    let (before, clone) = (pool.stats().waiting, pool.clone());
    let waiter = thread::spawn(move || clone.acquire_timeout(limit));
    eventually(|| pool.stats().waiting > before || waiter.is_finished());
    waiter
}

fn served(waiter: Waiter) -> Event {
    waiter.join().unwrap().unwrap().expect("the wait timed out")
}

#[test]
fn with_room_it_needs_no_time() {
    let lab = Lab::new();
    let pool = lab.builder().block_size(2).max_events(5).prewarm(0).build().unwrap();
    let held = Vec::from_iter(std::iter::from_fn(|| pool.acquire_timeout(Duration::ZERO).unwrap()));
    assert_eq!((held.len(), pool.stats().waiting), (5, 0));
}

#[test]
fn it_gives_none_only_after_its_limit_wherever_it_stands() {
    let lab = Lab::new();
    let pool = lab.full_pool(1);
    let only = pool.acquire().unwrap();
    let time_out = || {
        let (start, limit) = (Instant::now(), Duration::from_millis(20));
        assert!(pool.acquire_timeout(limit).unwrap().is_none() && start.elapsed() >= limit);
    };
    time_out();
    let first = join_the_line(&pool, Duration::MAX);
    time_out();
    assert_eq!(pool.stats().waiting, 1);
    drop(only);
    drop(served(first));
}

#[test]
fn waiters_are_served_in_order_even_if_some_give_up() {
    let lab = Lab::new();
    let pool = lab.full_pool(1);
    let mut only = pool.acquire().unwrap();
    let quitter = join_the_line(&pool, Duration::from_millis(30));
    assert!(quitter.join().unwrap().unwrap().is_none());
    let waiters = [(); 8].map(|()| {
        assert!(pool.acquire_timeout(Duration::from_millis(1)).unwrap().is_none());
        join_the_line(&pool, PATIENCE)
    });
    // A waiter that was served out of turn would keep the event, and the one ahead would time out.
    for waiter in waiters {
        drop(only);
        only = served(waiter);
    }
}

#[test]
fn a_newcomer_does_not_take_the_event_that_it_has_just_released() {
    let lab = Lab::new();
    let pool = lab.full_pool(1);
    let only = pool.acquire().unwrap();
    let waiter = join_the_line(&pool, PATIENCE);
    drop(only);
    assert!(pool.acquire_timeout(Duration::ZERO).unwrap().is_none());
    drop(served(waiter));
}

#[test]
fn plain_acquires_and_batches_do_not_starve_a_waiter() {
    for cap in [1, 48] {
        let lab = Lab::new();
        let pool = lab.full_pool(cap);
        // The events are idle only for the instant between the two statements.
        let (held, hoards) = (Mutex::new(None), AtomicUsize::new(0));
        let hoard = |_| {
            let mut held = held.lock().unwrap();
            *held = None;
            *held = pool.acquire_many(cap).ok();
            if held.is_some() {
                hoards.fetch_add(1, Relaxed);
                thread::sleep(Duration::from_millis(1));
            }
        };
        while_threads_repeat(1, hoard, || {
            for _ in 0..20 {
                let before = hoards.load(Relaxed);
                eventually(|| hoards.load(Relaxed) > before);
                assert!(pool.acquire_timeout(PATIENCE).unwrap().is_some());
            }
        });
    }
}

#[test]
fn a_waiter_costs_a_plain_acquire_only_the_one_event() {
    let lab = Lab::new();
    let pool = lab.full_pool(2);
    for _ in 0..100 {
        let both = pool.acquire_many(2).unwrap();
        let waiter = join_the_line(&pool, PATIENCE);
        drop(both);
        let _ours = pool.acquire().unwrap();
        drop(served(waiter));
    }
}

#[test]
fn the_limit_holds_while_another_thread_is_stuck_in_the_driver() {
    let lab = Lab::new();
    let pool = lab.builder().prewarm(0).build().unwrap();
    let (grower, gate) = stick_in(&lab, Step::CreateBlock, Ok(()), &pool, Pool::acquire);
    assert!(pool.acquire_timeout(Duration::from_millis(5)).unwrap().is_none());
    let waiter = join_the_line(&pool, PATIENCE);
    gate.open();
    drop((served(waiter), grower.join().unwrap().unwrap()));
}

#[test]
fn a_failure_or_panic_of_the_first_waiter_passes_the_turn_on() {
    let lab = Lab::new();
    let pool = lab.builder().max_events(1).prewarm(0).build().unwrap();
    lab.steps.fail_nth(Step::CreateEvent, 1);
    assert_driver_error(pool.acquire_timeout(PATIENCE), INJECTED);
    let (stream, gate) = lab.shut_stream();
    drop(pool.record(&stream).unwrap());
    let [first, second] = [(); 2].map(|()| join_the_line(&pool, PATIENCE));
    lab.steps.panic_nth(Step::Query, 2);
    assert!(first.join().is_err());
    gate.open();
    drop(served(second));
}

#[test]
fn waits_that_keep_timing_out_lose_no_event() {
    let lab = Lab::new();
    let pool = lab.full_pool(3);
    on_threads(12, |index| {
        for round in 0..200 {
            let limit = Duration::from_micros((index * round % 100) as u64);
            let _event =
                if index < 2 { pool.acquire().ok() } else { pool.acquire_timeout(limit).unwrap() };
            thread::sleep(Duration::from_micros(20));
        }
    });
    assert_eq!((census(&pool), pool.stats().waiting), ([3, 0, 0, 0], 0));
}
