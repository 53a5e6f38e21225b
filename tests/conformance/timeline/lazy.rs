//! What only lazy marks do. Each way of using one must record it, and none may complete it early.

use std::sync::{Arc, mpsc};

use gpu_event_pool::{Mark, Reactor, Recycler, Timeline};

use crate::prelude::*;

/// A mark that most likely has no event, since it follows quickly on others.
fn unrecorded_mark<B: Backend>(timeline: &Timeline<B>) -> Mark<B> {
    timeline.flush().unwrap();
    timeline.mark().and_then(|_| timeline.mark()).unwrap()
}

fn every_way_of_waiting_records_a_mark<R: Rig>(rig: &R) {
    let ([stream, other], pool, reactor) = (rig.streams(), rig.pool(), Reactor::new().unwrap());
    let timeline = Kind::Lazy.timeline(&pool, &stream);
    let waits: [&(dyn Fn(Mark<R::Backend>) + Sync); 7] = [
        &|mark| mark.synchronize().unwrap(),
        &|mark| assert!(mark.wait_timeout(PATIENCE).unwrap()),
        &|mark| eventually(|| mark.is_complete().unwrap()),
        &|mark| block_on(reactor.wait(Arc::new(mark))).unwrap(),
        &|mark| {
            let (report, called) = mpsc::channel();
            reactor.on_complete(mark, move |outcome| _ = report.send(outcome)).unwrap();
            called.recv().unwrap().unwrap();
        },
        &|mark| {
            mark.enqueue_wait(&other).unwrap();
            pool.record(&other).unwrap().synchronize().unwrap();
        },
        &|mark| {
            let recycler = Recycler::new(1, || Ok(()));
            recycler.take().unwrap().release_after(mark);
            drop(block_on(recycler.take_async(&reactor)).unwrap());
        },
    ];
    for wait in waits {
        let gate = rig.shut(&stream);
        let mark = unrecorded_mark(&timeline);
        blocks_until_open(gate, || wait(mark));
    }
}

fn a_reactor_or_a_drop_records_before_it_returns(rig: &impl Rig) {
    let (stream, pool, reactor) = (rig.stream(), rig.pool(), Reactor::new().unwrap());
    let timeline = Kind::Lazy.timeline(&pool, &stream);
    let future = reactor.wait(unrecorded_mark(&timeline));
    let gate = rig.shut(&stream);
    block_on(future).unwrap();
    gate.open();

    let mark = unrecorded_mark(&timeline);
    drop(timeline);
    let _gate = rig.shut(&stream);
    mark.synchronize().unwrap();
}

fn polling_in_turn_over_many_marks_resolves_them(rig: &impl Rig) {
    let timeline = Kind::Lazy.timeline(&rig.pool(), &rig.stream());
    let marks = [(); 5].map(|()| timeline.mark().unwrap());
    eventually(|| marks.iter().filter(|mark| mark.is_complete().unwrap()).count() == marks.len());
}

on_every_backend!(
    every_way_of_waiting_records_a_mark,
    a_reactor_or_a_drop_records_before_it_returns,
    polling_in_turn_over_many_marks_resolves_them,
);
