//! All of a pool's streams together: what a miss does, and whose blocks it frees.
//!
//! A hit writes nothing here, so streams do not slow each other. The atomics are relaxed: each is a
//! plain count, and blocks pass between threads only under the caches' locks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, Weak};

use super::allocator::{Allocator, OpenCache};
use super::cache::Cache;
use super::closing::Closing;
use super::pool::MemoryStats;
use super::shelves::{Block, Eligible};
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
    entries: Mutex<Vec<Entry<B>>>,
    /// Bytes that we have from the driver, or are asking it for.
    held: Arc<AtomicUsize>,
    peak_held: AtomicUsize,
    /// The most that any `survey` has found in use.
    peak_in_use: AtomicUsize,
    misses: AtomicU64,
    hits_of_closed_caches: AtomicU64,
    /// The bytes that closed caches still had in use.
    left_to_graphs: AtomicUsize,
    /// Orders drops well enough to find old blocks. It ticks at each miss and each round of frees.
    clock: AtomicU64,
    pub(super) budget: usize,
    pub(super) max_cached: usize,
    pub(super) origin: Origin,
    events: Disposable<EventPool<B>>,
}

struct Entry<B: Backend> {
    cache: Arc<Cache<B>>,
    /// Dead once the stream has no allocator and no allocation.
    handles: Weak<OpenCache<B>>,
}

