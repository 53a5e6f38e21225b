//! Acquire and release of unrecorded events: the free list alone.

use std::collections::VecDeque;
use std::sync::mpsc;
use std::time::Duration;

use crate::lab::*;
use crate::owned::{Owned, close_at_rest};
use crate::run::Run;

pub fn threads_release_their_own(run: &Run) {
    let pool = run.lab.pool();
    run.on_each_thread(|_| {
        let (pool, mut window) = (&pool, VecDeque::new());
        move |random| {
            // Up to a few magazines, so that threads trade them.
            let count = 1 + random % 300;
            window.extend(Owned::many(pool, count));
            window.drain(..window.len().saturating_sub(64));
            count
        }
    });
    close_at_rest(pool);
}

pub fn threads_hold_around_a_block_while_the_pool_grows(run: &Run) {
    const BLOCK: usize = 16;
    run.repeat(|random| {
        let pool = run.lab.builder().block_size(BLOCK).prewarm(0).build().unwrap();
        let count = BLOCK - 1 + random % 3;
        let held = std::thread::scope(|scope| {
            let threads = [(); 8].map(|()| scope.spawn(|| Owned::many(&pool, count)));
            threads.map(|thread| thread.join().unwrap())
        });
        assert_eq!(pool.stats().leased, held.len() * count);
        drop(held);
        close_at_rest(pool);
        8 * count
    });
}

pub fn threads_release_what_others_acquired(run: &Run) {
    let pool = run.lab.pool();
    let (senders, receivers): (Vec<_>, Vec<_>) =
        (0..run.threads / 2).map(|_| mpsc::sync_channel::<Vec<Owned>>(2)).unzip();
    std::thread::scope(|scope| {
        for batches in receivers {
            scope.spawn(move || batches.into_iter().for_each(drop));
        }
        run.on_each_thread(|index| {
            let (pool, sender) = (&pool, &senders[index % senders.len()]);
            move |random| {
                let count = 1 + random % 256;
                sender.send(Owned::many(pool, count)).unwrap();
                count
            }
        });
        drop(senders);
    });
    close_at_rest(pool);
}

/// The cap is exactly what the threads may hold together, so no acquire may fail.
fn use_at_a_tight_cap(run: &Run, between_rounds: impl Fn(&Pool, usize) + Sync) {
    const EACH: usize = 2;
    let cap = run.threads * EACH;
    let pool = run.lab.builder().block_size(3).max_events(cap).prewarm(0).build().unwrap();
    // Passing leases on keeps the idle events in other threads' caches.
    let passed_on = std::sync::Mutex::new(None);
    run.on_each_thread(|index| {
        let (pool, passed_on, between_rounds) = (&pool, &passed_on, &between_rounds);
        move |random| {
            let count = if index == 0 { 1 } else { EACH };
            let mut held = Owned::many(pool, count);
            if random % 4 == 0 {
                let own = if index == 0 { held.pop() } else { None };
                // Released under the lock, or thread 0 could have more than its share out.
                *passed_on.lock().unwrap() = own;
            }
            drop(held);
            between_rounds(pool, random);
            count
        }
    });
    drop(passed_on);
    let all = Owned::many(&pool, cap);
    assert_exhausted(pool.acquire());
    drop(all);
    close_at_rest(pool);
}

pub fn a_tight_cap_is_never_falsely_exhausted(run: &Run) {
    use_at_a_tight_cap(run, |_, _| ());
}

pub fn trim_races_with_use_at_a_tight_cap(run: &Run) {
    use_at_a_tight_cap(run, |pool, random| {
        if random % 7 == 0 {
            pool.trim().unwrap();
        }
    });
}

/// The threads want several times the cap, in every way that there is to ask.
pub fn batches_and_waiters_share_a_tight_cap(run: &Run) {
    let pool = run.lab.builder().block_size(3).max_events(run.threads).prewarm(0).build().unwrap();
    run.on_each_thread(|_| {
        |random| {
            let events = match random % 8 {
                0 => Ok(vec![pool.acquire_timeout(PATIENCE).unwrap().expect("a waiter starved")]),
                1 => pool.acquire_timeout(Duration::from_micros(50)).map(Vec::from_iter),
                2 => pool.trim().map(|_| Vec::new()),
                3 | 4 => pool.acquire().map(|event| vec![event]),
                _ => pool.acquire_many(1 + random / 8 % run.threads),
            };
            match events {
                Ok(events) => Vec::from_iter(events.into_iter().map(Owned::new)).len(),
                refusal => {
                    assert_exhausted(refusal);
                    0
                }
            }
        }
    });
    close_at_rest(pool);
}

/// There is an event for each thread, and one that is always in use dooms a batch of them all.
pub fn doomed_batches_get_nobody_refused(run: &Run) {
    let pool = run.lab.full_pool(run.threads + 1);
    let in_use = Owned::acquire(&pool);
    run.on_each_thread(|_| {
        |random| {
            if random % 4 == 0 {
                assert_exhausted(pool.acquire_many(run.threads + 1));
            }
            drop(Owned::acquire(&pool));
            1
        }
    });
    drop(in_use);
    close_at_rest(pool);
}

pub fn threads_use_many_pools_in_turn(run: &Run) {
    let shared = Vec::from_iter((0..24).map(|_| run.lab.full_pool(run.threads * 4)));
    run.on_each_thread(|_| {
        let shared = &shared;
        move |random| {
            // A new pool often takes over the per-thread slot of one that another thread dropped.
            let own = run.lab.full_pool(4);
            let pools = shared.iter().skip(random % 24).chain([&own]);
            pools.flat_map(|pool| Owned::many(pool, 4)).collect::<Vec<_>>().len()
        }
    });
    shared.into_iter().for_each(close_at_rest);
}
