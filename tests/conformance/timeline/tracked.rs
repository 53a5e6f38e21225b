//! `Tracked` orders exactly the uses that conflict, and outlives them all.

use gpu_event_pool::Tracked;

use crate::prelude::*;

fn a_conflicting_use_waits_for_the_one_before(rig: &impl Rig, kind: Kind) {
    let (streams, pool) = (rig.streams::<2>(), rig.pool());
    let [first, second] = streams.each_ref().map(|stream| kind.timeline(&pool, stream));
    for writes in [[true, false], [true, true], [false, true]] {
        let mut value = Tracked::new(7, &first);
        let mut access = |is_write, timeline| match is_write {
            true => *value.write(timeline).unwrap(),
            false => *value.read(timeline).unwrap(),
        };
        assert_eq!(access(writes[0], &first), 7);
        let gate = rig.shut(&streams[0]);
        assert_eq!(access(writes[1], &second), 7);
        let after = pool.record(&streams[1]).unwrap();
        blocks_until_open(gate, || after.synchronize().unwrap());
    }
}

fn readers_on_different_streams_do_not_wait_for_each_other(rig: &impl Rig, kind: Kind) {
    let (streams, pool) = (rig.streams::<3>(), rig.pool());
    let [writer, slow, quick] = streams.each_ref().map(|stream| kind.timeline(&pool, stream));
    let value = Tracked::new((), &writer);
    value.read(&slow).unwrap();
    let _gates = (rig.shut(&streams[0]), rig.shut(&streams[1]));
    value.read(&quick).unwrap();
    pool.record(&streams[2]).unwrap().synchronize().unwrap();
}

fn the_host_waits_for_writes_and_reads(rig: &impl Rig, kind: Kind) {
    let (streams, pool) = (rig.streams::<2>(), rig.pool());
    let [writer, reader] = streams.each_ref().map(|stream| kind.timeline(&pool, stream));
    let mut value = Tracked::new(1, &writer);
    blocks_until_open(rig.shut(&streams[0]), || *value.host().unwrap() += 1);
    value.read(&reader).unwrap();
    blocks_until_open(rig.shut(&streams[1]), || *value.host().unwrap() += 1);
    // Nothing has used it since.
    let _gates = streams.each_ref().map(|stream| rig.shut(stream));
    assert_eq!(*value.host().unwrap(), 3);
}

fn a_dropped_value_outlives_each_of_its_readers(rig: &impl Rig, kind: Kind) {
    in_own_process(|| {
        let (streams, pool, witness) = (rig.streams::<2>(), rig.pool(), Witness::default());
        let timelines = streams.each_ref().map(|stream| kind.timeline(&pool, stream));
        for slow in [0, 1] {
            let value = Tracked::new(witness.value(), &timelines[0]);
            timelines.iter().for_each(|timeline| _ = value.read(timeline).unwrap());
            streams.iter().for_each(|stream| rig.synchronize(stream));
            let gate = rig.shut(&streams[slow]);
            drop(value);
            timelines.iter().for_each(|timeline| timeline.poll().unwrap());
            assert_eq!(witness.alive(), 1);
            gate.open();
            streams.iter().for_each(|stream| rig.synchronize(stream));
            timelines.iter().for_each(|timeline| timeline.poll().unwrap());
            assert_eq!(witness.alive(), 0);
        }
    });
}

fn a_value_outlives_its_work_with_the_timeline_and_pool_gone(rig: &impl Rig, kind: Kind) {
    let (stream, witness) = (rig.stream(), Witness::default());
    for kept_pool in [Some(rig.pool()), None] {
        let timeline = kind.timeline(&kept_pool.clone().unwrap_or_else(|| rig.pool()), &stream);
        let value = Tracked::new(witness.value(), &timeline);
        drop(timeline);
        let gate = rig.shut(&stream);
        drop(value);
        rig.assert_held_back(&stream);
        assert_eq!(witness.alive(), 1);
        gate.open();
        eventually(|| witness.alive() == 0);
    }
}

on_both_kinds!(
    a_conflicting_use_waits_for_the_one_before,
    readers_on_different_streams_do_not_wait_for_each_other,
    the_host_waits_for_writes_and_reads,
    a_dropped_value_outlives_each_of_its_readers,
    a_value_outlives_its_work_with_the_timeline_and_pool_gone,
);
