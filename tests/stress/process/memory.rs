//! No allocation when warm, and no growth with churn.

use std::collections::VecDeque;
use std::sync::{Barrier, mpsc};
use std::thread;

use gpu_event_pool::backend::ReuseRule;
use gpu_event_pool::host::{Call, Host};
use gpu_event_pool::{EventPool, Reactor};

use crate::allocator::{calls_in, live_bytes};
use crate::lab::*;

/// Runs `round` to warm up, and then checks that `rounds` more leave at most `slack` more bytes.
#[track_caller]
fn assert_levels_off(rounds: usize, slack: usize, mut round: impl FnMut()) {
    (0..rounds / 10).for_each(|_| round());
    let warm = live_bytes();
    (0..rounds).for_each(|_| round());
    let growth = live_bytes().saturating_sub(warm);
    assert!(growth <= slack, "{rounds} rounds left {growth} more bytes");
}

#[test]
fn the_warm_path_never_calls_the_allocator() {
    // One lease, a launch window, and enough to trade whole magazines.
    for window in [1, 64, 1000] {
        let lab = Lab::new();
        let pools = [(); 4].map(|()| lab.pool());
        let mut held = VecDeque::with_capacity(window * pools.len());
        let mut round = || {
            for pool in pools.iter().cycle().take(3 * window * pools.len()) {
                if held.len() == window * pools.len() {
                    held.pop_front();
                }
                held.push_back(pool.acquire().unwrap());
            }
            held.clear();
        };
        round();
        assert_eq!(calls_in(|| (0..10).for_each(|_| round())), 0);
    }
}

#[test]
fn releasing_in_flight_under_the_immediate_rule_never_calls_the_allocator() {
    let lab = Lab::with_rule(ReuseRule::Immediate);
    let pool = lab.pool();
    let (stream, _gate) = lab.shut_stream();
    let mut events = Vec::from_iter((0..1000).map(|_| pool.record(&stream).unwrap()));
    assert_eq!(calls_in(|| events.clear()), 0);
}

#[test]
fn an_explicit_reset_record_never_calls_the_allocator_once_warm() {
    let host = Host::new();
    let (pool, stream) = (EventPool::new(host.clone()).unwrap(), host.stream().unwrap());
    let round = || pool.record(&stream).unwrap().synchronize().unwrap();
    (0..10).for_each(|_| round());
    // The host's own queue takes a new segment now and then.
    assert!(calls_in(|| (0..1000).for_each(|_| round())) < 100);
}

#[test]
fn threads_that_used_many_pools_briefly_leave_under_a_kilobyte_in_each() {
    in_own_process(|| {
        for (threads, pools, uses, batch) in [(1000, 100, 1, 1), (100, 20, 10, 1), (300, 10, 1, 48)]
        {
            let pools = Vec::from_iter((0..pools).map(|_| EventPool::new(Host::new()).unwrap()));
            let (before, all_have_used_them) = (live_bytes(), Barrier::new(threads));
            on_threads(threads, |_| {
                for pool in pools.iter().cycle().take(uses * pools.len()) {
                    match batch {
                        1 => drop(pool.acquire().unwrap()),
                        _ => drop(pool.acquire_many(batch).unwrap()),
                    }
                }
                all_have_used_them.wait();
            });
            pools.iter().for_each(|pool| _ = pool.trim().unwrap());
            let each = live_bytes().saturating_sub(before) / (threads * pools.len());
            assert!(each <= 1024, "{each} bytes for each of {threads} threads and each pool");
        }
    });
}

#[test]
fn bursts_and_trims_free_the_events_and_level_off() {
    const BURST: usize = 20_000;
    in_own_process(|| {
        let host = Host::new();
        let pool = EventPool::builder(host.clone()).prewarm(0).build().unwrap();
        let round = || {
            drop(pool.acquire_many(BURST).unwrap());
            assert!(pool.trim().unwrap() >= BURST);
            assert_eq!(host.calls(Call::Destroy), host.calls(Call::Create));
        };
        let before = live_bytes();
        // With the warm-up, that makes 100.
        assert_levels_off(91, 4096, round);
        assert!(live_bytes() - before < BURST * 16, "trim kept most of the memory");
    });
}

#[test]
fn memory_does_not_grow_with_thread_churn() {
    in_own_process(|| {
        let lab = Lab::new();
        let pool = lab.pool();
        assert_levels_off(2000, 4096, || {
            let pool = pool.clone();
            let short_lived = thread::spawn(move || pool.acquire_many(40).unwrap().split_off(30));
            drop(short_lived.join().unwrap());
        });
    });
}

#[test]
fn memory_does_not_grow_with_pool_churn_on_threads_that_live_on() {
    in_own_process(|| {
        let lab = Lab::new();
        let ((send, leases), (report, released)) = (mpsc::sync_channel(0), mpsc::sync_channel(0));
        let release = move |lease: Event| {
            drop(lease);
            report.send(()).unwrap();
        };
        let other = thread::spawn(move || leases.into_iter().for_each(release));
        assert_levels_off(2000, 4096, || {
            for pool in [(); 3].map(|()| lab.full_pool(4)) {
                send.send(pool.acquire().unwrap()).unwrap();
                released.recv().unwrap();
            }
        });
        drop(send);
        other.join().unwrap();
    });
}

#[test]
fn memory_does_not_grow_with_marks_futures_and_buffers() {
    in_own_process(|| {
        let lab = Lab::new();
        let pool = lab.pool();
        let (timeline, reactor) = (lab.timeline(&pool), Reactor::new().unwrap());
        let recycler = lab.recycler(2);
        // The slack covers queues whose size depends on how far the other threads have got.
        assert_levels_off(3000, 32 * 1024, || {
            timeline.keep_until_done(lab.buffer()).unwrap();
            recycler.take().unwrap().release_after(timeline.mark().unwrap());
            drop(reactor.wait(timeline.mark().unwrap()));
            block_on(reactor.wait(timeline.mark().unwrap())).unwrap();
        });
    });
}

#[test]
fn trims_that_free_nothing_do_not_grow_memory() {
    in_own_process(|| {
        let pool = EventPool::new(Host::new()).unwrap();
        // One lease pins each block.
        let _pinned = Vec::from_iter(pool.acquire_many(1024).unwrap().into_iter().step_by(32));
        assert_levels_off(300, 16_384, || {
            drop(pool.acquire().unwrap());
            assert_eq!(pool.trim().unwrap(), 0);
        });
    });
}

#[test]
fn a_long_lived_event_forgets_the_streams_that_have_passed_it() {
    in_own_process(|| {
        let host = Host::new();
        let event = EventPool::new(host.clone()).unwrap().record(&host.stream().unwrap()).unwrap();
        assert_levels_off(1000, 65_536, || {
            let stream = host.stream().unwrap();
            event.enqueue_wait(&stream).unwrap();
            stream.synchronize().unwrap();
        });
    });
}
