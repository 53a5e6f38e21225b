//! What eager and lazy timelines have in common. A `flush` stands wherever later work would block.

use std::sync::Arc;
use std::time::Duration;

use gpu_event_pool::Timeline;

use crate::prelude::*;
use crate::support::Stream;

/// A new stream and its timeline.
fn follow<R: Rig>(
    rig: &R,
    kind: Kind,
    pool: &EventPool<R::Backend>,
) -> (Arc<Stream<R>>, Timeline<R::Backend>) {
    let stream = rig.stream();
    (Arc::clone(&stream), kind.timeline(pool, &stream))
}

fn a_mark_stands_only_for_the_work_before_it(rig: &impl Rig, kind: Kind) {
    let (stream, timeline) = follow(rig, kind, &rig.pool());
    let before = timeline.mark().unwrap();
    timeline.flush().unwrap();
    let gate = rig.shut(&stream);
    let after = timeline.mark().unwrap();
    before.synchronize().unwrap();
    assert!(before.wait_timeout(Duration::ZERO).unwrap() && !after.wait_timeout(GLANCE).unwrap());
    assert!(before.is_complete().unwrap() && !after.is_complete().unwrap());
    let clone = after.clone();
    blocks_until_open(gate, move || clone.synchronize().unwrap());
    assert!(after.is_complete().unwrap());
}

fn a_complete_mark_retires_all_earlier_ones(rig: &impl Rig, kind: Kind) {
    let pool = rig.pool();
    let (_, timeline) = follow(rig, kind, &pool);
    let marks: Vec<_> = (0..20).map(|_| timeline.mark().unwrap()).collect();
    marks[19].synchronize().unwrap();
    assert_eq!(idle_leased_parked(&pool)[1..], [0, 0]);
    assert!(marks.iter().all(|mark| mark.is_complete().unwrap()));
}

fn poll_retires_exactly_what_has_finished(rig: &impl Rig, kind: Kind) {
    in_own_process(|| {
        const VALUES: usize = 9;
        let (pool, witness) = (rig.pool(), Witness::default());
        let (stream, timeline) = follow(rig, kind, &pool);
        let keep =
            |count| (0..count).for_each(|_| timeline.keep_until_done(witness.value()).unwrap());
        for finished in 0..=VALUES {
            let start = rig.shut(&stream);
            keep(finished);
            timeline.flush().unwrap();
            let halfway = pool.record(&stream).unwrap();
            let rest = rig.shut(&stream);
            keep(VALUES - finished);
            assert_eq!(witness.alive(), VALUES);
            start.open();
            halfway.synchronize().unwrap();
            drop(halfway);
            timeline.poll().unwrap();
            assert_eq!(witness.alive(), VALUES - finished);
            let events =
                if kind == Kind::Eager { VALUES - finished } else { 0 }..=VALUES - finished;
            assert!(events.contains(&pool.stats().leased));
            rest.open();
            rig.synchronize(&stream);
            timeline.poll().unwrap();
            assert_eq!([witness.alive(), pool.stats().leased], [0; 2]);
        }
    });
}

fn is_idle_covers_unmarked_work(rig: &impl Rig, kind: Kind) {
    let (stream, timeline) = follow(rig, kind, &rig.pool());
    assert!(timeline.is_idle().unwrap());
    timeline.mark().unwrap().synchronize().unwrap();
    let gate = rig.shut(&stream);
    assert!(!timeline.is_idle().unwrap());
    gate.open();
    rig.synchronize(&stream);
    assert!(timeline.is_idle().unwrap());
}

fn a_mark_holds_back_another_stream(rig: &impl Rig, kind: Kind) {
    let (waiter, pool) = (rig.stream(), rig.pool());
    let (stream, timeline) = follow(rig, kind, &pool);
    let gate = rig.shut(&stream);
    timeline.mark().unwrap().enqueue_wait(&waiter).unwrap();
    let after = pool.record(&waiter).unwrap();
    blocks_until_open(gate, || after.synchronize().unwrap());
}

