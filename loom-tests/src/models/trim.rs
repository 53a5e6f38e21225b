//! Destroying idle blocks while other threads use the list.

use crate::rig::{Persona, explore, items_alive, list, race, race_either_way};

#[test]
#[ignore = "slow; .ci/run runs it"]
fn trim_races_an_acquire_for_the_only_block() {
    for swapped in [false, true] {
        let freed = explore(1, move || {
            let list = list(1, 1).prewarmed();
            let (freed, _item) = race_either_way(swapped, || list.trim(), || list.take());
            assert_eq!(items_alive(), 1);
            freed
        });
        assert_eq!(freed, [0, 1]);
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn trim_races_a_private_pop() {
    let freed = explore(2, || {
        let list = list(1, 1);
        drop(list.take());
        let (_item, freed) = race(|| list.take(), || list.trim());
        assert_eq!(items_alive(), 1);
        freed
    });
    assert_eq!(freed, [0, 1]);
}

#[test]
fn trim_races_the_release_that_makes_a_block_idle() {
    let freed = explore(3, || {
        let list = list(2, 2);
        let item = list.take();
        let ((), freed) = race(|| drop(item), || list.trim());
        list.assert_idle(2 - freed);
        freed
    });
    assert_eq!(freed, [0, 2]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn no_refusal_while_trim_holds_an_item_that_it_will_put_back() {
    for swapped in [false, true] {
        explore(1, move || {
            let list = list(2, 2);
            let mut seeker = Persona::default();
            let mut items = seeker.run(|| list.take_all());
            items.pop();
            let (freed, _item) =
                race_either_way(swapped, || list.trim(), || seeker.run(|| list.take()));
            assert_eq!(freed, 0);
            list.assert_idle(0);
        });
    }
}

/// The new block takes the old one's index, and usually its address.
#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_thief_sleeps_through_a_trim_and_regrowth() {
    let thief_won = explore(1, || {
        let list = list(1, 1);
        let mut owner = Persona::default();
        owner.run(|| drop(list.take_all()));
        let renew = || {
            list.trim();
            drop(list.try_take());
        };
        let (stolen, ()) = race(|| list.try_take(), || owner.run(renew));
        list.assert_idle(usize::from(stolen.is_none()));
        stolen.is_some()
    });
    assert_eq!(thief_won, [false, true]);
}

/// The acquire either finds the item idle, takes its block back from the trim, or makes a new one.
#[test]
#[ignore = "slow; .ci/run runs it"]
fn an_acquire_races_the_destruction_of_two_blocks() {
    let outcomes = explore(1, || {
        let list = list(1, 2).prewarmed();
        let (freed, _item) = race(|| list.trim(), || list.take());
        assert_eq!(items_alive(), 1);
        list.assert_idle(0);
        freed
    });
    assert_eq!(outcomes, [1, 2]);
}
