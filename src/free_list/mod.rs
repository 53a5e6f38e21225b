//! A lock-free free list of items that are made a block at a time. It knows nothing of events.
//!
//! Idle items sit in magazines. A thread keeps two and trades them whole, through shelves, but any
//! magazine can be robbed wherever it is. So a frozen thread hides at most the one item that it is
//! moving. `docs/free-list.md` defines the terms and has the full argument.
//!
//! Magazines and their depot come from Bonwick and Adams, "Magazines and Vmem" (USENIX 2001), which
//! extends Bonwick's slab allocator. There a lock guards each; here stealing takes its place.

mod acquire;
mod active;
mod cache;
mod close;
mod depot;
mod lease;
mod list_id;
mod magazine;
mod release;
mod resize;
mod shelf;
mod table;
mod weak;

use std::ptr::{self, NonNull};

pub(crate) use close::Owner;
use crossbeam_utils::CachePadded;
pub(crate) use lease::{Detached, Lease};
pub(crate) use weak::WeakList;

use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicPtr, AtomicU64, AtomicUsize, Mutex};

/// Where a list's items come from and go to.
pub(crate) trait Source: Sized + Send + Sync + 'static {
    type Item: Send + Sync;
    type Block: Send;
    type Error;

    /// Makes a block of exactly `count` items, or leaves nothing behind.
    fn create(&self, count: usize) -> Result<Created<Self>, Self::Error>;

    /// Whether a trim may take this idle item.
    fn may_trim(&self, item: &Self::Item) -> bool;

    fn destroy(&self, block: Self::Block, items: Vec<Self::Item>) -> Result<(), Self::Error>;

    /// Releases items that were set aside and are ready again. Never waits for another thread.
    fn reclaim(list: &FreeList<Self>) -> Reclaim;

    /// How many items `reclaim` has released so far, on any thread.
    fn reclaimed(&self) -> usize {
        0
    }

    fn exhausted(&self) -> Self::Error;

    /// Whether the list must be leaked untouched, because its locks may never be released.
    fn is_abandoned(&self) -> bool;

    /// Ends a list whose last reference was dropped.
    fn tear_down(list: Box<FreeList<Self>>);
}

type Created<S> = (<S as Source>::Block, Vec<<S as Source>::Item>);

pub(crate) enum Reclaim {
    Released,
    Nothing,
    /// Another thread is reclaiming.
    Busy,
}

/// An item and the list that it belongs to. It has a cache line to itself, because neighbours go to different
/// threads.
#[repr(C, align(64))]
struct Node<S: Source> {
    /// From `Box::into_raw`, so that the last lease can free the list through it.
    list: NonNull<FreeList<S>>,
    /// The next node on the `returned` stack.
    next: AtomicPtr<Node<S>>,
    /// The index of this node's block.
    block: usize,
    item: S::Item,
}

pub(crate) struct FreeList<S: Source> {
    depot: depot::Depot,
    source: S,
    block_size: usize,
    max_items: usize,
    /// The box that this list lives in.
    address: NonNull<Self>,
    /// Held while the list grows, trims or closes.
    blocks: CachePadded<Mutex<resize::Blocks<S>>>,
    /// Grows with each resize. Its low bit says that the list is at its cap and not resizing.
    epoch: AtomicU64,
    /// Thefts that may still stand in for growth.
    theft_credit: CachePadded<AtomicUsize>,
    /// One for the owner, and one for each item that is leased or in a magazine. Moving between
    /// those two leaves it alone, which is why leases need no count of their own. Whoever brings it
    /// to zero owns the list.
    ref_count: CachePadded<AtomicUsize>,
    /// Idle items of a closed list: pushed by anyone, popped only under `blocks`.
    returned: AtomicPtr<Node<S>>,
}

// SAFETY: the pointers lead to the list itself and to nodes that it owns. Items and blocks are
// `Send`, blocks are reached only under the mutex, and an item only through its one lease.
unsafe impl<S: Source> Send for FreeList<S> {}
// SAFETY: as for `Send`. All else is atomic, or `Sync` by the bounds on `Source`.
unsafe impl<S: Source> Sync for FreeList<S> {}

impl<S: Source> FreeList<S> {
    fn allocate(source: S, block_size: usize, max_items: usize) -> NonNull<Self> {
        let address = NonNull::from(Box::leak(Box::<Self>::new_uninit())).cast::<Self>();
        let list = Self {
            depot: depot::Depot::new(),
            source,
            block_size,
            max_items,
            address,
            blocks: CachePadded::new(Mutex::new(resize::Blocks::new())),
            epoch: AtomicU64::new(0),
            theft_credit: CachePadded::new(AtomicUsize::new(0)),
            ref_count: CachePadded::new(AtomicUsize::new(1)),
            returned: AtomicPtr::new(ptr::null_mut()),
        };
        // SAFETY: `address` is a fresh allocation for this type.
        unsafe { address.write(list) };
        address
    }

    #[inline]
    pub(crate) fn source(&self) -> &S {
        &self.source
    }

    pub(crate) fn total(&self) -> usize {
        self.depot.total.load(Relaxed)
    }

    /// Exact at rest, a hint otherwise.
    pub(crate) fn idle(&self) -> usize {
        self.depot.idle()
    }
}
