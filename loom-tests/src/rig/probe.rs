//! Items and blocks that check their own use. None of their bookkeeping orders anything for loom.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use loom::cell::UnsafeCell;

/// Plain memory. Loom fails the model if a write is not ordered with every other access.
pub(crate) struct Data(UnsafeCell<usize>);

// SAFETY: loom runs one thread at a time, and checks each access before it is made.
unsafe impl Sync for Data {}

impl Data {
    pub(crate) fn new() -> Self {
        Self(UnsafeCell::new(0))
    }

    pub(crate) fn read(&self) -> usize {
        // SAFETY: as for `Sync`.
        self.0.with(|value| unsafe { *value })
    }

    pub(crate) fn increment(&self) {
        // SAFETY: as for `Sync`.
        self.0.with_mut(|value| unsafe { *value += 1 });
    }
}

/// What exists now.
struct Ledger {
    blocks: BTreeSet<usize>,
    /// Each item's block and its index there.
    items: BTreeSet<(usize, usize)>,
}

// Loom runs all threads of a model on one real thread, so they share this.
std::thread_local! {
    static LEDGER: RefCell<Ledger> =
        const { RefCell::new(Ledger { blocks: BTreeSet::new(), items: BTreeSet::new() }) };
}

pub(crate) fn items_alive() -> usize {
    LEDGER.with_borrow(|ledger| ledger.items.len())
}

pub(super) fn assert_all_destroyed() {
    assert_eq!(items_alive(), 0, "items were never destroyed");
    assert!(LEDGER.with_borrow(|ledger| ledger.blocks.is_empty()), "blocks were never destroyed");
}

pub(crate) struct Block(usize);

impl Block {
    pub(super) fn create() -> Self {
        static ISSUED: AtomicUsize = AtomicUsize::new(0);
        let id = ISSUED.fetch_add(1, Relaxed);
        LEDGER.with_borrow_mut(|ledger| ledger.blocks.insert(id));
        Self(id)
    }

    pub(super) fn create_item(&self, index: usize) -> Probe {
        let id = (self.0, index);
        assert!(LEDGER.with_borrow_mut(|ledger| ledger.items.insert(id)), "index used twice");
        Probe { id, is_held: AtomicBool::new(false), data: Data::new() }
    }

    pub(super) fn destroy(self) {
        LEDGER.with_borrow_mut(|ledger| {
            assert!(
                ledger.items.iter().all(|item| item.0 != self.0),
                "block went before its items"
            );
            assert!(ledger.blocks.remove(&self.0), "block destroyed twice");
        });
    }
}

/// One item or event.
pub(crate) struct Probe {
    id: (usize, usize),
    is_held: AtomicBool,
    data: Data,
}

impl Probe {
    fn assert_alive(&self) {
        assert!(LEDGER.with_borrow(|ledger| ledger.items.contains(&self.id)), "item is destroyed");
    }

    pub(super) fn read(&self) {
        self.assert_alive();
        self.data.read();
    }

    pub(super) fn write(&self) {
        self.assert_alive();
        self.data.increment();
    }

    fn set_held(&self, is_held: bool) {
        self.write();
        assert_ne!(self.is_held.swap(is_held, Relaxed), is_held, "item has two owners");
    }

    pub(super) fn destroy(self) {
        self.write();
        assert!(!self.is_held.load(Relaxed), "item destroyed while leased");
        LEDGER.with_borrow_mut(|ledger| ledger.items.remove(&self.id));
    }
}

pub(crate) trait Probed {
    fn probe(&self) -> &Probe;
}

/// A lease that claims its item, and writes to it, at both ends of its life.
pub(crate) struct Held<L: Probed>(L);

impl<L: Probed> Held<L> {
    pub(super) fn new(lease: L) -> Self {
        lease.probe().set_held(true);
        Self(lease)
    }

    /// Runs an `action` that may trade the lease's item for another.
    pub(super) fn trade<R>(&mut self, action: impl FnOnce(&mut L) -> R) -> R {
        self.0.probe().set_held(false);
        let result = action(&mut self.0);
        self.0.probe().set_held(true);
        result
    }
}

impl<L: Probed> Deref for Held<L> {
    type Target = L;

    fn deref(&self) -> &L {
        &self.0
    }
}

impl<L: Probed> Drop for Held<L> {
    fn drop(&mut self) {
        self.0.probe().set_held(false);
    }
}
