//! A back end that orders calls from two threads only if one happens before the other.
//!
//! A record or an idle check may miss any other launch, and work that shuts the stream may get ahead
//! of any other record. A real driver's own locks would hide a missing ordering in the timeline.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::backend::{BlockSpec, ReuseRule, StreamInfo};
use crate::sync::AtomicU64;
use crate::{Backend, Error, EventPool, StreamId};

/// A pool that starts at its cap.
pub(super) fn pool(max_events: usize) -> EventPool<Driver> {
    EventPool::builder(Driver).block_size(max_events).max_events(max_events).build().unwrap()
}

/// What loom does not see, so it adds no ordering.
#[derive(Default)]
struct Controls {
    /// Only this many records are ahead of the work that has shut the stream.
    shut_after: Option<u64>,
    fails_next_record: bool,
}

pub(super) struct Stream {
    id: StreamId,
    launched: AtomicU64,
    recorded: AtomicU64,
    finished: AtomicU64,
    controls: Mutex<Controls>,
}

impl Stream {
    pub(super) fn new() -> Arc<Self> {
        let [launched, recorded, finished] = [0; 3].map(AtomicU64::new);
        let (id, controls) = (StreamId::unique(), Mutex::default());
        Arc::new(Self { id, launched, recorded, finished, controls })
    }

    /// Gives the work's number. They start at 1.
    pub(super) fn launch(&self) -> u64 {
        self.launched.fetch_add(1, Relaxed) + 1
    }

    /// Finishes the work up to that number, even if it is yet to be launched.
    pub(super) fn finish(&self, work: u64) {
        // Release, with `has_finished`.
        self.finished.fetch_max(work, Release);
    }

    /// Queues work that never ends.
    pub(super) fn shut(&self) {
        let records = self.records();
        self.controls.lock().unwrap().shut_after = Some(records);
    }

    pub(super) fn records(&self) -> u64 {
        self.recorded.load(Relaxed)
    }

    pub(super) fn fail_next_record(&self) {
        self.controls.lock().unwrap().fails_next_record = true;
    }

    fn has_finished(&self, work: u64, record: u64) -> bool {
        // Acquire, with `finish`.
        self.finished.load(Acquire) >= work
            && self.controls.lock().unwrap().shut_after.is_none_or(|last| record <= last)
    }
}

#[derive(Clone)]
pub(super) struct Record {
    stream: Arc<Stream>,
    /// The last work that it covers.
    work: u64,
    number: u64,
}

type Event = Mutex<Option<Record>>;

#[derive(Clone)]
pub(super) struct Driver;

// SAFETY: work counts as finished only through an Acquire load of its stream's progress, which only
// grows. A failed record queues nothing, and the rule is fixed.
unsafe impl Backend for Driver {
    type Stream = Arc<Stream>;
    type Block = ();
    type Event = Event;
    type Ticket = ();
    type Raw = ();

    fn reuse_rule(&self) -> ReuseRule {
        ReuseRule::Immediate
    }

    fn shares_context(&self, _: &Self) -> bool {
        true
    }

    fn is_fault(&self, _: &Error) -> bool {
        false
    }

    fn raw(&self, _: &Event) {}

    fn stream_info(&self, stream: &Arc<Stream>) -> Result<StreamInfo, Error> {
        Ok(StreamInfo::new(stream.id))
    }

    fn is_idle(&self, stream: &Arc<Stream>) -> Result<bool, Error> {
        Ok(stream.has_finished(stream.launched.load(Relaxed), u64::MAX))
    }

    fn create_block(&self, _: &BlockSpec) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn create_event(&self, _: &mut (), _: &BlockSpec, _: usize) -> Result<Event, Error> {
        Ok(Event::default())
    }

    unsafe fn destroy_event(&self, _: Event) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn destroy_block(&self, _: ()) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn reset(&self, _: &Event) -> Result<(), Error> {
        unreachable!("the rule has no resets")
    }

    unsafe fn record(&self, event: &Event, stream: &Arc<Stream>) -> Result<(), Error> {
        if std::mem::take(&mut stream.controls.lock().unwrap().fails_next_record) {
            return Err(Error::driver("record", 1, "FAILED"));
        }
        let work = stream.launched.load(Relaxed);
        let number = stream.recorded.fetch_add(1, Relaxed) + 1;
        *event.lock().unwrap() = Some(Record { stream: Arc::clone(stream), work, number });
        Ok(())
    }

    unsafe fn enqueue_wait(&self, _: &Event, _: &Arc<Stream>) -> Result<(), Error> {
        Err(Error::unsupported("these models have one stream"))
    }

    unsafe fn has_passed(&self, _: &()) -> Result<bool, Error> {
        unreachable!("the rule has no tickets")
    }

    unsafe fn query(&self, event: &Event) -> Result<bool, Error> {
        let record = event.lock().unwrap().clone().expect("queried while unrecorded");
        Ok(record.stream.has_finished(record.work, record.number))
    }

    unsafe fn elapsed(&self, _: &Event, _: &Event) -> Result<Option<Duration>, Error> {
        Err(Error::unsupported("models keep no time"))
    }
}
