//! Items passing from one thread's release to another's acquire.

use crate::backend::ReuseRule::Immediate;
use crate::rig::{Stream, explore, lease, list, pool, race};
use crate::sync::local::destroy_thread_locals;

#[test]
fn acquire_races_the_release_of_the_only_item() {
    let was_served = explore(2, || {
        let list = list(1, 1);
        let item = list.take();
        let ((), taken) = race(|| drop(item), || list.try_take());
        list.assert_idle(usize::from(taken.is_none()));
        taken.is_some()
    });
    assert_eq!(was_served, [false, true]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn two_threads_acquire_and_release_one_event() {
    let was_served = explore(1, || {
        let (pool, stream) = (pool(Immediate, 1), Stream::new());
        let cycle = || lease(&pool).map(|event| event.recorded_on(&stream)).is_some();
        let served = race(cycle, cycle);
        assert_eq!(pool.stats().idle, 1);
        served
    });
    assert_eq!(was_served, [(false, true), (true, false), (true, true)]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn an_event_released_on_another_thread_comes_back() {
    let was_served = explore(2, || {
        let (pool, stream) = (pool(Immediate, 1), Stream::new());
        let event = lease(&pool).unwrap().recorded_on(&stream);
        let (was_served, ()) = race(|| lease(&pool).is_some(), || drop(event));
        assert!(lease(&pool).is_some());
        was_served
    });
    assert_eq!(was_served, [false, true]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn an_exiting_thread_strands_nothing() {
    explore(1, || {
        let list = list(2, 2);
        let (kept, ()) = race(|| list.take(), || drop(list.take()));
        list.assert_idle(1);
        drop((kept, list.take()));
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_thread_local_destructor_releases_an_event() {
    let was_served = explore(2, || {
        let pool = pool(Immediate, 1);
        let event = lease(&pool);
        let release_late = || {
            destroy_thread_locals();
            drop(event);
        };
        let (was_served, ()) = race(|| lease(&pool).is_some(), release_late);
        assert!(lease(&pool).is_some());
        was_served
    });
    assert_eq!(was_served, [false, true]);
}

#[test]
fn a_full_magazine_is_shelved_while_another_thread_acquires() {
    explore(2, || {
        let list = list(5, 5);
        let mut items = list.take_all();
        let last = items.pop();
        // Both of this thread's magazines are now full, so the next release trades one.
        drop(items);
        let ((), _taken) = race(|| drop(last), || list.take());
        list.assert_idle(4);
    });
}
