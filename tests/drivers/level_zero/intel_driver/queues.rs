//! Streams on a device with four compute queues.

use crate::prelude::*;

fn a_new_stream_takes_a_freed_queue_whatever_its_context<const C: bool>(rig: &LevelZeroRig<C>) {
    let (mut streams, other) = (Vec::from(rig.streams::<4>()), LevelZeroRig::<C>::new());
    streams.remove(2);
    let (newcomer, pool) = (other.stream(), other.pool());
    let _gates: Vec<_> = streams.iter().map(|stream| rig.shut(stream)).collect();
    assert!(pool.record(&newcomer).unwrap().wait_timeout(PATIENCE).unwrap());
}

fn a_stream_that_must_share_runs_when_its_turn_comes<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([first, .., fifth], pool) = (&rig.streams::<5>(), rig.pool());
    let gate = rig.shut(first);
    let event = pool.record(fifth).unwrap();
    blocks_until_open(gate, || event.synchronize().unwrap());
}

on_intel_driver!(both: [
    a_new_stream_takes_a_freed_queue_whatever_its_context,
    a_stream_that_must_share_runs_when_its_turn_comes,
], crate::intel_driver::run_on_max);
