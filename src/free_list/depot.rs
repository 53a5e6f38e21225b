//! The shared side of a list: all its magazines, and the ways to reach what is in them.

use std::ptr::NonNull;

use crossbeam_utils::CachePadded;

use super::list_id::ListId;
use super::magazine::{Keeper, Magazine, Theft, Token};
use super::shelf::Shelf;
use super::table::Table;
use crate::sync::Ordering::Relaxed;
use crate::sync::{
    Arc, AsymmetricBarrier, AtomicBool, AtomicU32, AtomicUsize, MAGAZINE_CAPACITY, SPARES_PER_CACHE,
};

/// A batch lives on the stack, because a thief frozen in the allocator could stop other threads.
const EXPOSED_PER_FENCE: usize = 128;

/// Spares beyond one for each cache. Most threads of a crowd never need a second magazine.
const MOST_EXTRA_SPARES: usize = 32;

/// The part of a depot that caches keep alive, so that they can use it after the list is gone.
pub(super) struct Shelves {
    pub(super) list_id: usize,
    /// Set once, when the list is closed.
    pub(super) closed: AtomicBool,
    /// Caches that keep their magazines between calls.
    pub(super) residents: CachePadded<AtomicUsize>,
    // Each magazine is shelved by its length at the time. Thieves may shorten it afterwards.
    empty: CachePadded<Shelf>,
    partial: CachePadded<Shelf>,
    full: CachePadded<Shelf>,
}

impl Shelves {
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
    /// Where the last theft succeeded: a hint.
    victim: CachePadded<AtomicU32>,
}

enum Sweep {
    Took(Token),
    /// Every magazine was exposed and empty. Two such sweeps with equal sums saw the same tops.
    Empty {
        sum: u64,
    },
    SomePrivate,
}

impl Depot {
    pub(super) fn new() -> Self {
        let shelf = || CachePadded::new(Shelf::new());
        let id = ListId::new();
        Self {
            shelves: Arc::new(Shelves {
                list_id: id.index(),
                closed: AtomicBool::new(false),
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

    /// Opens every magazine to thieves. It runs at least one heavy fence.
    fn expose(&self) {
        let mut warnings =
            self.table.iter().filter_map(|magazine| Some((magazine, magazine.warn()?))).fuse();
        loop {
            let batch: [_; EXPOSED_PER_FENCE] = std::array::from_fn(|_| warnings.next());
            let is_last = batch[EXPOSED_PER_FENCE - 1].is_none();
            // With the light fences in `KeeperRef::pop_private_many` and `ActiveMagazine::push`.
            self.barrier.heavy();
            batch.into_iter().flatten().for_each(|(magazine, warning)| magazine.expose(warning));
            if is_last {
                return;
            }
        }
    }

    /// Takes one item from anywhere.
    ///
    /// `None` means that, at one instant during the call, every magazine was empty. One sweep
    /// cannot show that, because an item can move behind it. Two can: an exposed magazine loses
    /// items only by moving its top, so one that ends empty with its top unmoved was empty all along.
    pub(super) fn steal(&self) -> Option<Token> {
        let mut previous = None;
        loop {
            match self.sweep() {
                Sweep::Took(token) => return Some(token),
                Sweep::Empty { sum } if previous == Some(sum) => return None,
                Sweep::Empty { sum } => previous = Some(sum),
                Sweep::SomePrivate => self.expose(),
            }
        }
    }

    fn sweep(&self) -> Sweep {
        let len = self.table.len();
        let start = self.victim.load(Relaxed).min(len);
        let mut sum = Some(0u64);
        for magazine in (start..len).chain(0..start).filter_map(|index| self.table.get(index)) {
            match magazine.steal() {
                Theft::Took(token) => {
                    if magazine.index != start {
                        self.victim.store(magazine.index, Relaxed);
                    }
                    return Sweep::Took(token);
                }
                // The extra one makes a new magazine change the sum.
                Theft::Empty(top) => sum = sum.map(|sum| sum.wrapping_add(top + 1)),
                Theft::Private => sum = None,
            }
        }
        sum.map_or(Sweep::SomePrivate, |sum| Sweep::Empty { sum })
    }

    /// Takes every item that was pushed before the call and that nobody else takes first.
    pub(super) fn drain(&self) -> Vec<Token> {
        self.expose();
        let mut tokens = Vec::new();
        for magazine in self.table.iter() {
            loop {
                match magazine.steal() {
                    Theft::Took(token) => tokens.push(token),
                    Theft::Empty(_) => break,
                    Theft::Private => self.expose(),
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
