//! All arenas of one kind of memory: what a miss does, and how pages go back to the driver.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use super::arena::Arena;
use super::fit::{Block, Fit};
use super::own_stream::OwnStream;
use super::rules::Rules;
use super::source::Source;
use super::state::{Request, State};
use super::usage::{Bytes, MemoryStats, Totals};
use crate::backend::{Backend, MemoryKind};
use crate::error::Error;
use crate::sync::Ordering::Relaxed;
use crate::sync::{Mutex, MutexGuard, Origin, lock, try_lock};

/// An ordinary miss asks this many arenas in vain at most, so its cost does not grow with their number.
const FRUITLESS_DONORS: usize = 8;

pub(super) struct Store<B: Backend> {
    /// Held across driver calls, so a drop only ever tries it. Pages move only under it, so whoever
    /// holds it sees them all. It comes before every other lock.
    supply: Mutex<Supply>,
    /// It comes before the arenas' own locks.
    arenas: Mutex<Arenas<B>>,
    /// The arenas that may have pages to spare, longest unasked first.
    donors: Mutex<VecDeque<Weak<Arena<B>>>>,
    pub(super) rules: Arc<Rules>,
    totals: Arc<Totals>,
    pub(super) kind: MemoryKind,
    pub(super) backend: B,
    pub(super) origin: Origin,
}

pub(super) struct Supply {
    source: Source,
    /// Pages that belong to no arena. All work that used them has finished.
    pub(super) spare: Fit,
}

struct Arenas<B: Backend> {
    by_address: BTreeMap<usize, Arc<Arena<B>>>,
    /// The allocations of those that have gone.
    earlier_allocations: u64,
}

impl<B: Backend> Store<B> {
    pub(super) fn new(backend: &B, kind: MemoryKind, budget: u64, most_cached: u64) -> Self {
        let source = Source::new(backend, kind);
        let rules = Rules::new(source.usual_page(), source.is_mapped(), budget, most_cached);
        Self {
            supply: Mutex::new(Supply { source, spare: Fit::new() }),
            arenas: Mutex::new(Arenas { by_address: BTreeMap::new(), earlier_allocations: 0 }),
            donors: Mutex::new(VecDeque::new()),
            rules: Arc::new(rules),
            totals: Arc::default(),
            kind,
            backend: backend.clone(),
            origin: Origin::here(),
        }
    }

    pub(super) fn add_arena(
        &self,
        own: Option<Arc<OwnStream<B>>>,
        capture: Option<u64>,
        most_cached: u64,
    ) -> Arc<Arena<B>> {
        let mut state =
            State::new(own.is_some(), Arc::clone(&self.rules), Arc::clone(&self.totals));
        state.most_cached = most_cached;
        (state.is_graphs, state.is_closed) = (capture.is_some(), capture.is_some());
        let (arena, mut arenas) = (Arc::new(Arena::new(state, own, capture)), lock(&self.arenas));
        arenas.by_address.insert(Arc::as_ptr(&arena).addr(), Arc::clone(&arena));
        self.rules.share_among(arenas.by_address.len());
        arena
    }

    pub(super) fn arenas(&self) -> Vec<Arc<Arena<B>>> {
        lock(&self.arenas).by_address.values().cloned().collect()
    }

