//! All of a pool's streams together: what a miss does, and whose blocks it frees.
//!
//! A hit writes nothing here, so streams do not slow each other. The atomics are relaxed: each is a
//! plain count, and blocks pass between threads only under the caches' locks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::slice;
use std::sync::{Arc, Weak};

use super::allocator::{Allocator, OpenCache};
use super::bins::{Eligible, MemoryBlock, Usage};
use super::cache::Cache;
use super::closing::Closing;
use super::pool::MemoryStats;
use super::{sizes, thread_exit};
use crate::backend::Backend;
use crate::deferred::Disposable;
use crate::error::Error;
use crate::pool::EventPool;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, AtomicUsize, Mutex, Origin, Pace, lock, thread_index};

/// One thread's streams may hold a quarter more than their peak, or this much more if that is larger.
const LEAST_SLACK: usize = 4 << 20;
/// The whole pool may hold this many times its peak. That leaves room for eight blocks that wait for
/// other streams, and for threads whose peaks come at different times.
const CEILING_IN_PEAKS: usize = 8;
/// The ceiling of a pool with a small peak.
const LOWEST_CEILING: usize = 256 << 20;

pub(super) struct Ledger<B: Backend> {
    streams: Mutex<Streams<B>>,
    /// Bytes that we have from the driver, or are asking it for.
    held: Arc<AtomicUsize>,
    peak_held: AtomicUsize,
    /// The most that any `survey` has found in use.
    peak_in_use: AtomicUsize,
    /// Dates each drop, so that old blocks can be found. It ticks at misses and frees, never at a hit.
    clock: AtomicU64,
    pub(super) budget: usize,
    pub(super) max_cached: usize,
    pub(super) origin: Origin,
    events: Disposable<EventPool<B>>,
}

struct Streams<B: Backend> {
    entries: Vec<Entry<B>>,
    /// The counts of the caches that have been closed. What they had in use was left to graphs.
    closed: Usage,
}

impl<B: Backend> Streams<B> {
    fn none() -> Mutex<Self> {
        Mutex::new(Self { entries: Vec::new(), closed: Usage::default() })
    }
}

struct Entry<B: Backend> {
    cache: Arc<Cache<B>>,
    /// Dead once the stream has no allocator and no allocation.
    handles: Weak<OpenCache<B>>,
}

impl<B: Backend> Ledger<B> {
    pub(super) fn new(events: EventPool<B>, budget: usize, max_cached: usize) -> Self {
        Self {
            streams: Streams::none(),
            held: Arc::new(AtomicUsize::new(0)),
            peak_held: AtomicUsize::new(0),
            peak_in_use: AtomicUsize::new(0),
            clock: AtomicU64::new(0),
            budget,
            max_cached,
            origin: Origin::here(),
            events: Disposable::handle(events),
        }
    }

    #[inline]
    pub(super) fn now(&self) -> u64 {
        self.clock.load(Relaxed)
    }

