//! Those who lease events and may sit on them after their work has finished.
//!
//! Nobody polls a stream or a recycler that has gone quiet, so a pool asks them before it refuses.
//! This is best effort. Being exact would mean waiting for each thread that has finished events in
//! hand, and that thread may be stuck in the driver or in a user's code.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::backend::StreamId;
use crate::sync::{AtomicBool, Mutex, lock};

pub(crate) trait EventHolder: Any + Send + Sync {
    /// Releases the events whose work has finished, and gives whether there were any. It takes no
    /// event, runs no code of the user's, and waits for no thread that may be in the driver.
    fn release_finished(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HolderKey {
    /// The timelines of the stream with this id and generation.
    Stream(StreamId, u32),
    /// The recycler at this address, which its entry keeps from being reused.
    Recycler(usize),
}

#[allow(unnameable_types, reason = "the sealed side of `Fence` names it")]
pub struct Holders {
    /// No other pool in this process has had the same, and none has 0.
    pub(crate) id: u64,
    /// Keeps refusals lock-free in a pool with no holders. It is set before a holder has any event.
    has_any: AtomicBool,
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    by_key: BTreeMap<HolderKey, Weak<dyn EventHolder>>,
    /// How many were alive when the dead were last removed.
    alive: usize,
}

impl Registry {
    fn remove_dead(&mut self) {
        self.by_key.retain(|_, holder| holder.strong_count() > 0);
        self.alive = self.by_key.len();
    }
}

impl Holders {
    pub(super) fn new() -> Self {
        static POOLS: AtomicU64 = AtomicU64::new(1);
        let (id, registry) = (POOLS.fetch_add(1, Relaxed), Mutex::new(Registry::default()));
        Self { id, has_any: AtomicBool::new(false), registry }
    }

    /// The holder with that key, which `make` supplies if there is none.
    pub(crate) fn get_or_add<H: EventHolder>(
        &self,
        key: HolderKey,
        make: impl FnOnce() -> Arc<H>,
    ) -> Arc<H> {
        let mut registry = lock(&self.registry);
        if let Some(known) = registry.by_key.get(&key).and_then(Weak::upgrade) {
            let known: Arc<dyn Any + Send + Sync> = known;
            return known.downcast().expect("a key always names the same kind of holder");
        }
        // Waiting for as many again keeps the pruning linear overall.
        if registry.by_key.len() > 2 * registry.alive {
            registry.remove_dead();
        }
        let holder = make();
        registry.by_key.insert(key, Arc::downgrade(&holder) as _);
        self.has_any.store(true, Relaxed);
        holder
    }

    /// Asks every holder, and gives whether any had finished events. `None` means that there is none.
    pub(super) fn release_finished(&self) -> Option<bool> {
        if !self.has_any.load(Relaxed) {
            return None;
        }
        let mut registry = lock(&self.registry);
        registry.remove_dead();
        self.has_any.store(registry.alive > 0, Relaxed);
        let holders = Vec::from_iter(registry.by_key.values().filter_map(Weak::upgrade));
        drop(registry);
        Some(holders.iter().fold(false, |has_any, holder| holder.release_finished() | has_any))
    }
}
