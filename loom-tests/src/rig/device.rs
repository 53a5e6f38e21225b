//! A back end whose streams finish when a model says so, and which checks the pool's side of the
//! `Backend` contract.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::probe::{Block, Held, Probe, Probed};
use crate::backend::{BlockSpec, ReuseRule, StreamInfo, WaitSpec};
use crate::sync::AtomicU64;
use crate::{Backend, Error, EventPool, PooledEvent, StreamId};

/// A pool that starts at its cap, with blocks of one event.
pub(crate) fn pool(rule: ReuseRule, max_events: usize) -> EventPool<Device> {
    EventPool::builder(Device(rule)).block_size(1).max_events(max_events).build().unwrap()
}

/// Gives `None` if the pool is exhausted.
pub(crate) fn lease(pool: &EventPool<Device>) -> Option<Held<PooledEvent<Device>>> {
    match pool.acquire() {
        Err(Error::Exhausted { .. }) => None,
        event => {
            let event = event.unwrap();
            assert_eq!(event.status().unwrap(), crate::Status::Unrecorded);
            Some(Held::new(event))
        }
    }
}

impl Probed for PooledEvent<Device> {
    fn probe(&self) -> &Probe {
        &self.event().probe
    }
}

impl Held<PooledEvent<Device>> {
    pub(crate) fn record(&mut self, stream: &Stream) -> Result<(), Error> {
        self.trade(|event| event.record(stream))
    }

    pub(crate) fn recorded_on(mut self, stream: &Stream) -> Self {
        self.record(stream).unwrap();
        self
    }
}

pub(crate) struct Stream {
    id: StreamId,
    queued: AtomicU64,
    finished: Arc<AtomicU64>,
}

impl Stream {
    pub(crate) fn new() -> Self {
        let finished = Arc::new(AtomicU64::new(0));
        Self { id: StreamId::unique(), queued: AtomicU64::new(0), finished }
    }

    /// Finishes the first `operations` records and waits, even those that are yet to be queued.
    pub(crate) fn finish(&self, operations: u64) {
        // Release, with `Operation::is_finished`.
        self.finished.fetch_max(operations, Release);
    }

    pub(crate) fn finish_all(&self) {
        self.finish(u64::MAX);
    }

    fn operation(&self, number: u64) -> Operation {
        Operation { number, finished: Arc::clone(&self.finished) }
    }

    fn enqueue(&self) -> Operation {
        self.operation(self.queued.fetch_add(1, Relaxed) + 1)
    }
}

#[derive(Clone)]
pub(crate) struct Operation {
    number: u64,
    finished: Arc<AtomicU64>,
}

impl Operation {
    fn is_finished(&self) -> bool {
        // Acquire, with `Stream::finish`.
        self.finished.load(Acquire) >= self.number
    }
}

pub(crate) struct Event {
    probe: Probe,
    /// The last record, then the waits for it. Loom does not see this lock, so it adds no ordering.
    operations: Mutex<Vec<Operation>>,
}

#[derive(Clone)]
pub(crate) struct Device(pub(crate) ReuseRule);

impl Device {
    fn forget_operations(&self, event: &Event) {
        event.probe.write();
        let operations = std::mem::take(&mut *event.operations.lock().unwrap());
        // Relaxed, so that only the pool's own ordering can rule out a stale answer.
        let is_finished = |op: &Operation| op.finished.load(Relaxed) >= op.number;
        if self.0 == ReuseRule::ExplicitReset {
            assert!(operations.iter().all(is_finished), "a stream still refers to the event");
        }
    }
}

// SAFETY: an operation counts as finished only through an Acquire load of its stream's progress,
// which only grows. Nothing fails, and the rule is fixed.
unsafe impl Backend for Device {
    type Stream = Stream;
    type Block = Block;
    type Event = Event;
    type Ticket = Operation;
    type Raw = ();

    fn reuse_rule(&self) -> ReuseRule {
        self.0
    }

    fn shares_context(&self, _: &Self) -> bool {
        true
    }

    fn is_fault(&self, _: &Error) -> bool {
        false
    }

    fn raw(&self, _: &Event) {}

    fn stream_info(&self, stream: &Stream) -> Result<StreamInfo, Error> {
        Ok(StreamInfo::new(stream.id))
    }

    fn is_idle(&self, stream: &Stream) -> Result<bool, Error> {
        Ok(stream.operation(stream.queued.load(Relaxed)).is_finished())
    }

    fn create_block(&self, _: &BlockSpec) -> Result<Block, Error> {
        Ok(Block::create())
    }

    unsafe fn create_event(
        &self,
        block: &mut Block,
        _: &BlockSpec,
        index: usize,
    ) -> Result<Event, Error> {
        Ok(Event { probe: block.create_item(index), operations: Mutex::default() })
    }

    unsafe fn destroy_event(&self, event: Event) -> Result<(), Error> {
        self.forget_operations(&event);
        event.probe.destroy();
        Ok(())
    }

    unsafe fn destroy_block(&self, block: Block) -> Result<(), Error> {
        block.destroy();
        Ok(())
    }

    unsafe fn reset(&self, event: &Event) -> Result<(), Error> {
        self.forget_operations(event);
        Ok(())
    }

    unsafe fn record(&self, event: &Event, stream: &Stream) -> Result<(), Error> {
        event.probe.write();
        let signal = stream.enqueue();
        let old = std::mem::replace(&mut *event.operations.lock().unwrap(), vec![signal]);
        assert!(self.0 == ReuseRule::Immediate || old.is_empty(), "recorded without a reset");
        Ok(())
    }

    unsafe fn enqueue_wait(&self, event: &Event, stream: &Stream) -> Result<Operation, Error> {
        event.probe.read();
        let wait = stream.enqueue();
        event.operations.lock().unwrap().push(wait.clone());
        Ok(wait)
    }

    unsafe fn has_passed(&self, wait: &Operation) -> Result<bool, Error> {
        Ok(wait.is_finished())
    }

    unsafe fn query(&self, event: &Event) -> Result<bool, Error> {
        event.probe.read();
        let signal = event.operations.lock().unwrap().first().cloned();
        Ok(signal.expect("queried while unrecorded").is_finished())
    }

    unsafe fn wait(&self, event: &Event, _: &WaitSpec) -> Result<bool, Error> {
        // SAFETY: passed on from the caller.
        while !unsafe { self.query(event) }? {
            loom::thread::yield_now();
        }
        Ok(true)
    }

    unsafe fn elapsed(&self, _: &Event, _: &Event) -> Result<Option<Duration>, Error> {
        Err(Error::unsupported("models keep no time"))
    }
}
