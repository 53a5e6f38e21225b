//! A Treiber stack of magazines that have no keeper.

use super::magazine::Keeper;
use super::table::Table;
use crate::sync::AtomicU64;
use crate::sync::Ordering::{Acquire, Relaxed, Release};

const NONE: u32 = u32::MAX;

pub(super) struct Shelf {
    /// The top magazine's index in the low half, and a count of changes in the high half.
    ///
    /// While a thread pauses in `take`, others could take its magazine and put it back on top of a
    /// different one. The count makes that thread's swap fail, unless it slept through an exact
    /// multiple of 2^32 changes.
    head: AtomicU64,
}

fn successor(head: u64, index: u32) -> u64 {
    ((head >> 32) + 1) << 32 | u64::from(index)
}

impl Shelf {
    pub(super) fn new() -> Self {
        Self { head: AtomicU64::new(NONE.into()) }
    }

    /// # Safety
    /// The magazine is in the table that every `take` from this shelf is given.
    pub(super) unsafe fn put(&self, keeper: Keeper) {
        let magazine = keeper.magazine();
        let mut head = self.head.load(Relaxed);
        loop {
            magazine.below.store(head as u32, Relaxed);
            let new = successor(head, magazine.index);
            // Release, with the loads in `take`: hands over the magazine and its link.
            match self.head.compare_exchange(head, new, Release, Relaxed) {
                Ok(_) => return,
                Err(current) => head = current,
            }
        }
    }

    pub(super) fn take(&self, table: &Table) -> Option<Keeper> {
        loop {
            // Acquire, with the swap in `put`. Every later write to `head` is a swap too, so this
            // also covers the magazines further down.
            let head = self.head.load(Acquire);
            let index = head as u32;
            if index == NONE {
                return None;
            }
            let new = successor(head, table.get(index)?.below.load(Relaxed));
            if self.head.compare_exchange(head, new, Relaxed, Relaxed).is_ok() {
                // SAFETY: `put` consumed its keeper, and only one swap can take it off the shelf.
                return table.share(index).map(|magazine| unsafe { Keeper::take_over(magazine) });
            }
        }
    }
}
