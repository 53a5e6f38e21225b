//! `acquire_timeout`, and the holders that are asked before a refusal.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::backend::ReuseRule::Immediate;
use crate::pool::EventHolder;
use crate::rig::{explore, lease, list, pool, race};
use crate::sync::SPIN_TIME;

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_waiter_races_a_release_and_the_acquire_that_follows_it() {
    let overtook = explore(1, || {
        let list = list(1, 1);
        let only = list.take_all();
        let barge = || {
            drop(only);
            list.try_take().is_some()
        };
        let (item, overtook) = race(|| list.take_within(Duration::MAX), barge);
        assert!(item.is_some());
        overtook
    });
    assert_eq!(overtook, [false, true]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_gift_races_the_end_of_the_limit() {
    let was_served = explore(1, || {
        let list = list(1, 1);
        let only = list.take_all();
        let barge = || {
            drop(only);
            list.try_take()
        };
        // The models' clock reaches this limit after one pause.
        let (waited, barged) = race(|| list.take_within(SPIN_TIME), barge);
        assert_ne!(waited.is_some(), barged.is_some());
        list.assert_idle(0);
        waited.is_some()
    });
    assert_eq!(was_served, [false, true]);
}

/// The waiter can find one item while it is given the other.
#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_waiter_that_briefly_has_two_items_gets_nobody_refused() {
    explore(1, || {
        let list = list(2, 2);
        let both = list.take_all();
        let release_and_take = || {
            drop(both);
            list.take()
        };
        let (waited, _taken) = race(|| list.take_within(Duration::MAX), release_and_take);
        assert!(waited.is_some());
        list.assert_idle(0);
    });
}

#[test]
fn a_holder_that_registers_during_a_refusal_is_asked_by_the_next() {
    struct Holder<T>(Mutex<Option<T>>);
    impl<T: Send + 'static> EventHolder for Holder<T> {
        fn release_finished(self: Arc<Self>) {
            let _held = self.0.lock().unwrap().take();
        }
    }
    let was_served = explore(2, || {
        let pool = pool(Immediate, 1);
        // A dead holder makes the refusal clear the flag that the new one sets.
        let event = lease(&pool).unwrap();
        // SAFETY: the list of holders belongs to the pool, which outlives every use of it here.
        let holders = unsafe { &*std::ptr::from_ref(event.holders()) };
        holders.add(Arc::new(Holder(Mutex::new(Some(())))));
        let holder = Arc::new(Holder(Mutex::new(Some(event))));
        let register = || holders.add(holder.clone());
        let (was_served, ()) = race(|| lease(&pool).is_some(), register);
        assert!(lease(&pool).is_some());
        was_served
    });
    assert_eq!(was_served, [false, true]);
}
