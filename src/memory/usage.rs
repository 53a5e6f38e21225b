//! Counting memory, without a counter that every allocation writes.
//!
//! The atomics are relaxed: all but `held` are only ever reported, and a store's lock orders that one.

use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;

/// A [`MemoryPool`](crate::MemoryPool)'s counts, in bytes. What a graph keeps counts as in use.
///
/// A peak is exact for one stream. For several it may be out by a page for each, so that small
/// allocations share no counter.
///
/// ```
/// # use gpu_event_pool::{EventPool, MemoryPool, host::Host};
/// let host = Host::new();
/// let memory = MemoryPool::new(&EventPool::new(host.clone())?)?;
/// let _block = memory.allocator(host.stream()?)?.alloc(1000)?;
/// let stats = memory.stats();
/// assert_eq!((stats.requested, stats.in_use, stats.misses), (1000, 1024, 1));
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by allocations, as they were asked for.
    pub requested: usize,
    /// Held by allocations, with each rounded up to a multiple of 256.
    pub in_use: usize,
    /// Held by the pool, and by no allocation.
    pub cached: usize,
    /// The most that was requested at once.
    pub peak_requested: usize,
    /// The most that was in use at once.
    pub peak_in_use: usize,
    /// The most that was in use and cached together.
    pub peak_held: usize,
    /// Allocations that the pool served from what it held.
    pub hits: u64,
    /// Allocations that needed new pages.
    pub misses: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Bytes {
    pub(super) requested: u64,
    pub(super) in_use: u64,
}

impl Bytes {
    #[inline]
    pub(super) fn max(self, other: Self) -> Self {
        self.with(other, u64::max)
    }

    #[inline]
    pub(super) fn plus(self, other: Self) -> Self {
        self.with(other, u64::wrapping_add)
    }

    #[inline]
    pub(super) fn minus(self, other: Self) -> Self {
        self.with(other, u64::wrapping_sub)
    }

    #[inline]
    fn with(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            requested: each(self.requested, other.requested),
            in_use: each(self.in_use, other.in_use),
        }
    }
}

/// One arena's counts.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub(super) now: Bytes,
    pub(super) peak: Bytes,
    /// Its share of the `Totals`.
    reported: Bytes,
    pub(super) allocations: u64,
}

impl Usage {
    /// Tells the totals only once the change has reached `step`.
    #[inline]
    pub(super) fn set(&mut self, now: Bytes, step: u64, totals: &Totals) {
        (self.now, self.peak) = (now, self.peak.max(now));
        if now.in_use.abs_diff(self.reported.in_use) >= step {
            totals.add(now.minus(std::mem::replace(&mut self.reported, now)));
        }
    }
}

/// A count and its peak.
#[derive(Default)]
pub(super) struct Gauge {
    now: AtomicU64,
    peak: AtomicU64,
}

impl Gauge {
    /// A fall is given in two's complement.
    pub(super) fn add(&self, change: u64) {
        self.raise_peak(self.now.fetch_add(change, Relaxed).wrapping_add(change));
    }

    pub(super) fn get(&self) -> u64 {
        self.now.load(Relaxed)
    }

    /// Gives the peak, which is now at least `seen`.
    pub(super) fn raise_peak(&self, seen: u64) -> u64 {
        let peak = self.peak.load(Relaxed);
        if seen > peak { self.peak.fetch_max(seen, Relaxed).max(seen) } else { peak }
    }

    pub(super) fn reset_peak(&self) {
        self.peak.store(0, Relaxed);
    }
}

/// All arenas' counts together, as far as they have reported them.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) requested: Gauge,
    pub(super) in_use: Gauge,
    pub(super) held: Gauge,
    pub(super) misses: AtomicU64,
}

impl Totals {
    #[inline(never)]
    fn add(&self, change: Bytes) {
        self.requested.add(change.requested);
        self.in_use.add(change.in_use);
    }
}