    pub(super) fn supply(&self) -> MutexGuard<'_, Supply> {
        lock(&self.supply)
    }

    pub(super) fn try_supply(&self) -> Option<MutexGuard<'_, Supply>> {
        try_lock(&self.supply)
    }

    /// Lets other arenas' misses find this one.
    pub(super) fn offer(&self, arena: &Arc<Arena<B>>, mut state: MutexGuard<'_, State<B>>) {
        let is_listed = std::mem::replace(&mut state.is_donor, true);
        drop(state);
        if !is_listed {
            let mut donors = lock(&self.donors);
            // Only a miss takes them out, and there may be none while streams come and go.
            if donors.len() == donors.capacity() {
                donors.retain(|donor| donor.strong_count() > 0);
                let count = donors.len();
                donors.reserve(count);
            }
            donors.push_back(Arc::downgrade(arena));
        }
    }

    /// Serves a request that no hole fits, without waiting. `None` means that there is no room for now.
    pub(super) fn miss(
        &self,
        arena: &Arc<Arena<B>>,
        request: Request,
    ) -> Result<Option<Block>, Error> {
        if let Some(block) = self.reuse_own(arena, request, false)? {
            return Ok(Some(block));
        }
        if !self.rules.is_mapped && self.kind == MemoryKind::Device {
            // Plain allocations that are too small can never be joined, so ours make way too. Pinned
            // ones stay, since their frees stall every launch in the process.
            self.offer(arena, arena.state());
        }
        let bytes = request.in_use.next_multiple_of(self.rules.page);
        self.gather(arena, bytes);
        if arena.state().has_scraps(request.in_use) {
            arena.poll(false)?;
        }
        let mut supply = self.supply();
        if !supply.has_run(bytes, &self.rules) {
            arena.state().give_up_scraps(&mut supply.spare, request.in_use);
        }
        self.grow(&mut supply, arena, request, 0)
    }

    /// Serves a request from the arena's waiting blocks, or from its other side.
    pub(super) fn reuse_own(
        &self,
        arena: &Arc<Arena<B>>,
        request: Request,
        is_short: bool,
    ) -> Result<Option<Block>, Error> {
        arena.poll_waiting()?;
        loop {
            let mut state = arena.state();
            let block = state.take(request, false).or_else(|| {
                let has_borrowed = state.borrow_from_other_side(request.in_use, false);
                has_borrowed.then(|| state.take(request, true))?
            });
            let needs_mark = state.needs_mark();
            drop(state);
            if block.is_some() || !arena.follow_oldest(is_short)? {
                if needs_mark {
                    arena.record();
                    self.offer(arena, arena.state());
                }
                return Ok(block);
            }
        }
    }

    /// Has other arenas give up finished pages, until the spare ones include a run of `bytes`.
    fn gather(&self, needy: &Arc<Arena<B>>, bytes: u64) {
        let (mut turns, mut fruitless) = (lock(&self.donors).len(), 0);
        while turns > 0
            && fruitless < FRUITLESS_DONORS
            && !self.supply().has_run(bytes, &self.rules)
        {
            turns -= 1;
            let Some(donor) = lock(&self.donors).pop_front() else { return };
            let Some(donor) = donor.upgrade() else { continue };
            // Our own mapped pages would only be unmapped and mapped again, at every pass of a loop.
            if self.rules.is_mapped && Arc::ptr_eq(&donor, needy) {
                lock(&self.donors).push_back(Arc::downgrade(&donor));
                continue;
            }
            // An error is for the donor's own calls to report.
            let _ = donor.poll(false);
            let (mut supply, mut state) = (self.supply(), donor.state());
            // If we asked afterwards, pages that finished in between would never be offered again.
            let holds_any_back = state.holds_any_back();
            // Once there are enough pieces to free, we look a little longer for a run, which costs less.
            let needs_pieces = supply.spare.free_bytes() < bytes;
            let has_run = state.give_up_run(&mut supply.spare, bytes);
            let has_pieces =
                !has_run && needs_pieces && state.give_up_pages(&mut supply.spare, u64::MAX) > 0;
            fruitless += usize::from(!has_pieces);
            state.is_donor = false;
            if holds_any_back || has_run || !needs_pieces {
                self.offer(&donor, state);
            }
        }
    }

    /// Serves a request from spare pages, or else from new ones. It may pass the budget by `leeway`.
    pub(super) fn grow(
        &self,
        supply: &mut Supply,
        arena: &Arena<B>,
        request: Request,
        leeway: u64,
    ) -> Result<Option<Block>, Error> {
        let (page, size) = (self.rules.page, request.in_use);
        let whole = size.next_multiple_of(page);
        let limit = self.rules.budget.checked_next_multiple_of(page).unwrap_or(u64::MAX);
        let mut has_grown = false;
        // Other threads of the stream may take a hole that we were extending, and then we go again.
        loop {
            let mut state = arena.state();
            if supply.has_run(whole, &self.rules) {
                supply.lend(&mut state, size, whole);
                has_grown = true;
            }
            if let Some(block) = state.take(request, has_grown) {
                return Ok(Some(block));
            }
            let (top, hole) = state.top(size);
            drop(state);
            let rest = size.saturating_sub(hole).max(1).next_multiple_of(page);
            let bytes = if supply.source.has_room_above(top, rest) { rest } else { whole };
            let excess =
                || (self.totals.held.get() + bytes).saturating_sub(limit.saturating_add(leeway));
            self.make_way(supply, bytes.max(excess()), arena)?;
            if excess() > 0 {
                return Ok(None);
            }
            let Some(pages) = supply.source.obtain(bytes, top, &self.backend, arena.stream())?
            else {
                return Ok(None);
            };
            self.totals.held.add(bytes);
            let mut state = arena.state();
            state.add(pages, size, true);
            if let Some(block) = state.take(request, true) {
                self.totals.misses.fetch_add(1, Relaxed);
                return Ok(Some(block));
            }
        }
    }

    /// Gives about `bytes` of the spare pages to the driver. A plain free needs some arena's stream.
    fn free_spare(&self, supply: &mut Supply, bytes: u64, arena: &Arena<B>) -> Result<(), Error> {
        let freed = |bytes: u64| self.totals.held.add(bytes.wrapping_neg());
        let Supply { source, spare } = supply;
        // SAFETY: pages become spare only when an arena gives them up, and it gives only finished ones.
        unsafe { source.free(spare, bytes, &self.backend, arena.stream(), freed) }
    }

    /// Like `free_spare`, for a miss. HIP frees nothing while a blocking stream captures, and those
    /// pages are then simply not to be had.
    pub(super) fn make_way(
        &self,
        supply: &mut Supply,
        bytes: u64,
        arena: &Arena<B>,
    ) -> Result<(), Error> {
        match self.free_spare(supply, bytes, arena) {
            Err(Error::Captured) => Ok(()),
            outcome => outcome,
        }
    }

    /// Frees an arena's finished pages until it caches at most `keep` bytes, and all spare ones. Gives
    /// how many bytes the driver got.
    pub(super) fn shrink(
        &self,
        supply: &mut Supply,
        arena: &Arc<Arena<B>>,
        keep: u64,
    ) -> Result<u64, Error> {
        let (before, mut state) = (self.totals.held.get(), arena.state());
        let excess = state.cached().saturating_sub(keep).next_multiple_of(self.rules.page);
        state.give_up_pages(&mut supply.spare, excess);
        let is_spent = state.is_closed && !state.is_graphs && state.bytes() == 0;
        drop(state);
        self.free_spare(supply, u64::MAX, arena)?;
        let mut arenas = lock(&self.arenas);
        if is_spent && arenas.by_address.remove(&Arc::as_ptr(arena).addr()).is_some() {
            let usage = &mut arena.state().usage;
            self.raise_peaks(usage.peak);
            usage.set(usage.now, 0, &self.totals);
            arenas.earlier_allocations += usage.allocations;
            self.rules.share_among(arenas.by_address.len());
        }
        Ok(before - self.totals.held.get())
    }

    /// Counts the arenas as they are at one moment.
    pub(super) fn stats(&self) -> MemoryStats {
        // All are locked at once, or memory that one frees and another then takes could count twice and
        // cause a refusal. Two such calls cannot deadlock, since each first locks `arenas`.
        let arenas = lock(&self.arenas);
        let states = Vec::from_iter(arenas.by_address.values().map(|arena| arena.state()));
        let (mut now, mut peak) = (Bytes::default(), Bytes::default());
        let mut allocations = arenas.earlier_allocations;
        for state in &states {
            now = now.plus(Bytes { in_use: state.bytes() - state.cached(), ..state.usage.now });
            peak = peak.max(state.usage.peak);
            allocations += state.usage.allocations;
        }
        let (held, misses) = (self.totals.held.get(), self.totals.misses.load(Relaxed));
        let peak = self.raise_peaks(peak.max(now));
        MemoryStats {
            requested: now.requested as usize,
            in_use: now.in_use as usize,
            cached: held.saturating_sub(now.in_use) as usize,
            peak_requested: peak.requested as usize,
            peak_in_use: peak.in_use as usize,
            peak_held: self.totals.held.raise_peak(held) as usize,
            hits: allocations.saturating_sub(misses),
            misses,
        }
    }

    fn raise_peaks(&self, seen: Bytes) -> Bytes {
        Bytes {
            requested: self.totals.requested.raise_peak(seen.requested),
            in_use: self.totals.in_use.raise_peak(seen.in_use),
        }
    }

    pub(super) fn reset_peak(&self) {
        let Totals { requested, in_use, held, .. } = &*self.totals;
        for arena in lock(&self.arenas).by_address.values() {
            let usage = &mut arena.state().usage;
            usage.peak = usage.now;
            usage.set(usage.now, 0, &self.totals);
        }
        for gauge in [requested, in_use, held] {
            gauge.reset_peak();
        }
    }
}

impl Supply {
    fn has_run(&self, bytes: u64, rules: &Rules) -> bool {
        self.spare.best_hole(bytes).is_some_and(|hole| rules.suits(hole.span, bytes))
    }

    /// Moves the spare run that best fits `bytes` to an arena, for a request of `size`.
    pub(super) fn lend<B: Backend>(&mut self, state: &mut State<B>, size: u64, bytes: u64) {
        if let Some(hole) = self.spare.best_hole(bytes).or_else(|| self.spare.holes(bytes).next()) {
            let pages = hole.span.ending_at(hole.span.start + bytes);
            self.spare.remove(hole, pages);
            state.add(pages, size, false);
        }
    }

    /// Whether this error means that the device runs nothing more, though its pages are still mapped.
    pub(super) fn ends_all_work(&self, error: &Error) -> bool {
        matches!(&self.source, Source::Mapped(addresses) if addresses.ends_all_work(error))
    }
}
