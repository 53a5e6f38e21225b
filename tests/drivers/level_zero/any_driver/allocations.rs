//! Once warm, an event's round trip allocates nothing on our side of the driver.

use crate::allocator::calls_in;
use crate::prelude::*;

fn a_warm_record_allocates_nothing<const C: bool>(rig: &LevelZeroRig<C>) {
    let (streams, pool) = (rig.streams::<2>(), rig.pool_of(1));
    let round_trips = || {
        for stream in streams.iter().cycle().take(100) {
            pool.record(stream).unwrap().synchronize().unwrap();
        }
    };
    round_trips();
    assert_eq!(calls_in(round_trips), 0);
}

on_any_driver!(both: [a_warm_record_allocates_nothing]);
