//! A way to find shared objects that keeps none of them alive.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use crate::sync::{AtomicBool, Mutex, lock};

/// A stream's id and generation, or an address and 0.
type Name = (u64, u32);

#[allow(unnameable_types, reason = "the sealed side of `Fence` names it")]
pub struct WeakMap<T: ?Sized> {
    /// No other map in this process has had the same, and none has 0.
    pub(crate) id: u64,
    entries: Mutex<Entries<T>>,
    /// Lets `snapshot` leave the lock alone while the map is empty. It is written under the lock.
    has_any: AtomicBool,
}

struct Entries<T: ?Sized> {
    by_name: BTreeMap<Name, Weak<T>>,
    /// How many were alive when the dead were last removed.
    alive: usize,
}

impl<T: ?Sized> Entries<T> {
    fn remove_dead(&mut self) {
        self.by_name.retain(|_, entry| entry.strong_count() > 0);
        self.alive = self.by_name.len();
    }
}

impl<T: ?Sized> Default for WeakMap<T> {
    fn default() -> Self {
        let entries = Mutex::new(Entries { by_name: BTreeMap::new(), alive: 0 });
        static MAPS: AtomicU64 = AtomicU64::new(1);
        Self { id: MAPS.fetch_add(1, Relaxed), entries, has_any: AtomicBool::new(false) }
    }
}

impl<T: ?Sized> WeakMap<T> {
    /// The object of that name, which `make` supplies if there is none.
    pub(crate) fn get_or_add(&self, name: Name, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let mut entries = lock(&self.entries);
        if let Some(known) = entries.by_name.get(&name).and_then(Weak::upgrade) {
            return known;
        }
        // Waiting for as many again keeps the pruning linear overall.
        if entries.by_name.len() > 2 * entries.alive {
            entries.remove_dead();
        }
        let object = make();
        entries.by_name.insert(name, Arc::downgrade(&object));
        self.has_any.store(true, Relaxed);
        object
    }

    /// Adds an object under its own address, which its entry keeps from being reused.
    pub(crate) fn add(&self, object: Arc<T>) {
        self.get_or_add((Arc::as_ptr(&object).addr() as u64, 0), || Arc::clone(&object));
    }

    /// The live objects whose names start with `first`, to be visited with no lock held.
    pub(crate) fn with_first_name(&self, first: u64) -> SmallVec<[Weak<T>; 2]> {
        let entries = lock(&self.entries);
        let named = entries.by_name.range((first, 0)..=(first, u32::MAX)).map(|(_, entry)| entry);
        named.filter(|entry| entry.strong_count() > 0).cloned().collect()
    }

    /// Every object, to be visited with no lock held.
    pub(crate) fn snapshot(&self) -> Vec<Weak<T>> {
        if !self.has_any.load(Relaxed) {
            return Vec::new();
        }
        let mut entries = lock(&self.entries);
        entries.remove_dead();
        self.has_any.store(entries.alive > 0, Relaxed);
        entries.by_name.values().cloned().collect()
    }
}
