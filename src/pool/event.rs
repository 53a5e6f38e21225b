//! The handle to one leased event.

use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::time::Duration;

use super::shared::{GraphLease, Holders, PoolShared};
use super::slot::{Recording, ResetOutcome, ReuseState};
use crate::backend::WaitSpec;
use crate::deferred::StreamPosition;
use crate::free_list::Lease;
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

    pub(crate) fn holders(&self) -> &Holders {
        &self.shared().holders
    }

    #[inline]
    pub(crate) fn event(&self) -> &B::Event {
        &self.lease.event
    }

    /// Asks the driver, unless the lease has already been seen complete.
    ///
    /// # Errors
    /// [`Error::Driver`] if the query fails or the device has faulted.
    pub fn status(&self) -> Result<Status, Error> {
        Ok(match self.lease.recording() {
            None => Status::Unrecorded,
            Some(Recording::Captured { .. }) => Status::Captured,
            Some(Recording::Queued(_)) if self.is_complete()? => Status::Complete,
            Some(Recording::Queued(_)) => Status::Pending,
        })
    }

    /// Whether the recorded work has finished. It does not wait.
    ///
    /// # Errors
    /// [`Error::NotRecorded`] or [`Error::Captured`] if the lease stands for no queued work, and
    /// [`Error::Driver`] if the query fails or the device has faulted.
    #[inline]
    pub fn is_complete(&self) -> Result<bool, Error> {
        // SAFETY: `ask` passes our own event, recorded outside any capture.
        self.ask(|backend, event| unsafe { backend.query(event) })
    }

    /// Waits until the recorded work has finished.
    ///
    /// # Errors
    /// As for [`is_complete`](Self::is_complete).
    pub fn synchronize(&self) -> Result<(), Error> {
        self.wait(None).map(drop)
    }

    /// Waits for at most `timeout`, and gives whether the recorded work finished.
    ///
    /// # Errors
    /// As for [`is_complete`](Self::is_complete).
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
    ///
    /// # Errors
    /// [`Error::NotRecorded`], [`Error::Captured`] if the wait would cross the edge of a graph
    /// capture, and the driver's errors.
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
        if lease.reuse != ReuseState::Ready {
            release_tracked(lease);
        } else {
            lease.forget_untracked_recording();
        }
    }
}

#[inline(never)]
fn release_tracked<B: Backend>(lease: Lease<PoolShared<B>>) {
    // If the back end panics or this is a forked child, the event must not become idle.
    let mut lease = ManuallyDrop::new(lease);
    let (shared, slot) = lease.source_and_item();
    if shared.origin.is_inherited() {
        return;
    }
    slot.forget_recording();
    if slot.is_replayed() {
        return leave_to_graphs(ManuallyDrop::into_inner(lease));
    }
    match slot.try_reset(&shared.backend) {
        ResetOutcome::Clean => drop(ManuallyDrop::into_inner(lease)),
        reset => PoolShared::set_aside(ManuallyDrop::into_inner(lease), reset),
    }
}

#[cold]
fn leave_to_graphs<B: Backend>(mut lease: Lease<PoolShared<B>>) {
    let shared = lease.take_graphs().and_then(|shared| shared.downcast::<GraphLease<B>>().ok());
    *lock(&shared.expect("a replayed slot has a graph lease")) = Some(lease);
}

impl<B: Backend> fmt::Debug for PooledEvent<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("PooledEvent"))
            .field("raw", &self.raw())
            .field("stream", &self.stream_id())
            .finish()
    }
}
