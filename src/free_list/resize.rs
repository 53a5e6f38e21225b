//! Making and destroying blocks. This is the only part of the list that takes a lock.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{self, NonNull};

use super::cache::Cache;
use super::magazine::Token;
use super::{FreeList, Lease, Node, Source, release};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicPtr, MutexGuard};
use crate::sync::{lock, try_lock};

/// The low bit of `FreeList::epoch`.
const AT_CAP: u64 = 1;

struct Block<S: Source> {
    /// A leaked box. Leases point into it.
    nodes: NonNull<[Node<S>]>,
    handle: S::Block,
}

pub(super) struct Blocks<S: Source> {
    /// Nodes name their block by index, so a trimmed block leaves a gap.
    slots: Vec<Option<Block<S>>>,
    gaps: Vec<usize>,
}

impl<S: Source> Blocks<S> {
    pub(super) fn new() -> Self {
        Self { slots: Vec::new(), gaps: Vec::new() }
    }
}

pub(super) enum Growth<E> {
    Grew(Token),
    Failed(E),
    /// Holds the epoch at which this was true.
    AtCap(u64),
    Busy,
}

/// The lock on `blocks`. While it is held, items may be outside every magazine without being
/// leased, so nobody may conclude that the list is exhausted.
pub(super) struct Resizing<'a, S: Source> {
    list: &'a FreeList<S>,
    blocks: MutexGuard<'a, Blocks<S>>,
}

impl<'a, S: Source> Resizing<'a, S> {
    fn begin(list: &'a FreeList<S>, blocks: MutexGuard<'a, Blocks<S>>) -> Self {
        // Whoever sees an item vanish sees this too, through the Release that took the item.
        list.epoch.store((list.epoch.load(Relaxed) | AT_CAP) + 1, Relaxed);
        Self { list, blocks }
    }

    /// Makes one block, whose items the caller then holds as leases. Gives none at the cap.
    fn add_block(&mut self) -> Result<Vec<Token>, S::Error> {
        let list = self.list;
        let count = list.block_size.min(list.max_items - list.total());
        if count == 0 {
            return Ok(Vec::new());
        }
        let (handle, items) = list.source.create(count)?;
        debug_assert_eq!(items.len(), count, "a source makes whole blocks");
        let blocks = &mut *self.blocks;
        let block = blocks.gaps.pop().unwrap_or_else(|| {
            blocks.slots.push(None);
            blocks.slots.len() - 1
        });
        let node =
            |item| Node { list: list.address, next: AtomicPtr::new(ptr::null_mut()), block, item };
        let nodes: Box<[Node<S>]> = items.into_iter().map(node).collect();
        let nodes = NonNull::from(Box::leak(nodes));
        blocks.slots[block] = Some(Block { nodes, handle });
        list.ref_count.fetch_add(nodes.len(), Relaxed);
        list.theft_credit.fetch_add(nodes.len(), Relaxed);
        list.depot.total.fetch_add(nodes.len(), Relaxed);
        list.depot.add_spares();
        // SAFETY: each offset is within `nodes`.
        let token = |offset| unsafe { nodes.cast::<Node<S>>().add(offset) }.cast();
        Ok((0..nodes.len()).map(token).collect())
    }

    /// Puts items where every thread finds them, rather than in this thread's cache.
    ///
    /// # Safety
    /// The tokens are leases on this list, and the caller holds another reference to it.
    unsafe fn shelve(&self, tokens: impl IntoIterator<Item = Token>) {
        let depot = &self.list.depot;
        let mut cache = Cache::new(depot);
        for token in tokens {
            // SAFETY: passed on from the caller, whose other reference outlives this one.
            unsafe { release::store::<S>(&mut cache, depot.into(), token) };
        }
    }

    /// # Safety
    /// Nothing will touch the nodes of these blocks again.
    unsafe fn destroy(&mut self, indices: impl Iterator<Item = usize>) -> Result<(), S::Error> {
        let mut outcome = Ok(());
        for index in indices {
            let Some(Block { nodes, handle }) = self.blocks.slots[index].take() else { continue };
            self.blocks.gaps.push(index);
            self.list.depot.total.fetch_sub(nodes.len(), Relaxed);
            // SAFETY: this is the box that `add_block` leaked, and it is unused.
            let nodes = unsafe { Box::from_raw(nodes.as_ptr()) };
            let items = nodes.into_iter().map(|node| node.item).collect();
            outcome = outcome.and(self.list.source.destroy(handle, items));
        }
        outcome
    }
}

impl<S: Source> Drop for Resizing<'_, S> {
    fn drop(&mut self) {
        let list = self.list;
        if list.total() == list.max_items {
            // Release, with `epoch_if_at_cap`: the items that we put back are visible.
            list.epoch.store(list.epoch.load(Relaxed) | AT_CAP, Release);
        }
    }
}

