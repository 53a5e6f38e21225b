//! A miss that has found no room, at the budget or on a full device.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use super::arena::{Arena, Request};
use super::fit::Block;
use super::store::Store;
use crate::backend::Backend;
use crate::deferred::{ThreadRole, collect_finished, is_anything_kept};
use crate::error::Error;
use crate::sync::Pace;

/// How often we wait for all that is pending. Busy streams always have something pending, so without a
/// limit a request that live blocks leave no room for would wait for ever.
const MOST_WAITS: usize = 64;
/// A kept value of any type may hold a block, and those whose work has ended come back within this.
const TIME_FOR_KEPT_VALUES: Duration = Duration::from_millis(50);

/// The wait for the blocks that timelines keep, which count as in use until they are dropped.
struct KeptValues {
    handle: TypeId,
    /// How many handles were kept at the last look, and how many more changes to that we wait out.
    seen: Option<(usize, usize)>,
}

impl KeptValues {
    /// Drops the finished ones, and gives whether more are worth waiting for.
    fn collect(&mut self, waited: Duration) -> bool {
        let coming = collect_finished(self.handle).coming;
        let (before, changes) = self.seen.unwrap_or((coming, coming + MOST_WAITS));
        let changes = changes.saturating_sub(before.abs_diff(coming));
        self.seen = Some((coming, changes));
        (coming > 0 && changes > 0) || (waited < TIME_FOR_KEPT_VALUES && is_anything_kept())
    }
}

impl<B: Backend> Store<B> {
    /// Does all that can make room, and waits if it must. `handle` is the type of the allocations.
    #[cold]
    pub(super) fn make_room(
        &self,
        arena: &Arc<Arena<B>>,
        request: Request,
        handle: TypeId,
    ) -> Result<Option<Block>, Error> {
        // In a callback, the work that we would wait for may need this very thread.
        let may_wait = ThreadRole::current() == ThreadRole::Caller;
        let (mut waits, mut awaited, mut pace) = (0, Vec::new(), Pace::new());
        let mut kept = KeptValues { handle, seen: None };
        loop {
            let awaits_kept = kept.collect(pace.waited()) && may_wait;
            match self.room_for(request.in_use) {
                Room::AmongCached => {}
                Room::AmongUsed if awaits_kept => {
                    pace.pause();
                    continue;
                }
                Room::AmongUsed | Room::Nowhere => return Ok(None),
            }
            if let Some(block) = self.reuse_own(arena, request, true)? {
                return Ok(Some(block));
            }
            arena.mark_pages();
            let arenas = self.arenas();
            let is_pending = |(it, through): &(Arc<Arena<B>>, u64)| it.state().is_pending(*through);
            awaited.retain(is_pending);
            if awaited.is_empty() {
                let through_now = |it: &Arc<Arena<B>>| (Arc::clone(it), it.state().next_serial);
                awaited.extend(arenas.iter().map(through_now).filter(is_pending));
                waits += usize::from(!awaited.is_empty());
            }
            let polled = arenas.iter().map(|it| it.poll(false)).fold(Ok(()), Result::and);
            let is_last_try = !may_wait || waits > MOST_WAITS || polled.is_err();
            match self.use_every_page(
                arena,
                request,
                awaited.is_empty() && !awaits_kept,
                is_last_try,
            )? {
                Outcome::Served(block) => return Ok(Some(block)),
                Outcome::Refused => return polled.map(|()| None),
                Outcome::NotYet => pace.pause(),
            }
        }
    }

    /// Where room for that many bytes would have to come from.
    fn room_for(&self, size: u64) -> Room {
        // No page comes or goes under this lock, so the two counts agree.
        let _supply = self.supply();
        let (stats, available) = (self.stats(), self.backend.available_memory(self.kind));
        let held = (stats.in_use + stats.cached) as u64;
        let most = available.map_or(u64::MAX, |bytes| bytes as u64 + held).min(self.budget);
        match most.checked_sub(size) {
            None => Room::Nowhere,
            Some(rest) if rest < stats.in_use as u64 => Room::AmongUsed,
            Some(_) => Room::AmongCached,
        }
    }

    /// Takes the finished pages of every arena, ours included, and tries again.
    fn use_every_page(
        &self,
        arena: &Arena<B>,
        request: Request,
        may_be_last: bool,
        is_last: bool,
    ) -> Result<Outcome, Error> {
        // These outlive the lock, since one may be the last owner of its stream.
        let arenas;
        let mut supply = self.supply();
        arenas = self.arenas();
        let (size, mut stranded, mut is_pending) = (request.in_use, 0, false);
        for other in &arenas {
            let mut state = other.state();
            // Judged first, since a mark may pass at any moment.
            is_pending |= state.is_pending(u64::MAX) || state.awaits_only_a_look();
            state.give_up_pages(&mut supply.spare, None, u64::MAX);
            stranded += state.stranded();
        }
        if let Some(block) = self.grow(&mut supply, arena, request, 0)? {
            return Ok(Outcome::Served(block));
        }
        // Mapped pages lose nothing by this, so they do it sooner than wait.
        let is_last = is_last || (may_be_last && !is_pending);
        if is_last || self.rules.is_mapped {
            let mut state = arena.state();
            if !state.borrow_from_other_side(size, true) {
                supply.lend(&mut state, size, size.next_multiple_of(self.rules.page));
            }
            if let Some(block) = state.take(request, true) {
                return Ok(Outcome::Served(block));
            }
        }
        // Plain allocations may have left the device in pieces, which only freeing them all can join.
        self.make_way(&mut supply, u64::MAX, arena)?;
        if !is_last {
            return Ok(Outcome::NotYet);
        }
        Ok(self
            .grow(&mut supply, arena, request, stranded)?
            .map_or(Outcome::Refused, Outcome::Served))
    }
}

enum Room {
    AmongCached,
    AmongUsed,
    Nowhere,
}

enum Outcome {
    Served(Block),
    NotYet,
    Refused,
}
