//! The memory pool's public face: its settings, its counts and trimming.

use std::fmt;
use std::sync::Arc;

use super::allocator::{Allocator, OpenPool};
use super::store::Store;
use super::usage::MemoryStats;
use crate::backend::{Backend, MEMORY_ALIGNMENT};
use crate::error::Error;
use crate::pool::EventPool;

/// Device memory with an arena for each stream, and pinned host memory. Clones share it.
///
/// A block that is dropped can serve its own stream again at once, with no event and no wait. Idle
/// pages move to the streams that need them, so the pool holds little more than it has had in use.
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
    open: Arc<OpenPool<B>>,
}

/// The settings of a [`MemoryPool`], from [`MemoryPool::builder`].
#[derive(Clone, Debug)]
#[must_use = "call build to make the pool"]
pub struct MemoryPoolBuilder<B: Backend> {
    events: EventPool<B>,
    budget: usize,
    pinned_budget: usize,
    max_cached: usize,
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
        let [budget, pinned_budget, max_cached] = [usize::MAX; 3];
        MemoryPoolBuilder { events: events.clone(), budget, pinned_budget, max_cached }
    }

    /// The allocator for `stream`. One for CUDA's per-thread stream serves only the calling thread,
    /// though any thread may drop its allocations.
    ///
    /// # Errors
    /// [`Error::WrongContext`] for another context's stream, [`Error::Unavailable`] in a forked
    /// child, and the driver's errors.
    pub fn allocator(&self, stream: Arc<B::Stream>) -> Result<Allocator<B>, Error> {
        self.open.open(stream)
    }

    /// Gives idle pages back to the driver, pinned ones too, and returns how many bytes that was.
    ///
    /// It touches no stream, so it leaves the few pages of each that have no event yet. It gives
    /// pending work 10 ms. Pages that are still in use then go back when that work has finished.
    pub fn trim(&self) -> usize {
        self.stores().map(|store| store.trim(&store.arenas()) as usize).sum()
    }

    /// Counts the device memory. It calls no driver. In a forked child every count is 0.
    pub fn stats(&self) -> MemoryStats {
        self.stores().next().map_or_else(MemoryStats::default, |device| device.stats())
    }

    /// Like [`stats`](Self::stats), for the pinned memory.
    pub fn pinned_stats(&self) -> MemoryStats {
        self.stores().last().map_or_else(MemoryStats::default, |pinned| pinned.stats())
    }

    /// Starts every peak again from what is in use or held now.
    pub fn reset_peak(&self) {
        self.stores().for_each(|store| store.reset_peak());
    }

    /// The device memory and the pinned, or nothing in a forked child.
    fn stores(&self) -> impl Iterator<Item = &Arc<Store<B>>> {
        let stores = [&self.open.device, &self.open.pinned];
        stores.into_iter().filter(|store| !store.origin.is_inherited())
    }
}

impl<B: Backend> MemoryPoolBuilder<B> {
    /// The most device memory that the pool may hold, in use and cached together. The default is no
    /// limit. Sooner than refuse, it leaves out each stream's few idle pages that have no event yet.
    pub fn budget(mut self, bytes: usize) -> Self {
        self.budget = bytes;
        self
    }

    /// Like [`budget`](Self::budget), for pinned memory.
    pub fn pinned_budget(mut self, bytes: usize) -> Self {
        self.pinned_budget = bytes;
        self
    }

    /// The most bytes that each stream may keep cached. A drop that passes it has idle pages freed as
    /// soon as their work has finished. The default is no limit.
    pub fn max_cached_per_stream(mut self, bytes: usize) -> Self {
        self.max_cached = bytes;
        self
    }

    /// Makes the pool.
    ///
    /// # Errors
    /// [`Error::InvalidConfig`] if a budget is too small for any block.
    pub fn build(self) -> Result<MemoryPool<B>, Error> {
        let Self { events, budget, pinned_budget, max_cached } = self;
        for (name, bytes) in [("budget", budget), ("pinned_budget", pinned_budget)] {
            if bytes < MEMORY_ALIGNMENT {
                let reason =
                    format!("{name} is {bytes}, and must be at least {MEMORY_ALIGNMENT} bytes");
                return Err(Error::InvalidConfig { reason });
            }
        }
        let limits = [budget, pinned_budget, max_cached].map(|bytes| bytes as u64);
        Ok(MemoryPool { open: Arc::new(OpenPool::new(events, limits)) })
    }
}

impl<B: Backend> fmt::Debug for MemoryPool<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("MemoryPool").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
