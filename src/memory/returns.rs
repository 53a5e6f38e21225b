//! A block's way back to its arena, when its handle or its last graph lets go.

use std::sync::Arc;

use super::arena::Arena;
use super::errand::Purpose;
use super::fit::Block;
use super::own_stream::OwnStream;
use super::state::{Request, State};
use super::store::Store;
use crate::backend::Backend;
use crate::completion::{Mark, Marks};
use crate::deferred::ThreadRole;
use crate::sync::{Mutex, MutexGuard, lock};

/// A waiting block keeps its streams alive, so after this many more we ask whether they have finished.
const POLL_EVERY: usize = 256;

impl<B: Backend> Store<B> {
    /// Takes back a block that no other stream may still be using.
    #[inline(always)]
    pub(super) fn put(self: &Arc<Self>, arena: &Arc<Arena<B>>, block: Block, request: Request) {
        let mut state = arena.state();
        state.stop_counting(request);
        let has_excess = state.put(block) && state.cached() > state.most_cached;
        if has_excess || state.needs_mark() {
            self.after_drop(arena, state, false);
        }
    }

    /// Takes back any block. `graphs` is set if a graph may use it, and `is_all_captured` if our own
    /// stream has used it only in the capture that its arena serves.
    pub(super) fn put_after(
        self: &Arc<Self>,
        arena: &Arc<Arena<B>>,
        (block, request): (Block, Request),
        marks: Marks<B>,
        graphs: Option<Arc<InGraphs<B>>>,
        is_all_captured: bool,
    ) {
        // A graph may let go long after the last drop on those streams, so the marks need events now.
        let is_for_graph = graphs.is_some() || arena.capture.is_some();
        let allowance = if is_for_graph { 0 } else { self.rules.few_pages() };
        let mut is_unrecorded = false;
        for mark in marks.iter().filter(|mark| !mark.record_after(request.in_use, allowance)) {
            is_unrecorded = true;
            // While a graph holds the block, its marks are in no arena, so no errand polls them. The user may
            // destroy a lent stream before the graph, so have the cleanup thread watch this mark now.
            if graphs.is_some() {
                mark.see_out();
            }
        }
        let mut state = arena.state();
        if !is_all_captured {
            state.make_busy(block.span);
        }
        let is_waiting = !marks.is_empty();
        let _spent = if let Some(graphs) = &graphs {
            state.in_graphs += 1;
            *lock(&graphs.dropped) = Some((block, request, marks));
            Default::default()
        } else {
            state.stop_counting(request);
            state.put_after(block, marks)
        };
        let is_poll_due = is_waiting
            && state.pending.waiting().len() >= POLL_EVERY
            && state.usage.allocations.is_multiple_of(POLL_EVERY as u64);
        self.after_drop(arena, state, is_unrecorded);
        if is_poll_due && ThreadRole::current() != ThreadRole::NoDriverCalls {
            // The next miss reports an error.
            let _ = arena.poll_waiting();
        }
    }

    /// Records the event that the busy pages need, and starts any errand. `is_unrecorded` says that
    /// another stream's mark needed an event and got none.
    #[inline(never)]
    fn after_drop(
        self: &Arc<Self>,
        arena: &Arc<Arena<B>>,
        state: MutexGuard<'_, State<B>>,
        is_unrecorded: bool,
    ) {
        let has_excess = state.cached() > state.most_cached;
        let is_recorded = if has_excess || state.needs_mark() {
            arena.record_locked(state, |state| self.offer(arena, state))
        } else {
            drop(state);
            true
        };
        // After a callback or a capture, the stream may get no further call that could record.
        if is_unrecorded || !is_recorded {
            self.start_errand(arena, Purpose::FinishDrop);
        } else if has_excess {
            self.start_errand(arena, Purpose::Poll);
        }
    }

    /// What a graph's end has made idle. It touches no stream, since the next capture may be beginning.
    fn after_graph(self: &Arc<Self>, arena: &Arc<Arena<B>>, state: MutexGuard<'_, State<B>>) {
        let has_excess =
            state.cached() > state.most_cached || (state.is_closed && !state.is_graphs);
        self.offer(arena, state);
        if has_excess {
            self.start_errand(arena, Purpose::Poll);
        }
    }
}

/// Shared by a block's handle and the graphs that use it. The last of them returns the block.
pub(super) struct InGraphs<B: Backend> {
    store: Arc<Store<B>>,
    arena: Arc<Arena<B>>,
    /// What the handle's drop has left.
    dropped: Mutex<Option<(Block, Request, Marks<B>)>>,
}

impl<B: Backend> InGraphs<B> {
    pub(super) fn new(store: &Arc<Store<B>>, arena: &Arc<Arena<B>>) -> Self {
        Self { store: Arc::clone(store), arena: Arc::clone(arena), dropped: Mutex::new(None) }
    }
}

impl<B: Backend> Drop for InGraphs<B> {
    fn drop(&mut self) {
        let Some((block, request, marks)) = lock(&self.dropped).take() else { return };
        let (_passed, marks): (Marks<B>, _) = marks.into_iter().partition(Mark::has_passed);
        let is_unrecorded = !marks.iter().all(Mark::has_event);
        let mut state = self.arena.state();
        state.in_graphs -= 1;
        state.stop_counting(request);
        let _spent = state.put_after(block, marks);
        self.store.after_graph(&self.arena, state);
        if is_unrecorded {
            self.store.start_errand(&self.arena, Purpose::FinishDrop);
        }
    }
}

/// A graph's hold on the arena that its capture allocated from.
pub(super) struct GraphArena<B: Backend> {
    store: Arc<Store<B>>,
    pub(super) arena: Arc<Arena<B>>,
}

impl<B: Backend> GraphArena<B> {
    pub(super) fn new(store: &Arc<Store<B>>, own: Arc<OwnStream<B>>, capture: u64) -> Self {
        Self { store: Arc::clone(store), arena: store.add_arena(Some(own), Some(capture), 0) }
    }
}

impl<B: Backend> Drop for GraphArena<B> {
    fn drop(&mut self) {
        let Self { store, arena } = self;
        let mut state = arena.state();
        state.is_graphs = false;
        store.after_graph(arena, state);
    }
}
