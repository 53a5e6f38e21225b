//! A recycler of buffers of many sizes, within one budget.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::lender::{Lender, Patience};
use super::recycled::Recycled;
use super::stock::RecyclerStats;
use crate::completion::reactor::Reactor;
use crate::error::Error;

const SMALLEST_SIZE: usize = 64;

/// A [`Recycler`](crate::Recycler) for buffers of any size: a cache of pinned memory, for example.
///
/// A request is rounded up to at least 64 bytes, and above that by less than a quarter. The values
/// never total more than the budget: a take drops idle ones of other sizes to make room, the least
/// recently used first, and otherwise waits. Takes are served in order, so small ones cannot starve a
/// large one. While under half the budget is used, a busy thread gets values of its own rather than
/// another's.
///
/// **Freeing pinned memory stalls every launch in the process until the device is idle**, and any take
/// may do it, even [`try_take`](Self::try_take). Give pinned buffers a budget that they never fill.
///
/// ```
/// use gpu_event_pool::SizedRecycler;
///
/// let staging = SizedRecycler::new(1 << 20, |bytes| Ok(vec![0u8; bytes]));
/// assert_eq!(staging.take(5000)?.len(), 5120);
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
pub struct SizedRecycler<T: Send + 'static> {
    lender: Arc<Lender<T>>,
}

/// There are four sizes to each doubling.
fn round_up(bytes: usize) -> usize {
    let bytes = bytes.max(SMALLEST_SIZE);
    bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 2)).unwrap_or(usize::MAX)
}

impl<T: Send + 'static> SizedRecycler<T> {
    /// Makes a recycler whose values total at most `budget_bytes`. `factory` makes a value of the
    /// size that it is given, on one thread at a time. If it fails, the idle values are dropped in
    /// case memory is short, and it is tried again.
    pub fn new(
        budget_bytes: usize,
        factory: impl FnMut(usize) -> Result<T, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + 'static,
    ) -> Self {
        Self { lender: Lender::new(budget_bytes, true, Box::new(factory)) }
    }

    #[inline]
    fn size(&self, bytes: usize) -> Result<usize, Error> {
        let budget = self.lender.budget;
        if bytes.max(1) > budget {
            let reason = format!("{bytes} bytes do not fit a budget of {budget}; raise the budget");
            return Err(Error::InvalidConfig { reason });
        }
        Ok(round_up(bytes).min(budget))
    }

    /// Takes a value of at least `bytes`, and waits while the budget has no room for one.
    ///
    /// A caller that waits while it holds another value can deadlock, as with any semaphore. Take
    /// one buffer for each request, or use [`take_timeout`](Self::take_timeout).
    ///
    /// # Errors
    /// [`Error::InvalidConfig`], at once, if `bytes` is above the whole budget. Otherwise as for
    /// [`Recycler::take`](crate::Recycler::take).
    pub fn take(&self, bytes: usize) -> Result<Recycled<T>, Error> {
        self.lender.take(self.size(bytes)?)
    }

    /// Like [`take`](Self::take), but gives `None` instead of waiting for a value in use. It still
    /// waits for the factory, which [`take_timeout`](Self::take_timeout) does not do past its limit.
    ///
    /// # Errors
    /// As for `take`, except that the factory may call it.
    pub fn try_take(&self, bytes: usize) -> Result<Option<Recycled<T>>, Error> {
        self.lender.take_within(self.size(bytes)?, Patience::FactoryOnly)
    }

    /// Like [`take`](Self::take), but gives `None` once it has waited for `limit`.
    ///
    /// # Errors
    /// As for [`try_take`](Self::try_take).
    pub fn take_timeout(
        &self,
        bytes: usize,
        limit: Duration,
    ) -> Result<Option<Recycled<T>>, Error> {
        self.lender.take_within(self.size(bytes)?, Patience::For(limit))
    }

    /// Like [`take`](Self::take), but `reactor` does the waiting. The factory runs in the task.
    ///
    /// # Errors
    /// As for `take`.
    ///
    /// # Cancel safety
    /// As for [`Recycler::take_async`](crate::Recycler::take_async).
    pub async fn take_async(&self, bytes: usize, reactor: &Reactor) -> Result<Recycled<T>, Error> {
        self.lender.take_async(self.size(bytes)?, reactor).await
    }

    /// Drops every value that is idle or whose work has finished, and returns the bytes freed.
    pub fn trim(&self) -> usize {
        self.lender.trim()
    }

    /// Counts the recycler's values and bytes. It asks about no fence.
    pub fn stats(&self) -> RecyclerStats {
        self.lender.stats()
    }
}

impl<T: Send + 'static> Clone for SizedRecycler<T> {
    fn clone(&self) -> Self {
        Self { lender: Arc::clone(&self.lender) }
    }
}

impl<T: Send + 'static> fmt::Debug for SizedRecycler<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("SizedRecycler"))
            .field("budget_bytes", &self.lender.budget)
            .finish_non_exhaustive()
    }
}
