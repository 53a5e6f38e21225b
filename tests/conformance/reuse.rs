//! Events released while a stream still refers to them: parked, or reused at once, by the rule.

use crate::prelude::*;

/// Records every event that the pool can spare, and waits for each.
fn churn<B: Backend>(pool: &EventPool<B>, stream: &B::Stream) {
    for _ in 0..10 {
        let events: Vec<_> = std::iter::from_fn(|| pool.record(stream).ok()).collect();
        assert!(!events.is_empty());
        events.iter().for_each(|event| event.synchronize().unwrap());
    }
}

fn dropping_an_event_whose_stream_is_blocked_completes_no_other_lease(rig: &impl Rig) {
    let ([late, other], pool) = (rig.streams(), rig.pool_of(4));
    let (late_gate, _other_gate) = (rig.shut(&late), rig.shut(&other));
    drop(pool.record(&late).unwrap());
    assert_eq!(idle_leased_parked(&pool), if rig.parks() { [3, 0, 1] } else { [4, 0, 0] });

    let mut others: Vec<_> = std::iter::from_fn(|| pool.record(&other).ok()).collect();
    assert_eq!(others.len(), if rig.parks() { 3 } else { 4 });
    late_gate.open();
    rig.synchronize(&late);
    others.extend(pool.record(&other));
    let statuses: Vec<_> = others.iter().map(|event| event.status().unwrap()).collect();
    assert_eq!(statuses, [Status::Pending; 4]);
}

fn re_recording_an_event_whose_stream_is_blocked_ignores_the_late_signal(rig: &impl Rig) {
    let ([late, other], pool) = (rig.streams(), rig.pool_of(2));
    let (late_gate, other_gate) = (rig.shut(&late), rig.shut(&other));
    let mut event = pool.record(&late).unwrap();
    let raw = event.raw();
    event.record(&other).unwrap();
    assert_eq!(event.raw() != raw, rig.parks());
    assert_eq!(idle_leased_parked(&pool), if rig.parks() { [0, 1, 1] } else { [1, 1, 0] });

    late_gate.open();
    rig.synchronize(&late);
    assert_eq!(event.status().unwrap(), Status::Pending);
    blocks_until_open(other_gate, || event.synchronize().unwrap());
}

fn re_recording_leaves_earlier_waits_their_old_meaning(rig: &impl Rig) {
    let ([blocked, waiter, free], pool) = (rig.streams(), rig.pool());
    let gate = rig.shut(&blocked);
    let mut event = pool.record(&blocked).unwrap();
    event.enqueue_wait(&waiter).unwrap();
    let after_wait = pool.record(&waiter).unwrap();
    event.record(&free).unwrap();
    event.synchronize().unwrap();
    blocks_until_open(gate, || after_wait.synchronize().unwrap());
}

fn re_recording_in_flight_at_the_cap_needs_a_spare_only_where_events_park(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.pool_of(1));
    let gate = rig.shut(&stream);
    let mut event = pool.record(&stream).unwrap();
    if rig.parks() {
        assert_error!(event.record(&stream), Exhausted);
        assert_eq!(event.status().unwrap(), Status::Unrecorded);
    } else {
        event.record(&stream).unwrap();
        assert_eq!(event.status().unwrap(), Status::Pending);
    }
    gate.open();
    rig.synchronize(&stream);
    event.record(&stream).unwrap();
    event.synchronize().unwrap();
}

fn an_event_dropped_before_a_blocked_stream_reaches_its_wait_survives_churn(rig: &impl Rig) {
    let ([producer, waiter], pool) = (rig.streams(), rig.pool_of(4));
    let gate = rig.shut(&waiter);
    let event = pool.record(&producer).unwrap();
    event.enqueue_wait(&waiter).unwrap();
    event.synchronize().unwrap();
    drop(event);
    churn(&pool, &producer);
    assert_eq!(idle_leased_parked(&pool), if rig.parks() { [3, 0, 1] } else { [4, 0, 0] });

    // A wait that wrongly followed its event to a later lease would now be stuck.
    let _producer_gate = rig.shut(&producer);
    let _pending: Vec<_> = std::iter::from_fn(|| pool.record(&producer).ok()).collect();
    gate.open();
    eventually(|| rig.backend().is_idle(&waiter).unwrap());
}

fn an_event_stays_parked_until_every_waiting_stream_has_passed(rig: &impl Rig) {
    let ([producer, waiters @ ..], pool) = (rig.streams::<3>(), rig.pool_of(1));
    for opening_order in [[0, 1], [1, 0]] {
        let gates = opening_order.map(|index| (rig.shut(&waiters[index]), &waiters[index]));
        let event = pool.record(&producer).unwrap();
        waiters.iter().for_each(|waiter| event.enqueue_wait(waiter).unwrap());
        event.synchronize().unwrap();
        drop(event);
        for (gate, waiter) in gates {
            assert_eq!(pool.acquire().is_err(), rig.parks());
            gate.open();
            rig.synchronize(waiter);
        }
        assert_eq!(pool.acquire().unwrap().status().unwrap(), Status::Unrecorded);
    }
}

