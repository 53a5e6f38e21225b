//! The cap is exact, and a refusal means that nothing was idle or on its way.

use crate::rig::{Persona, explore, items_alive, list, race};

#[test]
#[ignore = "slow; .ci/run runs it"]
fn two_threads_race_to_create_the_only_item() {
    let first_won = explore(2, || {
        let list = list(1, 1);
        let (ours, theirs) = race(|| list.try_take(), || list.try_take());
        assert_ne!(ours.is_some(), theirs.is_some());
        assert_eq!(items_alive(), 1);
        ours.is_some()
    });
    assert_eq!(first_won, [false, true]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn an_acquire_waits_for_the_block_that_reaches_the_cap() {
    explore(1, || {
        let list = list(2, 2);
        let _both = race(|| list.take(), || list.take());
        assert_eq!(items_alive(), 2);
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn racing_growth_stops_at_a_cap_that_is_no_multiple_of_the_block() {
    explore(2, || {
        let list = list(2, 3);
        let _first_block = (list.take(), list.take());
        let (ours, theirs) = race(|| list.try_take(), || list.try_take());
        assert_ne!(ours.is_some(), theirs.is_some());
        assert_eq!(items_alive(), 3);
    });
}

/// One cache gains an item and then another loses its own, so one item is idle at every instant.
#[test]
fn no_refusal_while_the_idle_item_moves_between_caches() {
    // Either cache may come first in the seeker's sweep.
    for (gainer, loser) in [(0, 1), (1, 0)] {
        explore(2, move || {
            let list = list(1, 2);
            let mut caches: [Persona; 2] = Default::default();
            let mut items = caches.each_mut().map(|cache| {
                cache.run(|| {
                    drop(list.take());
                    Some(list.take())
                })
            });
            let mut seeker = Persona::default();
            assert!(seeker.run(|| list.try_take()).is_none());
            caches[loser].run(|| items[loser] = None);
            let shift = || {
                caches[gainer].run(|| items[gainer] = None);
                caches[loser].run(|| list.take())
            };
            let _both = race(shift, || seeker.run(|| list.take()));
            list.assert_idle(0);
        });
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn no_refusal_while_another_thread_loads_the_stocked_magazine() {
    explore(2, || {
        let list = list(2, 2).prewarmed();
        let _both = race(|| list.take(), || list.take());
        list.assert_idle(0);
    });
}
