//! `Timeline` and `Mark`.

use std::sync::Arc;

use gpu_event_pool::Timeline;

use crate::prelude::*;
use crate::support::Stream;

/// A new stream and its timeline.
fn follow<R: Rig>(rig: &R, pool: &EventPool<R::Backend>) -> (Arc<Stream<R>>, Timeline<R::Backend>) {
    let stream = rig.stream();
    (Arc::clone(&stream), pool.timeline(stream).unwrap())
}

fn a_mark_stands_only_for_the_work_before_it(rig: &impl Rig) {
    let (stream, timeline) = follow(rig, &rig.pool());
    let before = timeline.mark().unwrap();
    let gate = rig.shut(&stream);
    let after = timeline.mark().unwrap();
    before.synchronize().unwrap();
    assert!(before.is_complete().unwrap() && !after.is_complete().unwrap());
    let clone = after.clone();
    blocks_until_open(gate, move || clone.synchronize().unwrap());
    assert!(after.is_complete().unwrap());
}

fn a_complete_mark_retires_all_earlier_ones(rig: &impl Rig) {
    let pool = rig.pool();
    let (_, timeline) = follow(rig, &pool);
    let marks: Vec<_> = (0..20).map(|_| timeline.mark().unwrap()).collect();
    marks[19].synchronize().unwrap();
    assert_eq!(idle_leased_parked(&pool), [64, 0, 0]);
    assert!(marks.iter().all(|mark| mark.is_complete().unwrap()));
}

fn poll_retires_exactly_what_has_finished(rig: &impl Rig) {
    const VALUES: usize = 9;
    let (pool, witness) = (rig.pool(), Witness::default());
    let (stream, timeline) = follow(rig, &pool);
    let keep = |count| (0..count).for_each(|_| timeline.keep_until_done(witness.value()).unwrap());
    for finished in 0..=VALUES {
        let start = rig.shut(&stream);
        keep(finished);
        let halfway = pool.record(&stream).unwrap();
        let rest = rig.shut(&stream);
        keep(VALUES - finished);
        assert_eq!(witness.alive(), VALUES);
        start.open();
        halfway.synchronize().unwrap();
        drop(halfway);
        timeline.poll().unwrap();
        assert_eq!([witness.alive(), pool.stats().leased], [VALUES - finished; 2]);
        rest.open();
        rig.synchronize(&stream);
        timeline.poll().unwrap();
        assert_eq!([witness.alive(), pool.stats().leased], [0; 2]);
    }
}

fn is_idle_covers_unmarked_work(rig: &impl Rig) {
    let (stream, timeline) = follow(rig, &rig.pool());
    assert!(timeline.is_idle().unwrap());
    timeline.mark().unwrap().synchronize().unwrap();
    let gate = rig.shut(&stream);
    assert!(!timeline.is_idle().unwrap());
    gate.open();
    rig.synchronize(&stream);
    assert!(timeline.is_idle().unwrap());
}

fn a_mark_holds_back_another_stream(rig: &impl Rig) {
    let (waiter, pool) = (rig.stream(), rig.pool());
    let (stream, timeline) = follow(rig, &pool);
    let gate = rig.shut(&stream);
    timeline.mark().unwrap().enqueue_wait(&waiter).unwrap();
    let after = pool.record(&waiter).unwrap();
    blocks_until_open(gate, || after.synchronize().unwrap());
}

fn a_mark_retired_before_a_blocked_stream_reaches_its_wait_strands_nothing(rig: &impl Rig) {
    let (waiter, pool) = (rig.stream(), rig.pool_of(2));
    let (stream, timeline) = follow(rig, &pool);
    let (gate, waiter_gate) = (rig.shut(&stream), rig.shut(&waiter));
    timeline.mark().unwrap().enqueue_wait(&waiter).unwrap();
    gate.open();
    (0..10).for_each(|_| timeline.mark().unwrap().synchronize().unwrap());
    assert_eq!(pool.stats().parked, usize::from(rig.parks()));
    waiter_gate.open();
    eventually(|| rig.backend().is_idle(&waiter).unwrap());
}