fn a_mark_retired_before_a_blocked_stream_reaches_its_wait_strands_nothing(
    rig: &impl Rig,
    kind: Kind,
) {
    let (waiter, pool) = (rig.stream(), rig.pool_of(2));
    let (stream, timeline) = follow(rig, kind, &pool);
    let (gate, waiter_gate) = (rig.shut(&stream), rig.shut(&waiter));
    timeline.mark().unwrap().enqueue_wait(&waiter).unwrap();
    gate.open();
    (0..10).for_each(|_| timeline.mark().unwrap().synchronize().unwrap());
    assert_eq!(pool.stats().parked, usize::from(rig.parks()));
    waiter_gate.open();
    eventually(|| rig.backend().is_idle(&waiter).unwrap());
}

fn a_wait_that_is_already_implied_ties_up_no_event(rig: &impl Rig, kind: Kind) {
    let (waiter, pool) = (rig.stream(), rig.pool_of(1));
    let (stream, timeline) = follow(rig, kind, &pool);
    let mark = timeline.mark().unwrap();
    timeline.flush().unwrap();
    let _gates = (rig.shut(&stream), rig.shut(&waiter));
    mark.enqueue_wait(&stream).unwrap();
    mark.synchronize().unwrap();
    mark.enqueue_wait(&waiter).unwrap();
    assert_eq!(idle_leased_parked(&pool)[1..], [0, 0]);
}

fn a_stream_of_another_context_has_no_timeline(rig: &impl Rig, kind: Kind) {
    assert_error!(kind.try_timeline(&rig.pool(), &rig.foreign_stream()), WrongContext);
}

fn a_timeline_that_is_never_polled_stays_bounded(rig: &impl Rig, kind: Kind) {
    in_own_process(|| {
        for pool in [rig.pool(), rig.pool_of(16)] {
            let (stream, timeline) = follow(rig, kind, &pool);
            let witness = Witness::default();
            for _ in 0..125 {
                (0..8).for_each(|_| timeline.keep_until_done(witness.value()).unwrap());
                rig.synchronize(&stream);
            }
            assert!(pool.stats().created <= 256 && witness.alive() <= 256, "{pool:?}");
        }
    });
}

fn marks_made_on_several_threads_never_complete_early(rig: &impl Rig, kind: Kind) {
    let pool = rig.pool();
    let (stream, timeline) = follow(rig, kind, &pool);
    let mark_on_threads =
        || on_threads(4, |_| [(); 40].map(|()| timeline.mark().unwrap())).into_flattened();
    let before = mark_on_threads();
    timeline.flush().unwrap();
    let gate = rig.shut(&stream);
    let after = mark_on_threads();
    on_threads(4, |thread| before[thread * 40 + 39].synchronize().unwrap());
    assert!(before.iter().all(|mark| mark.is_complete().unwrap()));
    assert!(after.iter().all(|mark| !mark.is_complete().unwrap()));
    gate.open();
    after.iter().for_each(|mark| mark.synchronize().unwrap());
    assert_eq!(pool.stats().leased, 0);
}

fn dropping_a_timeline_waits_for_its_values_and_frees_its_pool(rig: &impl Rig, kind: Kind) {
    let (pool, witness) = (rig.pool(), Witness::default());
    let (stream, timeline) = follow(rig, kind, &pool);
    let gate = rig.shut(&stream);
    let mark = timeline.mark().unwrap();
    timeline.keep_until_done(witness.value()).unwrap();
    blocks_until_open(gate, || drop(timeline));
    assert_eq!(witness.alive(), 0);
    pool.close().unwrap();
    assert!(mark.is_complete().unwrap());
}

fn a_pending_mark_outlives_its_timeline_and_pool(rig: &impl Rig, kind: Kind) {
    let (stream, timeline) = follow(rig, kind, &rig.pool());
    let gate = rig.shut(&stream);
    let mark = timeline.mark().unwrap();
    drop(timeline);
    assert!(!mark.is_complete().unwrap());
    blocks_until_open(gate, || mark.synchronize().unwrap());
}

on_both_kinds!(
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
    dropping_a_timeline_waits_for_its_values_and_frees_its_pool,
    a_pending_mark_outlives_its_timeline_and_pool,
);
