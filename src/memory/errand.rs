//! Giving pages back once their work has finished, for calls that must not wait for that.
//!
//! An arena has at most one errand, and later requests are merged into it. So a program that trims in
//! a loop beside a stuck stream piles up nothing.

use std::sync::Arc;
use std::time::Duration;

use super::arena::Arena;
use super::state::Errand;
use super::store::Store;
use crate::backend::Backend;
use crate::deferred::{Cleanup, ThreadRole, finish_or_defer};
use crate::error::Error;
use crate::sync::Pace;

/// A drop just before a trim has an event that even an idle stream takes a moment to reach.
const TIME_FOR_EVENTS: Duration = Duration::from_millis(10);

/// Every errand polls what is pending, and frees what the arena has above its limit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Poll,
    /// It also frees the pages that finish meanwhile.
    Trim,
    /// It also asks the streams that a drop could not record on.
    FinishDrop,
}

impl<B: Backend> Store<B> {
    /// Frees what these arenas can give up now, and leaves the rest to errands. Gives the bytes freed.
    pub(super) fn trim(self: &Arc<Self>, arenas: &[Arc<Arena<B>>]) -> u64 {
        let may_wait = ThreadRole::current() == ThreadRole::Caller;
        let limit = if may_wait { TIME_FOR_EVENTS } else { Duration::ZERO };
        let (mut freed, mut pace) = (0, Pace::new());
        for arena in arenas {
            let so_far = arena.state().pending.take_serial();
            let (outcome, is_pending) = loop {
                let outcome = arena.poll(false);
                let is_pending = arena.state().is_pending(so_far);
                if outcome.is_err() || !is_pending || !pace.pause_within(limit) {
                    break (outcome, is_pending);
                }
            };
            if outcome.is_err_and(|error| self.supply().ends_all_work(&error)) {
                arena.abandon_work();
            }
            // Pages that the driver fails to free stay cached, for the next trim.
            freed += self.shrink(&mut self.supply(), arena, 0).unwrap_or(0);
            if is_pending {
                self.start_errand(arena, Purpose::Trim);
            }
        }
        freed
    }

    /// Frees an arena that nothing will allocate from again, as soon as its work allows.
    pub(super) fn close(self: &Arc<Self>, arena: &Arc<Arena<B>>) {
        let mut state = arena.state();
        (state.is_closed, state.most_cached) = (true, 0);
        self.offer(arena, state);
        self.start_errand(arena, Purpose::FinishDrop);
    }

    /// It never waits, unless this is an arena's end in a context that was lent with no owner.
    pub(super) fn start_errand(self: &Arc<Self>, arena: &Arc<Arena<B>>, purpose: Purpose) {
        let mut state = arena.state();
        let (earlier, now) = (state.errand, state.pending.take_serial());
        state.errand = Some(Errand {
            ends_at: now,
            trims_until: (purpose == Purpose::Trim)
                .then_some(now)
                .or(earlier.and_then(|it| it.trims_until)),
            may_ask_streams: purpose == Purpose::FinishDrop
                || earlier.is_some_and(|it| it.may_ask_streams),
        });
        let must_finish_here =
            self.backend.borrows_context() && state.is_closed && !ThreadRole::is_service_thread();
        drop(state);
        if earlier.is_none() || must_finish_here {
            let (store, arena) = (Arc::clone(self), Arc::clone(arena));
            let runner = Runner { store, arena, must_finish_here, has_finished: false };
            // A plain free may wait for the whole device, so that is left to the cleanup thread.
            let is_quick = self.rules.is_mapped || must_finish_here;
            let role = if is_quick { ThreadRole::NoWaiting } else { ThreadRole::NoTeardown };
            // A drop has nobody to tell.
            let _ = role.run(|| finish_or_defer(self.origin, runner));
        }
    }
}

struct Runner<B: Backend> {
    store: Arc<Store<B>>,
    arena: Arc<Arena<B>>,
    must_finish_here: bool,
    has_finished: bool,
}

impl<B: Backend> Cleanup for Runner<B> {
    fn must_finish_here(&self) -> bool {
        self.must_finish_here
    }

    fn poll(&mut self) -> Result<bool, Error> {
        let (store, arena) = (&self.store, &self.arena);
        let Some(errand) = arena.state().errand else {
            self.has_finished = true;
            return Ok(true);
        };
        let polled = arena.poll(errand.may_ask_streams);
        let mut is_behind_capture = matches!(polled, Err(Error::Captured));
        if let (Err(error), false) = (polled, is_behind_capture) {
            match store.try_supply().map(|supply| supply.ends_all_work(&error)) {
                Some(true) => arena.abandon_work(),
                Some(false) => return Err(error),
                None => return Ok(false),
            }
        }
        let state = arena.state();
        // A mark with no event passes only when somebody finds its stream idle, and only this errand will ask.
        // So keep going until then, even after a capture or for a graph's arena, which no miss waits for.
        let is_unanswered = errand.may_ask_streams
            && state.pending.marks_before(errand.ends_at).any(|mark| !mark.has_event());
        let is_pending = is_unanswered || state.is_pending(errand.ends_at);
        let is_trim_over = errand.trims_until.is_some_and(|it| !state.is_pending(it));
        let keep = if errand.trims_until.is_some() { 0 } else { state.most_cached };
        drop(state);
        if keep < u64::MAX {
            let Some(mut supply) = store.try_supply() else { return Ok(false) };
            match store.shrink(&mut supply, arena, keep) {
                // HIP frees nothing while a blocking stream captures.
                Err(Error::Captured) => is_behind_capture = true,
                outcome => _ = outcome?,
            }
        }
        let mut state = arena.state();
        state.is_behind_capture = is_behind_capture;
        self.has_finished = !is_pending && !is_behind_capture && state.errand == Some(errand);
        if self.has_finished {
            state.errand = None;
        } else if let Some(now) =
            state.errand.as_mut().filter(|_| is_trim_over && !is_behind_capture)
        {
            // The trim is over, so let the arena cache again. New drops can keep this errand alive for ever,
            // and it would go on freeing every page.
            now.trims_until.take_if(|until| Some(*until) == errand.trims_until);
        }
        Ok(self.has_finished)
    }

    fn wait(&mut self) -> Result<bool, Error> {
        match self.poll()? {
            // It may be this thread's capture, so the cleanup thread must take over.
            false if self.arena.state().is_behind_capture => Err(Error::Captured),
            is_done => Ok(is_done),
        }
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        Ok(())
    }
}

impl<B: Backend> Drop for Runner<B> {
    /// After repeated errors the errand is given up, and its pages stay cached.
    fn drop(&mut self) {
        if !self.has_finished {
            self.arena.state().errand = None;
        }
    }
}
