//! Counter-based events: reused in flight, but not destroyed in flight.

use gpu_event_pool::level_zero::LevelZeroStream;

use crate::prelude::*;
use crate::support::Gate;

/// `refer` has a blocked stream refer to the pool's only event, and may use a free stream too.
fn assert_kept_in_flight(
    rig: &CounterBasedRig,
    refer: impl Fn(&EventPool<LevelZero>, &LevelZeroStream, &LevelZeroStream),
) {
    let ([blocked, free], pool) = (rig.streams(), rig.pool_of(1));
    let hold_in_flight = || -> Gate {
        let gate = occupy(&blocked);
        refer(&pool, &blocked, &free);
        rig.synchronize(&free);
        assert_eq!(pool.trim().unwrap(), 0);
        assert_eq!(idle_leased_parked(&pool), [1, 0, 0]);
        gate
    };
    hold_in_flight().open();
    rig.synchronize(&blocked);
    assert_eq!(pool.trim().unwrap(), 1);
    blocks_until_open(hold_in_flight(), || pool.close().unwrap());
}

fn an_unrun_signal_holds_off_trim_and_teardown(rig: &CounterBasedRig) {
    assert_kept_in_flight(rig, |pool, blocked, _| drop(pool.record(blocked).unwrap()));
}

fn an_unpassed_wait_holds_off_trim_and_teardown(rig: &CounterBasedRig) {
    assert_kept_in_flight(rig, |pool, blocked, free| {
        pool.record(free).unwrap().enqueue_wait(blocked).unwrap();
    });
}

fn a_superseded_signal_holds_off_trim_and_teardown(rig: &CounterBasedRig) {
    assert_kept_in_flight(rig, |pool, blocked, free| {
        drop(pool.record(blocked).unwrap());
        pool.record(free).unwrap().synchronize().unwrap();
    });
}

fn a_wait_on_an_earlier_lease_holds_off_trim_and_teardown(rig: &CounterBasedRig) {
    assert_kept_in_flight(rig, |pool, blocked, free| {
        pool.record(free).unwrap().enqueue_wait(blocked).unwrap();
        pool.record(free).unwrap().synchronize().unwrap();
    });
}

fn both_kinds_of_event_share_a_context_and_its_lists(_: &CounterBasedRig) {
    let rig = OrdinaryRig::new();
    let ([first, second, third], ordinary) = (rig.streams(), rig.pool());
    let counted = EventPool::new(rig.backend().with_counter_based_events().unwrap()).unwrap();
    let gate = occupy(&first);
    ordinary.order(&first, &second).unwrap();
    counted.order(&second, &third).unwrap();
    assert_eq!((ordinary.stats().parked, counted.stats().parked), (1, 0));
    blocks_until_open(gate, || third.synchronize().unwrap());
}

with_events!(counter_based: [
    an_unrun_signal_holds_off_trim_and_teardown,
    an_unpassed_wait_holds_off_trim_and_teardown,
    a_superseded_signal_holds_off_trim_and_teardown,
    a_wait_on_an_earlier_lease_holds_off_trim_and_teardown,
    both_kinds_of_event_share_a_context_and_its_lists,
]);
