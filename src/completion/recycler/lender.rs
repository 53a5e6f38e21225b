//! What the clones of a recycler share. Its drop ends the recycler, whatever is still on loan.

use std::mem;
use std::sync::Arc;

use super::store::{Round, Store};
use super::takers::{Takers, WakeUp};
use crate::deferred::{Disposable, finish_or_defer, for_each_despite_panics};
use crate::sync::{Mutex, lock};

pub(super) type FactoryError = Box<dyn std::error::Error + Send + Sync>;
type Factory<T> = Box<dyn FnMut(usize) -> Result<T, FactoryError> + Send>;

/// A recycler's counts. At rest, `total == idle + lent + fenced`; while other threads use the
/// recycler they are estimates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecyclerStats {
    /// Values that exist now, or are being made.
    pub total: usize,
    /// Values ready to be taken.
    pub idle: usize,
    /// Values on loan.
    pub lent: usize,
    /// Released values whose work has not yet been seen to finish.
    pub fenced: usize,
    /// Takes that are waiting now.
    pub waiting: usize,
    /// Values that the factory has made so far.
    pub created: usize,
    /// The size of all values in a [`SizedRecycler`](crate::SizedRecycler), and 0 in a plain one.
    pub bytes: usize,
}

pub(super) struct Lender<T: Send + 'static> {
    pub(super) store: Arc<Store<T>>,
    /// Only the holder of a permit locks it. It may own a context.
    pub(super) factory: Disposable<Mutex<Factory<T>>>,
}

impl<T: Send + 'static> Lender<T> {
    pub(super) fn new(store: Store<T>, factory: Factory<T>) -> Self {
        Self { store: Arc::new(store), factory: Disposable::part(Mutex::new(factory)) }
    }

    pub(super) fn stats(&self) -> RecyclerStats {
        if self.store.origin.is_inherited() {
            return RecyclerStats::default();
        }
        let takers = lock(&self.store.takers);
        let counts = self.store.shards().map(|shard| lock(shard).counts());
        let (idle, fenced) = counts.fold((0, 0), |sum, each| (sum.0 + each.0, sum.1 + each.1));
        RecyclerStats {
            total: takers.total,
            idle,
            lent: takers.total.saturating_sub(idle + fenced),
            fenced,
            waiting: takers
                .waiting
                .values()
                .filter(|it| !matches!(it.wake_up, WakeUp::None))
                .count(),
            created: takers.created,
            bytes: takers.used,
        }
    }

    /// Drops the values that nothing is using, and gives their total size.
    pub(super) fn trim(&self) -> usize {
        /// Frees the room only after the values are gone, even if one of them panics.
        struct Freed<'a, T: Send + 'static> {
            store: &'a Arc<Store<T>>,
            values: usize,
            size: usize,
        }
        impl<T: Send + 'static> Drop for Freed<'_, T> {
            fn drop(&mut self) {
                self.store.write_off(self.values, self.size);
            }
        }
        let store = &self.store;
        if store.origin.is_inherited() {
            return 0;
        }
        let mut round = Round::default();
        store.collect_finished(|_| true, &mut round);
        let mut idle = Vec::new();
        store.shards().for_each(|shard| idle.extend(lock(shard).drain_idle()));
        let freed = Freed { store, values: idle.len(), size: idle.iter().map(|it| it.0).sum() };
        Disposable::new(idle).dispose_here();
        freed.size
    }
}

impl<T: Send + 'static> Drop for Lender<T> {
    fn drop(&mut self) {
        let store = &self.store;
        if store.origin.is_inherited() {
            return mem::forget(Arc::clone(store));
        }
        // Only forgotten futures can still be in line.
        let takers = mem::replace(&mut *lock(&store.takers), Takers::new());
        let (mut idle, mut fenced) = (Vec::new(), Vec::new());
        for shard in store.shards() {
            let mut shard = lock(shard);
            fenced.extend(shard.close());
            idle.extend(shard.drain_idle());
        }
        // Dropping a value reports nothing.
        for_each_despite_panics(fenced, |held| _ = finish_or_defer(store.origin, held));
        if !(idle.is_empty() && takers.grants.is_empty()) {
            drop(Disposable::part((idle, takers.grants)));
        }
    }
}
