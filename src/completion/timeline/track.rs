//! Numbers on one stream, and the records that cover them.
//!
//! A number stands for the work that the stream held when it was issued. Any record that begins
//! afterwards covers it, and so does an idle stream. That holds in whatever order threads reach the
//! driver, so no lock is held across a driver call, and one event can serve many numbers.

use std::ops::Deref;
use std::sync::Arc;

use super::events::TrackEvents;
use crate::backend::{Backend, StreamInfo};
use crate::deferred::{SlowToDrop, drop_without_waiting};
use crate::error::Error;
use crate::pool::{EventPool, WeakPool};
use crate::sync::AtomicU64;
use crate::sync::Ordering::{AcqRel, Acquire};

pub(crate) struct Track<B: Backend> {
    /// Shared with the pool, which must never become an owner of the stream.
    pub(crate) events: Arc<TrackEvents<B>>,
    /// The last number given out. They start at 1.
    issued: AtomicU64,
    /// Weak, so that marks which have passed do not keep the pool alive.
    pool: WeakPool<B>,
    /// Either may be the last owner of a context.
    device: SlowToDrop<(Arc<B::Stream>, B)>,
    /// The stream outside any capture.
    pub(super) info: StreamInfo,
}

impl<B: Backend> Track<B> {
    pub(super) fn new(pool: &EventPool<B>, stream: Arc<B::Stream>, info: StreamInfo) -> Self {
        let is_borrowed = borrows_handles(pool.backend(), &stream);
        Self {
            issued: AtomicU64::new(0),
            events: Arc::new(TrackEvents::new(pool.backend())),
            pool: pool.downgrade(),
            device: SlowToDrop::unless(is_borrowed, (stream, pool.backend().clone())),
            info,
        }
    }

    #[inline]
    pub(super) fn stream(&self) -> &Arc<B::Stream> {
        &self.device.0
    }

    #[inline]
    pub(super) fn backend(&self) -> &B {
        &self.device.1
    }

    pub(super) fn borrows_handles(&self) -> bool {
        borrows_handles(self.backend(), self.stream())
    }

    #[inline]
    pub(super) fn issued(&self) -> u64 {
        // Acquire, with `issue`: the work of these numbers is queued before what we do next.
        self.issued.load(Acquire)
    }

    /// Numbers the work that the stream holds now.
    #[inline]
    pub(super) fn issue(&self) -> u64 {
        // AcqRel, with itself and `issued`: whoever covers a number comes after the work of that one
        // and of all before it.
        self.issued.fetch_add(1, AcqRel) + 1
    }

    /// Refuses a call while our stream is capturing.
    #[inline]
    pub(super) fn check_uncaptured(&self) -> Result<(), Error> {
        self.backend().capture(self.stream())?.map_or(Ok(()), |_| Err(Error::Captured))
    }

    /// Whether work queued now may belong to a graph, whose replays no event covers.
    pub(super) fn may_be_capturing(&self) -> bool {
        let capture = || self.backend().capture(self.stream());
        // `Captured` means that a capture elsewhere, or one that has failed, bars the stream from
        // taking work. A wrong yes leaks a value, so any other failure gets a second try.
        match capture().or_else(|_| capture()) {
            Ok(capture) => capture.is_some(),
            Err(Error::Captured) => false,
            // Nothing is replayed after a fault.
            Err(error) => !self.backend().is_fault(&error),
        }
    }

    /// Records an event for every number so far, unless they all have one.
    pub(super) fn flush(&self) -> Result<(), Error> {
        let number = self.issued();
        if self.covered() >= number {
            return Ok(());
        }
        self.check_uncaptured()?;
        let Some(pool) = self.pool.upgrade() else {
            return Err(Error::Exhausted { max_events: 0 });
        };
        let outcome = self.record_through(number, &pool);
        drop_without_waiting(pool);
        outcome
    }

    /// Records an event for the numbers up to `number`. The stream is not capturing.
    #[inline]
    pub(super) fn record_through(&self, number: u64, pool: &EventPool<B>) -> Result<(), Error> {
        let recorded = pool.acquire().and_then(|mut event| {
            event.record_unordered(self.stream(), &self.info).map(|()| event)
        });
        let event = recorded.map_err(|error| self.explain_failure(error))?;
        self.events.push(number, event);
        Ok(())
    }

    #[cold]
    fn explain_failure(&self, error: Error) -> Error {
        let error = match error {
            // Events behind a fault never come back, and the fault is the better thing to report.
            Error::Exhausted { .. } => match self.ask_oldest() {
                Err(fault) if self.backend().is_fault(&fault) => fault,
                _ => return error,
            },
            error => error,
        };
        self.events.note_failure(error.clone());
        error
    }

    /// Whether all work on the stream has finished.
    pub(super) fn is_idle(&self) -> Result<bool, Error> {
        self.check_uncaptured()?;
        // The driver's own query of a stream blocks while any thread waits on a full launch queue.
        if !self.ask_newest()? {
            return Ok(false);
        }
        let (covered, issued) = (self.covered(), self.issued());
        let is_idle = self.backend().is_idle(self.stream())?;
        if is_idle {
            // SAFETY: that work and those events were queued before the stream was seen idle.
            unsafe { self.pass(issued, |number, _| number <= covered) };
        }
        Ok(is_idle)
    }
}

impl<B: Backend> Deref for Track<B> {
    type Target = TrackEvents<B>;

    #[inline]
    fn deref(&self) -> &TrackEvents<B> {
        &self.events
    }
}

fn borrows_handles<B: Backend>(backend: &B, stream: &B::Stream) -> bool {
    backend.borrows_context() || backend.borrows_stream(stream)
}

/// Describes a stream that is about to be used outside any capture.
pub(super) fn uncaptured<B: Backend>(backend: &B, stream: &B::Stream) -> Result<StreamInfo, Error> {
    let info = backend.stream_info(stream)?;
    info.capture.map_or(Ok(info), |_| Err(Error::Captured))
}
