use std::ffi::c_void;
use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;
use std::time::Duration;

use super::parking;
use super::shared::PoolShared;
use super::slot::{Recording, ResetOutcome, ReuseState};
use crate::backend::{ReuseRule, StreamInfo, WaitSpec};
use crate::deferred::StreamPosition;
use crate::free_list::{Lease, Source};
use crate::sync::lock;
use crate::{Backend, Error, StreamId};

/// What a lease stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// Nothing: it is new, or its last record failed.
    Unrecorded,
    /// Work that has not finished.
    Pending,
    /// Work that has finished.
    Complete,
    /// A point in a graph capture, which the host cannot ask about.
    Captured,
}

/// The lease of one event. Dropping it returns the event to its pool without waiting for its work.
///
/// It keeps its pool and context alive. Share it with an `Arc`.
#[must_use = "dropping the handle releases the event"]
pub struct PooledEvent<B: Backend> {
    /// Taken only by `drop` and `into_raw`.
    pub(super) lease: ManuallyDrop<Lease<PoolShared<B>>>,
}

impl<B: Backend> PooledEvent<B> {
    #[inline]
    pub(super) fn new(lease: Lease<PoolShared<B>>) -> Self {
        Self { lease: ManuallyDrop::new(lease) }
    }

    #[inline]
    pub(super) fn shared(&self) -> &PoolShared<B> {
        self.lease.list().source()
    }

    #[inline]
    pub(crate) fn backend(&self) -> &B {
        &self.shared().backend
    }

    pub(crate) fn holders(&self) -> &super::holders::Holders {
        &self.shared().holders
    }

    #[inline]
    pub(crate) fn event(&self) -> &B::Event {
        &self.lease.event
    }

    /// Makes the lease stand for the work that `stream` holds now. After an error it is unrecorded.
    ///
    /// It may be called again. If the old event then cannot be reset yet, the lease takes another,
    /// so [`raw`](Self::raw) may change and the call may give [`Error::Exhausted`].
    pub fn record(&mut self, stream: &B::Stream) -> Result<(), Error> {
        self.record_described(stream, self.backend().stream_info(stream))
    }

    /// Like `record`, for a caller that has asked for the stream's description itself.
    #[inline]
    pub(crate) fn record_described(
        &mut self,
        stream: &B::Stream,
        info: Result<StreamInfo, Error>,
    ) -> Result<(), Error> {
        // SAFETY: `record_by` passes our own reusable event, once it has checked the stream.
        self.record_by(info, |backend, event| unsafe { backend.record(event, stream) })
    }

    /// Like `record`, with `enqueue` in the place of `Backend::record` and under its contract.
    #[inline]
    pub(crate) fn record_by(
        &mut self,
        info: Result<StreamInfo, Error>,
        enqueue: impl FnOnce(&B, &B::Event) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let info = self.begin_record(info)?;
        let (shared, slot) = self.lease.source_and_item();
        let (position, outcome) =
            StreamPosition::of(&info, || enqueue(&shared.backend, &slot.event));
        outcome?;
        if shared.rule == ReuseRule::ExplicitReset {
            slot.track_signal(position);
        }
        slot.set_recording(match info.capture {
            Some(capture) => Recording::Captured { stream: info.id, capture },
            None => Recording::Queued(position),
        });
        Ok(())
    }

    /// Leaves the lease unrecorded, with an event that the described stream may record.
    #[inline]
    pub(super) fn begin_record(
        &mut self,
        info: Result<StreamInfo, Error>,
    ) -> Result<StreamInfo, Error> {
        self.lease.forget_recording();
        let info = info?;
        if info.is_foreign {
            return Err(Error::WrongContext);
        }
        // A captured signal never lands, so nothing could say when to reset the event.
        if info.capture.is_some() && self.shared().rule == ReuseRule::ExplicitReset {
            return Err(Error::Captured);
        }
        if self.lease.reuse.is_some() {
            let (shared, slot) = self.lease.source_and_item();
            let reset = slot.try_reset(&shared.backend);
            if !matches!(reset, ResetOutcome::Clean) {
                let fresh = self.lease.list().acquire()?;
                parking::dispose(mem::replace(&mut self.lease, fresh), reset);
            }
        }
        Ok(info)
    }

    /// Asks the driver, unless the lease has already been seen complete.
    pub fn status(&self) -> Result<Status, Error> {
        Ok(match self.lease.recording() {
            None => Status::Unrecorded,
            Some(Recording::Captured { .. }) => Status::Captured,
            Some(Recording::Queued(_)) if self.is_complete()? => Status::Complete,
            Some(Recording::Queued(_)) => Status::Pending,
        })
    }

    /// Whether the recorded work has finished. It does not wait.
    #[inline]
    pub fn is_complete(&self) -> Result<bool, Error> {
        // SAFETY: `ask` passes our own event, recorded outside any capture.
        self.ask(|backend, event| unsafe { backend.query(event) })
    }

