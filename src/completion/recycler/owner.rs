//! What the clones of a recycler share. Its drop ends the recycler, whatever is still on loan.

use std::mem;
use std::sync::Arc;

use super::line::{Line, Signal};
use super::shard::Errands;
use super::store::{Round, Store};
use crate::deferred::{
    SlowToDrop, drop_or_defer, drop_without_waiting, finish_or_defer, for_each_despite_panics,
    sparing_captures,
};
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

pub(super) struct Owner<T: Send + 'static> {
    pub(super) store: Arc<Store<T>>,
    /// Only the holder of a permit locks it. It may own a context.
    pub(super) factory: SlowToDrop<Mutex<Factory<T>>>,
}

impl<T: Send + 'static> Owner<T> {
    pub(super) fn new(store: Store<T>, factory: Factory<T>) -> Self {
        Self { store: Arc::new(store), factory: SlowToDrop::new(Mutex::new(factory)) }
    }

    pub(super) fn stats(&self) -> RecyclerStats {
        if self.store.origin.is_inherited() {
            return RecyclerStats::default();
        }
        let line = lock(&self.store.line);
        let counts = self.store.shards().map(|shard| lock(shard).counts());
        let (idle, fenced) = counts.fold((0, 0), |sum, each| (sum.0 + each.0, sum.1 + each.1));
        let total = line.counts.values().sum();
        RecyclerStats {
            total,
            idle,
            lent: total.saturating_sub(idle + fenced),
            fenced,
            waiting: line.waiters.values().filter(|it| !matches!(it.signal, Signal::None)).count(),
            created: line.created,
            bytes: line.used,
        }
    }

    /// Drops the values that nothing is using, and gives their total size.
    pub(super) fn trim(&self) -> usize {
        /// Frees the room only after the values are gone, even if one of them panics.
        struct Freed<'a, T: Send + 'static>(&'a Arc<Store<T>>, usize);
        impl<T: Send + 'static> Drop for Freed<'_, T> {
            fn drop(&mut self) {
                let mut round = Round::idle_only();
                let mut line = lock(&self.0.line);
                line.used -= self.1;
                self.0.announce(&mut line, &mut round);
            }
        }
        let store = &self.store;
        if store.origin.is_inherited() {
            return 0;
        }
        let mut round = Round::default();
        store.shards().for_each(|shard| lock(shard).collect_all(|_| true, &mut round.errands));
        if !round.errands.unrecorded.is_empty() {
            round.record_marks(true);
            let mut errands = Errands::default();
            store.shards().for_each(|shard| lock(shard).collect_all(|_| true, &mut errands));
        }
        let (mut line, mut idle) = (lock(&store.line), Vec::new());
        store.shards().for_each(|shard| idle.extend(lock(shard).drain_idle()));
        idle.iter().for_each(|&(size, _)| line.count_out(size));
        drop(line);
        let freed = Freed(store, idle.iter().map(|(size, _)| size).sum());
        sparing_captures(|| drop_without_waiting(idle));
        freed.1
    }
}

impl<T: Send + 'static> Drop for Owner<T> {
    fn drop(&mut self) {
        let store = &self.store;
        if store.origin.is_inherited() {
            return mem::forget(Arc::clone(store));
        }
        // Only forgotten futures can still be in line.
        let line = mem::replace(&mut *lock(&store.line), Line::new());
        let (mut idle, mut fenced) = (Vec::new(), Vec::new());
        for shard in store.shards() {
            let mut shard = lock(shard);
            fenced.extend(shard.close());
            idle.extend(shard.drain_idle());
        }
        // Dropping a value reports nothing.
        for_each_despite_panics(fenced, |held| _ = finish_or_defer(store.origin, held));
        if !(idle.is_empty() && line.grants.is_empty()) {
            sparing_captures(|| drop_or_defer((idle, line.grants)));
        }
    }
}
