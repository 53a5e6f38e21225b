//! What one lease reports, from acquire to release.

use std::collections::HashSet;

use crate::prelude::*;
use crate::support::Stream;

#[track_caller]
fn assert_unrecorded<R: Rig>(event: &PooledEvent<R::Backend>, stream: &Stream<R>) {
    assert_eq!(event.status().unwrap(), Status::Unrecorded);
    assert_eq!(event.stream_id(), None);
    assert_error!(event.is_complete(), NotRecorded);
    assert_error!(event.synchronize(), NotRecorded);
    assert_error!(event.wait_timeout(GLANCE), NotRecorded);
    assert_error!(event.enqueue_wait(stream), NotRecorded);
}

fn a_new_lease_is_unrecorded<R: Rig>(rig: &R) {
    assert_unrecorded::<R>(&rig.pool().acquire().unwrap(), &rig.stream());
}

fn record_complete_drop_and_acquire_the_same_event<R: Rig>(rig: &R) {
    let (stream, pool) = (rig.stream(), rig.pool_of(1));
    let first = pool.record(&stream).unwrap();
    first.synchronize().unwrap();
    let raw = first.raw();
    drop(first);

    let mut second = pool.acquire().unwrap();
    assert_eq!(second.raw(), raw);
    assert_unrecorded::<R>(&second, &stream);
    let _gate = rig.shut(&stream);
    second.record(&stream).unwrap();
    assert_eq!(second.status().unwrap(), Status::Pending);
}

fn each_record_is_pending_and_then_complete(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.pool_of(1));
    let mut event = pool.acquire().unwrap();
    for _ in 0..3 {
        let gate = rig.shut(&stream);
        event.record(&stream).unwrap();
        assert_eq!(event.status().unwrap(), Status::Pending);
        assert!(!event.is_complete().unwrap());
        gate.open();
        rig.synchronize(&stream);
        assert_eq!(event.status().unwrap(), Status::Complete);
        assert!(event.is_complete().unwrap());
    }
}

fn polling_alone_sees_completion(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.pool());
    let event = pool.record(&stream).unwrap();
    eventually(|| event.is_complete().unwrap());
}

fn an_event_stands_only_for_the_work_before_it(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.pool());
    let before = pool.record(&stream).unwrap();
    let _gate = rig.shut(&stream);
    let after = pool.record(&stream).unwrap();
    before.synchronize().unwrap();
    assert_eq!(after.status().unwrap(), Status::Pending);
}

fn a_refused_record_on_another_context_leaves_the_lease_unrecorded<R: Rig>(rig: &R) {
    let (stream, foreign, pool) = (rig.stream(), rig.foreign_stream(), rig.pool_of(1));
    assert_error!(pool.record(&foreign), WrongContext);
    assert_eq!(idle_leased_parked(&pool), [1, 0, 0]);
    assert_error!(pool.order(&foreign, &stream), WrongContext);
    assert_eq!(idle_leased_parked(&pool)[1..], [0, 0]);

    let mut event = pool.record(&stream).unwrap();
    event.synchronize().unwrap();
    assert_error!(event.record(&foreign), WrongContext);
    assert_unrecorded::<R>(&event, &stream);
    event.record(&stream).unwrap();
    event.synchronize().unwrap();
}

fn the_stream_id_names_the_last_record(rig: &impl Rig) {
    let (streams, pool, other_pool) = (rig.streams::<3>(), rig.pool(), rig.pool());
    let mut event = pool.acquire().unwrap();
    let mut ids = HashSet::new();
    for stream in &streams {
        event.record(stream).unwrap();
        assert!(ids.insert(event.stream_id().unwrap()), "two streams share an id");
        let elsewhere = on_threads(1, |_| other_pool.record(stream).unwrap().stream_id());
        assert_eq!(elsewhere, [event.stream_id()]);
    }
}

fn a_raw_token_keeps_its_lease_and_its_state<R: Rig>(rig: &R) {
    let (stream, pool) = (rig.stream(), rig.pool_of(1));
    let gate = rig.shut(&stream);
    let event = pool.record(&stream).unwrap();
    let before = (event.raw(), event.stream_id());
    let token = event.into_raw();
    assert_eq!(idle_leased_parked(&pool), [0, 1, 0]);
    assert_error!(pool.acquire(), Exhausted);

    // SAFETY: the token is of this back end, and is used once.
    let event = unsafe { PooledEvent::<R::Backend>::from_raw(token) };
    assert_eq!((event.raw(), event.stream_id()), before);
    assert_eq!(event.status().unwrap(), Status::Pending);
    gate.open();
    event.synchronize().unwrap();
    drop(event);
    assert_eq!(idle_leased_parked(&pool), [1, 0, 0]);
}

on_every_backend!(
    a_new_lease_is_unrecorded,
    record_complete_drop_and_acquire_the_same_event,
    each_record_is_pending_and_then_complete,
    polling_alone_sees_completion,
    an_event_stands_only_for_the_work_before_it,
    a_refused_record_on_another_context_leaves_the_lease_unrecorded,
    the_stream_id_names_the_last_record,
    a_raw_token_keeps_its_lease_and_its_state,
);
