//! The handle to one block: getting it, noting its uses, and its drop.

use std::any::TypeId;
use std::sync::{Arc, PoisonError};
use std::{fmt, mem};

use super::allocator::{Allocator, OpenArena};
use super::arena::Arena;
use super::fit::{Block, TOO_LARGE, UNIT};
use super::returns::InGraphs;
use super::state::Request;
use super::store::Store;
use super::uses::{Target, Uses};
use crate::backend::{Backend, MEMORY_ALIGNMENT};
use crate::completion::Timeline;
use crate::error::Error;
use crate::sync::{Mutex, MutexGuard, lock};

/// A block of memory, from [`Allocator::alloc`] or [`Allocator::alloc_pinned`].
///
/// Drop it as soon as the work that uses it is queued: its next owner comes after that work. The drop
/// does not wait, and may happen on any thread or in a callback, also after the allocator and the pools
/// have gone. The exception is the last hold on a stream or context that was lent with no owner.
///
/// A graph keeps a block that was allocated in its capture, or given to [`used_on`](Self::used_on)
/// there. It cannot know of a bare address, so keep any other block for as long as the graph.
#[must_use = "dropping it gives the memory back"]
pub struct Allocation<B: Backend> {
    block: Block,
    requested: usize,
    /// Set for pinned memory and a capture's, which are not from the allocator's own arena.
    other_arena: Option<Arc<Arena<B>>>,
    users: Mutex<Users<B>>,
    allocator: Allocator<B>,
}

pub(crate) struct Users<B: Backend> {
    pub(crate) uses: Uses<B>,
    /// What it shares with the graphs that keep it, and the capture of the latest.
    graphs: Option<(Arc<InGraphs<B>>, u64)>,
}

impl<B: Backend> Allocator<B> {
    /// Allocates at least `bytes` of device memory, with unspecified contents, for work queued on the
    /// stream from now on. A request for 0 gets the smallest block, of 256 bytes.
    ///
    /// It waits for the device only where it would otherwise refuse, and never in a callback. While the
    /// stream is capturing, the graph keeps the memory too.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`] if the budget or the device has no room, even without the idle pages of
    /// every stream. [`Error::Unsupported`] on a back end with no memory, or for another thread's
    /// per-thread stream. [`Error::Captured`] in a capture on a back end whose graphs keep nothing.
    /// [`Error::Unavailable`] in a forked child, and the driver's errors.
    #[inline]
    pub fn alloc(&self, bytes: usize) -> Result<Allocation<B>, Error> {
        let OpenArena { arena, own, pool, .. } = &*self.open;
        if let Some(capture) = self.capture()? {
            let arena = self.open.arena_for(capture)?;
            return Ok(self.wrap(take(&pool.device, &arena, bytes)?, bytes, Some(arena)));
        }
        own.catch_up();
        Ok(self.wrap(take(&pool.device, arena, bytes)?, bytes, None))
    }

    /// Allocates at least `bytes` of pinned host memory, with unspecified contents. The host may use it
    /// at once, and the stream's copies from now on. It is reused only after they have finished.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc), with [`pinned_budget`](crate::MemoryPoolBuilder::pinned_budget).
    pub fn alloc_pinned(&self, bytes: usize) -> Result<Allocation<B>, Error> {
        let (own, capture) = (self.own_stream(), self.capture()?);
        let block = self.alloc_pinned_for_no_stream(bytes)?;
        block.name(&own.target(capture)).map(|()| block)
    }

    /// For a caller that notes every use itself.
    pub(crate) fn alloc_pinned_for_no_stream(&self, bytes: usize) -> Result<Allocation<B>, Error> {
        let pool = &*self.open.pool;
        pool.pinned.origin.check("memory pool")?;
        self.own_stream().catch_up();
        let block = take(&pool.pinned, &pool.pinned_arena, bytes)?;
        Ok(self.wrap(block, bytes, Some(Arc::clone(&pool.pinned_arena))))
    }

    /// Checks that this thread may allocate, and gives the stream's capture.
    #[inline]
    fn capture(&self) -> Result<Option<u64>, Error> {
        let store = &self.open.pool.device;
        store.origin.check("memory pool")?;
        if !self.own_stream().is_reachable() {
            return Err(Error::unsupported(
                "this allocator is for another thread's per-thread stream; make one on this thread",
            ));
        }
        store.backend.capture(self.stream())
    }

