//! One event and what is known about it.

use super::shared::PoolShared;
use crate::deferred::StreamPosition;
use crate::free_list::Lease;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::lock;
use crate::sync::{Arc, AtomicBool, Mutex};
use crate::{Backend, Error, StreamId};

/// The current lease's last successful record.
#[derive(Clone, Copy)]
pub(super) enum Recording {
    Queued(StreamPosition),
    Captured { stream: StreamId, capture: u64 },
}

/// With a pointer-sized event this fills its node's cache line, so `Recording` is stored packed.
pub(crate) struct Slot<B: Backend> {
    pub(super) event: B::Event,
    /// `None` means unrecorded, as every idle slot is, and voids the five fields below.
    stream: Option<StreamId>,
    /// `StreamPosition::latest`, or the capture's id.
    latest: u64,
    generation: u32,
    /// `StreamPosition::latest - StreamPosition::earliest`, saturated.
    overlap: u16,
    is_captured: bool,
    /// The driver has reported this recording complete.
    seen_complete: AtomicBool,
    /// Why the event cannot simply be reused. Never set in an idle slot.
    pub(super) reuse: Option<Box<ReuseState<B>>>,
}

pub(super) enum ReuseState<B: Backend> {
    /// Recorded under the explicit-reset rule, and not reset since.
    InFlight(InFlight<B>),
    /// Its reset failed.
    Broken,
    /// Teardown could not learn whether the device is done with it, so it and its block are leaked.
    Unknown,
    /// Graphs record or wait on it.
    Replayed(Arc<GraphLease<B>>),
}

/// Where a dropped handle leaves its lease. The last graph or handle to let go releases it.
pub(crate) type GraphLease<B> = Mutex<Option<Lease<PoolShared<B>>>>;

pub(super) struct InFlight<B: Backend> {
    /// `None` once the signal is known to have landed.
    signal: Option<StreamPosition>,
    /// Waits not known to have been passed.
    waits: Mutex<Vec<(StreamPosition, B::Ticket)>>,
}

/// Whether the device is done with an event. A failure to find out means no, unless it is a fault.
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
    pub(super) fn new(event: B::Event) -> Self {
        Self {
            event,
            stream: None,
            latest: 0,
            generation: 0,
            overlap: 0,
            is_captured: false,
            seen_complete: AtomicBool::new(false),
            reuse: None,
        }
    }

    #[inline]
    pub(super) fn recording(&self) -> Option<Recording> {
        let (stream, generation, latest) = (self.stream?, self.generation, self.latest);
        if self.is_captured {
            return Some(Recording::Captured { stream, capture: latest });
        }
        // Too early a start claims less order, which is always safe.
        let earliest = if self.overlap == u16::MAX { 0 } else { latest - u64::from(self.overlap) };
        Some(Recording::Queued(StreamPosition { stream, generation, earliest, latest }))
    }

    #[inline]
    pub(super) fn set_recording(&mut self, recording: Recording) {
        self.is_captured = matches!(recording, Recording::Captured { .. });
        match recording {
            Recording::Captured { stream, capture } => {
                (self.stream, self.latest) = (Some(stream), capture);
            }
            Recording::Queued(StreamPosition { stream, generation, earliest, latest }) => {
                (self.stream, self.generation, self.latest) = (Some(stream), generation, latest);
                self.overlap = (latest - earliest).try_into().unwrap_or(u16::MAX);
            }
        }
    }

    #[inline]
    pub(super) fn forget_recording(&mut self) {
        // An unrecorded release writes nothing, so the line can stay in several cores' caches.
        if self.stream.is_some() {
            self.stream = None;
            if self.seen_complete.load(Relaxed) {
                self.seen_complete.store(false, Relaxed);
                if let Some(ReuseState::InFlight(flight)) = self.reuse.as_deref_mut() {
                    flight.signal = None;
                }
            }
        }
    }

    pub(super) fn is_replayed(&self) -> bool {
        matches!(self.reuse.as_deref(), Some(ReuseState::Replayed(_)))
    }

    pub(super) fn seen_complete(&self) -> bool {
        // Acquire, with `note_complete`: we see the finished work's writes as that thread did.
        self.seen_complete.load(Acquire) && !self.is_replayed()
    }

    pub(super) fn note_complete(&self) {
        // Release, with `seen_complete`.
        self.seen_complete.store(true, Release);
    }

    pub(super) fn track_signal(&mut self, signal: StreamPosition) {
        let flight = InFlight { signal: Some(signal), waits: Mutex::new(Vec::new()) };
        self.reuse = Some(Box::new(ReuseState::InFlight(flight)));
    }

    pub(super) fn track_wait(&self, backend: &B, position: StreamPosition, ticket: B::Ticket) {
        if let Some(ReuseState::InFlight(flight)) = self.reuse.as_deref() {
            let mut waits = lock(&flight.waits);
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
    pub(super) fn blocker(
        &mut self,
        backend: &B,
        mut is_over: impl FnMut(Result<bool, Error>) -> bool,
    ) -> Option<StreamPosition> {
        let Some(ReuseState::InFlight(flight)) = self.reuse.as_deref_mut() else { return None };
        // SAFETY: the event is this back end's, and `signal` shows that it is recorded.
        if flight.signal.is_some() && !is_over(unsafe { backend.query(&self.event) }) {
            return flight.signal;
        }
        flight.signal = None;
        let mut waits = lock(&flight.waits);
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
    pub(super) fn try_reset(&mut self, backend: &B) -> ResetOutcome {
        if let Some(position) = self.blocker(backend, |answer| is_over(backend, answer)) {
            return ResetOutcome::Blocked(position);
        }
        match self.reuse.as_deref_mut() {
            None | Some(ReuseState::Replayed(_)) => ResetOutcome::Clean,
            Some(ReuseState::Broken | ReuseState::Unknown) => ResetOutcome::Broken,
            Some(reuse @ ReuseState::InFlight(_)) => {
                *reuse = ReuseState::Broken;
                // SAFETY: nothing blocks it, so no stream refers to the event.
                if unsafe { backend.reset(&self.event) }.is_err() {
                    return ResetOutcome::Broken;
                }
                self.reuse = None;
                ResetOutcome::Clean
            }
        }
    }
}
