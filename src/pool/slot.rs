//! One event and what is known about it.

use std::any::Any;
use std::sync::{Arc, PoisonError};

use crate::backend::ReuseRule;
use crate::deferred::StreamPosition;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicBool, Mutex, lock};
use crate::{Backend, Error, StreamId};

/// In `Slot::overlap`: the recording is in a graph capture.
const CAPTURED: u16 = u16::MAX;
/// In `Slot::overlap`: the overlap was too long to store.
const LONG_OVERLAP: u16 = CAPTURED - 1;

/// The current lease's last successful record.
#[derive(Clone, Copy)]
pub(super) enum Recording {
    Queued(StreamPosition),
    Captured { stream: StreamId, capture: u64 },
}

/// With a pointer-sized event this fills its node's cache line, so `Recording` is stored packed.
pub(crate) struct Slot<B: Backend> {
    pub(super) event: B::Event,
    /// `None` means unrecorded, as every idle slot is. The four fields below then mean nothing.
    stream: Option<StreamId>,
    /// `StreamPosition::latest`, or the capture's id.
    latest: u64,
    generation: u32,
    /// `StreamPosition::latest - StreamPosition::earliest`, or one of the two constants.
    overlap: u16,
    /// The driver has reported this recording complete.
    seen_complete: AtomicBool,
    pub(super) reuse: ReuseState,
    users: Option<Box<Users<B>>>,
}

/// What stands between an event and its next lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReuseState {
    /// Nothing. Every idle slot is in this state.
    Ready,
    /// Recorded under the explicit-reset rule, and not reset since.
    InFlight,
    /// Its reset failed.
    Broken,
    /// Teardown could not learn whether the device is done with it, so it and its block are leaked.
    Unknown,
    /// Graphs record or wait on it.
    Replayed,
}

/// Who, apart from its lease, may refer to an event.
enum Users<B: Backend> {
    /// Made with every explicit-reset event and kept for its life, so that a record never allocates.
    Streams {
        /// `None` once the signal is known to have landed.
        signal: Option<StreamPosition>,
        /// Waits not known to have been passed.
        waits: Mutex<Vec<(StreamPosition, B::Ticket)>>,
    },
    /// Only while the slot is `Replayed`.
    Graphs(SharedWithGraphs),
}

/// A `GraphLease`. Its type is erased, because that type contains the slot's own.
pub(super) type SharedWithGraphs = Arc<dyn Any + Send + Sync>;

/// Whether the device is done with an event. A failure to find out means no, unless it is a fault.
#[inline]
pub(super) fn is_over<B: Backend>(backend: &B, answer: Result<bool, Error>) -> bool {
    answer.unwrap_or_else(|error| backend.is_fault(&error))
}

/// How far `Slot::try_reset` got.
#[derive(Clone, Copy)]
pub(super) enum ResetOutcome {
    Clean,
    Blocked(StreamPosition),
    Broken,
}

impl<B: Backend> Slot<B> {
    pub(super) fn new(event: B::Event, rule: ReuseRule) -> Self {
        let streams = || Box::new(Users::Streams { signal: None, waits: Mutex::new(Vec::new()) });
        Self {
            event,
            stream: None,
            latest: 0,
            generation: 0,
            overlap: 0,
            seen_complete: AtomicBool::new(false),
            reuse: ReuseState::Ready,
            users: (rule == ReuseRule::ExplicitReset).then(streams),
        }
    }

    #[inline]
    pub(super) fn recording(&self) -> Option<Recording> {
        let (stream, generation, latest) = (self.stream?, self.generation, self.latest);
        if self.overlap == CAPTURED {
            return Some(Recording::Captured { stream, capture: latest });
        }
        // If the true start did not fit, we use 0. The event then counts as following no other, which
        // costs a query but is never wrong.
        let earliest =
            if self.overlap == LONG_OVERLAP { 0 } else { latest - u64::from(self.overlap) };
        Some(Recording::Queued(StreamPosition { stream, generation, earliest, latest }))
    }

    #[inline]
    pub(super) fn set_recording(&mut self, recording: Recording) {
        match recording {
            Recording::Captured { stream, capture } => {
                (self.stream, self.latest, self.overlap) = (Some(stream), capture, CAPTURED);
            }
            Recording::Queued(StreamPosition { stream, generation, earliest, latest }) => {
                (self.stream, self.generation, self.latest) = (Some(stream), generation, latest);
                self.overlap = (latest - earliest).min(LONG_OVERLAP.into()) as u16;
            }
        }
    }

    #[inline]
    pub(super) fn forget_recording(&mut self) {
        if self.seen_complete.load(Relaxed)
            && let Some(Users::Streams { signal, .. }) = self.users.as_deref_mut()
        {
            *signal = None;
        }
        self.forget_untracked_recording();
    }