    #[inline]
    fn wrap(&self, block: Block, requested: usize, arena: Option<Arc<Arena<B>>>) -> Allocation<B> {
        let users = Mutex::new(Users { uses: Uses::none(), graphs: None });
        Allocation { block, requested, other_arena: arena, users, allocator: self.clone() }
    }
}

#[inline(always)]
fn take<B: Backend>(store: &Store<B>, arena: &Arc<Arena<B>>, bytes: usize) -> Result<Block, Error> {
    const { assert!(UNIT == MEMORY_ALIGNMENT as u64) };
    let requested = bytes as u64;
    let in_use = requested.clamp(1, TOO_LARGE).next_multiple_of(UNIT);
    let request = Request { requested, in_use };
    let block = arena.state().take(request, false);
    block.map_or_else(|| miss(store, arena, request), Ok)
}

#[inline(never)]
fn miss<B: Backend>(
    store: &Store<B>,
    arena: &Arc<Arena<B>>,
    request: Request,
) -> Result<Block, Error> {
    if request.in_use <= store.rules.budget && request.in_use < TOO_LARGE / 2 {
        let make_room = || store.make_room(arena, request, TypeId::of::<Allocation<B>>());
        if let Some(block) =
            store.miss(arena, request)?.map_or_else(make_room, |it| Ok(Some(it)))?
        {
            return Ok(block);
        }
    }
    let (stats, budget) =
        (store.stats(), Some(store.rules.budget as usize).filter(|&it| it != usize::MAX));
    let requested = request.requested as usize;
    Err(Error::OutOfMemory { requested, in_use: stats.in_use, cached: stats.cached, budget })
}

impl<B: Backend> Allocation<B> {
    /// The address, a multiple of 256. The host can reach pinned memory there, and all memory of the
    /// host back end. Its provenance is exposed.
    #[inline]
    pub fn address(&self) -> u64 {
        self.block.span.start
    }

    /// The block's size in bytes, all of which you may use. It is at least what was asked for.
    #[inline]
    #[allow(clippy::len_without_is_empty, reason = "a block is never empty")]
    pub fn len(&self) -> usize {
        self.block.span.len() as usize
    }

    /// The allocator that made it.
    #[inline]
    pub fn allocator(&self) -> &Allocator<B> {
        &self.allocator
    }

    /// Notes that the timeline's stream uses this memory too. The block is then not reused before
    /// the work that that stream holds at the drop. One call is enough for each stream, and one more in
    /// each capture, whose graph then keeps the block.
    ///
    /// It orders nothing else. That stream must still wait for the allocator's before its first use,
    /// because the block's previous user may be at work there.
    pub fn used_on(&self, timeline: &Timeline<B>) {
        let follower = &timeline.follower;
        if follower.origin().is_inherited() {
            return;
        }
        // A callback's drop cannot record its mark, and this may be the timeline's only call.
        follower.catch_up();
        let (stream, id, capture) = (&**timeline.stream(), follower.info.id, follower.capture());
        let on = Target::new(stream, id, *capture.as_ref().unwrap_or(&None), Some(follower));
        // There is nobody to tell of an error. If a graph may then use the block unseen, it is leaked.
        let _ = self.name(&on);
        if capture.is_err() {
            self.leak();
        }
    }

    /// Keeps the block out of use for good, for when work that we cannot follow may use it.
    pub(crate) fn leak(&self) {
        mem::forget(Arc::clone(self.share_with_graphs(&mut self.users(), 0)));
    }

    /// Notes a stream that may use any of the block at any time.
    fn name(&self, on: &Target<'_, B>) -> Result<(), Error> {
        let mut users = self.users();
        users.uses.name(on);
        self.keep_for_graph(&mut users, on)
    }

