//! What can be waited for, and the fences that the pool's own handles make.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::Backend;
use crate::deferred::{Disposable, StreamPosition};
use crate::error::Error;
use crate::pool::{Holders, PooledEvent, Timer};

/// Work that a [`Reactor`](crate::Reactor) or a [`Recycler`](crate::Recycler) can wait for: a
/// [`PooledEvent`], a [`Mark`](crate::Mark), a [`Timer`], or an `Arc` of a fence.
///
/// It is sealed. [`FnFence`](crate::FnFence) makes one of anything else.
///
/// ```compile_fail,E0277
/// # use gpu_event_pool::{Error, Fence};
/// struct Mine;
/// impl Fence for Mine {
///     fn is_complete(&self) -> Result<bool, Error> { Ok(true) }
///     fn synchronize(&self) -> Result<(), Error> { Ok(()) }
///     fn wait_timeout(&self, _: std::time::Duration) -> Result<bool, Error> { Ok(true) }
/// }
/// ```
pub trait Fence: Sealed + Send + Sync + 'static {
    /// Whether the work has finished. It does not wait.
    ///
    /// # Errors
    /// [`Error::Driver`] after a fault, [`Error::NotRecorded`] if the fence stands for no work, and
    /// [`Error::Captured`] if it is part of a graph capture.
    fn is_complete(&self) -> Result<bool, Error>;

    /// Waits until the work has finished.
    ///
    /// # Errors
    /// As for [`is_complete`](Self::is_complete).
    fn synchronize(&self) -> Result<(), Error>;

    /// Waits for at most `timeout`, and gives whether the work finished.
    ///
    /// # Errors
    /// As for [`is_complete`](Self::is_complete).
    fn wait_timeout(&self, timeout: Duration) -> Result<bool, Error>;
}

/// Other crates cannot make one, so they cannot call `Sealed`'s methods through a `Fence` bound.
#[derive(Clone, Copy)]
#[allow(unnameable_types, reason = "it seals `Fence`")]
pub struct Private;

/// How far to go for an answer. The first three differ only for a mark that has no event yet.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(unnameable_types, reason = "it seals `Fence`")]
pub enum Effort {
    /// Ask existing events only. This is safe on any thread, at any moment.
    AskEvent,
    /// Failing an event, ask whether the stream is idle. A capture counts as pending work.
    AskStream,
    /// Failing an event, record one.
    Record,
    /// Wait, or if the record fails, ask whether the stream is idle.
    Wait,
}

/// What the reactor and the deferred core need to know. The defaults suit work in no stream's order.
#[allow(unnameable_types, reason = "it seals `Fence`")]
pub trait Sealed {
    /// Where the fence stands, if it completes in stream order.
    fn stream_position(&self, _: Private) -> Option<StreamPosition> {
        None
    }

    /// Answers in the place of the public methods, if `effort` matters to this fence.
    fn answer_with(&self, _effort: Effort) -> Option<Result<bool, Error>> {
        None
    }

    /// Whether [`Effort::AskEvent`] will never find it complete until somebody records it.
    fn needs_recording(&self, _: Private) -> bool {
        false
    }

    /// Ends `needs_recording`. It runs on the caller's thread, before one of ours takes the fence.
    fn record_for_hand_over(&self, _: Private) -> Result<(), Error> {
        Ok(())
    }

    /// Spares the driver a query when the fence is dropped.
    ///
    /// # Safety
    /// Its stream has been seen past its `stream_position`.
    unsafe fn note_stream_passed(&self, _: Private) {}

    /// Whether it was recorded in a graph capture, and so will never complete.
    fn is_captured(&self, _: Private) -> bool {
        false
    }

    /// Whether its drop runs the user's destructors, which may take any time or call a driver.
    fn drops_user_values(&self, _: Private) -> bool {
        false
    }

    /// Where to register, so that the pool can ask for the events that this fence leases.
    fn pool_holders(&self, _: Private) -> Option<&Holders> {
        None
    }
}

