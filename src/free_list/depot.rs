//! The shared side of a list: all its magazines, and the ways to reach what is in them.
//!
//! # When the heavy fence is refused
//!
//! A sandbox can forbid the heavy fence at any time. A thief then cannot know whether a keeper is in
//! the middle of a pop, so it must leave every private magazine alone. Instead it raises an alert,
//! which every release already looks for, and from then on each keeper exposes its own magazines and
//! leaves them exposed. Magazines on the shelves need no fence, because whoever takes one becomes its
//! keeper. What stays out of reach is the cache of a thread that has not used the list since.

use std::ptr::NonNull;

use crossbeam_utils::CachePadded;

use super::list_id::ListId;
use super::magazine::{Keeper, Magazine, Theft, Token};
use super::shelf::Shelf;
use super::table::Table;
use crate::sync::Ordering::Relaxed;
use crate::sync::{
    Arc, AsymmetricBarrier, AtomicU32, AtomicUsize, MAGAZINE_CAPACITY, SPARES_PER_CACHE,
};

/// Magazines that share one heavy fence. Their list is kept on the stack, because a thief that was
/// frozen inside the allocator could stop other threads.
const EXPOSED_PER_FENCE: usize = 128;

/// Spares beyond one for each cache. Most threads of a crowd never need a second magazine.
const MOST_EXTRA_SPARES: usize = 32;

/// In `Shelves::alerts`: the list is closed.
const CLOSED: u32 = 1;
/// In `Shelves::alerts`: the kernel has refused a heavy fence.
const FENCE_LOST: u32 = 2;

/// The part of a depot that caches keep alive, so that they can use it after the list is gone.
pub(super) struct Shelves {
    pub(super) list_id: usize,
    /// Flags that are never cleared. They share a word so that a release checks both with one load.
    alerts: AtomicU32,
    /// Caches that keep their magazines between calls.
    pub(super) residents: CachePadded<AtomicUsize>,
    // Each magazine is shelved by its length at the time. Thieves may shorten it afterwards.
    empty: CachePadded<Shelf>,
    partial: CachePadded<Shelf>,
    full: CachePadded<Shelf>,
}

impl Shelves {
    #[inline(always)]
    pub(super) fn has_alert(&self) -> bool {
        self.alerts.load(Relaxed) != 0
    }

    pub(super) fn is_closed(&self) -> bool {
        self.alerts.load(Relaxed) & CLOSED != 0
    }

    pub(super) fn close(&self) {
        self.alerts.fetch_or(CLOSED, Relaxed);
    }

    pub(super) fn is_fence_lost(&self) -> bool {
        self.alerts.load(Relaxed) & FENCE_LOST != 0
    }

    pub(super) fn note_fence_lost(&self) {
        // Every release reads this word, so it is written only once.
        if !self.is_fence_lost() {
            self.alerts.fetch_or(FENCE_LOST, Relaxed);
        }
    }

    /// # Safety
    /// The magazine belongs to this list.
    pub(super) unsafe fn put(&self, keeper: Keeper) {
        let shelf = match keeper.magazine().len() {
            0 => &self.empty,
            MAGAZINE_CAPACITY => &self.full,
            _ => &self.partial,
        };
        // SAFETY: passed on from the caller.
        unsafe { shelf.put(keeper) };
    }
}

pub(super) struct Depot {
    pub(super) id: ListId,
    pub(super) shelves: Arc<Shelves>,
    pub(super) barrier: AsymmetricBarrier,
    table: CachePadded<Table>,
    /// Items that exist, wherever they are. Written only while resizing.
    pub(super) total: CachePadded<AtomicUsize>,
    /// The magazine that was robbed last, where the next sweep begins.
    victim: CachePadded<AtomicU32>,
}

enum Sweep {
    Took(Token),
    /// Every exposed magazine was empty.
    Empty {
        /// The sum of their tops. Tops only grow, so two equal sums show that none has moved.
        sum: u64,
        some_are_private: bool,
    },
}

impl Depot {
    pub(super) fn new() -> Self {
        let shelf = || CachePadded::new(Shelf::new());
        let id = ListId::new();
        Self {
            shelves: Arc::new(Shelves {
                list_id: id.index(),
                alerts: AtomicU32::new(0),
                residents: CachePadded::new(AtomicUsize::new(0)),
                empty: shelf(),
                partial: shelf(),
                full: shelf(),
            }),
            id,
            barrier: AsymmetricBarrier::new(),
            table: CachePadded::new(Table::new()),
            total: CachePadded::new(AtomicUsize::new(0)),
            victim: CachePadded::new(AtomicU32::new(0)),
        }
    }

    /// Names this list in a thread's shortcuts.
    #[inline(always)]
    pub(super) fn shelves_address(&self) -> NonNull<Shelves> {
        NonNull::from(&*self.shelves)
    }

