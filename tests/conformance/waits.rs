//! Waits by the host and by other streams.

use std::time::{Duration, Instant};

use crate::prelude::*;

fn spinning_and_sleeping_pools<R: Rig>(rig: &R) -> [EventPool<R::Backend>; 2] {
    [false, true].map(|sleeps| rig.builder().blocking_sync(sleeps).build().unwrap())
}

fn synchronize_waits_for_the_work_on_every_thread(rig: &impl Rig) {
    let stream = rig.stream();
    for pool in spinning_and_sleeping_pools(rig) {
        let gate = rig.shut(&stream);
        let event = pool.record(&stream).unwrap();
        let wait = |_| event.synchronize().and_then(|()| event.status()).unwrap();
        assert_eq!(blocks_until_open(gate, || on_threads(3, wait)), [Status::Complete; 3]);
    }
}

fn a_timed_wait_gives_up_no_sooner_than_its_limit(rig: &impl Rig) {
    let stream = rig.stream();
    for pool in spinning_and_sleeping_pools(rig) {
        let _gate = rig.shut(&stream);
        let event = pool.record(&stream).unwrap();
        for limit in [Duration::ZERO, Duration::from_nanos(1), GLANCE] {
            let start = Instant::now();
            assert!(!event.wait_timeout(limit).unwrap());
            assert!(start.elapsed() >= limit);
        }
        assert_eq!(event.status().unwrap(), Status::Pending);
    }
}

fn a_timed_wait_ends_with_the_work_however_long_its_limit(rig: &impl Rig) {
    let stream = rig.stream();
    for pool in spinning_and_sleeping_pools(rig) {
        for limit in [10 * PATIENCE, Duration::from_nanos(u64::MAX - 1), Duration::MAX] {
            let gate = rig.shut(&stream);
            let event = pool.record(&stream).unwrap();
            assert!(blocks_until_open(gate, || event.wait_timeout(limit).unwrap()));
        }
    }
}

fn a_wait_of_no_time_sees_finished_work(rig: &impl Rig) {
    let stream = rig.stream();
    for pool in spinning_and_sleeping_pools(rig) {
        let event = pool.record(&stream).unwrap();
        rig.synchronize(&stream);
        assert!(event.wait_timeout(Duration::ZERO).unwrap());
    }
}

fn enqueue_wait_holds_back_each_waiting_stream(rig: &impl Rig) {
    let ([producer, consumers @ ..], pool) = (rig.streams::<3>(), rig.pool());
    let gate = rig.shut(&producer);
    let event = pool.record(&producer).unwrap();
    for consumer in &consumers {
        event.enqueue_wait(consumer).unwrap();
    }
    let after = consumers.each_ref().map(|consumer| pool.record(consumer).unwrap());
    assert!(after.iter().all(|after| !after.wait_timeout(GLANCE).unwrap()));
    gate.open();
    assert!(after.iter().all(|after| after.wait_timeout(PATIENCE).unwrap()));
    assert!(event.is_complete().unwrap());
}

fn order_carries_along_a_chain_of_streams(rig: &impl Rig) {
    let ([first, second, third], pool) = (rig.streams(), rig.pool());
    let gate = rig.shut(&first);
    pool.order(&first, &second).unwrap();
    pool.order(&second, &third).unwrap();
    assert_eq!(pool.stats().leased, 0);
    let last = pool.record(&third).unwrap();
    blocks_until_open(gate, || last.synchronize().unwrap());
}

fn order_ignores_later_work_on_the_first_stream(rig: &impl Rig) {
    let ([first, then], pool) = (rig.streams(), rig.pool());
    let earlier_work = rig.shut(&first);
    pool.order(&first, &then).unwrap();
    let _later_work = rig.shut(&first);
    let after = pool.record(&then).unwrap();
    blocks_until_open(earlier_work, || after.synchronize().unwrap());
    rig.assert_held_back(&first);
}

fn a_stream_may_be_ordered_after_itself(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.pool());
    pool.order(&stream, &stream).unwrap();
    assert!(pool.record(&stream).unwrap().wait_timeout(PATIENCE).unwrap());
}

fn a_wait_from_another_context_holds_or_is_refused<R: Rig>(rig: &R) {
    let (stream, foreign, pool) = (rig.stream(), rig.foreign_stream(), rig.pool());
    let gate = rig.shut(&stream);
    let event = pool.record(&stream).unwrap();
    if R::WAITS_ACROSS_CONTEXTS {
        event.enqueue_wait(&foreign).unwrap();
        blocks_until_open(gate, || {
            eventually(|| pool.backend().is_idle(&foreign).unwrap());
        });
    } else {
        assert_error!(event.enqueue_wait(&foreign), WrongContext);
        assert_eq!(event.status().unwrap(), Status::Pending);
    }
}

on_every_backend!(
    synchronize_waits_for_the_work_on_every_thread,
    a_timed_wait_gives_up_no_sooner_than_its_limit,
    a_timed_wait_ends_with_the_work_however_long_its_limit,
    a_wait_of_no_time_sees_finished_work,
    enqueue_wait_holds_back_each_waiting_stream,
    order_carries_along_a_chain_of_streams,
    order_ignores_later_work_on_the_first_stream,
    a_stream_may_be_ordered_after_itself,
    a_wait_from_another_context_holds_or_is_refused,
);
