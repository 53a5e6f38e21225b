//! `Tracked::record` and `Tracked::stream_ordered`, which keep a busy stream from holding more up.

use gpu_event_pool::Tracked;

use crate::prelude::*;

fn a_later_user_waits_for_the_recorded_use_and_no_later_work(rig: &impl Rig, kind: Kind) {
    let (streams, pool) = (rig.streams::<2>(), rig.pool());
    let [first, second] = streams.each_ref().map(|stream| kind.timeline(&pool, stream));
    for writes in [[true, false], [true, true], [false, true]] {
        let mut value = Tracked::new((), &first);
        if !writes[0] {
            value.read(&first).unwrap();
        }
        let the_use = rig.shut(&streams[0]);
        value.record().unwrap();
        let _later_work = rig.shut(&streams[0]);
        if writes[1] {
            *value.write(&second).unwrap()
        } else {
            *value.read(&second).unwrap()
        }
        let after = pool.record(&streams[1]).unwrap();
        blocks_until_open(the_use, || after.synchronize().unwrap());
    }
}

fn a_use_after_a_record_is_waited_for_again(rig: &impl Rig, kind: Kind) {
    let (streams, pool) = (rig.streams::<2>(), rig.pool());
    let [first, second] = streams.each_ref().map(|stream| kind.timeline(&pool, stream));
    for is_write in [true, false] {
        let mut value = Tracked::new((), &first);
        for _ in 0..2 {
            value.record().unwrap();
            if is_write { *value.write(&first).unwrap() } else { *value.read(&first).unwrap() }
        }
        let gate = rig.shut(&streams[0]);
        value.write(&second).unwrap();
        let after = pool.record(&streams[1]).unwrap();
        blocks_until_open(gate, || after.synchronize().unwrap());
    }
}

fn the_host_and_the_drop_wait_for_no_work_after_a_record(rig: &impl Rig, kind: Kind) {
    in_own_process(|| {
        let (stream, witness) = (rig.stream(), Witness::default());
        let timeline = kind.timeline(&rig.pool(), &stream);
        let [mut kept, mut dropped] = [(); 2].map(|()| Tracked::new(witness.value(), &timeline));
        let the_uses = rig.shut(&stream);
        dropped.record().and(kept.record()).unwrap();
        let _later_work = rig.shut(&stream);
        drop(dropped);
        assert_eq!(witness.alive(), 2);
        blocks_until_open(the_uses, || _ = kept.host().unwrap());
        assert_eq!(witness.alive(), 1);
    });
}

fn a_stream_ordered_value_is_dropped_at_once_behind_its_other_users(rig: &impl Rig, kind: Kind) {
    let (streams, pool, witness) = (rig.streams::<2>(), rig.pool(), Witness::default());
    let [own, other] = streams.each_ref().map(|stream| kind.timeline(&pool, stream));
    let gate = rig.shut(&streams[0]);
    for _ in 0..100 {
        Tracked::stream_ordered(witness.value(), &own).write(&own).unwrap();
        assert_eq!(witness.alive(), 0);
    }
    assert_eq!(pool.stats().leased, 0);
    gate.open();

    let value = Tracked::stream_ordered(witness.value(), &own);
    value.read(&other).unwrap();
    let gate = rig.shut(&streams[1]);
    drop(value);
    assert_eq!(witness.alive(), 0);
    let after = pool.record(&streams[0]).unwrap();
    blocks_until_open(gate, || after.synchronize().unwrap());
}

on_both_kinds!(
    a_later_user_waits_for_the_recorded_use_and_no_later_work,
    a_use_after_a_record_is_waited_for_again,
    the_host_and_the_drop_wait_for_no_work_after_a_record,
    a_stream_ordered_value_is_dropped_at_once_behind_its_other_users,
);