/// Holds a fence for the user, so that dropping it is safe on any thread.
pub(super) fn disposable<P: Deref<Target = dyn Fence> + Send>(fence: P) -> Disposable<P> {
    if fence.drops_user_values(Private) {
        Disposable::new(fence)
    } else {
        Disposable::handle(fence)
    }
}

/// Whether the fence is complete, as far as `effort` can tell.
pub(super) fn check(fence: &dyn Fence, effort: Effort) -> Result<bool, Error> {
    fence.answer_with(effort).unwrap_or_else(|| match effort {
        Effort::Wait => fence.synchronize().map(|()| true),
        _ => fence.is_complete(),
    })
}

impl<B: Backend> Fence for PooledEvent<B> {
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

impl<B: Backend> Sealed for PooledEvent<B> {
    fn stream_position(&self, _: Private) -> Option<StreamPosition> {
        self.ordered_position()
    }

    unsafe fn note_stream_passed(&self, _: Private) {
        if self.ordered_position().is_some() {
            // SAFETY: it is recorded, and the caller has seen the stream past it.
            unsafe { self.assume_complete() };
        }
    }

    fn is_captured(&self, _: Private) -> bool {
        matches!(self.queued_at(), Err(Error::Captured))
    }

    fn pool_holders(&self, _: Private) -> Option<&Holders> {
        Some(self.holders())
    }
}

/// A timer is complete once its time can be read. Give a reactor an `Arc` of it, and read it after.
impl<B: Backend> Fence for Timer<B> {
    fn is_complete(&self) -> Result<bool, Error> {
        let [start, stop] = self.events();
        // Both are asked, so that a pending one cannot hide the other's fault.
        Ok(stop.is_complete()? & start.is_complete()?)
    }

    fn synchronize(&self) -> Result<(), Error> {
        let [start, stop] = self.events();
        stop.synchronize().and_then(|()| start.synchronize())
    }

    fn wait_timeout(&self, timeout: Duration) -> Result<bool, Error> {
        let ([start, stop], began) = (self.events(), std::time::Instant::now());
        Ok(stop.wait_timeout(timeout)?
            && start.wait_timeout(timeout.saturating_sub(began.elapsed()))?)
    }
}

impl<B: Backend> Sealed for Timer<B> {
    fn stream_position(&self, _: Private) -> Option<StreamPosition> {
        let [start, stop] = self.events().map(PooledEvent::ordered_position);
        stop.filter(|stop| start.is_some_and(|start| start.precedes(stop)))
    }

    fn pool_holders(&self, _: Private) -> Option<&Holders> {
        Some(self.events()[0].holders())
    }
}

impl<F: Fence + ?Sized> Fence for Arc<F> {
    fn is_complete(&self) -> Result<bool, Error> {
        F::is_complete(self)
    }

    fn synchronize(&self) -> Result<(), Error> {
        F::synchronize(self)
    }

    fn wait_timeout(&self, timeout: Duration) -> Result<bool, Error> {
        F::wait_timeout(self, timeout)
    }
}

impl<F: Fence + ?Sized> Sealed for Arc<F> {
    fn stream_position(&self, private: Private) -> Option<StreamPosition> {
        F::stream_position(self, private)
    }

    fn answer_with(&self, effort: Effort) -> Option<Result<bool, Error>> {
        F::answer_with(self, effort)
    }

    fn needs_recording(&self, private: Private) -> bool {
        F::needs_recording(self, private)
    }

    fn record_for_hand_over(&self, private: Private) -> Result<(), Error> {
        F::record_for_hand_over(self, private)
    }

    unsafe fn note_stream_passed(&self, private: Private) {
        // SAFETY: passed on from the caller.
        unsafe { F::note_stream_passed(self, private) }
    }

    fn is_captured(&self, private: Private) -> bool {
        F::is_captured(self, private)
    }

    fn drops_user_values(&self, private: Private) -> bool {
        F::drops_user_values(self, private)
    }

    fn pool_holders(&self, private: Private) -> Option<&Holders> {
        F::pool_holders(self, private)
    }
}