    /// All that `forget_recording` has to do for a slot that is `Ready`.
    #[inline(always)]
    pub(super) fn forget_untracked_recording(&mut self) {
        // An unrecorded release writes nothing, so the line can stay in several cores' caches.
        if self.stream.is_some() {
            self.stream = None;
            self.seen_complete.store(false, Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_replayed(&self) -> bool {
        self.reuse == ReuseState::Replayed
    }

    /// What the event shares with graphs, which `make` supplies the first time.
    pub(super) fn share_with_graphs(
        &mut self,
        make: impl FnOnce() -> SharedWithGraphs,
    ) -> SharedWithGraphs {
        let users = self.users.get_or_insert_with(|| Box::new(Users::Graphs(make())));
        let Users::Graphs(shared) = &**users else {
            unreachable!("graphs need the immediate rule")
        };
        self.reuse = ReuseState::Replayed;
        Arc::clone(shared)
    }

    /// Undoes `share_with_graphs`.
    pub(super) fn take_graphs(&mut self) -> Option<SharedWithGraphs> {
        let users = self.users.take_if(|users| matches!(**users, Users::Graphs(_)))?;
        self.reuse = ReuseState::Ready;
        if let Users::Graphs(shared) = *users { Some(shared) } else { None }
    }

    #[inline]
    pub(super) fn seen_complete(&self) -> bool {
        // Acquire, with `note_complete`: we see the finished work's writes as that thread did.
        self.seen_complete.load(Acquire) && !self.is_replayed()
    }

    #[inline]
    pub(super) fn note_complete(&self) {
        // Release, with `seen_complete`.
        self.seen_complete.store(true, Release);
    }

    /// Notes a record under the explicit-reset rule.
    #[inline]
    pub(super) fn track_signal(&mut self, position: StreamPosition) {
        debug_assert_eq!(self.reuse, ReuseState::Ready, "an event is reset before each record");
        let Some(Users::Streams { signal, .. }) = self.users.as_deref_mut() else {
            unreachable!("a back end's reuse rule never changes")
        };
        (*signal, self.reuse) = (Some(position), ReuseState::InFlight);
    }

    pub(super) fn track_wait(&self, backend: &B, position: StreamPosition, ticket: B::Ticket) {
        if let Some(Users::Streams { waits, .. }) = self.users.as_deref() {
            debug_assert_eq!(self.reuse, ReuseState::InFlight, "only a recorded event is awaited");
            let mut waits = lock(waits);
            waits.retain(|(earlier, _)| !earlier.precedes(&position));
            waits.push((position, ticket));
            // A long-lived event would otherwise keep a ticket for every stream that there ever was.
            if waits.len() == waits.capacity() {
                // SAFETY: the tickets are this back end's.
                waits
                    .retain(|(_, ticket)| !is_over(backend, unsafe { backend.has_passed(ticket) }));
            }
        }
    }

    /// The first operation that may still refer to the event. `is_over` judges the back end's answers.
    #[inline]
    pub(super) fn blocker(
        &mut self,
        backend: &B,
        mut is_over: impl FnMut(Result<bool, Error>) -> bool,
    ) -> Option<StreamPosition> {
        let Some(Users::Streams { signal, waits }) = self.users.as_deref_mut() else { return None };
        // SAFETY: the event is this back end's, and `signal` shows that it is recorded.
        if signal.is_some() && !is_over(unsafe { backend.query(&self.event) }) {
            return *signal;
        }
        *signal = None;
        let waits = waits.get_mut().unwrap_or_else(PoisonError::into_inner);
        while let Some((position, ticket)) = waits.last() {
            // SAFETY: the ticket is this back end's.
            if !is_over(unsafe { backend.has_passed(ticket) }) {
                return Some(*position);
            }
            waits.pop();
        }
        None
    }

    /// Resets the event if it needs that and it is safe. The recording is already forgotten.
    #[inline]
    pub(super) fn try_reset(&mut self, backend: &B) -> ResetOutcome {
        match self.reuse {
            ReuseState::InFlight => {}
            ReuseState::Ready | ReuseState::Replayed => return ResetOutcome::Clean,
            ReuseState::Broken | ReuseState::Unknown => return ResetOutcome::Broken,
        }
        if let Some(position) = self.blocker(backend, |answer| is_over(backend, answer)) {
            return ResetOutcome::Blocked(position);
        }
        // It stays broken if the reset fails or panics.
        self.reuse = ReuseState::Broken;
        // SAFETY: nothing blocks it, so no stream refers to the event.
        if unsafe { backend.reset(&self.event) }.is_err() {
            return ResetOutcome::Broken;
        }
        self.reuse = ReuseState::Ready;
        ResetOutcome::Clean
    }
}
