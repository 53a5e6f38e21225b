//! Freeing a stream's values from outside, when none of its own calls may come.
//!
//! A take or an `alloc` on any thread visits through a [`StreamKeeper`]. The cleanup thread, or the
//! drop of the timeline, sees the last values out through a [`LastValues`].

use std::any::{Any, TypeId};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::follower::Follower;
use super::stream_state::StreamState;
use crate::backend::Backend;
use crate::completion::fence::Effort;
use crate::deferred::{
    Cleanup, Disposable, Keeper, Remaining, StreamPosition, ThreadRole, every_keeper,
};
use crate::error::Error;

/// Lets other threads reach a follower. A visitor holds the `Arc` of this for as long as it uses the
/// stream, so whoever can unwrap that knows that a lent stream is safe to destroy.
pub(super) struct StreamKeeper<B: Backend>(Arc<Follower<B>>);

impl<B: Backend> StreamKeeper<B> {
    pub(super) fn enlist(follower: &Arc<Follower<B>>) -> Arc<Self> {
        let keeper = Arc::new(Self(Arc::clone(follower)));
        every_keeper().add(Arc::clone(&keeper) as _);
        keeper
    }
}

impl<B: Backend> Keeper for StreamKeeper<B> {
    fn keeps_any(&self) -> bool {
        self.0.state.kept.oldest() < u64::MAX
    }

    fn take_finished(&self, wanted: TypeId, remaining: &mut Remaining) -> Vec<Box<dyn Send>> {
        if !self.keeps_any() {
            return Vec::new();
        }
        let (follower, StreamState { progress, kept, .. }) = (&*self.0, &*self.0.state);
        let is_clear = matches!(follower.is_clear_of_captures(), Ok(true));
        let may_touch = is_clear && (kept.was_fed_here() || !follower.state.has_captured_lately());
        // The stream's own calls report its errors. To a visitor they only mean that nothing comes.
        let mut outcome = progress.release_finished_events();
        if may_touch && kept.newest() > progress.covered() {
            outcome = outcome.and_then(|()| follower.prove_or_flush());
        }
        let finished = kept.take_through(progress.passed(), (!may_touch).then_some(wanted));
        if outcome.is_ok() {
            let (recorded, unrecorded) = kept.count_around(progress.covered(), wanted);
            remaining.coming += recorded;
            *if is_clear { &mut remaining.coming } else { &mut remaining.behind_capture } +=
                unrecorded;
        }
        finished
    }
}

/// Watches over a stream's values until those up to `newest` are freed.
pub(super) struct LastValues<B: Backend> {
    pub(super) follower: Arc<Follower<B>>,
    /// `None` if there are none, or they have been given up.
    pub(super) newest: Option<u64>,
    /// Stays in the list of keepers until then, if the timeline is not there to do that.
    pub(super) keeper: Option<Arc<StreamKeeper<B>>>,
    /// The timeline's count of values. Another timeline's call may be running their destructors.
    pub(super) undropped: Option<Arc<()>>,
    /// A destructor's panic, which must not cost the later values their turn.
    pub(super) panic: Option<Box<dyn Any + Send>>,
}

impl<B: Backend> LastValues<B> {
    /// Goes from the oldest value on, so that a stuck or faulted stream holds only those behind it.
    fn free(&mut self, effort: Effort) -> Result<bool, Error> {
        let StreamState { progress, kept, .. } = &*self.follower.state;
        loop {
            let oldest = kept.oldest();
            if self.newest.is_none_or(|newest| oldest > newest) {
                self.keeper = self.keeper.take().and_then(|keeper| Arc::try_unwrap(keeper).err());
                return Ok(self.keeper.is_none());
            }
            if !self.follower.check(oldest, effort)? {
                return Ok(false);
            }
            if !self.follower.is_clear_of_captures()? {
                // The capture may be this very thread's, so waiting for its end could hang.
                return if effort == Effort::Wait { Err(Error::Captured) } else { Ok(false) };
            }
            let finished = Disposable::new(kept.take_through(progress.passed(), None));
            let panic = catch_unwind(AssertUnwindSafe(|| finished.dispose_here())).err();
            self.panic = self.panic.take().or(panic);
        }
    }
}

impl<B: Backend> Cleanup for LastValues<B> {
    fn position(&self) -> Option<StreamPosition> {
        self.newest.map(|newest| self.follower.progress().position(newest))
    }

    fn must_finish_here(&self) -> bool {
        self.follower.borrows_handles && !ThreadRole::is_service_thread()
    }

    fn poll(&mut self) -> Result<bool, Error> {
        self.free(Effort::AskStream)
    }

    fn wait(&mut self) -> Result<bool, Error> {
        // In any other role, this very thread may be the one that is dropping them.
        let undropped =
            self.undropped.as_mut().filter(|_| ThreadRole::current() == ThreadRole::Caller);
        let has_dropped_all = undropped.is_none_or(|count| Arc::get_mut(count).is_some());
        Ok(self.free(Effort::Wait)? && has_dropped_all)
    }

    /// The values are lost, but a visitor must still be seen out.
    fn leak_failing_part(&mut self) -> bool {
        (self.newest, self.undropped) = (None, None);
        true
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        self.panic.map_or(Ok(()), |panic| resume_unwind(panic))
    }
}