fn a_wait_that_is_already_implied_ties_up_no_event(rig: &impl Rig) {
    let (waiter, pool) = (rig.stream(), rig.pool_of(1));
    let (stream, timeline) = follow(rig, &pool);
    let mark = timeline.mark().unwrap();
    let _gates = (rig.shut(&stream), rig.shut(&waiter));
    mark.enqueue_wait(&stream).unwrap();
    mark.synchronize().unwrap();
    mark.enqueue_wait(&waiter).unwrap();
    assert_eq!(idle_leased_parked(&pool), [1, 0, 0]);
}

fn a_stream_of_another_context_has_no_timeline(rig: &impl Rig) {
    assert_error!(rig.pool().timeline(rig.foreign_stream()), WrongContext);
}

fn a_timeline_that_is_never_polled_stays_bounded(rig: &impl Rig) {
    for pool in [rig.pool(), rig.pool_of(16)] {
        let (stream, timeline) = follow(rig, &pool);
        let witness = Witness::default();
        for _ in 0..125 {
            (0..8).for_each(|_| timeline.keep_until_done(witness.value()).unwrap());
            rig.synchronize(&stream);
        }
        assert!(pool.stats().created <= 256 && witness.alive() <= 256, "{pool:?}");
    }
}

fn marks_made_on_several_threads_never_complete_early(rig: &impl Rig) {
    let pool = rig.pool();
    let (stream, timeline) = follow(rig, &pool);
    let mark_on_threads =
        || on_threads(4, |_| [(); 40].map(|()| timeline.mark().unwrap())).into_flattened();
    let before = mark_on_threads();
    let gate = rig.shut(&stream);
    let after = mark_on_threads();
    on_threads(4, |thread| before[thread * 40 + 39].synchronize().unwrap());
    assert!(before.iter().all(|mark| mark.is_complete().unwrap()));
    assert!(after.iter().all(|mark| !mark.is_complete().unwrap()));
    gate.open();
    after.iter().for_each(|mark| mark.synchronize().unwrap());
    assert_eq!(pool.stats().leased, 0);
}

fn a_value_is_kept_even_when_the_pool_is_exhausted(rig: &impl Rig) {
    let (pool, witness) = (rig.pool_of(1), Witness::default());
    let (stream, timeline) = follow(rig, &pool);
    let _only_event = pool.acquire().unwrap();
    let gate = rig.shut(&stream);
    assert_error!(timeline.mark(), Exhausted);
    assert_error!(timeline.keep_until_done(witness.value()), Exhausted);
    timeline.poll().unwrap();
    assert_eq!(witness.alive(), 1);
    blocks_until_open(gate, || drop(timeline));
    assert_eq!(witness.alive(), 0);
}

fn dropping_a_timeline_waits_for_its_values_and_frees_its_pool(rig: &impl Rig) {
    let (pool, witness) = (rig.pool(), Witness::default());
    let (stream, timeline) = follow(rig, &pool);
    let gate = rig.shut(&stream);
    let mark = timeline.mark().unwrap();
    timeline.keep_until_done(witness.value()).unwrap();
    blocks_until_open(gate, || drop(timeline));
    assert_eq!(witness.alive(), 0);
    pool.close().unwrap();
    assert!(mark.is_complete().unwrap());
}

fn a_pending_mark_outlives_its_timeline_and_pool(rig: &impl Rig) {
    let (stream, timeline) = follow(rig, &rig.pool());
    let gate = rig.shut(&stream);
    let mark = timeline.mark().unwrap();
    drop(timeline);
    assert!(!mark.is_complete().unwrap());
    blocks_until_open(gate, || mark.synchronize().unwrap());
}

on_every_backend!(
    a_mark_stands_only_for_the_work_before_it,
    a_complete_mark_retires_all_earlier_ones,
    poll_retires_exactly_what_has_finished,
    is_idle_covers_unmarked_work,
    a_mark_holds_back_another_stream,
    a_mark_retired_before_a_blocked_stream_reaches_its_wait_strands_nothing,
    a_wait_that_is_already_implied_ties_up_no_event,
    a_stream_of_another_context_has_no_timeline,
    a_timeline_that_is_never_polled_stays_bounded,
    marks_made_on_several_threads_never_complete_early,
    a_value_is_kept_even_when_the_pool_is_exhausted,
    dropping_a_timeline_waits_for_its_values_and_frees_its_pool,
    a_pending_mark_outlives_its_timeline_and_pool,
);