    /// Gives a time that is later than every drop so far.
    fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Relaxed) + 1
    }

    /// The stream's allocator, which is new unless the stream still has one.
    pub(super) fn open(self: &Arc<Self>, stream: Arc<B::Stream>) -> Result<Allocator<B>, Error> {
        self.origin.check("memory pool")?;
        self.close_abandoned();
        let cache = Arc::new(Cache::new(&self.events, stream, &self.held)?);
        let entries = &mut lock(&self.streams).entries;
        let mut same_stream = entries.iter().filter(|entry| entry.cache.id == cache.id);
        if let Some(open) = same_stream.find_map(|entry| entry.handles.upgrade()) {
            return Ok(Allocator { open });
        }
        let open = Arc::new(OpenCache { cache: Arc::clone(&cache), ledger: Arc::clone(self) });
        if cache.is_per_thread() {
            thread_exit::wait_for(&open);
        }
        entries.push(Entry { cache, handles: Arc::downgrade(&open) });
        Ok(Allocator { open })
    }

    fn caches_where(&self, is_wanted: impl Fn(&Entry<B>) -> bool) -> Vec<Arc<Cache<B>>> {
        let entries = &lock(&self.streams).entries;
        entries.iter().filter(|entry| is_wanted(entry)).map(|it| Arc::clone(&it.cache)).collect()
    }

    pub(super) fn caches(&self) -> Vec<Arc<Cache<B>>> {
        self.caches_where(|_| true)
    }

    /// Empties and forgets a cache that has no handles. If that fails, a later call tries again.
    pub(super) fn close(&self, cache: &Arc<Cache<B>>) {
        self.trim(slice::from_ref(cache));
        self.forget_if_empty(cache);
    }

    pub(super) fn forget_if_empty(&self, cache: &Arc<Cache<B>>) {
        if !cache.is_empty() {
            return;
        }
        let Streams { entries, closed } = &mut *lock(&self.streams);
        if let Some(index) = entries.iter().position(|entry| Arc::ptr_eq(&entry.cache, cache)) {
            entries.swap_remove(index);
            *closed = closed.plus(cache.bins().usage);
        }
    }

    /// Closes the caches whose last handle was dropped in a callback or a capture.
    pub(super) fn close_abandoned(&self) {
        for cache in self.caches_where(|entry| entry.handles.strong_count() == 0) {
            self.close(&cache);
        }
    }

    /// Takes a block out of the accounts without freeing it.
    pub(super) fn disown(&self, block: MemoryBlock) {
        self.held.fetch_sub(block.size, Relaxed);
    }

    /// Adds up the streams as they are at one moment, and notes a new peak.
    pub(super) fn survey(&self) -> MemoryStats {
        // All are locked at once, or a block that moved between streams could count twice and cause a
        // refusal. Two surveys cannot deadlock, since each first locks `streams`.
        let Streams { entries, closed } = &*lock(&self.streams);
        let locked: Vec<_> = entries.iter().map(|entry| entry.cache.bins()).collect();
        let Usage { in_use, peak, hits, misses, .. } =
            locked.iter().map(|bins| bins.usage).fold(*closed, Usage::plus);
        MemoryStats {
            in_use,
            cached: self.held.load(Relaxed) - in_use,
            peak_in_use: self.peak_in_use.fetch_max(peak, Relaxed).max(peak),
            peak_held: self.peak_held.load(Relaxed),
            hits,
            misses,
        }
    }

    /// Gets a new block of at least `size` bytes for that cache's stream. `None` means no memory.
    #[inline(never)]
    pub(super) fn miss(&self, cache: &Cache<B>, size: usize) -> Result<Option<MemoryBlock>, Error> {
        self.close_abandoned();
        let rounded = sizes::round_up(size);
        match self.allocate(cache, rounded)? {
            // Rounding up must not be the reason for a refusal.
            None if rounded != size => self.allocate(cache, size),
            block => Ok(block),
        }
    }

    fn allocate(&self, cache: &Cache<B>, size: usize) -> Result<Option<MemoryBlock>, Error> {
        if size > self.budget {
            return Ok(None);
        }
        let stats = self.survey();
        let peak = stats.peak_in_use.max(stats.in_use.saturating_add(size));
        self.shed_surplus(size, peak);
        let ceiling = peak.saturating_mul(CEILING_IN_PEAKS).max(LOWEST_CEILING);
        // If nothing more can be freed, we pass the ceiling rather than refuse.
        let _ = self.shrink_to(ceiling - size);

        let Some(held) = self.reserve(size)? else { return Ok(None) };
        let address = self.ask_driver(cache, size);
        let Ok(Some(address)) = address else {
            self.held.fetch_sub(size, Relaxed);
            return address.map(|_| None);
        };
        let block = MemoryBlock { address, size };
        cache.bins().usage.hand_out(block, false);
        self.peak_held.fetch_max(held, Relaxed);
        self.peak_in_use.fetch_max(peak.min(held), Relaxed);
        Ok(Some(block))
    }

    /// Frees old idle blocks of this thread's streams, so that with `size` more bytes they hold
    /// little more than their peak. A block that cannot be freed stays for the next time.
    fn shed_surplus(&self, size: usize, pool_peak: usize) {
        let ours = self.caches_where(|entry| entry.cache.bins().usage.thread == thread_index());
        let (mut in_use, mut idle, mut peaks) = (size, 0, 0_usize);
        for cache in &ours {
            cache.promote_finished();
            let bins = cache.bins();
            in_use = in_use.saturating_add(bins.usage.in_use);
            idle += bins.idle.bytes();
            peaks = peaks.saturating_add(bins.usage.peak);
        }
        // Nobody counts these streams' peak together. It is at most the sum of theirs, and the pool's.
        let peak = peaks.min(pool_peak).max(in_use);
        let room = (peak - in_use).saturating_add((peak / 4).max(LEAST_SLACK));
        self.free_without_waiting(&ours, Eligible::Idle, idle.saturating_sub(room));
    }

    /// Counts `size` more bytes against the budget, and gives the new total.
    fn reserve(&self, size: usize) -> Result<Option<usize>, Error> {
        let limit = self.budget - size;
        let add = |held| (held <= limit).then(|| held + size);
        let (mut pace, mut shrunk) = (Pace::new(), Ok(()));
        loop {
            if let Ok(before) = self.held.fetch_update(Relaxed, Relaxed, add) {
                return Ok(Some(before + size));
            }
            if shrunk.is_err() || self.survey().in_use > limit {
                return refusal(shrunk);
            }
            shrunk = self.shrink_to(limit);
            if self.held.load(Relaxed) > limit {
                // Other threads took the room, or dropped blocks after we had looked. So look again.
                pace.pause();
            }
        }
    }

    fn ask_driver(&self, cache: &Cache<B>, size: usize) -> Result<Option<u64>, Error> {
        // SAFETY: `sizes` gives only valid sizes, and a cache's stream is not foreign.
        let ask = || unsafe { cache.backend().allocate_memory(size, &cache.stream) };
        if let Some(address) = ask()? {
            return Ok(Some(address));
        }
        let emptied = self.shrink_to(0);
        ask()?.map_or(refusal(emptied), |address| Ok(Some(address)))
    }

    /// Frees any stream's blocks until at most `limit` bytes are held, or none is left. On a
    /// driver that does not free in stream order, this waits for the device.
    fn shrink_to(&self, limit: usize) -> Result<(), Error> {
        let excess = || self.held.load(Relaxed).saturating_sub(limit);
        if excess() == 0 {
            return Ok(());
        }
        let (caches, mut pace) = (self.caches(), Pace::new());
        // This also waits for any thread that is in the middle of moving or freeing a block.
        caches.iter().for_each(|cache| cache.promote_finished());
        // Later drops are left alone, so that busy threads cannot keep us here for ever.
        let (began, mut outcome) = (self.tick(), Ok(()));
        loop {
            // While the first choices wait for a busy stream, each round tries the next oldest.
            outcome = outcome.and(free_oldest(&caches, Eligible::IdleOrWaiting, excess(), began));
            let mut is_pending = false;
            for cache in &caches {
                match cache.finish_frees() {
                    Ok(next) => is_pending |= next.is_some_and(|dropped_at| dropped_at < began),
                    Err(error) => outcome = Err(error),
                }
            }
            if excess() == 0 {
                return Ok(());
            }
            if !is_pending {
                return outcome;
            }
            pace.pause();
        }
    }

    /// Frees that many of these caches' bytes, or queues their frees. A block that cannot be freed
    /// stays cached, and if the cause is a fault, the stream's next miss reports it.
    #[inline(never)]
    pub(super) fn free_without_waiting(
        &self,
        caches: &[Arc<Cache<B>>],
        eligible: Eligible,
        bytes: usize,
    ) {
        let _ = free_oldest(caches, eligible, bytes, self.tick());
        caches.iter().for_each(|cache| _ = cache.finish_frees());
    }

    /// Frees all that these caches can give up without a wait, and gives how much they lost.
    pub(super) fn trim(&self, caches: &[Arc<Cache<B>>]) -> usize {
        let cached = || caches.iter().map(|cache| cache.bins().cached_bytes()).sum::<usize>();
        let before = cached();
        self.free_without_waiting(caches, Eligible::IdleOrWaiting, usize::MAX);
        before.saturating_sub(cached())
    }
}

