//! Closing and dropping a pool. Rigs that can count driver objects also check that none is left.

use crate::prelude::*;

fn only_the_last_clone_closes(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.pool());
    assert_error!(pool.clone().close(), InUse);
    pool.record(&stream).unwrap().synchronize().unwrap();
    pool.close().unwrap();
}

fn close_with_a_handle_alive_leaves_it_usable(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.pool());
    let mut event = pool.acquire().unwrap();
    assert_error!(pool.close(), InUse);
    event.record(&stream).unwrap();
    assert!(event.wait_timeout(PATIENCE).unwrap());
}

fn handles_outlive_the_pool_and_end_on_another_thread(rig: &impl Rig) {
    let ([producer, waiter], pool) = (rig.streams(), rig.pool());
    let gate = rig.shut(&producer);
    let (first, second) = (pool.record(&producer).unwrap(), pool.record(&producer).unwrap());
    drop(pool);
    first.enqueue_wait(&waiter).unwrap();
    drop(first);
    assert_eq!(second.status().unwrap(), Status::Pending);
    blocks_until_open(gate, move || second.synchronize().unwrap());
    rig.synchronize(&waiter);
}

fn a_handle_is_re_recorded_in_flight_after_the_last_pool_clone_is_gone(rig: &impl Rig) {
    let stream = rig.stream();
    // Where events park, the lease needs the idle events, then new blocks, then parked events.
    let pool = rig.builder().block_size(2).prewarm(2).max_events(6).build().unwrap();
    let mut event = pool.acquire().unwrap();
    drop(pool);
    for _ in 0..3 {
        let gate = rig.shut(&stream);
        (0..6).for_each(|_| event.record(&stream).unwrap());
        assert_eq!(event.status().unwrap(), Status::Pending);
        assert_eq!(event.record(&stream).is_err(), rig.parks());
        gate.open();
        rig.synchronize(&stream);
    }
}

fn a_raw_token_keeps_the_pool_alive<R: Rig>(rig: &R) {
    let (stream, pool) = (rig.stream(), rig.pool());
    let token = pool.acquire().unwrap().into_raw();
    assert_error!(pool.close(), InUse);
    // SAFETY: the token is of this back end, and is used once.
    let mut event = unsafe { PooledEvent::<R::Backend>::from_raw(token) };
    event.record(&stream).unwrap();
    assert!(event.wait_timeout(PATIENCE).unwrap());
}

fn an_event_outlives_its_stream(rig: &impl Rig) {
    let ([producer, waiter], pool) = (rig.streams(), rig.pool());
    let event = pool.record(&producer).unwrap();
    event.enqueue_wait(&waiter).unwrap();
    drop((producer, waiter));
    assert!(event.wait_timeout(PATIENCE).unwrap());
    drop(event);
    pool.close().unwrap();
}

fn teardown_strands_no_stream_that_still_refers_to_an_event(rig: &impl Rig) {
    let [producer, waiter] = rig.streams();
    for blocked in [&producer, &waiter] {
        let pool = rig.pool();
        let gate = rig.shut(blocked);
        pool.order(&producer, &waiter).unwrap();
        if rig.parks() {
            blocks_until_open(gate, || pool.close().unwrap());
        } else {
            // The back end decides whether teardown waits.
            std::thread::scope(|scope| {
                scope.spawn(|| pool.close().unwrap());
                rig.assert_held_back(&waiter);
                gate.open();
            });
        }
        eventually(|| rig.backend().is_idle(&waiter).unwrap());
    }
}

fn teardown_ignores_work_queued_after_its_events(rig: &impl Rig) {
    let ([producer, waiter], pool) = (rig.streams(), rig.pool());
    pool.order(&producer, &waiter).unwrap();
    let _gates = (rig.shut(&producer), rig.shut(&waiter));
    pool.close().unwrap();
    rig.assert_held_back(&producer);
}

on_every_backend!(
    only_the_last_clone_closes,
    close_with_a_handle_alive_leaves_it_usable,
    handles_outlive_the_pool_and_end_on_another_thread,
    a_handle_is_re_recorded_in_flight_after_the_last_pool_clone_is_gone,
    a_raw_token_keeps_the_pool_alive,
    an_event_outlives_its_stream,
    teardown_strands_no_stream_that_still_refers_to_an_event,
    teardown_ignores_work_queued_after_its_events,
);
