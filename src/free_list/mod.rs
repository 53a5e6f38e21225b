//! A lock-free free list of items that are made a block at a time. It knows nothing of events.
//!
//! One shared stack would have every thread writing the same cache line. A private stack for each
//! thread is fast, but items that lie idle with one thread are then lost to the rest. This list has
//! private stacks that other threads can rob, and only the robber pays for that.
//!
//! The stacks are *magazines*. Each thread keeps two in its *cache*, and trades full and empty ones
//! through lock-free *shelves*. Any magazine can be robbed wherever it is, so a frozen thread hides at
//! most the one item that it is moving. Read `magazine` first, then `depot`, `search` and `acquire`.
//!
//! Magazines and their depot come from Bonwick and Adams, "Magazines and Vmem" (USENIX 2001), which
//! extends Bonwick's slab allocator. There a lock guards each; here stealing takes its place.

mod acquire;
mod active;
mod blocks;
mod cache;
mod close;
mod depot;
mod gather;
mod lease;
mod line;
mod list_id;
mod magazine;
mod release;
mod resize;
mod search;
mod shelf;
mod table;
mod thrift;
mod trim;
mod wait;

use std::ptr::{self, NonNull};

pub(crate) use close::OpenList;
use crossbeam_utils::CachePadded;
pub(crate) use lease::{Detached, Lease};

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

    /// Takes one detached item that is ready again, and releases any others that it finds. It never
    /// waits for another thread.
    fn reclaim(list: &FreeList<Self>, thoroughness: Thoroughness) -> Reclaim<Self>;

    /// How many items `reclaim` has recovered so far, on any thread.
    fn reclaimed(&self) -> usize {
        0
    }

    /// Asks those who lease items to release what they no longer need, and gives whether there was
    /// anybody to ask.
    fn release_held(&self) -> bool {
        false
    }

    fn exhausted(&self, requested: usize) -> Self::Error;

    /// Fails in a forked child, where the list's locks may never be released. There nothing waits
    /// for another thread, and the list is leaked untouched.
    fn check_process(&self) -> Result<(), Self::Error>;

    /// Ends a list whose last reference was dropped.
    fn tear_down(list: Box<FreeList<Self>>);
}

type Created<S> = (<S as Source>::Block, Vec<<S as Source>::Item>);

#[derive(Clone, Copy)]
pub(crate) enum Thoroughness {
    /// The list may be able to grow instead, so the source may overlook ready items.
    WhileItPays,
    /// The caller will be refused unless this finds something.
    Complete,
}

pub(crate) enum Reclaim<S: Source> {
    Took(Lease<S>),
    Nothing,
    /// Another thread is reclaiming.
    Busy,
}

/// An item and the list that it belongs to. It has a cache line to itself, because neighbours go to
/// different threads.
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
    /// Held while the list grows, picks blocks to trim, or closes.
    blocks: CachePadded<Mutex<blocks::Blocks<S>>>,
    /// Grows with each resize. Its low bit says that the list is at its cap and not resizing. See
    /// [`resize`].
    epoch: AtomicU64,
    thrift: CachePadded<thrift::Thrift>,
    /// Counts the threads that hold items which they may put back. See [`gather`].
    gathers: CachePadded<AtomicU64>,
    /// Acquires that got in each other's way, and now search one at a time.
    turns: line::Line<()>,
    /// Callers of `acquire_timeout`.
    waiters: line::Line<Lease<S>>,
    /// One for the `OpenList`, and one for each item that is leased or in a magazine. Whoever brings
    /// it to zero owns the list. See [`close`].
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
            blocks: CachePadded::new(Mutex::new(blocks::Blocks::new())),
            epoch: AtomicU64::new(0),
            thrift: CachePadded::new(thrift::Thrift::new()),
            gathers: CachePadded::new(AtomicU64::new(0)),
            turns: line::Line::new(),
            waiters: line::Line::new(),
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
