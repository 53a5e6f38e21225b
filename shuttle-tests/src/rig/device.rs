//! A back end whose streams advance by chance during driver calls, and which checks that no event is
//! reset or destroyed early.
//!
//! It has no thread of its own, which would keep a model with a lost wake-up from deadlocking.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::chance::{below, one_of};
use super::heap::Heap;
use crate::backend::{BlockSpec, ReuseRule, StreamInfo};
use crate::{Backend, Error, EventPool, StreamId};

// Shuttle runs all threads of a model on one real thread, so they share this.
std::thread_local!(pub(super) static EVENTS: Cell<usize> = const { Cell::new(0) });

/// One operation on a stream, or a gate that the model opens.
#[derive(Clone, Default)]
pub(crate) struct Work(Arc<AtomicBool>);

impl Work {
    pub(crate) fn is_finished(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(crate) fn finish(&self) {
        self.0.store(true, Relaxed);
    }
}

struct Operation {
    work: Work,
    /// The stream stands still until this has finished.
    waits_for: Option<Work>,
    /// The model fails unless these finish first.
    must_follow: Vec<Work>,
}

#[derive(Clone)]
pub(crate) struct Device {
    rule: ReuseRule,
    /// Each stream's unfinished operations. Shuttle does not see this lock.
    queues: Arc<Mutex<Vec<VecDeque<Operation>>>>,
    pub(crate) heap: Arc<Heap>,
}

impl Device {
    /// Follows either reuse rule.
    pub(crate) fn new() -> Self {
        let rule = one_of(&[ReuseRule::Immediate, ReuseRule::ExplicitReset]);
        Self { rule, queues: Arc::default(), heap: Arc::default() }
    }

    pub(crate) fn pool(&self, max_events: usize) -> EventPool<Self> {
        let builder = EventPool::builder(self.clone()).block_size(1).prewarm(1);
        builder.max_events(max_events).build().unwrap()
    }

    pub(crate) fn stream(&self) -> Arc<Stream> {
        let mut queues = self.queues.lock().unwrap();
        queues.push(VecDeque::new());
        Arc::new(Stream { id: StreamId::unique(), index: queues.len() - 1, device: self.clone() })
    }

    /// Makes a driver call, around which other threads and the streams may advance.
    fn call<R>(&self, action: impl FnOnce() -> R) -> R {
        shuttle::thread::sleep(Duration::ZERO);
        (0..one_of(&[0, 0, 1, 4])).for_each(|_| self.advance());
        let result = action();
        shuttle::thread::sleep(Duration::ZERO);
        result
    }

    fn advance(&self) {
        let mut queues = self.queues.lock().unwrap();
        let index = below(queues.len());
        let is_ready = |next: &Operation| next.waits_for.iter().all(Work::is_finished);
        if queues[index].front().is_some_and(is_ready) {
            let Operation { work, must_follow, .. } = queues[index].pop_front().unwrap();
            assert!(must_follow.iter().all(Work::is_finished), "work ran out of order");
            work.finish();
        }
    }

    fn forget_operations(&self, event: &Event) {
        let operations = std::mem::take(&mut *event.lock().unwrap());
        let may_be_in_flight = self.rule == ReuseRule::Immediate;
        assert!(may_be_in_flight || operations.iter().all(Work::is_finished), "event still in use");
    }
}

pub(crate) struct Stream {
    id: StreamId,
    index: usize,
    device: Device,
}

impl Stream {
    pub(crate) fn launch(&self) -> Work {
        self.launch_after(Vec::new())
    }

    /// Queues work that the caller claims to have ordered after `must_follow`.
    pub(crate) fn launch_after(&self, must_follow: Vec<Work>) -> Work {
        self.enqueue(None, must_follow)
    }

    /// Holds back all later work, until the model finishes the gate that this gives.
    pub(crate) fn shut(&self) -> Work {
        let gate = Work::default();
        self.enqueue(Some(gate.clone()), Vec::new());
        gate
    }

    fn enqueue(&self, waits_for: Option<Work>, must_follow: Vec<Work>) -> Work {
        let work = Work::default();
        let operation = Operation { work: work.clone(), waits_for, must_follow };
        self.device.call(|| self.device.queues.lock().unwrap()[self.index].push_back(operation));
        work
    }
}

/// The last record, then the waits for it.
type Event = Mutex<Vec<Work>>;

// SAFETY: each queue runs in order, and answers come from finished operations. Nothing fails, and the
// rule is fixed.
unsafe impl Backend for Device {
    type Stream = Stream;
    type Block = ();
    type Event = Event;
    type Ticket = Work;
    type Raw = ();

    fn reuse_rule(&self) -> ReuseRule {
        self.rule
    }

    fn shares_context(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.queues, &other.queues)
    }

    fn is_fault(&self, _: &Error) -> bool {
        false
    }

    fn raw(&self, _: &Event) {}

    fn stream_info(&self, stream: &Stream) -> Result<StreamInfo, Error> {
        Ok(StreamInfo::new(stream.id))
    }

    fn is_idle(&self, stream: &Stream) -> Result<bool, Error> {
        Ok(self.call(|| self.queues.lock().unwrap()[stream.index].is_empty()))
    }

    fn create_block(&self, _: &BlockSpec) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn create_event(&self, _: &mut (), _: &BlockSpec, _: usize) -> Result<Event, Error> {
        EVENTS.set(EVENTS.get() + 1);
        Ok(Event::default())
    }

    unsafe fn destroy_event(&self, event: Event) -> Result<(), Error> {
        self.forget_operations(&event);
        EVENTS.set(EVENTS.get() - 1);
        Ok(())
    }

    unsafe fn destroy_block(&self, _: ()) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn reset(&self, event: &Event) -> Result<(), Error> {
        self.forget_operations(event);
        Ok(())
    }

    unsafe fn record(&self, event: &Event, stream: &Stream) -> Result<(), Error> {
        let is_ours = crate::deferred::ThreadRole::is_service_thread();
        assert!(!is_ours, "one of the crate's own threads recorded an event");
        let signal = stream.launch();
        let old = std::mem::replace(&mut *event.lock().unwrap(), vec![signal]);
        assert!(self.rule == ReuseRule::Immediate || old.is_empty(), "recorded without a reset");
        Ok(())
    }

    unsafe fn enqueue_wait(&self, event: &Event, stream: &Stream) -> Result<Work, Error> {
        let signal = event.lock().unwrap()[0].clone();
        let wait = stream.enqueue(Some(signal), Vec::new());
        event.lock().unwrap().push(wait.clone());
        Ok(wait)
    }

    unsafe fn has_passed(&self, wait: &Work) -> Result<bool, Error> {
        Ok(self.call(|| wait.is_finished()))
    }

    unsafe fn query(&self, event: &Event) -> Result<bool, Error> {
        Ok(self.call(|| event.lock().unwrap()[0].is_finished()))
    }

    unsafe fn elapsed(&self, _: &Event, _: &Event) -> Result<Option<Duration>, Error> {
        Err(Error::unsupported("models keep no time"))
    }

    unsafe fn allocate_memory(&self, bytes: usize, _: &Stream) -> Result<Option<u64>, Error> {
        Ok(self.call(|| self.heap.allocate(bytes)))
    }

    unsafe fn free_memory(&self, address: u64, bytes: usize, _: &Stream) -> Result<(), Error> {
        self.call(|| self.heap.free(address, bytes));
        Ok(())
    }
}