    /// Waits until the recorded work has finished.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.wait(None).map(drop)
    }

    /// Waits for at most `timeout`, and gives whether the recorded work finished.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool, Error> {
        self.wait(Some(timeout))
    }

    fn wait(&self, timeout: Option<Duration>) -> Result<bool, Error> {
        let spec = WaitSpec { timeout, blocking_sync: self.shared().config.blocking_sync };
        // SAFETY: `ask` passes our own event, recorded outside any capture.
        self.ask(|backend, event| unsafe { backend.wait(event, &spec) })
    }

    #[inline]
    fn ask(
        &self,
        driver: impl FnOnce(&B, &B::Event) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        self.queued_at()?;
        if self.lease.seen_complete() {
            return Ok(true);
        }
        let is_complete = driver(self.backend(), self.event())?;
        if is_complete {
            self.lease.note_complete();
        }
        Ok(is_complete)
    }

    /// Where the lease was recorded, if the host may ask about it.
    #[inline]
    pub(crate) fn queued_at(&self) -> Result<StreamPosition, Error> {
        match self.lease.recording() {
            Some(Recording::Queued(position)) => Ok(position),
            Some(Recording::Captured { .. }) => Err(Error::Captured),
            None => Err(Error::NotRecorded),
        }
    }

    /// Its place, if it completes in stream order.
    pub(crate) fn ordered_position(&self) -> Option<StreamPosition> {
        self.queued_at().ok().filter(|_| !self.lease.is_replayed())
    }

    /// Spares the driver a query.
    ///
    /// # Safety
    /// The lease is recorded, and later work on the same stream has been seen complete.
    pub(crate) unsafe fn assume_complete(&self) {
        self.lease.note_complete();
    }

    /// Makes later work on `stream` wait for the recorded work. The host does not wait, and the
    /// handle may be dropped or recorded again at once.
    pub fn enqueue_wait(&self, stream: &B::Stream) -> Result<(), Error> {
        let recording = self.lease.recording().ok_or(Error::NotRecorded)?;
        let backend = self.backend();
        let info = backend.stream_info(stream)?;
        let joins_capture = match (recording, info.capture) {
            (Recording::Queued(_), None) => false,
            (Recording::Captured { capture, .. }, Some(current)) if capture == current => false,
            (Recording::Captured { .. }, None) if info.can_join_capture => true,
            _ => return Err(Error::Captured),
        };
        // SAFETY: the event is ours and recorded.
        match StreamPosition::of(&info, || unsafe { backend.enqueue_wait(self.event(), stream) }) {
            (position, Ok(ticket)) => {
                self.track_wait(position, ticket);
                Ok(())
            }
            // Only the driver knows that the capture has ended.
            (_, Err(error)) if joins_capture && !backend.is_fault(&error) => Err(Error::Captured),
            (_, Err(error)) => Err(error),
        }
    }

    /// Keeps the event from being reset until that wait has been passed.
    pub(crate) fn track_wait(&self, position: StreamPosition, ticket: B::Ticket) {
        self.lease.track_wait(self.backend(), position, ticket);
    }

    /// The stream on which the lease was last recorded.
    pub fn stream_id(&self) -> Option<StreamId> {
        self.lease.recording().map(|recording| match recording {
            Recording::Queued(StreamPosition { stream, .. })
            | Recording::Captured { stream, .. } => stream,
        })
    }

    /// The driver's handle, borrowed until the lease is dropped or recorded again.
    ///
    /// The pool does not see what you do with it. Never destroy it.
    #[inline]
    pub fn raw(&self) -> B::Raw {
        self.backend().raw(self.event())
    }

    /// Turns the lease into an opaque token that C code can hold. It is not the driver's handle.
    ///
    /// A handle releases itself; a token does not. It stays leased, and keeps the pool alive, until
    /// you pass it to [`from_raw`](Self::from_raw) and drop the result. Its state is kept.
    #[must_use = "a lost token leaks its event and its pool"]
    pub fn into_raw(self) -> NonNull<c_void> {
        // SAFETY: `self` is not dropped, so this is the only `take`.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).lease) }.into_token().cast()
    }

    /// Turns a token back into its lease, on any thread.
    ///
    /// # Safety
    /// `token` came from [`into_raw`](Self::into_raw) with the same `B`, and is used only once.
    pub unsafe fn from_raw(token: NonNull<c_void>) -> Self {
        // SAFETY: passed on from the caller.
        Self::new(unsafe { Lease::from_token(token.cast()) })
    }
}

impl<B: Backend> Drop for PooledEvent<B> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let mut lease = unsafe { ManuallyDrop::take(&mut self.lease) };
        if lease.reuse.is_some() {
            release_tracked(lease);
        } else {
            lease.forget_recording();
        }
    }
}

#[inline(never)]
fn release_tracked<B: Backend>(lease: Lease<PoolShared<B>>) {
    // If the back end panics or this is a forked child, the event must not become idle.
    let mut lease = ManuallyDrop::new(lease);
    let (shared, slot) = lease.source_and_item();
    if shared.is_abandoned() {
        return;
    }
    slot.forget_recording();
    let reset = slot.try_reset(&shared.backend);
    let replayed = slot.reuse.take_if(|reuse| matches!(**reuse, ReuseState::Replayed(_)));
    let lease = ManuallyDrop::into_inner(lease);
    match replayed.as_deref() {
        Some(ReuseState::Replayed(graph_lease)) => *lock(graph_lease) = Some(lease),
        _ => parking::dispose(lease, reset),
    }
}

impl<B: Backend> fmt::Debug for PooledEvent<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("PooledEvent"))
            .field("raw", &self.raw())
            .field("stream", &self.stream_id())
            .finish()
    }
}
