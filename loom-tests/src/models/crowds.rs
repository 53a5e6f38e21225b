//! What a list does for many threads: visitors' caches, and stealing in the place of growth.

use crate::rig::{Persona, explore, items_alive, list, race};
use crate::sync::INSTANT_RESIDENTS;

#[test]
#[ignore = "slow; .ci/run runs it"]
fn two_visitors_share_one_item() {
    let was_served = explore(1, || {
        let list = list(1, 1);
        let only = list.take();
        let mut residents: [Persona; INSTANT_RESIDENTS] = Default::default();
        residents.iter_mut().for_each(|it| assert!(it.run(|| list.try_take()).is_none()));
        let mut visitor = Persona::default();
        visitor.run(|| drop(only));
        let cycle = || list.try_take().is_some();
        // The first of them becomes resident on the way.
        let served = race(|| visitor.run(cycle), cycle);
        list.assert_idle(1);
        served
    });
    assert_eq!(was_served, [(false, true), (true, false), (true, true)]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_list_over_its_allowance_steals_and_grows_only_if_that_fails() {
    explore(1, || {
        let list = list(4, 8);
        let mut hoarder = Persona::default();
        hoarder.run(|| drop(list.take()));
        let _both = race(|| list.take(), || list.take());
        assert_eq!(items_alive(), 4);
        let _more = [(); 3].map(|()| list.take());
        assert_eq!(items_alive(), 8);
    });
}
