//! The handle to one block, and what its drop does.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use super::allocator::{Allocator, OpenCache};
use super::bins::{Cached, Eligible, Marks, MemoryBlock};
use super::closing::Closing;
use crate::backend::Backend;
use crate::completion::{Follower, Mark, Timeline};
use crate::deferred::ThreadRole;
use crate::error::Error;

/// A block of device memory, from [`Allocator::alloc`].
///
/// Drop it as soon as the work that uses it is queued: its own stream may have it again at once, and
/// any other use comes after that work. The drop does not wait, and may happen on any thread or in a
/// callback, also after the allocator and the pools have gone. The exception is the last hold on a Level
/// Zero list or context that was lent with no owner, whose drop waits for the stream.
///
/// A graph's replays are work that no drop can see. So if a capture uses an allocation that was made
/// before it, keep that allocation for as long as the graph. One that you drop during the capture is
/// leaked, and stays counted as in use.
#[must_use = "dropping it gives the memory back"]
pub struct Allocation<B: Backend> {
    block: MemoryBlock,
    returns_to: ReturnsTo,
    /// The other streams that use it.
    users: Mutex<Vec<Arc<Follower<B>>>>,
    allocator: Allocator<B>,
}

/// Where a block goes when its allocation is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReturnsTo {
    Cache,
    /// It was allocated in a capture, so the graph owns it and the pool does not count it.
    Driver,
    /// `into_raw` has given it away.
    Nobody,
}

impl<B: Backend> Allocation<B> {
    #[inline]
    pub(super) fn new(allocator: Allocator<B>, block: MemoryBlock, returns_to: ReturnsTo) -> Self {
        Self { block, returns_to, users: Mutex::default(), allocator }
    }

    /// The device address, a multiple of 256. On the host back end it is that of heap memory, whose
    /// provenance is exposed.
    #[inline]
    pub fn address(&self) -> u64 {
        self.block.address
    }

    /// The block's size in bytes, all of which you may use. It is at least what was asked for.
    #[inline]
    #[allow(clippy::len_without_is_empty, reason = "a block is never empty")]
    pub fn len(&self) -> usize {
        self.block.size
    }

    /// The allocator that made it.
    #[inline]
    pub fn allocator(&self) -> &Allocator<B> {
        &self.allocator
    }

    /// Notes that the timeline's stream uses this memory too. The block is then not reused before
    /// the work that that stream holds at the drop. One call is enough for each stream.
    ///
    /// It orders nothing else. That stream must still wait for the allocator's before its first use,
    /// because the block's previous user may be at work there.
    pub fn used_on(&self, timeline: &Timeline<B>) {
        if Arc::ptr_eq(timeline.stream(), self.allocator.stream()) {
            return;
        }
        // A callback's drop cannot record its mark, and this may be the timeline's only call.
        timeline.follower.catch_up();
        let mut users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
        if !users.iter().any(|user| Arc::ptr_eq(user, &timeline.follower)) {
            users.push(Arc::clone(&timeline.follower));
        }
    }

    /// The streams that `used_on` has named.
    #[allow(dead_code, reason = "only some back ends have typed slices")]
    pub(crate) fn other_streams(&self) -> Vec<Arc<B::Stream>> {
        let users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
        users.iter().map(|user| Arc::clone(user.stream())).collect()
    }

    /// Takes the block out of the pool for good, and gives its address. It is one whole allocation
    /// of the driver's, which is now yours to free there, after all the work that uses it.
    #[must_use = "a lost address leaks the memory"]
    pub fn into_raw(mut self) -> u64 {
        let OpenCache { cache, ledger } = &*self.allocator.open;
        if self.returns_to == ReturnsTo::Cache && !ledger.origin.is_inherited() {
            cache.bins().usage.in_use -= self.block.size;
            ledger.disown(self.block);
        }
        self.returns_to = ReturnsTo::Nobody;
        self.block.address
    }

    #[inline]
    fn is_own_stream_capturing(&self) -> bool {
        let cache = &self.allocator.open.cache;
        cache.is_reachable() && matches!(cache.backend().capture(&cache.stream), Ok(Some(_)))
    }

    /// Caches the block, unless a graph that is being captured may have its address.
    ///
    /// A drop in a callback skips that check. It may be forbidden to call the driver, and the work
    /// that it waited for was queued before any capture that is going on now.
    #[inline(always)]
    fn return_to_cache(&self, users: &[Arc<Follower<B>>]) {
        let OpenCache { cache, ledger } = &*self.allocator.open;
        let is_callback = !ThreadRole::may_record();
        if !is_callback
            && (self.is_own_stream_capturing()
                || users.iter().any(|user| !matches!(user.capture(), Ok(None))))
        {
            return;
        }
        let marks = users.iter().map(Mark::at_drop).collect();
        let mut bins = cache.bins();
        bins.usage.in_use -= self.block.size;
        bins.put(Cached { block: self.block, dropped_at: ledger.now(), marks });
        let cached = bins.cached_bytes();
        drop(bins);
        if cached > ledger.max_cached && !is_callback {
            let excess = cached - ledger.max_cached;
            ledger.free_without_waiting(
                std::slice::from_ref(cache),
                Eligible::IdleOrWaiting,
                excess,
            );
        }
    }

    #[inline(never)]
    fn drop_unusual(&mut self) {
        let users = std::mem::take(self.users.get_mut().unwrap_or_else(PoisonError::into_inner));
        match self.returns_to {
            _ if self.allocator.open.ledger.origin.is_inherited() => std::mem::forget(users),
            ReturnsTo::Cache => self.return_to_cache(&users),
            // A drop has nobody to tell, and the block then stays with its graph.
            ReturnsTo::Driver => _ = self.free_graph_block(&users),
            ReturnsTo::Nobody => {}
        }
    }

    #[cold]
    fn free_graph_block(&self, users: &[Arc<Follower<B>>]) -> Result<(), Error> {
        let OpenCache { cache, ledger } = &*self.allocator.open;
        if !(ThreadRole::may_record() && self.is_own_stream_capturing()) {
            let marks: Marks<B> = users.iter().map(Mark::at_drop).collect();
            Closing::GraphBlock(Arc::clone(cache), self.block, marks).start(ledger.origin);
            return Ok(());
        }
        // The free becomes a node of the graph. Marks cannot be made in a capture, but `order` works.
        for user in users {
            cache.events.order(user.stream(), &cache.stream)?;
        }
        // SAFETY: the block is ours alone, and the stream is now behind all work that uses it.
        unsafe { cache.backend().free_memory(self.block.address, self.block.size, &cache.stream) }
    }
}

impl<B: Backend> Drop for Allocation<B> {
    #[inline]
    fn drop(&mut self) {
        if self.returns_to == ReturnsTo::Cache
            && self.users.get_mut().is_ok_and(|users| users.is_empty())
            && !self.allocator.open.ledger.origin.is_inherited()
        {
            self.return_to_cache(&[]);
        } else {
            self.drop_unusual();
        }
    }
}

impl<B: Backend> fmt::Debug for Allocation<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Allocation"))
            .field("address", &format_args!("{:#x}", self.address()))
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
