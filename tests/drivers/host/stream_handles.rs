//! One stream behind many handles, as when cudarc's `default_stream` is called for each request.

use std::sync::Arc;
use std::time::Duration;

use gpu_event_pool::backend::{BlockSpec, ReuseRule, StreamInfo, WaitSpec};
use gpu_event_pool::host::{Host, HostStream};
use gpu_event_pool::{Backend, Error, EventPool, Timeline, Tracked};

use crate::lab::*;

type HostEvent = <Host as Backend>::Event;
type Ticket = <Host as Backend>::Ticket;

/// The host, with streams that can be wrapped more than once.
#[derive(Clone)]
struct Rewrapping(Host);

// SAFETY: every call is passed to the host unchanged, with its caller's promises.
unsafe impl Backend for Rewrapping {
    type Stream = Arc<HostStream>;
    type Block = ();
    type Event = HostEvent;
    type Ticket = Ticket;
    type Raw = usize;

    fn reuse_rule(&self) -> ReuseRule {
        self.0.reuse_rule()
    }

    fn shares_context(&self, other: &Self) -> bool {
        self.0.shares_context(&other.0)
    }

    fn is_fault(&self, error: &Error) -> bool {
        self.0.is_fault(error)
    }

    fn raw(&self, event: &HostEvent) -> usize {
        self.0.raw(event)
    }

    fn stream_info(&self, stream: &Self::Stream) -> Result<StreamInfo, Error> {
        self.0.stream_info(stream)
    }

    fn is_idle(&self, stream: &Self::Stream) -> Result<bool, Error> {
        self.0.is_idle(stream)
    }

    fn create_block(&self, spec: &BlockSpec) -> Result<(), Error> {
        self.0.create_block(spec)
    }

    unsafe fn create_event(
        &self,
        block: &mut (),
        spec: &BlockSpec,
        index: usize,
    ) -> Result<HostEvent, Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.create_event(block, spec, index) }
    }

    unsafe fn destroy_event(&self, event: HostEvent) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.destroy_event(event) }
    }

    unsafe fn destroy_block(&self, block: ()) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.destroy_block(block) }
    }

    unsafe fn reset(&self, event: &HostEvent) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.reset(event) }
    }

    unsafe fn record(&self, event: &HostEvent, stream: &Self::Stream) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.record(event, stream) }
    }

    unsafe fn enqueue_wait(
        &self,
        event: &HostEvent,
        stream: &Self::Stream,
    ) -> Result<Ticket, Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.enqueue_wait(event, stream) }
    }

    unsafe fn has_passed(&self, ticket: &Ticket) -> Result<bool, Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.has_passed(ticket) }
    }

    unsafe fn query(&self, event: &HostEvent) -> Result<bool, Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.query(event) }
    }

    unsafe fn wait(&self, event: &HostEvent, spec: &WaitSpec) -> Result<bool, Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.wait(event, spec) }
    }

    unsafe fn elapsed(
        &self,
        start: &HostEvent,
        end: &HostEvent,
    ) -> Result<Option<Duration>, Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.elapsed(start, end) }
    }
}

fn through_new_handle(
    pool: &EventPool<Rewrapping>,
    stream: &Arc<HostStream>,
) -> Timeline<Rewrapping> {
    pool.timeline(Arc::new(Arc::clone(stream))).unwrap()
}

#[test]
fn a_reader_outlives_any_other_handle_to_its_stream() {
    for is_other_first in [true, false] {
        let lab = Lab::new();
        let (pool, stream) = (EventPool::new(Rewrapping(lab.host.clone())).unwrap(), lab.stream());
        let [other, reader] = [(); 2].map(|()| through_new_handle(&pool, &stream));
        let mut weights = Tracked::new(lab.buffer(), &reader);
        weights.host().unwrap();
        if is_other_first {
            weights.read(&other).unwrap();
        }
        let loan = weights.read(&reader).unwrap();
        weights.read(&other).unwrap();
        drop(other);
        // Before the launch is queued, other requests make the value forget the streams that are over.
        for _ in 0..16 {
            weights.read(&through_new_handle(&pool, &lab.stream())).unwrap();
        }
        let gate = shut(&stream);
        loan.use_on(&stream);
        assert!(blocks_until_open(gate, || !weights.host().unwrap().is_in_use()));
    }
}

#[test]
fn a_busy_stream_that_is_wrapped_for_each_read_is_remembered_once() {
    let lab = Lab::new();
    let pool = EventPool::new(Rewrapping(lab.host.clone())).unwrap();
    let (stream, gate) = lab.shut_stream();
    let loader = through_new_handle(&pool, &lab.stream());
    let mut weights = [(); 2].map(|()| Tracked::new(lab.buffer(), &loader));
    for _ in 0..200 {
        let handle = Arc::new(Arc::clone(&stream));
        for weight in &weights {
            weight.read(&pool.timeline(Arc::clone(&handle)).unwrap()).unwrap().use_on(&stream);
        }
    }
    assert_eq!(Arc::strong_count(&stream), 2);
    assert!(blocks_until_open(gate, || !weights[0].host().unwrap().is_in_use()));
}