impl<B: Backend> Drop for Ledger<B> {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            // The parent's threads may have held any lock, so leak what has one.
            return std::mem::forget(std::mem::replace(&mut self.streams, Streams::none()));
        }
        for entry in std::mem::take(&mut lock(&self.streams).entries) {
            Closing::Cache(entry.cache, Weak::new()).start(self.origin);
        }
    }
}

/// Frees at least `bytes` of the blocks that were dropped before `now`, if it can, least recently used
/// first. A block that fails gives the error, and is dated `now` so that it is not tried again.
fn free_oldest<B: Backend>(
    caches: &[Arc<Cache<B>>],
    eligible: Eligible,
    mut bytes: usize,
    now: u64,
) -> Result<(), Error> {
    if bytes == 0 {
        return Ok(());
    }
    let candidate = |index: usize| {
        let dropped_at = caches[index].oldest(eligible).filter(|&at| at < now)?;
        Some(Reverse((dropped_at, index)))
    };
    let mut candidates: BinaryHeap<_> = (0..caches.len()).filter_map(candidate).collect();
    let mut outcome = Ok(());
    while bytes > 0
        && let Some(Reverse((_, index))) = candidates.pop()
    {
        match caches[index].free_oldest(eligible, now) {
            Ok(size) => bytes = bytes.saturating_sub(size),
            Err(error) => outcome = Err(error),
        }
        candidates.extend(candidate(index));
    }
    outcome
}

/// The answer when freeing has not made room. Memory that a capture holds is simply not to be had,
/// and any other failure says more than "out of memory" does.
fn refusal<T>(freeing: Result<(), Error>) -> Result<Option<T>, Error> {
    match freeing {
        Ok(()) | Err(Error::Captured) => Ok(None),
        Err(error) => Err(error),
    }
}
