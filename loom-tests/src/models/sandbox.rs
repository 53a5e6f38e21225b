//! A sandbox forbids the heavy fence while a list is in use.

use std::time::Duration;

use crate::rig::{List, Persona, explore, items_alive, list, race};
use crate::sync::barrier::forbid;

/// A list at its cap, whose items went into this thread's private magazine before the sandbox.
fn private(items: usize) -> List {
    let list = list(items, items);
    drop(list.take());
    forbid();
    list
}

#[test]
fn a_thief_leaves_a_private_pop_alone() {
    for items in [1, 2] {
        explore(2, move || {
            let list = private(items);
            let (ours, theirs) = race(|| list.try_take(), || list.try_take());
            let taken = usize::from(ours.is_some()) + usize::from(theirs.is_some());
            assert!(taken > 0);
            list.assert_idle(items - taken);
        });
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_trim_leaves_a_private_pop_alone() {
    explore(2, || {
        let list = private(1);
        let (_item, freed) = race(|| list.take(), || list.trim());
        assert!(freed <= 1);
        list.assert_idle(0);
    });
}

#[test]
fn a_waiter_gets_what_a_keeper_releases_once_the_loss_is_known() {
    explore(1, || {
        let (list, mut waiter) = (private(1), Persona::default());
        let only = list.take();
        assert!(waiter.run(|| list.try_take()).is_none());
        let ((), item) = race(|| drop(only), || waiter.run(|| list.take_within(Duration::MAX)));
        assert!(item.is_some());
    });
}

#[test]
fn a_magazine_stays_exposed_once_the_loss_is_known() {
    explore(1, || {
        let (list, mut thief) = (private(2), Persona::default());
        drop(thief.run(|| list.try_take()));
        drop(list.take());
        // One of any two takes would turn the magazine private.
        for _ in 0..2 {
            let _both = race(|| list.take(), || thief.run(|| list.take()));
        }
    });
}

#[test]
fn the_last_release_races_the_close_once_the_loss_is_known() {
    explore(3, || {
        let list = private(1);
        let (only, mut closer) = (list.take(), Persona::default());
        assert!(closer.run(|| list.try_take()).is_none());
        race(|| drop(only), || closer.run(|| drop(list)));
        assert_eq!(items_alive(), 0);
    });
}

#[test]
fn a_close_that_misses_a_cache_frees_nothing_until_its_thread_comes_back() {
    explore(1, || {
        let list = private(2);
        let last = list.take();
        race(|| (), || drop(list));
        assert_eq!(items_alive(), 2);
        drop(last);
        assert_eq!(items_alive(), 0);
    });
}
