//! A handle to one number of a stream.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::follower::Follower;
use crate::backend::Backend;
use crate::completion::fence::{Effort, Fence, Private, Sealed};
use crate::deferred::StreamPosition;
use crate::error::Error;

/// A point on a [`Timeline`](crate::Timeline): the work that its stream held when the mark was made.
///
/// Once this mark or a later one has been seen complete, asking about it is a single load. A mark
/// may outlive its timeline, and keeps the stream's pending events leased.
///
/// A lazy mark is never complete early, but it also stands for any work queued between it and the
/// stream's next record. Waiting on it in any way, or polling it twice running, makes that record.
#[derive(Clone)]
pub struct Mark<B: Backend> {
    pub(crate) follower: Arc<Follower<B>>,
    pub(crate) number: u64,
}

impl<B: Backend> Mark<B> {
    /// Marks the work that the stream holds as a loan ends, on any thread. It cannot fail: where no
    /// record can be made, a later one serves.
    pub(crate) fn at_drop(follower: &Arc<Follower<B>>) -> Self {
        Self { follower: Arc::clone(follower), number: follower.issue_for_loan() }
    }

    #[inline]
    pub(crate) fn has_passed(&self) -> bool {
        self.follower.progress().passed() >= self.number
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
        if self.has_passed() { Ok(true) } else { self.follower.poll(self.number) }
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
        if self.has_passed() { Ok(true) } else { self.follower.wait(self.number, timeout) }
    }

    /// Makes later work on `stream` wait for this mark. Nothing is queued if the mark is known to
    /// have passed, or if `stream` is the timeline's own.
    ///
    /// # Errors
    /// [`Error::Captured`] if `stream` is capturing. Otherwise as
    /// for [`is_complete`](Self::is_complete). Nothing is queued after an error.
    pub fn enqueue_wait(&self, stream: &B::Stream) -> Result<(), Error> {
        self.follower.enqueue_wait(self.number, stream)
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
        Some(self.follower.progress().position(self.number))
    }

    fn answer_with(&self, effort: Effort) -> Option<Result<bool, Error>> {
        Some(self.follower.check(self.number, effort))
    }

    fn needs_recording(&self, _: Private) -> bool {
        self.follower.progress().covered() < self.number
    }

    fn record_for_hand_over(&self, _: Private) -> Result<(), Error> {
        self.follower.cover(self.number)
    }
}

impl<B: Backend> fmt::Debug for Mark<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Mark"))
            .field("stream", &self.follower.info.id)
            .field("number", &self.number)
            .finish()
    }
}
