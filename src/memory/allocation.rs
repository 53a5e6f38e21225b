//! The handle to one block, and what its drop does.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use super::allocator::{Allocator, OpenCache};
use super::closing::Closing;
use super::shelves::{Block, Cached, Marks};
use crate::backend::Backend;
use crate::completion::{Follower, Mark, Timeline};
use crate::deferred::ThreadRole;
use crate::error::Error;

/// A block of device memory, from [`Allocator::alloc`].
///
/// Drop it as soon as the work that uses it is queued: its own stream may have it again at once, and
/// any other use comes after that work. The drop does not wait, and may happen on any thread or in a
/// callback, also after the allocator and the pools have gone.
///
/// A graph's replays are work that no drop can see. So if a capture uses an allocation that was made
/// before it, keep that allocation for as long as the graph. One that you drop during the capture is
/// leaked, and stays counted as in use.
#[must_use = "dropping it gives the memory back"]
pub struct Allocation<B: Backend> {
    block: Block,
    owner: BlockOwner,
    /// The other streams that use it.
    users: Mutex<Vec<Arc<Follower<B>>>>,
    allocator: Allocator<B>,
}

/// Who gets a block when its allocation is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BlockOwner {
    Pool,
    Graph,
    /// The caller of `into_raw`.
    Caller,
}

impl<B: Backend> Allocation<B> {
    #[inline]
    pub(super) fn new(allocator: Allocator<B>, block: Block, owner: BlockOwner) -> Self {
        Self { block, owner, users: Mutex::default(), allocator }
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
    /// because the block's last owner may be at work there.
    pub fn used_on(&self, timeline: &Timeline<B>) {
        if Arc::ptr_eq(timeline.stream(), self.allocator.stream()) {
            return;
        }
        let mut users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
        if !users.iter().any(|user| Arc::ptr_eq(user, &timeline.follower)) {
            users.push(Arc::clone(&timeline.follower));
        }
    }

    /// Whether `used_on` has been given a stream that `is_wanted` accepts.
    #[allow(dead_code, reason = "only some back ends have typed slices")]
    pub(crate) fn is_used_on(&self, is_wanted: impl Fn(&B::Stream) -> bool) -> bool {
        let users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
        users.iter().any(|user| is_wanted(user.stream()))
    }

    /// Takes the block out of the pool for good, and gives its address. It is one whole allocation
    /// of the driver's, which is now yours to free there, after all the work that uses it.
    #[must_use = "a lost address leaks the memory"]
    pub fn into_raw(mut self) -> u64 {
        let OpenCache { cache, ledger } = &*self.allocator.open;
        if self.owner == BlockOwner::Pool && !ledger.origin.is_inherited() {
            cache.shelves().usage.in_use -= self.block.size;
            ledger.disown(self.block);
        }
        self.owner = BlockOwner::Caller;
        self.block.address
    }

    #[inline]
    fn is_own_stream_capturing(&self) -> bool {
        let cache = &self.allocator.open.cache;
        cache.is_reachable() && matches!(cache.backend().capture(&cache.stream), Ok(Some(_)))
    }

    /// Caches the block, unless a graph that is being captured may have its address. A callback is
    /// not asked, since it ends work that was queued before any capture that is going on now.
    #[inline(always)]
    fn return_to_cache(&self, users: &[Arc<Follower<B>>]) {
        let OpenCache { cache, ledger } = &*self.allocator.open;
        let is_callback = !ThreadRole::may_record();
        if !is_callback
            && (self.is_own_stream_capturing() || users.iter().any(|user| user.may_be_capturing()))
        {
            return;
        }
        let marks = users.iter().map(Mark::at_drop).collect();
        let mut shelves = cache.shelves();
        shelves.usage.in_use -= self.block.size;
        shelves.put(Cached { block: self.block, dropped_at: ledger.now(), marks });
        let cached = shelves.cached_bytes();
        drop(shelves);
        if cached > ledger.max_cached && !is_callback {
            ledger.free_from(cache, cached - ledger.max_cached);
        }
    }

    #[inline(never)]
    fn drop_unusual(&mut self) {
        let users = std::mem::take(self.users.get_mut().unwrap_or_else(PoisonError::into_inner));
        match self.owner {
            _ if self.allocator.open.ledger.origin.is_inherited() => std::mem::forget(users),
            BlockOwner::Pool => self.return_to_cache(&users),
            // A drop has nobody to tell, and the block then stays with its graph.
            BlockOwner::Graph => _ = self.free_graph_block(&users),
            BlockOwner::Caller => {}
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
        // The free becomes a node of the graph. Marks mean nothing there, and events do.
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
        if self.owner == BlockOwner::Pool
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
