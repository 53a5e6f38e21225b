//! One owner for each event, and none stranded, when threads share a pool.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::{Barrier, mpsc};
use std::thread;

use crate::prelude::*;

const THREADS: usize = 8;
const BLOCK: usize = 64;

/// Each thread acquires `each` events from a pool that starts empty, and all are held at once.
fn grow_under_threads(rig: &impl Rig, each: usize, cap: usize) {
    let pool = rig.builder().block_size(BLOCK).max_events(cap).prewarm(0).build().unwrap();
    let start = Barrier::new(THREADS);
    let held = on_threads(THREADS, |_| {
        start.wait();
        (0..each).map(|_| pool.acquire().unwrap()).collect::<Vec<_>>()
    });
    let handles: HashSet<_> = held.iter().flatten().map(PooledEvent::raw).collect();
    assert_eq!(handles.len(), THREADS * each, "a driver handle is live twice");
    assert_eq!(idle_leased_parked(&pool)[1], THREADS * each);
    drop(held);
    assert_eq!(idle_leased_parked(&pool), [pool.stats().total, 0, 0]);
}

fn eight_threads_each_hold_one_less_than_a_block_while_the_pool_grows(rig: &impl Rig) {
    grow_under_threads(rig, BLOCK - 1, 1 << 20);
}

fn eight_threads_each_hold_exactly_a_block_while_the_pool_grows(rig: &impl Rig) {
    grow_under_threads(rig, BLOCK, 1 << 20);
}

fn eight_threads_each_hold_one_more_than_a_block_while_the_pool_grows(rig: &impl Rig) {
    grow_under_threads(rig, BLOCK + 1, 1 << 20);
}

fn threads_that_together_need_exactly_the_cap_are_never_refused(rig: &impl Rig) {
    for each in [1, BLOCK - 1, BLOCK + 1] {
        grow_under_threads(rig, each, THREADS * each);
    }
}

fn events_idle_with_a_living_thread_can_be_acquired_and_trimmed(rig: &impl Rig) {
    let pool = &rig.pool_of(8);
    thread::scope(|scope| {
        let (ask, asked) = mpsc::channel();
        let (answer, answered) = mpsc::channel();
        scope.spawn(move || {
            for () in asked {
                drop(pool.acquire_many(8).unwrap());
                answer.send(()).unwrap();
            }
        });
        let use_all_elsewhere = || ask.send(()).map(|()| answered.recv().unwrap()).unwrap();
        use_all_elsewhere();
        assert_eq!(pool.acquire_many(8).unwrap().len(), 8);
        use_all_elsewhere();
        assert_eq!(pool.trim().unwrap(), 8);
    });
}

fn a_handle_dropped_by_a_thread_local_destructor_comes_back(rig: &impl Rig) {
    thread_local! {
        static KEPT: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
    }
    let (stream, pool) = (rig.stream(), rig.pool_of(1));
    // Destructors run in an order that depends on which thread-local was used first.
    for ours_first in [true, false] {
        on_threads(1, |_| {
            if ours_first {
                KEPT.set(None);
            }
            KEPT.set(Some(Box::new(pool.record(&stream).unwrap())));
        });
        rig.synchronize(&stream);
        assert_eq!(pool.acquire().unwrap().status().unwrap(), Status::Unrecorded);
    }
}

fn events_handed_to_another_thread_keep_a_small_pool_going(rig: &impl Rig) {
    const IN_TRANSIT: usize = 4;
    // One more with each thread.
    let (stream, pool) = (rig.stream(), rig.pool_of(IN_TRANSIT + 2));
    let (send, received) = mpsc::sync_channel::<PooledEvent<_>>(IN_TRANSIT);
    let consumer = thread::spawn(|| received.into_iter().try_for_each(|event| event.synchronize()));
    (0..300).for_each(|_| send.send(pool.record(&stream).unwrap()).unwrap());
    drop(send);
    consumer.join().unwrap().unwrap();
    assert_eq!(idle_leased_parked(&pool), [IN_TRANSIT + 2, 0, 0]);
}

fn threads_record_wait_and_trim_on_shared_streams(rig: &impl Rig) {
    let streams = rig.streams::<3>();
    let pool = rig.builder().block_size(4).prewarm(0).build().unwrap();
    on_threads(4, |thread| {
        for round in thread..thread + 60 {
            let [first, then] = [round, round + 1].map(|index| &streams[index % streams.len()]);
            let before = pool.record(first).unwrap();
            pool.order(first, then).unwrap();
            pool.record(then).unwrap().synchronize().unwrap();
            assert!(before.is_complete().unwrap());
            if round % 16 == 0 {
                pool.trim().unwrap();
            }
        }
    });
    streams.iter().for_each(|stream| rig.synchronize(stream));
    pool.trim().unwrap();
    assert_eq!(idle_leased_parked(&pool), [0, 0, 0]);
}

on_every_backend!(
    eight_threads_each_hold_one_less_than_a_block_while_the_pool_grows,
    eight_threads_each_hold_exactly_a_block_while_the_pool_grows,
    eight_threads_each_hold_one_more_than_a_block_while_the_pool_grows,
    threads_that_together_need_exactly_the_cap_are_never_refused,
    events_idle_with_a_living_thread_can_be_acquired_and_trimmed,
    a_handle_dropped_by_a_thread_local_destructor_comes_back,
    events_handed_to_another_thread_keep_a_small_pool_going,
    threads_record_wait_and_trim_on_shared_streams,
);
