//! A fence made of a closure.

use std::fmt;
use std::time::Duration;

use super::fence::{Effort, Fence, Private, Sealed};
use crate::backend::WaitSpec;
use crate::deferred::{catch_panic, sparing_captures};
use crate::error::Error;
use crate::sync::AtomicBool;
use crate::sync::Ordering::{Acquire, Release};

/// A [`Fence`] for anybody's work, such as a network transfer. It is in no stream's order, so each
/// pending one is polled by itself.
///
/// ```
/// use gpu_event_pool::{Fence, FnFence};
///
/// let transfer = std::thread::spawn(|| println!("sending"));
/// FnFence::new(move || Ok(transfer.is_finished())).synchronize()?;
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
pub struct FnFence<F> {
    is_done: F,
    has_completed: AtomicBool,
    drops_user_values: bool,
}

impl<F: Fn() -> Result<bool, Error> + Send + Sync + 'static> FnFence<F> {
    /// Makes a fence that completes when `is_done` first gives `Ok(true)`.
    ///
    /// Any thread that uses the fence, or a recycler that holds it, may call `is_done`. So it should
    /// be quick, and must not wait or take a lock that such a thread holds. It runs under no lock of
    /// the crate's. In a reactor or a recycler, its panic counts as [`Error::Driver`].
    pub fn new(is_done: F) -> Self {
        Self { drops_user_values: std::mem::needs_drop::<F>(), ..Self::quick_to_drop(is_done) }
    }

    /// For a closure of our own, which any thread may drop.
    pub(crate) fn quick_to_drop(is_done: F) -> Self {
        Self { is_done, has_completed: AtomicBool::new(false), drops_user_values: false }
    }

    fn wait(&self, timeout: Option<Duration>) -> Result<bool, Error> {
        WaitSpec { timeout, blocking_sync: false }.poll(|| self.is_complete())
    }
}

impl<F: Fn() -> Result<bool, Error> + Send + Sync + 'static> Fence for FnFence<F> {
    fn is_complete(&self) -> Result<bool, Error> {
        // Acquire, with the store below: we see the finished work as that thread did.
        if self.has_completed.load(Acquire) {
            return Ok(true);
        }
        let is_done = sparing_captures(&self.is_done)?;
        if is_done {
            // Release, with the load above.
            self.has_completed.store(true, Release);
        }
        Ok(is_done)
    }

    fn synchronize(&self) -> Result<(), Error> {
        self.wait(None).map(drop)
    }

    fn wait_timeout(&self, timeout: Duration) -> Result<bool, Error> {
        self.wait(Some(timeout))
    }
}

impl<F: Fn() -> Result<bool, Error> + Send + Sync + 'static> Sealed for FnFence<F> {
    /// A panic must fail this fence alone, and not whoever happens to be polling it.
    fn answer_with(&self, effort: Effort) -> Option<Result<bool, Error>> {
        let answer = || if effort == Effort::Wait { self.wait(None) } else { self.is_complete() };
        Some(catch_panic(answer).unwrap_or_else(|| Err(Error::closure_panicked())))
    }

    fn drops_user_values(&self, _: Private) -> bool {
        self.drops_user_values
    }
}

impl<F> fmt::Debug for FnFence<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("FnFence").finish_non_exhaustive()
    }
}
