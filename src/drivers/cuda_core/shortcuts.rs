//! Each thread's memory of which pool serves which context.
//!
//! Reading the shared table costs twice as much as a lease. A shortcut costs two comparisons: it leads
//! straight to the thread's own magazine, and owns nothing, so a removed pool goes at once.

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Weak;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::backend::Backend;
use crate::pool::{EventPool, PooledEvent, Shortcut};

/// A thread that uses more contexts than this in turn reads the table.
const ENTRIES: usize = 8;

struct Entry {
    /// The table's version, and the context's key.
    tag: Cell<(u64, u64)>,
    shortcut: Cell<Option<Shortcut>>,
    /// Keeps a key that is an address from being reused.
    pin: Cell<Option<Weak<dyn Any>>>,
}

thread_local! {
    /// The newest comes first.
    static REMEMBERED: [Entry; ENTRIES] = const {
        [const { Entry { tag: Cell::new((0, 0)), shortcut: Cell::new(None), pin: Cell::new(None) } };
            ENTRIES]
    };
}

/// The shortcuts to the pools of one table.
pub(super) struct Shortcuts<B> {
    /// Zero until the table first changes. Any other value belongs to one state of one table.
    version: AtomicU64,
    _backend: PhantomData<fn(B) -> B>,
}

impl<B: Backend> Shortcuts<B> {
    pub(super) const fn new() -> Self {
        Self { version: AtomicU64::new(0), _backend: PhantomData }
    }

    #[inline(always)]
    pub(super) fn version(&self) -> u64 {
        // Acquire, with the store in `forget_all`: we then read that table or a later one.
        self.version.load(Acquire)
    }

    /// Voids every thread's shortcuts. It follows each change of the table.
    pub(super) fn forget_all(&self) {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        // Release, with `version`.
        self.version.store(ISSUED.fetch_add(1, Relaxed) + 1, Release);
    }

    /// Leases an event that this thread already holds for that context, if there is one.
    #[inline(always)]
    pub(super) fn try_acquire(&self, key: u64) -> Option<PooledEvent<B>> {
        let tag = (self.version(), key);
        let find = |entries: &[Entry; ENTRIES]| {
            entries.iter().find(|entry| entry.tag.get() == tag)?.shortcut.get()
        };
        // SAFETY: the version is ours alone, so the pool is a `B`'s. It changes before that pool can
        // go, so a thread that has used a later pool sees the change and does not get here.
        unsafe { REMEMBERED.try_with(find).ok()??.try_acquire() }
    }

    /// # Safety
    /// `pool` was in the table after `version` was read. It stays alive until the `forget_all` that
    /// follows its removal, or as long as `self`.
    pub(super) unsafe fn remember(
        &self,
        version: u64,
        key: u64,
        pin: impl FnOnce() -> Option<Weak<dyn Any>>,
        pool: &EventPool<B>,
    ) {
        let tag = (version, key);
        let _ = REMEMBERED.try_with(|entries| {
            if version == 0 || entries.iter().any(|entry| entry.tag.get() == tag) {
                return;
            }
            let mut moving = (tag, Some(pool.shortcut()), pin());
            for entry in entries {
                moving = (
                    entry.tag.replace(moving.0),
                    entry.shortcut.replace(moving.1),
                    entry.pin.replace(moving.2),
                );
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::drivers::host::Host;

    /// A pool that has an idle event with this thread, and that the table knows by `key`.
    fn remembered_pool(table: &Shortcuts<Host>, key: u64, pin: &Arc<()>) -> EventPool<Host> {
        let pool = EventPool::new(Host::new()).unwrap();
        drop(pool.acquire().unwrap());
        // SAFETY: the tests keep the pool until the table changes, or is last used.
        unsafe { table.remember(table.version(), key, || Some(Arc::<()>::downgrade(pin)), &pool) };
        pool
    }

    fn new_table() -> Shortcuts<Host> {
        let table = Shortcuts::new();
        table.forget_all();
        table
    }

    #[test]
    fn a_shortcut_serves_one_key_of_one_table_until_that_changes() {
        let (tables, pin) = ([new_table(), new_table()], Arc::new(()));
        let cases = [(&tables[0], 1), (&tables[0], 2), (&tables[1], 1)];
        let pools = cases.map(|(table, key)| remembered_pool(table, key, &pin));
        for ((table, key), pool) in cases.into_iter().zip(&pools) {
            let _lease = table.try_acquire(key).unwrap();
            assert_eq!(pool.stats().leased, 1);
        }
        assert!(tables[1].try_acquire(2).is_none());
        assert!(Shortcuts::<Host>::new().try_acquire(0).is_none());
        tables[0].forget_all();
        assert!(tables[0].try_acquire(1).is_none() && tables[1].try_acquire(1).is_some());
        pools.into_iter().for_each(|pool| pool.close().unwrap());
    }

    #[test]
    fn the_oldest_shortcut_gives_way_and_lets_its_pin_go() {
        let (table, pin) = (new_table(), Arc::new(()));
        let keys = 0..=ENTRIES as u64;
        let _pools: Vec<_> = keys.clone().map(|key| remembered_pool(&table, key, &pin)).collect();
        keys.for_each(|key| assert_eq!(table.try_acquire(key).is_some(), key > 0));
        assert_eq!(Arc::weak_count(&pin), ENTRIES);
    }
}