impl<S: Source> FreeList<S> {
    pub(super) fn resizing(&self) -> Resizing<'_, S> {
        Resizing::begin(self, lock(&self.blocks))
    }

    /// Whether nothing but magazines can have held an idle item since `grow` gave this epoch.
    pub(super) fn still_at_cap(&self, epoch: u64) -> bool {
        // Acquire, with the swap in `take_returned`: if that emptied the stack, we see its epoch.
        self.returned.load(Acquire).is_null() && self.epoch.load(Relaxed) == epoch
    }

    fn epoch_if_at_cap(&self) -> Option<u64> {
        // Acquire, with the store that ends a `Resizing`.
        let epoch = self.epoch.load(Acquire);
        (epoch & AT_CAP != 0 && self.returned.load(Relaxed).is_null()).then_some(epoch)
    }

    /// Gets an item that no magazine holds. At the cap this takes no lock.
    pub(super) fn grow(&self) -> Growth<S::Error> {
        if let Some(epoch) = self.epoch_if_at_cap() {
            return Growth::AtCap(epoch);
        }
        let Some(blocks) = try_lock(&self.blocks) else { return Growth::Busy };
        // Without a second look, latecomers could keep moving the epoch under each other.
        if let Some(epoch) = self.epoch_if_at_cap() {
            return Growth::AtCap(epoch);
        }
        let mut resizing = Resizing::begin(self, blocks);
        if let Some(token) = self.take_returned(&resizing) {
            return Growth::Grew(token);
        }
        let mut tokens = match resizing.add_block() {
            Ok(tokens) => tokens.into_iter(),
            Err(error) => return Growth::Failed(error),
        };
        let Some(first) = tokens.next() else { return Growth::Busy };
        for token in tokens.rev() {
            // SAFETY: `add_block` gave us these leases. `first` keeps the list alive.
            drop(unsafe { Lease::<S>::from_token(token) });
        }
        Growth::Grew(first)
    }

    /// Grows, by whole blocks, to at least `items`, which is no more than the cap.
    pub(super) fn prewarm(&self, items: usize) -> Result<(), S::Error> {
        let mut resizing = self.resizing();
        while self.total() < items.min(self.max_items) {
            let tokens = resizing.add_block()?;
            // SAFETY: `add_block` gave us these leases, and our caller keeps the list alive.
            unsafe { resizing.shelve(tokens) };
        }
        Ok(())
    }

    /// Destroys the blocks whose items are all idle, and returns how many items that was.
    pub(super) fn trim(&self) -> Result<usize, S::Error> {
        let mut resizing = self.resizing();
        let tokens = self.depot.drain();
        // SAFETY: `drain` made these nodes ours.
        let node = |token: &Token| unsafe { token.cast::<Node<S>>().as_ref() };
        let mut missing: Vec<usize> = (resizing.blocks.slots.iter())
            .map(|slot| slot.as_ref().map_or(0, |block| block.nodes.len()))
            .collect();
        let count = || {
            for node in tokens.iter().map(node).filter(|node| self.source.may_trim(&node.item)) {
                missing[node.block] -= 1;
            }
        };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(count)) {
            // SAFETY: we hold these as leases, and our caller keeps the list alive.
            unsafe { resizing.shelve(tokens) };
            resume_unwind(panic);
        }
        let (doomed, kept): (Vec<Token>, Vec<Token>) =
            tokens.into_iter().partition(|token| missing[node(token).block] == 0);
        // SAFETY: we hold these as leases, and our caller keeps the list alive.
        unsafe { resizing.shelve(kept) };
        self.ref_count.fetch_sub(doomed.len(), Relaxed);
        self.theft_credit.fetch_min(self.total() - doomed.len(), Relaxed);
        // SAFETY: we hold every item of these blocks. A thief may have a stale copy of a token, but
        // its swap will fail, and it never looks behind one.
        unsafe { resizing.destroy((0..missing.len()).filter(|&index| missing[index] == 0)) }?;
        Ok(doomed.len())
    }

    /// Shows `visit` every item.
    ///
    /// # Safety
    /// No lease is left, and no `Detached` is in use.
    pub(crate) unsafe fn for_each(&self, mut visit: impl FnMut(&mut S::Item)) {
        for block in lock(&self.blocks).slots.iter_mut().flatten() {
            // SAFETY: the caller's promise leaves us as the only user of the nodes.
            unsafe { block.nodes.as_mut() }.iter_mut().for_each(|node| visit(&mut node.item));
        }
    }

    /// Destroys every block and returns the first error. Having the box proves that no lease is left.
    pub(crate) fn destroy_all(self: Box<Self>) -> Result<(), S::Error> {
        // If the source panics, leak the rest rather than drop items that it has not destroyed.
        let list = ManuallyDrop::new(self);
        let mut resizing = list.resizing();
        let blocks = resizing.blocks.slots.len();
        // SAFETY: no lease is left, and `detach` forbids touching a `Detached` from here on.
        let outcome = unsafe { resizing.destroy(0..blocks) };
        drop(resizing);
        drop(ManuallyDrop::into_inner(list));
        outcome
    }
}
