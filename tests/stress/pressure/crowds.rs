//! Events do not pile up in the caches of many threads.

use std::sync::{Barrier, Mutex, mpsc};
use std::thread;

use gpu_event_pool::EventPool;
use gpu_event_pool::host::Host;

use crate::lab::*;

const BLOCK: usize = 64;

#[test]
fn live_threads_that_take_turns_share_a_few_events_each() {
    for (threads, turns, held) in [(1000, 1, 1), (1000, 40, 1), (100, 40, 1), (200, 5, 50)] {
        let _watchdog = Watchdog::start();
        let pool = EventPool::new(Host::new()).unwrap();
        let (turn, all_are_done) = (Mutex::new(()), Barrier::new(threads));
        on_threads(threads, |_| {
            for _ in 0..turns {
                let _turn = turn.lock().unwrap();
                drop(Vec::from_iter((0..held).map(|_| pool.acquire().unwrap())));
            }
            all_are_done.wait();
        });
        let created = pool.stats().created;
        assert!(created <= 8 * (threads + held - 1) + BLOCK, "{created} for {threads} threads");
    }
}

#[test]
fn threads_that_only_release_do_not_hoard() {
    for (threads, each) in [(256, 2), (16, 2), (64, 40)] {
        let _watchdog = Watchdog::start();
        let pool = EventPool::new(Host::new()).unwrap();
        let peak = threads * each;
        thread::scope(|scope| {
            let (report, reports) = mpsc::channel();
            let start = |_| {
                let ((send, batches), report) = (mpsc::channel::<Vec<_>>(), report.clone());
                scope.spawn(move || {
                    batches.into_iter().map(drop).try_for_each(|()| report.send(()))
                });
                send
            };
            let releasers = Vec::from_iter((0..threads).map(start));
            // Enough to fill two magazines on every thread.
            for _ in 0..300 / each {
                for releaser in &releasers {
                    let events = (0..each).map(|_| pool.acquire().unwrap());
                    releaser.send(events.collect()).unwrap();
                }
                reports.iter().take(threads).for_each(drop);
            }
        });
        let created = pool.stats().created;
        assert!(created <= 8 * peak + 8 * threads, "{created} for a peak of {peak}");
    }
}

#[test]
fn events_of_threads_that_keep_no_cache_serve_the_cap_and_trim() {
    const THREADS: usize = 50;
    let lab = Lab::new();
    let (pool, step) = (lab.full_pool(THREADS), Barrier::new(THREADS));
    on_threads(THREADS, |index| {
        // Each thread goes from visitor to resident on the way.
        for _ in 0..20 {
            let event = pool.acquire().unwrap();
            step.wait();
            drop(event);
            step.wait();
            if index == 0 {
                assert_eq!(pool.trim().unwrap(), THREADS);
            }
            step.wait();
        }
    });
}
