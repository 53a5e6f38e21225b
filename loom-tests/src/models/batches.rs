//! Batches take all or nothing, and a doomed one gets nobody refused.

use crate::rig::{List, Persona, explore, list, race, race_either_way};

/// A list at its cap with every item in the caller's exposed magazine, and both racers' caches
/// made. No fence is then left to order them, so only the gather's own orderings can.
fn exposed(items: usize, rival: &mut Persona) -> List {
    let list = list(items, items);
    let all = list.take_all();
    assert!(rival.run(|| list.try_take()).is_none());
    drop(all);
    list
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_doomed_batch_gets_no_single_acquire_refused() {
    for swapped in [false, true] {
        explore(1, move || {
            let mut rival = Persona::default();
            let list = exposed(2, &mut rival);
            let _in_use = list.take();
            let (batch, _item) =
                race_either_way(swapped, || list.try_take_many(2), || rival.run(|| list.take()));
            assert!(batch.is_none());
            list.assert_idle(0);
        });
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn of_two_batches_that_each_need_everything_one_wins() {
    let first_won = explore(1, || {
        let mut rival = Persona::default();
        let list = exposed(2, &mut rival);
        let (ours, theirs) = race(|| list.try_take_many(2), || rival.run(|| list.try_take_many(2)));
        assert_ne!(ours.is_some(), theirs.is_some());
        ours.is_some()
    });
    assert_eq!(first_won, [false, true]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_thief_races_a_private_pop_of_two() {
    let owner_won = explore(2, || {
        let list = list(2, 2);
        drop((list.take(), list.take()));
        let (ours, theirs) = race(|| list.try_take_many(2), || list.try_take());
        assert_ne!(ours.is_some(), theirs.is_some());
        ours.is_some()
    });
    assert_eq!(owner_won, [false, true]);
}
