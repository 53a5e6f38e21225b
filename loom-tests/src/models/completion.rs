//! A lease's cached answer to "is it complete?".

use crate::backend::ReuseRule::{ExplicitReset, Immediate};
use crate::rig::{Data, Stream, explore, lease, pool, race};
use crate::sync::Arc;

#[test]
fn a_cached_completion_shows_the_finished_work() {
    let was_complete = explore(3, || {
        let (pool, stream, output) = (pool(Immediate, 1), Stream::new(), Data::new());
        let event = lease(&pool).unwrap().recorded_on(&stream);
        let finish_and_ask = || {
            output.increment();
            stream.finish_all();
            assert!(event.is_complete().unwrap());
        };
        let ask = || event.is_complete().unwrap().then(|| output.read());
        race(finish_and_ask, ask).1
    });
    assert_eq!(was_complete, [None, Some(1)]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_cached_completion_does_not_reach_the_next_lease() {
    for rule in [Immediate, ExplicitReset] {
        let was_served = explore(2, move || {
            let (pool, stream) = (pool(rule, 1), Stream::new());
            let event = Arc::new(lease(&pool).unwrap().recorded_on(&stream));
            stream.finish(1);
            let shared = Arc::clone(&event);
            let reuse = || {
                drop(event);
                let next = lease(&pool)?.recorded_on(&stream);
                Some(next.is_complete().unwrap())
            };
            let (next_is_complete, ()) = race(reuse, move || shared.synchronize().unwrap());
            stream.finish_all();
            next_is_complete
        });
        assert_eq!(was_served, [None, Some(false)]);
    }
}
