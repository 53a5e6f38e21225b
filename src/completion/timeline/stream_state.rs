//! All that a pool's timelines on one stream share.
//!
//! Nothing here touches the stream or keeps it alive, so any thread may use it at any moment.

use std::sync::Arc;
use std::time::Duration;

use super::batching::{Batching, POLL_BACKLOG};
use super::kept::Kept;
use super::progress::Progress;
use crate::backend::Backend;
use crate::error::Error;
use crate::pool::{EventHolder, OwnEvents};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, AtomicU64, Instant, Mutex, Origin, lock};

/// A capture can begin just after we have checked for one, and captures tend to come in runs. So a
/// thread that does not work on the stream leaves it alone for this long after the last one seen.
const PAUSE_AFTER_CAPTURE: Duration = Duration::from_millis(100);
/// The likeliest moment for a first capture is just when the work before it ends. So such a thread
/// also gives the stream's own calls this long to free a finished value, or to record a number.
const PAUSE_FOR_OWN_CALLS: Duration = Duration::from_millis(10);

/// How far the stream had got at some moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Snapshot {
    pub(super) passed: u64,
    pub(super) issued: u64,
}

/// What those who visit the stream from outside have seen of it.
#[derive(Default)]
struct Sightings {
    capture: Option<Instant>,
    /// `aged` is at least `PAUSE_FOR_OWN_CALLS` old. `ageing` is newer, and replaces it on reaching that age.
    aged: Snapshot,
    ageing: Option<(Snapshot, Instant)>,
}

pub(super) struct StreamState<B: Backend> {
    pub(super) progress: Progress<B>,
    pub(super) kept: Kept,
    pub(super) batching: Batching,
    pub(super) origin: Origin,

    // These are hints. A stale one can delay a record or a query, but completes nothing.
    /// A number that could not be recorded when it was issued, or else 0. The next call that can,
    /// records it.
    pub(super) left_behind: AtomicU64,
    /// The number of the last record to begin, or 0 if that failed. Counting the threads that are
    /// recording would be exact, but costs each eager mark two locked instructions.
    pub(super) last_record: AtomicU64,
    /// The drop of a kept value has added another, which that one owned.
    pub(super) has_nested_values: AtomicBool,
    /// About how much pooled memory waits for numbers that have no event.
    pub(super) unrecorded_bytes: AtomicU64,
    /// After a poll that could not clear the backlog, the next waits for this many calls, or for this
    /// number to be issued.
    pause: (AtomicU64, AtomicU64),
    sightings: Mutex<Sightings>,
}

impl<B: Backend> StreamState<B> {
    pub(super) fn new(backend: &B, events: OwnEvents<B>) -> Self {
        Self {
            progress: Progress::new(backend, events),
            kept: Kept::new(),
            batching: Batching::new(),
            origin: Origin::here(),
            left_behind: AtomicU64::new(0),
            last_record: AtomicU64::new(0),
            has_nested_values: AtomicBool::new(false),
            unrecorded_bytes: AtomicU64::new(0),
            pause: (AtomicU64::new(0), AtomicU64::new(0)),
            sightings: Mutex::new(Sightings::default()),
        }
    }

    /// Whether a thread is in the driver with a record. If the launch queue is full it is stuck there,
    /// and so would be any other call on the stream.
    pub(super) fn is_recording(&self) -> bool {
        self.last_record.load(Relaxed) > self.progress.covered()
    }

    #[cold]
    pub(super) fn note_capture(&self) {
        if !self.origin.is_inherited() {
            lock(&self.sightings).capture = Some(Instant::now());
        }
    }

    pub(super) fn has_captured_lately(&self) -> bool {
        lock(&self.sightings).capture.is_some_and(|last| last.elapsed() < PAUSE_AFTER_CAPTURE)
    }

    /// How far the stream had got at a visit that is long enough ago.
    pub(super) fn a_while_ago(&self) -> Snapshot {
        let Sightings { aged, ageing, .. } = &mut *lock(&self.sightings);
        if let Some((old, _)) = ageing.take_if(|(_, seen)| seen.elapsed() >= PAUSE_FOR_OWN_CALLS) {
            *aged = old;
        }
        let (passed, issued) = (self.progress.passed(), self.progress.issued());
        if ageing.is_none() && (passed, issued) != (aged.passed, aged.issued) {
            *ageing = Some((Snapshot { passed, issued }, Instant::now()));
        }
        *aged
    }

    /// Keeps a stream that nobody polls from piling up finished events and values.
    #[inline]
    pub(super) fn poll_backlog(&self) -> Result<(), Error> {
        if self.has_backlog() { self.poll_now_and_then() } else { Ok(()) }
    }

    #[inline]
    fn has_backlog(&self) -> bool {
        self.progress.issued() > self.progress.passed() + POLL_BACKLOG
    }

    #[cold]
    fn poll_now_and_then(&self) -> Result<(), Error> {
        let (calls_left, until_number) = (self.pause.0.load(Relaxed), self.pause.1.load(Relaxed));
        if calls_left > 0 && self.progress.issued() < until_number {
            self.pause.0.store(calls_left - 1, Relaxed);
            return Ok(());
        }
        let outcome = self.progress.release_finished_events();
        if self.has_backlog() {
            // Either the device is behind, or these numbers have no event and so can never pass.
            match self.progress.oldest_pending() {
                Some(_) => self.pause_polling(),
                None => self.left_behind.store(self.progress.issued(), Relaxed),
            }
        }
        outcome
    }

    pub(super) fn pause_polling(&self) {
        self.pause.0.store(POLL_BACKLOG - 1, Relaxed);
        self.pause.1.store(self.progress.issued() + POLL_BACKLOG, Relaxed);
    }
}

impl<B: Backend> EventHolder for StreamState<B> {
    fn release_finished(self: Arc<Self>) {
        // Whoever waits on a failing mark hears of it.
        let _ = self.progress.release_finished_events();
    }
}