impl<B: Backend> Ledger<B> {
    pub(super) fn new(events: EventPool<B>, budget: usize, max_cached: usize) -> Self {
        Self {
            entries: Mutex::new(Vec::new()),
            held: Arc::new(AtomicUsize::new(0)),
            peak_held: AtomicUsize::new(0),
            peak_in_use: AtomicUsize::new(0),
            misses: AtomicU64::new(0),
            hits_of_closed_caches: AtomicU64::new(0),
            left_to_graphs: AtomicUsize::new(0),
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

    /// The stream's allocator, which is new unless the stream still has one.
    pub(super) fn open(self: &Arc<Self>, stream: Arc<B::Stream>) -> Result<Allocator<B>, Error> {
        self.origin.check("memory pool")?;
        self.close_abandoned();
        let cache = Arc::new(Cache::new(&self.events, stream, &self.held)?);
        let mut entries = lock(&self.entries);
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

    pub(super) fn caches(&self) -> Vec<Arc<Cache<B>>> {
        lock(&self.entries).iter().map(|entry| Arc::clone(&entry.cache)).collect()
    }

    /// Empties and forgets a cache that has no handles. If that fails, a later call tries again.
    pub(super) fn close(&self, cache: &Arc<Cache<B>>) {
        self.trim(std::slice::from_ref(cache));
        self.forget_if_empty(cache);
    }

    pub(super) fn forget_if_empty(&self, cache: &Arc<Cache<B>>) {
        if !cache.is_empty() {
            return;
        }
        let mut entries = lock(&self.entries);
        if let Some(index) = entries.iter().position(|entry| Arc::ptr_eq(&entry.cache, cache)) {
            entries.swap_remove(index);
            let usage = cache.shelves().usage;
            self.hits_of_closed_caches.fetch_add(usage.hits, Relaxed);
            self.peak_in_use.fetch_max(usage.peak, Relaxed);
            self.left_to_graphs.fetch_add(usage.in_use, Relaxed);
        }
    }

    /// Closes the caches whose last handle was dropped in a callback or a capture.
    pub(super) fn close_abandoned(&self) {
        let abandoned: Vec<_> = (lock(&self.entries).iter())
            .filter(|entry| entry.handles.strong_count() == 0)
            .map(|entry| Arc::clone(&entry.cache))
            .collect();
        abandoned.iter().for_each(|cache| self.close(cache));
    }

    /// Takes a block out of the accounts without freeing it.
    pub(super) fn disown(&self, block: Block) {
        self.held.fetch_sub(block.size, Relaxed);
    }

    /// Adds up the streams as they are at one moment, and notes a new peak.
    pub(super) fn survey(&self) -> MemoryStats {
        // Only this takes several streams' locks, and the lock on the entries makes it take turns.
        let entries = lock(&self.entries);
        let locked: Vec<_> = entries.iter().map(|entry| entry.cache.shelves()).collect();
        let usages = || locked.iter().map(|shelves| shelves.usage);
        let in_use =
            usages().map(|usage| usage.in_use).sum::<usize>() + self.left_to_graphs.load(Relaxed);
        let peak = usages().map(|usage| usage.peak).fold(in_use, usize::max);
        MemoryStats {
            in_use,
            cached: self.held.load(Relaxed) - in_use,
            peak_in_use: self.peak_in_use.fetch_max(peak, Relaxed).max(peak),
            peak_held: self.peak_held.load(Relaxed),
            hits: usages().map(|usage| usage.hits).sum::<u64>()
                + self.hits_of_closed_caches.load(Relaxed),
            misses: self.misses.load(Relaxed),
        }
    }

    /// Gets a new block of at least `size` bytes for that cache's stream. `None` means no memory.
    #[inline(never)]
    pub(super) fn miss(&self, cache: &Cache<B>, size: usize) -> Result<Option<Block>, Error> {
        self.clock.fetch_add(1, Relaxed);
        self.close_abandoned();
        let mut block = self.allocate(cache, sizes::round_up(size))?;
        if block.is_none() && sizes::round_up(size) != size {
            // Rounding up must not be the reason for a refusal.
            block = self.allocate(cache, size)?;
        }
        Ok(block)
    }

    fn allocate(&self, cache: &Cache<B>, size: usize) -> Result<Option<Block>, Error> {
        if size > self.budget {
            return Ok(None);
        }
        let (caches, stats) = (self.caches(), self.survey());
        let peak = stats.peak_in_use.max(stats.in_use.saturating_add(size));
        self.shed_surplus(&caches, size, peak);
        let ceiling = peak.saturating_mul(CEILING_IN_PEAKS).max(LOWEST_CEILING);
        // The ceiling is no reason to fail, and the budget has its own check.
        let _ = self.shrink_to(ceiling - size);

        let Some(held) = self.reserve(size)? else { return Ok(None) };
        let address = self.ask_driver(cache, size);
        let Ok(Some(address)) = address else {
            self.held.fetch_sub(size, Relaxed);
            return address.map(|_| None);
        };
        let block = Block { address, size };
        cache.shelves().usage.lend(block, false);
        self.misses.fetch_add(1, Relaxed);
        self.peak_held.fetch_max(held, Relaxed);
        self.peak_in_use.fetch_max(peak.min(held), Relaxed);
        Ok(Some(block))
    }

    /// Frees old idle blocks of this thread's streams, so that with `size` more bytes they hold
    /// little more than their peak. A block that cannot be freed stays for the next time.
    fn shed_surplus(&self, caches: &[Arc<Cache<B>>], size: usize, pool_peak: usize) {
        let is_ours = |cache: &&Arc<Cache<B>>| cache.shelves().usage.thread == thread_index();
        let ours: Vec<_> = caches.iter().filter(is_ours).cloned().collect();
        let (mut in_use, mut idle, mut peaks) = (size, 0, 0_usize);
        for cache in &ours {
            cache.promote_finished();
            let shelves = cache.shelves();
            in_use = in_use.saturating_add(shelves.usage.in_use);
            idle += shelves.idle.bytes();
            peaks = peaks.saturating_add(shelves.usage.peak);
        }
        let peak = peaks.min(pool_peak).max(in_use);
        let room = (peak - in_use).saturating_add((peak / 4).max(LEAST_SLACK));
        let _ = self.free_oldest(&ours, Eligible::Idle, idle.saturating_sub(room));
        caches.iter().for_each(|cache| _ = cache.free_retired());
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
        // A block that another thread has in hand is on a shelf again, or freed, after this.
        caches.iter().for_each(|cache| cache.promote_finished());
        let mut outcome = self.free_oldest(&caches, Eligible::IdleOrWaiting, excess());
        loop {
            let mut is_retiring = false;
            for cache in &caches {
                match cache.free_retired() {
                    Ok(has_more) => is_retiring |= has_more,
                    Err(error) => outcome = Err(error),
                }
            }
            if excess() == 0 {
                return Ok(());
            }
            if !is_retiring {
                return outcome;
            }
            pace.pause();
        }
    }

    /// Frees at least `bytes` from these caches if it can, least recently used first. A block that
    /// fails is passed over, and gives the error.
    fn free_oldest(
        &self,
        caches: &[Arc<Cache<B>>],
        eligible: Eligible,
        mut bytes: usize,
    ) -> Result<(), Error> {
        if bytes == 0 {
            return Ok(());
        }
        // Blocks that are dropped or fail from here on are not older than this, so the loop ends.
        let now = self.clock.fetch_add(1, Relaxed) + 1;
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

    /// Frees that many of one cache's bytes. What cannot be freed stays for the next time.
    #[inline(never)]
    pub(super) fn free_from(&self, cache: &Arc<Cache<B>>, bytes: usize) {
        let _ = self.free_oldest(std::slice::from_ref(cache), Eligible::IdleOrWaiting, bytes);
        let _ = cache.free_retired();
    }

    /// Frees all that these caches can give up without a wait, and gives how much they lost.
    pub(super) fn trim(&self, caches: &[Arc<Cache<B>>]) -> usize {
        let cached = || caches.iter().map(|cache| cache.shelves().cached_bytes()).sum::<usize>();
        let before = cached();
        // What cannot be freed stays cached, and the stream's next allocation reports a fault.
        let _ = self.free_oldest(caches, Eligible::IdleOrWaiting, usize::MAX);
        caches.iter().for_each(|cache| _ = cache.free_retired());
        before.saturating_sub(cached())
    }
}

impl<B: Backend> Drop for Ledger<B> {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            // The parent's threads may have held any lock, so leak what has one.
            return std::mem::forget(std::mem::replace(&mut self.entries, Mutex::new(Vec::new())));
        }
        for entry in std::mem::take(&mut *lock(&self.entries)) {
            Closing::Cache(entry.cache, Weak::new()).start(self.origin);
        }
    }
}

/// The answer when freeing has not made room. Memory that a capture holds is simply not to be had,
/// and any other failure says more than "out of memory" does.
fn refusal<T>(freeing: Result<(), Error>) -> Result<Option<T>, Error> {
    match freeing {
        Ok(()) | Err(Error::Captured) => Ok(None),
        Err(error) => Err(error),
    }
}
