//! The last drop happens on a thread that the awaited work itself needs.

use std::sync::{Arc, mpsc};

use gpu_event_pool::Reactor;
use gpu_event_pool::host::HostStream;

use crate::lab::*;

/// Makes an owner that has something pending on the stream.
type MakeOwner = fn(&Lab, &Arc<HostStream>) -> Box<dyn Send>;

fn drop_on_the_stream(make: MakeOwner) {
    let lab = Lab::new();
    let stream = lab.stream();
    let (hand_over, handed) = mpsc::channel();
    stream.launch(move || drop(handed.recv())).unwrap();
    hand_over.send(make(&lab, &stream)).unwrap();
    stream.synchronize().unwrap();
    eventually(|| lab.ledger.is_empty());
}

fn drop_on_the_reactor(make: MakeOwner) {
    let lab = Lab::new();
    let reactor = Reactor::new().unwrap();
    let (stream, gate) = lab.shut_stream();
    let owner = make(&lab, &stream);
    let callback = move |_| {
        drop(owner);
        gate.open();
    };
    reactor.on_complete(lab.pool().record(&lab.stream()).unwrap(), callback).unwrap();
    stream.synchronize().unwrap();
    eventually(|| lab.ledger.is_empty());
}

fn pool(lab: &Lab, stream: &Arc<HostStream>) -> Box<dyn Send> {
    let pool = lab.pool();
    drop(pool.record(stream).unwrap());
    Box::new(pool)
}

fn handle(lab: &Lab, stream: &Arc<HostStream>) -> Box<dyn Send> {
    Box::new(lab.pool().record(stream).unwrap())
}

fn timeline(lab: &Lab, stream: &Arc<HostStream>) -> Box<dyn Send> {
    let timeline = lab.pool().timeline(stream.clone()).unwrap();
    timeline.keep_until_done(lab.buffer_used_on(stream)).unwrap();
    Box::new(timeline)
}

fn recycler(lab: &Lab, stream: &Arc<HostStream>) -> Box<dyn Send> {
    let recycler = lab.recycler(1);
    let buffer = recycler.take().unwrap();
    buffer.use_on(stream);
    buffer.release_after(lab.pool().record(stream).unwrap());
    Box::new(recycler)
}

macro_rules! on_both_threads {
    ($($owner:ident),*) => {$(
        mod $owner {
            #[test]
            fn dropped_on_its_stream_does_not_deadlock() {
                super::drop_on_the_stream(super::$owner);
            }

            #[test]
            fn dropped_on_the_reactor_does_not_deadlock() {
                super::drop_on_the_reactor(super::$owner);
            }
        }
    )*};
}

on_both_threads!(pool, handle, timeline, recycler);

#[test]
fn a_fence_that_ends_its_pool_does_not_hold_up_the_reactor() {
    let lab = Lab::new();
    let (pool, reactor) = (lab.pool(), Reactor::new().unwrap());
    let (stuck, _gate) = lab.shut_stream();
    drop(pool.record(&stuck).unwrap());
    let last_handle = pool.record(&lab.stream()).unwrap();
    drop(pool);
    block_on(reactor.wait(last_handle)).unwrap();
    assert_eq!(lab.ledger.events.get(), 64);
}

#[test]
fn a_mark_that_ends_its_pool_does_not_wait_for_other_streams() {
    let lab = Lab::new();
    let ((first, gate), (second, _second_gate)) = (lab.shut_stream(), lab.shut_stream());
    let mark = lab.pool().timeline(first.clone()).unwrap().mark().unwrap();
    mark.enqueue_wait(&second).unwrap();
    drain(&first, gate);
    assert!(mark.is_complete().unwrap());
}
