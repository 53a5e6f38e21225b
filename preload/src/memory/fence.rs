//! Knowing when a stream has finished with its cached blocks, without touching the stream.
//!
//! Outside the program's own call on a stream, its handle is of no use: the stream may be another
//! thread's, be about to capture, or have been destroyed unseen. An event has none of these troubles.
//! Recording one at each free would cost what the cache saves, so it is recorded once in `INTERVAL`
//! bytes. When the frees since then are needed too, the whole context records it.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::context::ContextKey;
use crate::driver::{self, EVENT_DISABLE_TIMING, Handle, Status, is_ready, output, relaxed};
use crate::events::give_way;
use crate::lock;

/// Half of the least that the driver's pool takes from the device at a time.
const INTERVAL: usize = 16 << 20;

/// The number of the first record that is behind a free. The default stands for no free at all.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordNumber(u64);

pub struct Fence {
    context: ContextKey,
    next_record: AtomicU64,
    /// The bytes freed since the last record. Racing frees may lose a count, but never leave it at 0.
    uncovered_bytes: AtomicUsize,
    /// The event and its last record, or `None` once all of the stream's work is known to be over.
    event: Mutex<Option<(Handle, RecordNumber)>>,
}

impl Fence {
    /// The context must be current.
    pub fn new(context: ContextKey) -> Result<Self, Status> {
        // SAFETY: the output is ours.
        let create =
            || output(|event| unsafe { driver::cuEventCreate(event, EVENT_DISABLE_TIMING) });
        let event = Mutex::new(Some((give_way::while_creating(create)?, RecordNumber(0))));
        Ok(Self { context, next_record: AtomicU64::new(1), uncovered_bytes: 0.into(), event })
    }

    /// Notes a free that comes after all the work on the stream so far.
    #[inline]
    pub fn note_free(&self, bytes: usize) -> RecordNumber {
        // Acquire, with the release in `record_with`: a record that misses this free has cleared the
        // count before we add to it.
        let number = RecordNumber(self.next_record.load(Acquire));
        self.uncovered_bytes.store(self.uncovered_bytes.load(Relaxed) + bytes, Relaxed);
        number
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.uncovered_bytes.load(Relaxed) >= INTERVAL
    }

    /// It changes whenever the event is recorded. It waits for a record that is being made.
    pub fn last_record(&self) -> Option<RecordNumber> {
        lock(&self.event).map(|(_, last)| last)
    }

    pub fn covers_every_free(&self) -> bool {
        self.uncovered_bytes.load(Relaxed) == 0
    }

    /// # Safety
    /// `stream` is this fence's stream, is alive and is not capturing.
    #[inline(never)]
    pub unsafe fn record(&self, stream: Handle) {
        // SAFETY: passed on from the caller. After a failure the context's record will do instead.
        let _ = self.record_with(|event| unsafe { driver::cuEventRecord(event, stream) });
    }

    /// Records behind all the work of the context. That invalidates any capture there.
    pub fn record_context(&self) -> Result<(), Status> {
        // SAFETY: a primary context's handle stays good, and the event is ours.
        let record = |event| unsafe { driver::cuCtxRecordEvent(self.context.handle, event) };
        self.record_with(|event| self.context.enter(|| record(event)))
    }

    fn record_with(&self, record: impl FnOnce(Handle) -> Result<(), Status>) -> Result<(), Status> {
        let Some((event, last)) = &mut *lock(&self.event) else { return Ok(()) };
        let bytes = self.uncovered_bytes.swap(0, Relaxed);
        // Release, with the load in `note_free`.
        let number = RecordNumber(self.next_record.fetch_add(1, Release));
        record(*event).inspect_err(|_| _ = self.uncovered_bytes.fetch_add(bytes, Relaxed))?;
        *last = number;
        Ok(())
    }

    /// Whether the work before that free is known to be over.
    pub fn has_passed(&self, free: RecordNumber) -> bool {
        free == RecordNumber::default() || self.query(free) == Ok(true)
    }

    /// Whether the last record has finished.
    pub fn has_finished(&self) -> Result<bool, Status> {
        self.query(RecordNumber::default())
    }

    fn query(&self, wanted: RecordNumber) -> Result<bool, Status> {
        let guard = lock(&self.event);
        let Some((event, last)) = guard.filter(|_| self.context.is_alive()) else {
            return Ok(true);
        };
        // SAFETY: the event is ours, and its context is alive. The wait returns at once, and makes
        // the driver's pool notice the frees in front of the record.
        relaxed(|| unsafe {
            Ok(last >= wanted
                && is_ready(driver::cuEventQuery(event))?
                && driver::cuEventSynchronize(event).is_ok())
        })
    }

    /// The stream has ended, and has finished with every block.
    pub fn retire(&self) {
        if let Some((event, _)) = lock(&self.event).take().filter(|_| self.context.is_alive()) {
            // SAFETY: the event is ours, and its context is alive.
            let _ = unsafe { driver::cuEventDestroy_v2(event) };
        }
    }
}
