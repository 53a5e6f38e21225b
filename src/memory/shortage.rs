//! A miss that has found no room, at the budget or on a full device.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use super::arena::Arena;
use super::fit::Block;
use super::pending::Serial;
use super::state::Request;
use super::store::Store;
use crate::backend::Backend;
use crate::deferred::{ThreadRole, collect_finished, is_anything_kept};
use crate::error::Error;
use crate::sync::Pace;

/// How often we wait for all that is pending. Busy streams always have something pending, so without a
/// limit a request that live blocks leave no room for would wait for ever.
const MOST_WAITS: usize = 64;
/// A block counts as in use while a timeline or a graph keeps it. Those let go a moment after their work
/// has ended, and we cannot tell what a timeline's values hold. So they get this long, and no longer.
const TIME_FOR_KEEPERS: Duration = Duration::from_millis(100);
/// A drop in a callback or a capture gets no event, and its pages are then finished only once their stream
/// is idle. A stream that replays graphs may never be, so it gets this long.
const TIME_FOR_IDLE_STREAMS: Duration = Duration::from_secs(1);

/// Where room for a request would have to come from.
enum Room {
    /// From memory that no allocation holds.
    Cached,
    /// Also from blocks that are in use.
    InUse,
    /// It is larger than the budget or the device.
    Nowhere,
}

enum Outcome {
    Served(Block),
    NotYet,
    Refused,
}

/// Whether a try that fails is followed by another.
#[derive(Clone, Copy, PartialEq)]
enum Retry {
    Yes,
    IfAnyIsPending { awaits_idle_streams: bool },
    No,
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
        loop {
            // This is judged first, since a keeper may let go at any moment.
            let has_graphs = |it: &Arc<Arena<B>>| {
                let state = it.state();
                state.is_graphs || state.in_graphs > 0
            };
            let awaits_keepers = (may_wait && pace.waited() < TIME_FOR_KEEPERS)
                && (is_anything_kept() || self.arenas().iter().any(has_graphs));
            collect_finished(handle);
            match self.room_for(request.in_use) {
                Room::Cached => {}
                Room::InUse if awaits_keepers => {
                    pace.pause();
                    continue;
                }
                Room::InUse | Room::Nowhere => return Ok(None),
            }
            if let Some(block) = self.reuse_own(arena, request, true)? {
                return Ok(Some(block));
            }
            arena.record();
            let arenas = self.arenas();
            let awaits_idle_streams = pace.waited() < TIME_FOR_IDLE_STREAMS;
            let is_pending = |(it, serial): &(Arc<Arena<B>>, Serial)| {
                it.state().is_worth_waiting_for(*serial, awaits_idle_streams)
            };
            awaited.retain(is_pending);
            if awaited.is_empty() {
                let so_far =
                    |it: &Arc<Arena<B>>| (Arc::clone(it), it.state().pending.take_serial());
                awaited.extend(arenas.iter().map(so_far).filter(is_pending));
                waits += usize::from(!awaited.is_empty());
            }
            let polled = arenas.iter().map(|it| it.poll(false)).fold(Ok(()), Result::and);
            let retry = match () {
                () if !may_wait || waits > MOST_WAITS || polled.is_err() => Retry::No,
                () if awaits_keepers => Retry::Yes,
                () => Retry::IfAnyIsPending { awaits_idle_streams },
            };
            match self.use_every_page(arena, request, retry)? {
                Outcome::Served(block) => return Ok(Some(block)),
                Outcome::Refused => return polled.map(|()| None),
                Outcome::NotYet => pace.pause(),
            }
        }
    }

    fn room_for(&self, size: u64) -> Room {
        // No page comes or goes under this lock, so the two counts agree.
        let _supply = self.supply();
        let (stats, available) = (self.stats(), self.backend.available_memory(self.kind));
        let held = (stats.in_use + stats.cached) as u64;
        let most = available.map_or(u64::MAX, |bytes| bytes as u64 + held).min(self.rules.budget);
        match most.checked_sub(size) {
            None => Room::Nowhere,
            Some(rest) if rest < stats.in_use as u64 => Room::InUse,
            Some(_) => Room::Cached,
        }
    }

    /// Takes the finished pages of every arena, ours included, and tries again.
    fn use_every_page(
        &self,
        arena: &Arena<B>,
        request: Request,
        retry: Retry,
    ) -> Result<Outcome, Error> {
        // These outlive the lock, since one may be the last owner of its stream.
        let arenas;
        let mut supply = self.supply();
        arenas = self.arenas();
        let (size, mut stranded, mut is_last) = (request.in_use, 0, retry != Retry::Yes);
        for other in &arenas {
            let mut state = other.state();
            // If we asked afterwards, pages that finished in between would be neither taken nor awaited.
            if let Retry::IfAnyIsPending { awaits_idle_streams } = retry {
                is_last &= !state.is_worth_waiting_for(Serial::MAX, awaits_idle_streams);
            }
            state.give_up_pages(&mut supply.spare, u64::MAX);
            stranded += state.stranded();
        }
        if let Some(block) = self.grow(&mut supply, arena, request, 0)? {
            return Ok(Outcome::Served(block));
        }
        // Splitting a hole that does not suit can pin down a plain allocation, so there we wait first.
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
        let block = self.grow(&mut supply, arena, request, stranded)?;
        Ok(block.map_or(Outcome::Refused, Outcome::Served))
    }
}
