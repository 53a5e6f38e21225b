//! Events that a stream still refers to. The back end fails a model that resets one too early.

use crate::backend::ReuseRule::ExplicitReset;
use crate::rig::{Persona, Stream, explore, lease, pool, race};

#[test]
fn parking_races_the_signal_and_a_reclaim() {
    let was_served = explore(3, || {
        let (pool, stream) = (pool(ExplicitReset, 1), Stream::new());
        let event = lease(&pool).unwrap().recorded_on(&stream);
        let finish_and_acquire = || {
            stream.finish_all();
            lease(&pool).is_some()
        };
        let ((), was_served) = race(|| drop(event), finish_and_acquire);
        drop(lease(&pool).unwrap().recorded_on(&stream));
        assert_eq!(pool.stats().idle, 1);
        was_served
    });
    assert_eq!(was_served, [false, true]);
}

#[test]
fn no_refusal_while_another_thread_reclaims() {
    explore(2, || {
        let (pool, stream) = (pool(ExplicitReset, 2), Stream::new());
        let events = [(); 2].map(|()| lease(&pool).unwrap().recorded_on(&stream));
        drop(events);
        // This refusal exposes every magazine, so that no later fence orders the two racers.
        let mut seeker = Persona::default();
        assert!(seeker.run(|| lease(&pool)).is_none());
        stream.finish_all();
        let _both = race(|| lease(&pool).unwrap(), || seeker.run(|| lease(&pool).unwrap()));
        assert_eq!(pool.stats().leased, 2);
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn trim_races_an_acquire_for_a_parked_event() {
    let freed = explore(1, || {
        let (pool, stream) = (pool(ExplicitReset, 1), Stream::new());
        drop(lease(&pool).unwrap().recorded_on(&stream));
        stream.finish_all();
        let (freed, _event) = race(|| pool.trim().unwrap(), || lease(&pool).unwrap());
        assert_eq!((pool.stats().total, pool.stats().parked), (1, 0));
        freed
    });
    assert_eq!(freed, [0, 1]);
}

#[test]
fn waits_from_two_threads_each_keep_an_event_parked() {
    for slow in [0, 1] {
        explore(3, move || {
            let (pool, stream) = (pool(ExplicitReset, 1), Stream::new());
            let waiters = [Stream::new(), Stream::new()];
            let event = lease(&pool).unwrap().recorded_on(&stream);
            let wait = |index: usize| event.enqueue_wait(&waiters[index]).unwrap();
            race(|| wait(0), || wait(1));
            drop(event);
            stream.finish_all();
            waiters[1 - slow].finish_all();
            assert!(lease(&pool).is_none());
            waiters[slow].finish_all();
            assert!(lease(&pool).is_some());
        });
    }
}
