use std::fmt;

use super::track::{Track, uncaptured};
use crate::deferred::StreamPosition;
use crate::sync::Arc;
use crate::{Backend, Error, PooledEvent};

/// A point on a [`Timeline`](crate::Timeline): the work that its stream held when the mark was made.
///
/// Once this mark or a later one has been seen complete, asking about it is a single load.
/// A mark that outlives its timeline keeps its own event until then.
pub struct Mark<B: Backend> {
    pub(crate) track: Arc<Track<B>>,
    pub(super) number: u64,
    pub(crate) position: StreamPosition,
}

impl<B: Backend> Mark<B> {
    /// Whether the work has finished. It does not wait.
    #[inline]
    pub fn is_complete(&self) -> Result<bool, Error> {
        if self.has_passed() { Ok(true) } else { self.query() }
    }

    #[inline]
    fn has_passed(&self) -> bool {
        self.track.passed() >= self.number
    }

    #[inline(never)]
    fn query(&self) -> Result<bool, Error> {
        self.track.ask(self.number, PooledEvent::is_complete)
    }

    /// Waits until the work has finished.
    pub fn synchronize(&self) -> Result<(), Error> {
        if self.has_passed() { Ok(()) } else { self.track.synchronize(self.number).map(drop) }
    }

    /// Makes later work on `stream` wait for this mark. Nothing is queued if the mark is known to
    /// have passed, or if `stream` is the timeline's own.
    pub fn enqueue_wait(&self, stream: &B::Stream) -> Result<(), Error> {
        if uncaptured(&self.track.backend, stream)?.id == self.position.stream {
            return Ok(());
        }
        self.track.ask(self.number, |event| event.enqueue_wait(stream).map(|()| false)).map(drop)
    }
}

// A passed mark has no event to keep, so cloning and dropping it take no lock.
impl<B: Backend> Clone for Mark<B> {
    fn clone(&self) -> Self {
        if !self.has_passed() {
            self.track.count_marks(self.number, 1);
        }
        Self { track: Arc::clone(&self.track), number: self.number, position: self.position }
    }
}

impl<B: Backend> Drop for Mark<B> {
    #[inline]
    fn drop(&mut self) {
        if !self.has_passed() {
            self.track.count_marks(self.number, -1);
        }
    }
}

impl<B: Backend> fmt::Debug for Mark<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Mark"))
            .field("stream", &self.position.stream)
            .field("number", &self.number)
            .finish()
    }
}
