//! After `used_on`, no way of ending a loan lets the value out early.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use gpu_event_pool::{Reactor, Recycled, Recycler, SizedRecycler};

use crate::prelude::*;

fn every_kind_of_drop_waits_for_the_stream(rig: &impl Rig, kind: Kind) {
    let (stream, pool, recycler) = (rig.stream(), rig.pool(), Recycler::new(1, || Ok(())));
    let timeline = kind.timeline(&pool, &stream);
    let finished = || pool.record(&stream).inspect(|event| event.synchronize().unwrap()).unwrap();
    let earlier = std::sync::Arc::new(finished());
    let endings: [&dyn Fn(Recycled<()>); 4] = [
        &drop,
        &|value| value.release_after(earlier.clone()),
        &|value| {
            let unwind = move || {
                let _value = value;
                resume_unwind(Box::new(()))
            };
            assert!(catch_unwind(AssertUnwindSafe(unwind)).is_err());
        },
        &|value| {
            let mut task = Box::pin(async move {
                let _value = value;
                std::future::pending::<()>().await;
            });
            assert!(crate::support::deadline::poll_once(&mut task).is_pending());
        },
    ];
    for end in endings {
        let mut value = recycler.take().unwrap();
        value.used_on(&timeline);
        // The work comes after `used_on`, as it does in a program.
        let gate = rig.shut(&stream);
        end(value);
        assert!(recycler.try_take().unwrap().is_none());
        blocks_until_open(gate, || drop(recycler.take().unwrap()));
    }
}

fn a_value_waits_for_each_named_stream(rig: &impl Rig, kind: Kind) {
    let (streams, pool) = (rig.streams::<2>(), rig.pool());
    let timelines = streams.each_ref().map(|stream| kind.timeline(&pool, stream));
    let (recycler, reactor) = (SizedRecycler::new(4096, Ok), Reactor::new().unwrap());
    for slow in &streams {
        let mut value = recycler.take(4096).unwrap();
        timelines.iter().for_each(|timeline| value.used_on(timeline));
        let gate = rig.shut(slow);
        drop(value);
        blocks_until_open(gate, || drop(block_on(recycler.take_async(100, &reactor)).unwrap()));
    }
}

fn it_holds_with_the_pool_exhausted_or_the_timeline_gone(rig: &impl Rig, kind: Kind) {
    let (stream, reactor) = (rig.stream(), Reactor::new().unwrap());
    let recycler = Recycler::new(1, || Ok(()));
    for case in 0..8 {
        let (is_exhausted, is_gone, is_async) = (case & 1 > 0, case & 2 > 0, case & 4 > 0);
        let pool = rig.pool_of(1);
        let (timeline, mut value) = (kind.timeline(&pool, &stream), recycler.take().unwrap());
        value.used_on(&timeline);
        let _only_event = is_exhausted.then(|| pool.acquire().unwrap());
        let _survivors = (!is_gone).then_some((timeline, pool));
        let gate = rig.shut(&stream);
        drop(value);
        blocks_until_open(gate, || match is_async {
            true => drop(block_on(recycler.take_async(&reactor)).unwrap()),
            false => drop(recycler.take().unwrap()),
        });
    }
}

fn it_holds_with_the_recycler_gone(rig: &impl Rig, kind: Kind) {
    let (stream, pool, witness) = (rig.stream(), rig.pool(), Witness::default());
    let (timeline, mut values) = (kind.timeline(&pool, &stream), vec![witness.value()]);
    let mut value = Recycler::new(1, move || Ok(values.pop())).take().unwrap();
    value.used_on(&timeline);
    let gate = rig.shut(&stream);
    drop(value);
    rig.assert_held_back(&stream);
    assert_eq!(witness.alive(), 1);
    gate.open();
    eventually(|| witness.alive() == 0);
}

on_both_kinds!(
    every_kind_of_drop_waits_for_the_stream,
    a_value_waits_for_each_named_stream,
    it_holds_with_the_pool_exhausted_or_the_timeline_gone,
    it_holds_with_the_recycler_gone,
);