fn a_passed_wait_frees_its_event_while_the_stream_is_still_busy(rig: &impl Rig) {
    let ([producer, waiter], pool) = (rig.streams(), rig.pool_of(1));
    let before_wait = rig.shut(&waiter);
    pool.order(&producer, &waiter).unwrap();
    let _after_wait = rig.shut(&waiter);
    before_wait.open();
    eventually(|| pool.acquire().is_ok());
}

fn a_finished_event_is_idle_as_soon_as_it_is_dropped(rig: &impl Rig) {
    let ([producer, waiter], pool) = (rig.streams(), rig.pool_of(1));
    let event = pool.record(&producer).unwrap();
    event.enqueue_wait(&waiter).unwrap();
    rig.synchronize(&waiter);
    drop(event);
    assert_eq!(idle_leased_parked(&pool), [1, 0, 0]);
}

fn parked_events_are_reclaimed_before_the_pool_grows(rig: &impl Rig) {
    let stream = rig.stream();
    let pool = rig.builder().block_size(4).prewarm(4).build().unwrap();
    let gate = rig.shut(&stream);
    (0..4).for_each(|_| drop(pool.record(&stream).unwrap()));
    assert_eq!(idle_leased_parked(&pool), if rig.parks() { [0, 0, 4] } else { [4, 0, 0] });
    gate.open();
    rig.synchronize(&stream);
    let events = pool.acquire_many(4).unwrap();
    assert!(events.iter().all(|event| event.status().unwrap() == Status::Unrecorded));
    assert_eq!(idle_leased_parked(&pool), [0, 4, 0]);
}

fn trim_spares_parked_events_and_later_reclaims_them(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.pool_of(4));
    let gate = rig.shut(&stream);
    drop(pool.record(&stream).unwrap());
    // Under the other rule, the back end decides whether an event in flight may be destroyed.
    let freed_early = pool.trim().unwrap();
    assert!(freed_early == 0 || !rig.parks());
    gate.open();
    rig.synchronize(&stream);
    assert_eq!(freed_early + pool.trim().unwrap(), 4);
    assert_eq!(idle_leased_parked(&pool), [0, 0, 0]);
}

fn a_stuck_stream_holds_back_only_its_own_events(rig: &impl Rig) {
    let (streams, pool) = (rig.streams::<2>(), rig.pool_of(8));
    for (stuck, moving) in [(&streams[0], &streams[1]), (&streams[1], &streams[0])] {
        let (stuck_gate, moving_gate) = (rig.shut(stuck), rig.shut(moving));
        for stream in [stuck, moving].repeat(4) {
            drop(pool.record(stream).unwrap());
        }
        assert_eq!(pool.acquire().is_err(), rig.parks());
        moving_gate.open();
        rig.synchronize(moving);
        churn(&pool, moving);
        assert_eq!(idle_leased_parked(&pool), if rig.parks() { [4, 0, 4] } else { [8, 0, 0] });
        stuck_gate.open();
        rig.synchronize(stuck);
    }
}

fn events_dropped_newest_first_are_reclaimed_in_stream_order(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.pool_of(2));
    let first_gate = rig.shut(&stream);
    let older = pool.record(&stream).unwrap();
    let _second_gate = rig.shut(&stream);
    drop(pool.record(&stream).unwrap());
    drop(older);
    first_gate.open();
    eventually(|| pool.acquire().is_ok());
    assert_eq!(idle_leased_parked(&pool), if rig.parks() { [1, 0, 1] } else { [2, 0, 0] });
}

on_every_backend!(
    dropping_an_event_whose_stream_is_blocked_completes_no_other_lease,
    re_recording_an_event_whose_stream_is_blocked_ignores_the_late_signal,
    re_recording_leaves_earlier_waits_their_old_meaning,
    re_recording_in_flight_at_the_cap_needs_a_spare_only_where_events_park,
    an_event_dropped_before_a_blocked_stream_reaches_its_wait_survives_churn,
    an_event_stays_parked_until_every_waiting_stream_has_passed,
    a_passed_wait_frees_its_event_while_the_stream_is_still_busy,
    a_finished_event_is_idle_as_soon_as_it_is_dropped,
    parked_events_are_reclaimed_before_the_pool_grows,
    trim_spares_parked_events_and_later_reclaims_them,
    a_stuck_stream_holds_back_only_its_own_events,
    events_dropped_newest_first_are_reclaimed_in_stream_order,
);
