//! The free list's source of events: driver creation and destruction, a block at a time.

use std::any::{Any, TypeId};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::parking::Parking;
use super::slot::{ResetOutcome, ReuseState, Slot, is_over};
use super::teardown;
use crate::backend::BlockSpec;
use crate::deferred::{WeakMap, collect_finished, is_anything_kept};
use crate::free_list::{FreeList, Lease, OpenList, Reclaim, Source, Thoroughness};
use crate::sync::{Mutex, Origin};
use crate::{Backend, Error};

pub(super) const MAX_EVENTS: usize = 1 << 26;

/// The settings that a pool keeps for life.
#[derive(Clone, Copy, Debug)]
pub(super) struct Config {
    pub(super) block_size: usize,
    pub(super) max_events: usize,
    pub(super) timing: bool,
    pub(super) blocking_sync: bool,
}

/// A stream or a recycler. Nobody polls one that has gone quiet, so it may sit on finished events.
#[allow(unnameable_types, reason = "the sealed side of `Fence` names it")]
pub trait EventHolder: Any + Send + Sync {
    /// Releases the events whose work has finished. It touches no stream.
    fn release_finished(self: Arc<Self>);
}

pub(crate) type Holders = WeakMap<dyn EventHolder>;

/// Where a dropped handle leaves its lease. The last graph or handle to let go releases it.
pub(crate) type GraphLease<B> = Mutex<Option<Lease<PoolShared<B>>>>;

pub(crate) struct PoolShared<B: Backend> {
    pub(super) backend: B,
    pub(super) config: Config,
    pub(super) parking: Parking<Self>,
    pub(super) holders: Holders,
    /// Events that the first user of the list should create.
    pub(super) prewarm_owed: AtomicUsize,
    pub(super) origin: Origin,
    // Only `stats` reads these.
    pub(super) blocks: AtomicUsize,
    pub(super) created: AtomicUsize,
    pub(super) destroyed: AtomicUsize,
}

impl<B: Backend> PoolShared<B> {
    pub(super) fn new(backend: B, config: Config) -> Self {
        Self {
            backend,
            config,
            parking: Parking::new(),
            holders: Holders::default(),
            prewarm_owed: AtomicUsize::new(0),
            origin: Origin::here(),
            blocks: AtomicUsize::new(0),
            created: AtomicUsize::new(0),
            destroyed: AtomicUsize::new(0),
        }
    }

    pub(super) fn block_spec(&self, len: usize) -> BlockSpec {
        BlockSpec { len, timing: self.config.timing, blocking_sync: self.config.blocking_sync }
    }

    /// Asks every holder for its finished events, and gives whether there was anyone to ask.
    pub(super) fn release_held_events(&self) -> bool {
        let holders = if self.origin.is_inherited() { Vec::new() } else { self.holders.snapshot() };
        holders.iter().filter_map(|holder| holder.upgrade()).for_each(|it| it.release_finished());
        !holders.is_empty()
    }

    /// Destroys every block that nothing uses, and gives how many events that was.
    pub(super) fn trim(list: &OpenList<Self>) -> Result<usize, Error> {
        let shared = list.source();
        shared.check_process()?;
        shared.release_held_events();
        // SAFETY: this is the parking's own list, and we hold it open.
        unsafe { shared.parking.reclaim_all(list) };
        list.trim()
    }

    /// Ends a lease whose event could not be reset, by parking or retiring it.
    #[inline(never)]
    pub(super) fn set_aside(lease: Lease<Self>, reset: ResetOutcome) {
        // SAFETY: parking gives events back only to this list, and cannot do so during teardown.
        unsafe { lease.detach(|shared, event| shared.parking.keep(event, reset)) };
    }
}

/// What parking and teardown need to know of a pool. `PoolShared` is the only one.
pub(super) trait EventSource: Source<Item = Slot<Self::Backend>, Error = Error> {
    type Backend: Backend;

    fn backend(&self) -> &Self::Backend;
    fn origin(&self) -> Origin;
}

impl<B: Backend> EventSource for PoolShared<B> {
    type Backend = B;

    fn backend(&self) -> &B {
        &self.backend
    }

    fn origin(&self) -> Origin {
        self.origin
    }
}

impl<B: Backend> Source for PoolShared<B> {
    type Item = Slot<B>;
    type Block = B::Block;
    type Error = Error;

    fn create(&self, count: usize) -> Result<(B::Block, Vec<Slot<B>>), Error> {
        let spec = self.block_spec(count);
        let mut block = self.backend.create_block(&spec)?;
        self.blocks.fetch_add(1, Relaxed);
        let mut slots = Vec::with_capacity(count);
        let create = |index| {
            // SAFETY: the spec is the block's, and each index comes once.
            let event = unsafe { self.backend.create_event(&mut block, &spec, index) }?;
            slots.push(Slot::new(event, self.backend.reuse_rule()));
            Ok(())
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| (0..count).try_for_each(create)));
        self.created.fetch_add(slots.len(), Relaxed);
        let failure = match outcome {
            Ok(Ok(())) => return Ok((block, slots)),
            Ok(Err(error)) => Ok(error),
            Err(panic) => Err(panic),
        };
        // The failure to create is the one that the caller needs to hear of.
        let _ = self.destroy(block, slots);
        Err(failure.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    fn may_trim(&self, slot: &Slot<B>) -> bool {
        // SAFETY: the event is this back end's.
        is_over(&self.backend, unsafe { self.backend.may_destroy(&slot.event) })
    }

    fn destroy(&self, block: B::Block, slots: Vec<Slot<B>>) -> Result<(), Error> {
        self.blocks.fetch_sub(1, Relaxed);
        self.destroyed.fetch_add(slots.len(), Relaxed);
        let (unknown, unused): (Vec<_>, Vec<_>) =
            (slots.into_iter()).partition(|slot| slot.reuse == ReuseState::Unknown);
        let leaked = mem::ManuallyDrop::new((unknown, block));
        // SAFETY: these are idle or retired, or teardown has seen every stream finish with them.
        let destroy = |slot: Slot<B>| unsafe { self.backend.destroy_event(slot.event) };
        let outcome = unused.into_iter().map(destroy).fold(Ok(()), Result::and);
        if !leaked.0.is_empty() {
            return outcome;
        }
        let (_, block) = mem::ManuallyDrop::into_inner(leaked);
        // SAFETY: all its events were destroyed just now.
        outcome.and(unsafe { self.backend.destroy_block(block) })
    }

    fn reclaim(list: &FreeList<Self>, thoroughness: Thoroughness) -> Reclaim<Self> {
        // SAFETY: this is the parking's own list, and only an acquire calls this, with a reference.
        unsafe { list.source().parking.try_reclaim(list, thoroughness) }
    }

    fn reclaimed(&self) -> usize {
        self.parking.reclaimed()
    }

    fn release_held(&self) -> bool {
        // A timeline may be keeping our leases among its values.
        let may_be_kept = !self.origin.is_inherited() && is_anything_kept();
        if may_be_kept {
            collect_finished(TypeId::of::<crate::PooledEvent<B>>());
        }
        self.release_held_events() || may_be_kept
    }

    fn exhausted(&self, requested: usize) -> Error {
        Error::Exhausted { max_events: self.config.max_events, requested }
    }

    fn check_process(&self) -> Result<(), Error> {
        self.origin.check("pool")
    }

    fn tear_down(list: Box<FreeList<Self>>) {
        // A drop has nobody to tell; `close` does.
        let _ = teardown::run(list);
    }
}