    pub(super) fn magazines(&self) -> u32 {
        self.table.len()
    }

    pub(super) fn residents(&self) -> usize {
        self.shelves.residents.load(Relaxed)
    }

    /// Idle items: exact at rest, a hint otherwise.
    pub(super) fn idle(&self) -> usize {
        self.table.iter().map(Magazine::len).sum()
    }

    /// Takes a magazine that had items when it was shelved.
    pub(super) fn take_stocked(&self) -> Option<Keeper> {
        self.shelves.partial.take(&self.table).or_else(|| self.shelves.full.take(&self.table))
    }

    /// Takes a magazine with room.
    pub(super) fn take_roomy(&self) -> Keeper {
        (self.shelves.partial.take(&self.table))
            .or_else(|| self.shelves.empty.take(&self.table))
            .unwrap_or_else(|| self.table.add())
    }

    /// Adds magazines ahead of time, to keep the allocator out of release.
    pub(super) fn add_spares(&self) {
        let residents = self.residents();
        let wanted = self.total.load(Relaxed) / MAGAZINE_CAPACITY
            + (residents * SPARES_PER_CACHE).min(residents + MOST_EXTRA_SPARES);
        while (self.table.len() as usize) < wanted {
            // SAFETY: it is from this list's table.
            unsafe { self.shelves.put(self.table.add()) };
        }
    }

    /// Opens every magazine to thieves, with at least one heavy fence. Gives `false` if that was
    /// refused. A warning that is left behind is harmless, and makes its keeper expose the magazine.
    fn expose(&self) -> bool {
        let mut warnings =
            self.table.iter().filter_map(|magazine| Some((magazine, magazine.warn()?))).fuse();
        loop {
            let batch: [_; EXPOSED_PER_FENCE] = std::array::from_fn(|_| warnings.next());
            let is_last = batch[EXPOSED_PER_FENCE - 1].is_none();
            // With the light fences in `KeeperRef::pop_private_many` and `ActiveMagazine::push`.
            if !self.barrier.heavy() {
                self.shelves.note_fence_lost();
                return false;
            }
            batch.into_iter().flatten().for_each(|(magazine, warning)| magazine.expose(warning));
            if is_last {
                return true;
            }
        }
    }

    /// Takes one item from anywhere.
    ///
    /// `None` means that, at one instant during the call, every magazine was empty. One sweep
    /// cannot show that, because an item can move behind it. Two can: an exposed magazine loses
    /// items only by moving its top, so one that ends empty with its top unmoved was empty all along.
    /// If the heavy fence is refused, this holds only for the magazines that are exposed.
    pub(super) fn steal(&self) -> Option<Token> {
        let (mut previous, mut can_expose) = (None, true);
        loop {
            match self.sweep() {
                Sweep::Took(token) => return Some(token),
                Sweep::Empty { some_are_private: true, .. } if can_expose => {
                    can_expose = self.expose();
                }
                Sweep::Empty { sum, .. } if previous == Some(sum) => return None,
                Sweep::Empty { sum, .. } => previous = Some(sum),
            }
        }
    }

    fn sweep(&self) -> Sweep {
        let len = self.table.len();
        let start = self.victim.load(Relaxed).min(len);
        let (mut sum, mut some_are_private) = (0u64, false);
        for magazine in (start..len).chain(0..start).filter_map(|index| self.table.get(index)) {
            match magazine.steal() {
                Theft::Took(token) => {
                    if magazine.index != start {
                        self.victim.store(magazine.index, Relaxed);
                    }
                    return Sweep::Took(token);
                }
                // Adding one makes a new magazine, whose top is zero, change the sum too.
                Theft::Empty(top) => sum = sum.wrapping_add(top + 1),
                Theft::Private => some_are_private = true,
            }
        }
        Sweep::Empty { sum, some_are_private }
    }

    /// Takes every item that was pushed before the call and that nobody else takes first. If the
    /// heavy fence is refused, it skips the magazines that are private.
    pub(super) fn steal_all(&self) -> Vec<Token> {
        let mut can_expose = self.expose();
        let mut tokens = Vec::new();
        for magazine in self.table.iter() {
            loop {
                match magazine.steal() {
                    Theft::Took(token) => tokens.push(token),
                    // Its keeper has turned it private again, or it is new.
                    Theft::Private if can_expose => can_expose = self.expose(),
                    Theft::Private | Theft::Empty(_) => break,
                }
            }
        }
        // No release looks for room on the full shelf, so emptied magazines must leave it.
        let emptied: Vec<_> = std::iter::from_fn(|| self.shelves.full.take(&self.table)).collect();
        // SAFETY: they are from this list's shelves.
        emptied.into_iter().for_each(|keeper| unsafe { self.shelves.put(keeper) });
        tokens
    }
}
