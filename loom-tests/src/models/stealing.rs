//! Thieves against the thread whose cache holds the items.

use crate::rig::{List, Persona, explore, list, race};

/// A list at its cap, with every item in this thread's private magazine.
fn private(items: usize) -> List {
    let list = list(items, items);
    drop(list.take());
    list
}

/// The same, but the magazine is exposed.
fn exposed(items: usize) -> List {
    let list = list(items, items);
    drop(list.take_all());
    list
}

fn one_wins_the_last_item(prepare: fn(usize) -> List) {
    let owner_won = explore(2, move || {
        let list = prepare(1);
        let (ours, theirs) = race(|| list.try_take(), || list.try_take());
        assert_ne!(ours.is_some(), theirs.is_some());
        ours.is_some()
    });
    assert_eq!(owner_won, [false, true]);
}

#[test]
fn a_thief_races_a_private_pop_for_the_last_item() {
    one_wins_the_last_item(private);
}

#[test]
fn a_thief_races_an_exposed_pop_for_the_last_item() {
    one_wins_the_last_item(exposed);
}

#[test]
fn a_thief_and_a_private_pop_share_two_items() {
    explore(2, || {
        let list = private(2);
        let _both = race(|| list.take(), || list.take());
        list.assert_idle(0);
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_thief_races_a_magazine_that_turns_private_again() {
    let thief_won = explore(2, || {
        let list = exposed(1);
        // The first take leaves the magazine exposed, the second makes it private.
        drop(list.take());
        let owner = || {
            drop(list.try_take());
            list.try_take()
        };
        let (ours, theirs) = race(owner, || list.try_take());
        assert_ne!(ours.is_some(), theirs.is_some());
        theirs.is_some()
    });
    assert_eq!(thief_won, [false, true]);
}

#[test]
fn a_thief_races_the_reuse_of_a_ring_cell() {
    explore(2, || {
        let list = list(3, 3);
        let mut items = list.take_all();
        let third = items.pop();
        drop(items);
        let owner = || {
            let oldest = list.take();
            drop(third);
            oldest
        };
        let _both = race(owner, || list.take());
        list.assert_idle(1);
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn two_thieves_race_for_the_item_of_a_sleeping_thread() {
    let first_won = explore(2, || {
        let mut owner = Persona::default();
        let list = owner.run(|| private(1));
        let (ours, theirs) = race(|| list.try_take(), || list.try_take());
        assert_ne!(ours.is_some(), theirs.is_some());
        ours.is_some()
    });
    assert_eq!(first_won, [false, true]);
}
