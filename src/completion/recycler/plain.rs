//! A recycler of values that are all alike.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::lender::{Lender, Patience};
use super::recycled::Recycled;
use super::stock::RecyclerStats;
use crate::completion::reactor::Reactor;
use crate::error::Error;

/// A bounded set of values that the device may still be using, such as staging buffers.
///
/// A value is handed out again, with its contents, only after its work has finished. Takes that have
/// to wait, blocking or async, are served in the order in which they came. Clones share the values,
/// and dropping the last one waits for those that are released but still in use.
///
/// ```
/// use gpu_event_pool::{EventPool, Recycler, host::Host};
///
/// let host = Host::new();
/// let timeline = EventPool::new(host.clone())?.lazy_timeline(host.stream()?)?;
/// let buffers = Recycler::new(2, || Ok(vec![0u8; 4096]));
///
/// for round in 0..10 {
///     let mut buffer = buffers.take()?; // waits while both are in use
///     buffer.fill(round);
///     buffer.used_on(&timeline); // any drop now releases it after that stream's work
///     timeline.stream().launch(|| { /* reads the buffer */ })?;
/// }
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
pub struct Recycler<T: Send + 'static> {
    lender: Arc<Lender<T>>,
}

impl<T: Send + 'static> Recycler<T> {
    /// Makes a recycler of at most `capacity` values, which `factory` makes as they are needed.
    ///
    /// While under half of them exist, a busy thread gets values of its own rather than another's.
    /// One thread runs the factory at a time. Other takes meanwhile get any value that comes free.
    pub fn new(
        capacity: usize,
        mut factory: impl FnMut() -> Result<T, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + 'static,
    ) -> Self {
        Self { lender: Lender::new(capacity, false, Box::new(move |_| factory())) }
    }

    /// Every value has the same size, so that the budget is a count.
    fn size(&self) -> Result<usize, Error> {
        if self.lender.budget == 0 {
            return Err(Error::InvalidConfig {
                reason: "capacity is 0; set it to 1 or more".into(),
            });
        }
        Ok(1)
    }

    /// Takes a value, and waits while all are in use.
    ///
    /// Before it waits, it has every timeline drop its finished values, in case loans are among them.
    /// So hold no lock that their destructors take.
    ///
    /// # Errors
    /// - [`Error::Create`] if the factory fails, and [`Error::InvalidConfig`] if the capacity is 0.
    /// - A fence's error, once, to a take that would have to wait. That value stays out of use while
    ///   its fence fails. Later takes wait for other values, and fail only when none can come.
    /// - [`Error::Unsupported`] if the factory itself calls this and no value is ready.
    pub fn take(&self) -> Result<Recycled<T>, Error> {
        self.lender.take(self.size()?)
    }

    /// Like [`take`](Self::take), but gives `None` instead of waiting for a value in use. It still
    /// waits for the factory, which [`take_timeout`](Self::take_timeout) does not do past its limit.
    ///
    /// # Errors
    /// As for `take`, except that the factory may call it.
    pub fn try_take(&self) -> Result<Option<Recycled<T>>, Error> {
        self.lender.take_within(self.size()?, Patience::FactoryOnly)
    }

    /// Like [`take`](Self::take), but gives `None` once it has waited for `limit`.
    ///
    /// # Errors
    /// As for [`try_take`](Self::try_take).
    pub fn take_timeout(&self, limit: Duration) -> Result<Option<Recycled<T>>, Error> {
        self.lender.take_within(self.size()?, Patience::For(limit))
    }

    /// Like [`take`](Self::take), but `reactor` does the waiting. The factory runs in the task.
    ///
    /// # Errors
    /// As for `take`.
    ///
    /// # Cancel safety
    /// Dropping the future gives up its place, and passes whatever it was granted to the next in
    /// line. One that is neither polled nor dropped keeps its grant.
    pub async fn take_async(&self, reactor: &Reactor) -> Result<Recycled<T>, Error> {
        self.lender.take_async(self.size()?, reactor).await
    }

    /// Counts the recycler's values. It asks about no fence.
    pub fn stats(&self) -> RecyclerStats {
        RecyclerStats { bytes: 0, ..self.lender.stats() }
    }
}

impl<T: Send + 'static> Clone for Recycler<T> {
    fn clone(&self) -> Self {
        Self { lender: Arc::clone(&self.lender) }
    }
}

impl<T: Send + 'static> fmt::Debug for Recycler<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Recycler"))
            .field("capacity", &self.lender.budget)
            .finish_non_exhaustive()
    }
}
