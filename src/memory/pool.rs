//! The memory pool's public face: its settings, its counts and trimming.

use std::fmt;
use std::sync::Arc;

use super::allocator::Allocator;
use super::ledger::Ledger;
use crate::backend::{Backend, MEMORY_ALIGNMENT};
use crate::error::Error;
use crate::pool::EventPool;

/// Device memory, with a cache for each stream in front of the driver's allocator. Clones share it.
///
/// A block that is dropped can serve its own stream again at once, with no event and no wait. Old
/// blocks are freed when new ones are needed, so each thread's streams hold about 1.25 times the
/// most that they have had in use.
///
/// ```
/// use gpu_event_pool::{EventPool, MemoryPool, host::Host};
///
/// let host = Host::new();
/// let memory = MemoryPool::new(&EventPool::new(host.clone())?)?;
/// let allocator = memory.allocator(host.stream()?)?;
///
/// let scratch = allocator.alloc(4096)?;
/// let address = scratch.address();
/// // SAFETY: the block has 4,096 bytes, and its next owner's work comes after this.
/// allocator.stream().launch(move || unsafe { (address as *mut u8).write_bytes(0, 4096) })?;
/// drop(scratch); // the work need not have run
/// assert_eq!(allocator.alloc(4096)?.address(), address);
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
#[derive(Clone)]
pub struct MemoryPool<B: Backend> {
    ledger: Arc<Ledger<B>>,
}

/// The settings of a [`MemoryPool`], from [`MemoryPool::builder`].
#[derive(Clone, Debug)]
#[must_use = "call build to make the pool"]
pub struct MemoryPoolBuilder<B: Backend> {
    events: EventPool<B>,
    budget: usize,
    max_cached: usize,
}

/// A [`MemoryPool`]'s counts. Sizes are those of whole blocks, in bytes, and leave out the memory of
/// graphs. The counts may disagree while other threads use the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by allocations.
    pub in_use: usize,
    /// Held by the pool, and by no allocation.
    pub cached: usize,
    /// The most that was in use at once. It is exact for one stream. Several are added up only at
    /// each miss and each call of `stats`, so that their hits share no counter.
    pub peak_in_use: usize,
    /// The most that was in use and cached together.
    pub peak_held: usize,
    /// Allocations that a cache served.
    pub hits: u64,
    /// Allocations that the driver served.
    pub misses: u64,
}

impl<B: Backend> MemoryPool<B> {
    /// Makes a pool with no budget, for the context of `events`. It allocates nothing yet.
    ///
    /// # Errors
    /// As for [`MemoryPoolBuilder::build`].
    pub fn new(events: &EventPool<B>) -> Result<Self, Error> {
        Self::builder(events).build()
    }

    /// Starts from the settings of [`new`](Self::new).
    pub fn builder(events: &EventPool<B>) -> MemoryPoolBuilder<B> {
        MemoryPoolBuilder { events: events.clone(), budget: usize::MAX, max_cached: usize::MAX }
    }

    /// The allocator for `stream`. One for CUDA's per-thread stream serves only the calling thread,
    /// though any thread may drop its allocations.
    ///
    /// # Errors
    /// [`Error::WrongContext`] for another context's stream, [`Error::Unavailable`] in a forked
    /// child, and the driver's errors.
    pub fn allocator(&self, stream: Arc<B::Stream>) -> Result<Allocator<B>, Error> {
        self.ledger.open(stream)
    }

    /// Gives every stream's cached memory back to the driver, and returns how many bytes that was.
    ///
    /// It does not wait: each free is queued behind the work that may still use the block. Blocks of
    /// a stream that is capturing, and any that the driver fails to free, stay cached.
    pub fn trim(&self) -> usize {
        if self.ledger.origin.is_inherited() {
            return 0;
        }
        let freed = self.ledger.trim(&self.ledger.caches());
        self.ledger.close_abandoned();
        freed
    }

    /// Counts the pool's memory. It calls no driver. In a forked child every count is 0.
    pub fn stats(&self) -> MemoryStats {
        if self.ledger.origin.is_inherited() {
            MemoryStats::default()
        } else {
            self.ledger.survey()
        }
    }
}

impl<B: Backend> MemoryPoolBuilder<B> {
    /// The most bytes that the pool may hold, in use and cached together. The default is no limit.
    pub fn budget(mut self, bytes: usize) -> Self {
        self.budget = bytes;
        self
    }

    /// The most bytes that each stream may keep cached. A drop that passes it frees the least
    /// recently used blocks, unless it runs in a callback. By default only a miss frees blocks.
    pub fn max_cached_per_stream(mut self, bytes: usize) -> Self {
        self.max_cached = bytes;
        self
    }

    /// Makes the pool.
    ///
    /// # Errors
    /// [`Error::InvalidConfig`] if the budget is too small for any block.
    pub fn build(self) -> Result<MemoryPool<B>, Error> {
        let Self { events, budget, max_cached } = self;
        if budget < MEMORY_ALIGNMENT {
            let reason =
                format!("budget is {budget}, and must be at least {MEMORY_ALIGNMENT} bytes");
            return Err(Error::InvalidConfig { reason });
        }
        Ok(MemoryPool { ledger: Arc::new(Ledger::new(events, budget, max_cached)) })
    }
}

impl<B: Backend> fmt::Debug for MemoryPool<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("MemoryPool").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
