//! Items that a thread has taken but may yet put back.
//!
//! Say a list has ten idle items, and one thread asks for twelve. It takes all ten, finds no more, and
//! puts them back. A thread that asks for one in the meantime finds none, but must not be refused.
//! So the list counts these *gathers*. A refusal stands only if no other gather is open after the
//! search, and none has put items back during it, perhaps into a magazine that was already searched.
//! One lock around every batch would be simpler, but a frozen batch would then stop the others.

use std::mem;

use smallvec::SmallVec;

use super::{FreeList, Lease, Source};
use crate::sync::Ordering::{Acquire, Relaxed, Release};

/// One or two leases need no allocation.
pub(super) type Leases<S> = SmallVec<[Lease<S>; 2]>;

/// `FreeList::gathers` counts open gathers in its low half, and those that put something back in
/// its high half, which may wrap.
const OPEN: u64 = 1;
const PUT_BACK: u64 = 1 << 32;

pub(super) struct Gather<'a, S: Source> {
    list: &'a FreeList<S>,
    /// Dropping the gather puts these back.
    pub(super) leases: Leases<S>,
    /// What this gather has added to the count.
    share: u64,
}

/// The count of gathers before a search.
#[derive(Clone, Copy)]
pub(super) struct Snapshot(u64);

impl<'a, S: Source> Gather<'a, S> {
    /// Starts to gather `count` items. A single one is never put back, so it goes uncounted.
    pub(super) fn of(list: &'a FreeList<S>, count: usize) -> Self {
        if count > 1 { Self::open(list) } else { Self { list, leases: Leases::new(), share: 0 } }
    }

    pub(super) fn open(list: &'a FreeList<S>) -> Self {
        // This can be relaxed, because each item that we go on to take leaves its magazine by a
        // Release. A searcher who misses that item therefore sees that we are open.
        list.gathers.fetch_add(OPEN, Relaxed);
        Self { list, leases: Leases::new(), share: OPEN }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        // Acquire, with the addition in `drop`: we see the items that were put back.
        Snapshot(self.list.gathers.load(Acquire))
    }

    /// Whether no other gather is open, and none has put anything back since the snapshot.
    pub(super) fn is_alone_since(&self, Snapshot(before): Snapshot) -> bool {
        // The high half must be as it was, and the low half must count only this gather.
        self.list.gathers.load(Relaxed) == before - before % PUT_BACK + self.share
    }

    pub(super) fn keep(mut self) -> Leases<S> {
        mem::take(&mut self.leases)
    }
}

impl<S: Source> Drop for Gather<'_, S> {
    fn drop(&mut self) {
        if self.share == 0 {
            return;
        }
        let put_back = if self.leases.is_empty() { 0 } else { PUT_BACK };
        self.leases.clear();
        // Release, with `snapshot`.
        let before = self.list.gathers.fetch_add(put_back.wrapping_sub(OPEN), Release);
        debug_assert!(!before.is_multiple_of(PUT_BACK), "this gather was counted as open");
    }
}
