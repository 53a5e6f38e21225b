//! Whoever leaves last destroys everything, and handles keep working until then.

use crate::backend::ReuseRule::{ExplicitReset, Immediate};
use crate::rig::{Device, Persona, Stream, explore, items_alive, lease, pool, race, race_three};
use crate::{Error, EventPool};

#[test]
#[ignore = "slow; .ci/run runs it"]
fn the_last_handle_races_the_last_pool_clone() {
    explore(2, || {
        let pool = pool(Immediate, 2);
        let event = lease(&pool);
        race(|| drop(event), || drop(pool));
        assert_eq!(items_alive(), 0);
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn the_last_handle_races_the_last_pool_clone_from_a_new_thread() {
    explore(2, || {
        let pool = pool(Immediate, 1);
        let event = lease(&pool);
        race(|| drop(pool), || drop(event));
        assert_eq!(items_alive(), 0);
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn the_last_handle_races_close() {
    let was_closed = explore(3, || {
        let pool = pool(Immediate, 1);
        let event = lease(&pool);
        let close = || match pool.close() {
            Ok(()) => {
                assert_eq!(items_alive(), 0);
                true
            }
            Err(Error::InUse) => false,
            Err(error) => panic!("{error}"),
        };
        let ((), was_closed) = race(|| drop(event), close);
        assert_eq!(items_alive(), 0);
        was_closed
    });
    assert_eq!(was_closed, [false, true]);
}

#[test]
fn exactly_one_of_two_clones_closes_the_pool() {
    let was_closed = explore(3, || {
        let pool = pool(Immediate, 1);
        let clone = pool.clone();
        let use_and_close = || {
            drop(lease(&clone));
            clone.close().is_ok()
        };
        race(|| pool.close().is_ok(), use_and_close)
    });
    assert_eq!(was_closed, [(false, true), (true, false)]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn two_handles_race_each_other_and_the_last_pool_clone() {
    explore(1, || {
        let pool = pool(Immediate, 2);
        let (first, second) = (lease(&pool), lease(&pool));
        race_three(|| drop(first), || drop(second), || drop(pool));
        assert_eq!(items_alive(), 0);
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_thread_with_cached_events_exits_during_teardown() {
    explore(3, || {
        let pool = pool(Immediate, 2);
        let mut leaver = Persona::default();
        leaver.run(|| drop(lease(&pool)));
        race(|| pool.close().unwrap(), || drop(leaver));
        assert_eq!(items_alive(), 0);
    });
}

#[test]
fn parking_the_last_handle_races_the_last_pool_clone() {
    explore(2, || {
        let (pool, stream) = (pool(ExplicitReset, 1), Stream::new());
        let event = lease(&pool).unwrap().recorded_on(&stream);
        race_three(|| drop(event), || drop(pool), || stream.finish_all());
        assert_eq!(items_alive(), 0);
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn recording_again_finds_the_idle_event_while_the_pool_is_dropped() {
    explore(2, || {
        let (pool, stream) = (pool(ExplicitReset, 2), Stream::new());
        let mut event = lease(&pool).unwrap().recorded_on(&stream);
        race(|| event.record(&stream).unwrap(), || drop(pool));
        assert_eq!(items_alive(), 2);
        stream.finish_all();
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn recording_again_races_a_release_after_the_pool_is_gone() {
    let was_served = explore(2, || {
        let (pool, stream) = (pool(ExplicitReset, 2), Stream::new());
        let (mut event, other) = (lease(&pool).unwrap().recorded_on(&stream), lease(&pool));
        drop(pool);
        let (outcome, ()) = race(|| event.record(&stream), || drop(other));
        assert!(matches!(outcome, Ok(()) | Err(Error::Exhausted { .. })));
        stream.finish_all();
        outcome.is_ok()
    });
    assert_eq!(was_served, [false, true]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn two_handles_record_again_after_the_pool_is_gone() {
    for idle in [1, 2] {
        explore(2, move || {
            let (pool, streams) = (pool(ExplicitReset, 2 + idle), [Stream::new(), Stream::new()]);
            let [mut first, mut second] =
                streams.each_ref().map(|stream| lease(&pool).unwrap().recorded_on(stream));
            drop(pool);
            let served =
                race(|| first.record(&streams[0]).is_ok(), || second.record(&streams[1]).is_ok());
            assert_eq!(usize::from(served.0) + usize::from(served.1), idle);
            streams.iter().for_each(Stream::finish_all);
        });
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn recording_again_grows_a_pool_that_is_being_dropped() {
    explore(2, || {
        let builder = EventPool::builder(Device(ExplicitReset));
        let pool = builder.block_size(2).max_events(4).prewarm(0).build().unwrap();
        let stream = Stream::new();
        let (mut event, _other) = (lease(&pool).unwrap().recorded_on(&stream), lease(&pool));
        race(|| event.record(&stream).unwrap(), || drop(pool));
        assert_eq!(items_alive(), 4);
        stream.finish_all();
    });
}