    #[inline]
    pub(crate) fn users(&self) -> MutexGuard<'_, Users<B>> {
        lock(&self.users)
    }

    #[allow(dead_code, reason = "only some back ends have typed slices")]
    pub(crate) fn requested(&self) -> usize {
        self.requested
    }

    /// The capture that it was allocated in.
    #[inline]
    pub(crate) fn capture(&self) -> Option<u64> {
        self.other_arena.as_ref()?.capture
    }

    /// Whether a graph that still exists uses the block. Once none does, their replays are forgotten.
    #[allow(dead_code, reason = "only some back ends have typed slices")]
    #[inline]
    pub(crate) fn is_in_graphs(&self, users: &mut Users<B>) -> bool {
        if users.graphs.is_none() && self.capture().is_none() {
            return false;
        }
        users.graphs.take_if(|(shared, _)| Arc::get_mut(shared).is_some());
        let is_in_graphs =
            users.graphs.is_some() || self.other_arena.iter().any(|it| it.state().is_graphs);
        if !is_in_graphs {
            users.uses.forget_replays();
        }
        is_in_graphs
    }

    /// If `on` is capturing, has its graph keep the block. Call it on the thread that adds the work.
    #[inline]
    pub(crate) fn keep_for_graph(
        &self,
        users: &mut Users<B>,
        on: &Target<'_, B>,
    ) -> Result<(), Error> {
        let Some(capture) = on.capture else { return Ok(()) };
        // A graph already keeps the arena of a block that was allocated in its capture. Holding the block too
        // would stop the capture from reusing it, so we do that only for a stream that we do not follow.
        let is_kept = (on.follower.is_some() && self.capture() == on.capture)
            || users.graphs.as_ref().is_some_and(|(shared, latest)| {
                *latest == capture && Arc::strong_count(shared) > 1
            });
        if is_kept {
            return Ok(());
        }
        let shared = Box::new(Arc::clone(self.share_with_graphs(users, capture)));
        self.allocator.events().backend().keep_in_capture(on.stream, shared)
    }

    fn share_with_graphs<'a>(&self, users: &'a mut Users<B>, capture: u64) -> &'a Arc<InGraphs<B>> {
        let (store, arena) = home(&self.allocator, &self.other_arena);
        let earlier = users.graphs.take().map(|(shared, _)| shared);
        let shared = earlier.unwrap_or_else(|| Arc::new(InGraphs::new(store, arena)));
        &users.graphs.insert((shared, capture)).0
    }

    #[inline(never)]
    fn drop_shared(&mut self, block: Block, request: Request) {
        let Self { users, allocator, other_arena, .. } = self;
        let Users { uses, graphs } = users.get_mut().unwrap_or_else(PoisonError::into_inner);
        let ((store, arena), own) = (home(allocator, other_arena), allocator.own_stream());
        let is_all_captured = arena.capture.is_some() && own.capture_here() == arena.capture;
        if is_all_captured {
            uses.join(&own.target(arena.capture), allocator.events());
        }
        let covered_by_order = arena.own.as_ref().map(|own| own.id());
        let marks = uses.marks_at_drop(covered_by_order, arena.capture.is_some());
        if marks.is_empty() && graphs.is_none() && !is_all_captured {
            store.put(arena, block, request);
        } else {
            let graphs = graphs.take().map(|(shared, _)| shared);
            store.put_after(arena, (block, request), marks, graphs, is_all_captured);
        }
    }
}

#[inline]
fn home<'a, B: Backend>(
    allocator: &'a Allocator<B>,
    other_arena: &'a Option<Arc<Arena<B>>>,
) -> (&'a Arc<Store<B>>, &'a Arc<Arena<B>>) {
    let OpenArena { arena, pool, .. } = &*allocator.open;
    let arena = other_arena.as_ref().unwrap_or(arena);
    (if arena.own.is_some() { &pool.device } else { &pool.pinned }, arena)
}

impl<B: Backend> Drop for Allocation<B> {
    #[inline]
    fn drop(&mut self) {
        let block = mem::take(&mut self.block);
        let request = Request { requested: self.requested as u64, in_use: block.span.len() };
        let OpenArena { arena, pool, .. } = &*self.allocator.open;
        let users = self.users.get_mut().unwrap_or_else(PoisonError::into_inner);
        if pool.device.origin.is_inherited() {
            mem::forget(mem::replace(users, Users { uses: Uses::none(), graphs: None }));
        } else if users.uses.is_empty() && users.graphs.is_none() && self.other_arena.is_none() {
            pool.device.put(arena, block, request);
        } else {
            self.drop_shared(block, request);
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
