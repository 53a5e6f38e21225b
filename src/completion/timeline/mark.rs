//! A counted handle to one number of a timeline.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::shared::TimelineShared;
use crate::backend::Backend;
use crate::completion::fence::{Effort, Fence, Private, Sealed};
use crate::deferred::StreamPosition;
use crate::error::Error;

/// A point on a [`Timeline`](crate::Timeline): the work that its stream held when the mark was made.
///
/// Once this mark or a later one has been seen complete, asking about it is a single load. A mark
/// that outlives its timeline keeps its event until then.
///
/// A lazy mark is never complete early, but it also stands for any work queued between it and the
/// timeline's next record. Waiting on it in any way, or polling it twice running, makes that record.
pub struct Mark<B: Backend> {
    pub(crate) shared: Arc<TimelineShared<B>>,
    pub(super) number: u64,
}

impl<B: Backend> Mark<B> {
    /// Takes over the one count that a newly issued number has.
    #[inline]
    pub(super) fn first_of(shared: Arc<TimelineShared<B>>, number: u64) -> Self {
        Self { shared, number }
    }

    #[inline]
    fn has_passed(&self) -> bool {
        self.shared.track.passed() >= self.number
    }

    /// Whether the work is known to have finished. It does not wait.
    ///
    /// A recent lazy mark may give `false` for finished work, until it has been recorded and polled.
    ///
    /// # Errors
    /// [`Error::Driver`] after a fault or a failed record. [`Error::Captured`] if the mark has no
    /// event yet and its stream is capturing.
    #[inline]
    pub fn is_complete(&self) -> Result<bool, Error> {
        if self.has_passed() { Ok(true) } else { self.shared.poll(self.number) }
    }

    /// Waits until the work has finished.
    ///
    /// # Errors
    /// As for [`is_complete`](Self::is_complete).
    pub fn synchronize(&self) -> Result<(), Error> {
        self.wait(None).map(drop)
    }

    /// Waits for at most `timeout`, and gives whether the work finished.
    ///
    /// # Errors
    /// As for [`is_complete`](Self::is_complete).
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool, Error> {
        self.wait(Some(timeout))
    }

    fn wait(&self, timeout: Option<Duration>) -> Result<bool, Error> {
        if self.has_passed() { Ok(true) } else { self.shared.wait(self.number, timeout, false) }
    }

    /// Makes later work on `stream` wait for this mark. Nothing is queued if the mark is known to
    /// have passed, or if `stream` is the timeline's own.
    ///
    /// # Errors
    /// [`Error::Captured`] if `stream` is capturing. [`Error::Exhausted`] if a lazy mark can get no
    /// event. Otherwise as for [`is_complete`](Self::is_complete). Nothing is queued after an error.
    pub fn enqueue_wait(&self, stream: &B::Stream) -> Result<(), Error> {
        self.shared.enqueue_wait(self.number, stream)
    }
}

impl<B: Backend> Fence for Mark<B> {
    fn is_complete(&self) -> Result<bool, Error> {
        self.is_complete()
    }

    fn synchronize(&self) -> Result<(), Error> {
        self.synchronize()
    }

    fn wait_timeout(&self, timeout: Duration) -> Result<bool, Error> {
        self.wait_timeout(timeout)
    }
}

impl<B: Backend> Sealed for Mark<B> {
    fn stream_position(&self, _: Private) -> Option<StreamPosition> {
        Some(self.shared.position(self.number))
    }

    fn answer_with(&self, effort: Effort) -> Option<Result<bool, Error>> {
        Some(self.shared.check(self.number, effort))
    }

    fn needs_recording(&self, _: Private) -> bool {
        self.shared.track.covered() < self.number
    }

    fn record_for_hand_over(&self, _: Private) -> Result<(), Error> {
        self.shared.cover(self.number)
    }
}

impl<B: Backend> Clone for Mark<B> {
    fn clone(&self) -> Self {
        self.shared.track.count_marks(self.number, 1);
        Self { shared: Arc::clone(&self.shared), number: self.number }
    }
}

impl<B: Backend> Drop for Mark<B> {
    #[inline]
    fn drop(&mut self) {
        self.shared.track.count_marks(self.number, -1);
    }
}

impl<B: Backend> fmt::Debug for Mark<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Mark"))
            .field("stream", &self.shared.track.info.id)
            .field("number", &self.number)
            .finish()
    }
}
