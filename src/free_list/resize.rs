//! Growing the list, and the lock and epoch that growth shares with trimming and closing.
//!
//! All three hold idle items outside the magazines for a while, so a thread that finds the magazines
//! empty must know that none of them was going on. Taking the lock would show that, but at the cap
//! every acquire would then queue on it. So the epoch works like a sequence lock: it moves on at the
//! start of each resize, and a searcher reads it before and after it looks.

use std::ptr::{self, NonNull};

use super::blocks::{Block, Blocks};
use super::cache::Cache;
use super::magazine::Token;
use super::{FreeList, Lease, Node, Source, release};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicPtr, MutexGuard, lock, try_lock};

/// The low bit of `FreeList::epoch`.
const AT_CAP: u64 = 1;

pub(super) enum Growth<E> {
    Grew(Token),
    Failed(E),
    /// Holds the epoch at which this was true.
    AtCap(u64),
    /// The list is closed and at its cap, and under the lock no item had been returned.
    ClosedAtCap,
    Busy,
}

/// The lock on `blocks`. While it is held, items may be outside every magazine without being
/// leased, so nobody may conclude that the list is exhausted.
pub(super) struct Resizing<'a, S: Source> {
    list: &'a FreeList<S>,
    pub(super) blocks: MutexGuard<'a, Blocks<S>>,
}

impl<'a, S: Source> Resizing<'a, S> {
    fn begin(list: &'a FreeList<S>, blocks: MutexGuard<'a, Blocks<S>>) -> Self {
        // This moves the epoch on and clears `AT_CAP`. It can be relaxed, because each item that we
        // go on to take leaves its magazine by a Release. A searcher who misses that item sees this.
        list.epoch.store((list.epoch.load(Relaxed) | AT_CAP) + 1, Relaxed);
        Self { list, blocks }
    }

    /// Adds one block, whose items the caller then holds as leases. Gives none at the cap.
    fn add_block(&mut self) -> Result<Vec<Token>, S::Error> {
        let list = self.list;
        let room = list.max_items - list.total();
        if room == 0 {
            return Ok(Vec::new());
        }
        let block = match self.blocks.condemned.pop() {
            Some(block) => block,
            None => list.create_block(list.block_size.min(room))?,
        };
        // SAFETY: the block is new or condemned, so none of its items is in use.
        let tokens = unsafe { self.blocks.insert(block) }.tokens();
        debug_assert!(tokens.len() <= room, "nothing is created while a block is condemned");
        list.ref_count.fetch_add(tokens.len(), Relaxed);
        list.thrift.note_growth(tokens.len());
        list.depot.total.fetch_add(tokens.len(), Relaxed);
        list.depot.add_spares();
        Ok(tokens)
    }

    /// Puts items where every thread finds them, rather than in this thread's cache.
    ///
    /// # Safety
    /// The tokens are leases on this list, and the caller holds another reference to it.
    pub(super) unsafe fn shelve(&self, tokens: impl IntoIterator<Item = Token>) {
        let depot = &self.list.depot;
        let mut cache = Cache::visitor(depot);
        for token in tokens {
            // SAFETY: passed on from the caller, whose other reference outlives this one.
            unsafe { release::store::<S>(&mut cache, depot.into(), token) };
        }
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

    /// Gives the epoch while the list is open, at its cap and not resizing. If two calls agree, only
    /// magazines held idle items in between.
    pub(super) fn epoch_if_at_cap(&self) -> Option<u64> {
        // Acquire, with the store that ends a `Resizing`.
        let epoch = self.epoch.load(Acquire);
        // A closed list keeps idle items on `returned`, where sweeps do not look. A relaxed load of
        // the flag is enough. A thread moves an item there only after it has seen the flag, so once
        // we have seen that item leave its magazine, we are sure to see the flag too.
        (epoch & AT_CAP != 0 && !self.depot.shelves.is_closed()).then_some(epoch)
    }

    fn create_block(&self, count: usize) -> Result<Block<S>, S::Error> {
        let (handle, items) = self.source.create(count)?;
        debug_assert_eq!(items.len(), count, "a source makes whole blocks");
        let node = |item| Node {
            list: self.address,
            next: AtomicPtr::new(ptr::null_mut()),
            block: 0,
            item,
        };
        let nodes: Box<[Node<S>]> = items.into_iter().map(node).collect();
        Ok(Block { nodes: NonNull::from(Box::leak(nodes)), handle })
    }

    /// Gets an item that no magazine holds. At the cap this takes no lock.
    pub(super) fn grow(&self) -> Growth<S::Error> {
        if let Some(epoch) = self.epoch_if_at_cap() {
            return Growth::AtCap(epoch);
        }
        let Some(blocks) = try_lock(&self.blocks) else { return Growth::Busy };
        // Another thread may just have reached the cap. Starting a resize now would move the epoch
        // for nothing, and send every searcher round again.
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
        let Some(first) = tokens.next() else {
            let is_closed = self.depot.shelves.is_closed();
            return if is_closed { Growth::ClosedAtCap } else { Growth::Busy };
        };
        // In reverse, so that this thread's next acquires get them in the order of their addresses.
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
}
