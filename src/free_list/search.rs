//! One look at every place where an item could be, cheapest first. It waits for no other thread.

use super::cache::Cache;
use super::magazine::Token;
use super::resize::Growth;
use super::{FreeList, Lease, Reclaim, Source, Thoroughness};

pub(super) enum Search<S: Source> {
    Found(Lease<S>),
    /// The source could not make a block, and no item was to be had without one.
    Failed(S::Error),
    /// At one instant during the search, every item was leased, or detached and not ready.
    Exhausted,
    /// Another thread is growing, trimming or closing the list.
    Resizing,
    /// Another thread is reclaiming, or has just done so.
    Reclaiming,
}

impl<S: Source> FreeList<S> {
    pub(super) fn search(&self) -> Search<S> {
        if let Some(lease) = self.take_cached() {
            return Search::Found(lease);
        }
        let reclaimed = self.source.reclaimed();
        match S::reclaim(self, Thoroughness::WhileItPays) {
            Reclaim::Took(lease) => return Search::Found(lease),
            Reclaim::Busy => return Search::Reclaiming,
            Reclaim::Nothing => {}
        }
        if let Some(token) = self.thrift.steal_instead_of_growing(&self.depot, self.max_items) {
            return Search::Found(self.lease(token));
        }
        let growth = self.grow();
        match growth {
            Growth::Grew(token) => return Search::Found(self.lease(token)),
            Growth::Busy => return Search::Resizing,
            Growth::Failed(_) | Growth::AtCap(_) | Growth::ClosedAtCap => {}
        }
        if let Some(lease) = self.steal() {
            return Search::Found(lease);
        }
        // A trim holds idle items outside the magazines. If one ran while we looked, finding the
        // magazines empty proves nothing.
        if matches!(growth, Growth::AtCap(epoch) if self.epoch_if_at_cap() != Some(epoch)) {
            return Search::Resizing;
        }
        // A detached item that is ready stays ready. So if none is ready now, and no other thread
        // has reclaimed one meanwhile, none was ready at the instant when the magazines were empty.
        match (S::reclaim(self, Thoroughness::Complete), growth) {
            (Reclaim::Took(lease), _) => Search::Found(lease),
            (_, Growth::Failed(error)) => Search::Failed(error),
            (Reclaim::Nothing, _) if self.source.reclaimed() == reclaimed => Search::Exhausted,
            _ => Search::Reclaiming,
        }
    }

    /// Takes an item from this thread's magazines or the shelves.
    pub(super) fn take_cached(&self) -> Option<Lease<S>> {
        let depot = &self.depot;
        // SAFETY: `&self` outlives the call.
        unsafe { Cache::with(depot.into(), |cache| cache.pop(depot)) }.map(|it| self.lease(it))
    }

    /// Takes an idle item from anywhere. It calls no driver and takes no lock.
    pub(super) fn take_idle(&self) -> Option<Lease<S>> {
        self.take_cached().or_else(|| self.steal())
    }

    /// Takes every idle item that can be reached.
    pub(super) fn drain(&self) -> Vec<Token> {
        let mut tokens = self.depot.steal_all();
        if self.depot.shelves.is_fence_lost() {
            // Our own magazines and the shelved ones may still be private, but we can be their keeper.
            tokens.extend(std::iter::from_fn(|| self.take_cached()).map(Lease::into_token));
        }
        tokens
    }

    /// Takes an item from any magazine.
    pub(super) fn steal(&self) -> Option<Lease<S>> {
        self.depot.steal().map(|token| self.lease(token))
    }

    fn lease(&self, token: Token) -> Lease<S> {
        // SAFETY: each caller in this file has just taken the token out of this list.
        unsafe { Lease::from_token(token) }
    }
}
