//! Freeing a stream's values from outside, when none of its own calls may come.
//!
//! A take or an `alloc` on any thread visits through a [`StreamKeeper`]. The cleanup thread, or the
//! drop of the timeline, sees the last values out through a [`LastValues`].
//!
//! A visitor cannot know what the stream's own thread is about to do. If that begins a capture while we
//! record on the stream, or run a destructor that frees memory there, the driver can crash. So a
//! visitor takes at once only the loans or blocks that it came for, whose drop is safe at any moment.
//! All else it leaves to the stream's own calls, and steps in only when those have not come for a while.

use std::any::{Any, TypeId};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::follower::Follower;
use super::stream_state::StreamState;
use crate::backend::Backend;
use crate::completion::fence::Effort;
use crate::deferred::{
    Cleanup, Disposable, Keeper, StreamPosition, ThreadRole, add_keeper, is_disposing,
};
use crate::error::Error;

/// Lets other threads reach a follower. The user may destroy a lent stream once its timeline has gone,
/// so a visitor holds this for as long as it uses the stream, and the timeline's drop waits for it.
pub(super) struct StreamKeeper<B: Backend>(Arc<Follower<B>>);

impl<B: Backend> StreamKeeper<B> {
    pub(super) fn enlist(follower: &Arc<Follower<B>>) -> Arc<Self> {
        let keeper = Arc::new(Self(Arc::clone(follower)));
        add_keeper(Arc::clone(&keeper) as _);
        keeper
    }
}

impl<B: Backend> Keeper for StreamKeeper<B> {
    fn queue(&self) -> Option<usize> {
        (!self.0.state.kept.is_empty()).then(|| Arc::as_ptr(&self.0.state).addr())
    }

    fn take_finished(&self, wanted: TypeId, behind_capture: &mut usize) -> Vec<Box<dyn Send>> {
        let (follower, state @ StreamState { progress, kept, .. }) = (&*self.0, &*self.0.state);
        // The stream's own calls report its errors. To a visitor they only mean that nothing comes.
        let outcome = progress.release_finished_events();
        let is_clear = matches!(follower.is_clear_of_captures(), Ok(true));
        // The thread that works on the stream is not about to begin a capture, since it is here.
        let is_own_thread = kept.was_fed_here();
        let may_touch = is_clear && (is_own_thread || !state.has_captured_lately());
        let covered = progress.covered();
        let is_record_due = || {
            is_own_thread
                || state.a_while_ago().issued > covered
                || kept.count(|number, kind| kind == wanted && number > covered) > 0
        };
        if may_touch && ThreadRole::may_record() && kept.newest() > covered && is_record_due() {
            let _ = outcome.and_then(|()| follower.prove_or_flush());
        }
        let left_lying = if is_own_thread { u64::MAX } else { state.a_while_ago().passed };
        let choose = |number, kind| kind == wanted || (may_touch && number <= left_lying);
        let finished = kept.take_chosen(progress.passed(), choose);
        if is_own_thread && !is_clear {
            *behind_capture += kept.count(|number, kind| kind != wanted || number > covered);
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
            // Our own threads leave a finished value for a while, in case its stream is about to begin a capture.
            // One that another's destructor drops skips that, since its owner has already waited.
            let passed = match ThreadRole::is_service_thread() && !is_disposing() {
                true => self.follower.state.a_while_ago().passed,
                false => progress.passed(),
            };
            if passed < oldest {
                // Note all that has finished now, so that those values share one delay.
                let _ = progress.release_finished_events();
                return Ok(false);
            }
            let finished = Disposable::new(kept.take_through(passed));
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
        // A drop inside a destructor must not wait for destructors, since it may be one of them.
        let undropped =
            self.undropped.as_mut().filter(|_| ThreadRole::current() == ThreadRole::Caller);
        let has_dropped_all = undropped.is_none_or(|count| Arc::get_mut(count).is_some());
        Ok(self.free(Effort::Wait)? && has_dropped_all)
    }

    /// Gives up the values. We must still wait until no visitor is using the stream.
    fn leak_failing_part(&mut self) -> bool {
        (self.newest, self.undropped) = (None, None);
        true
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        self.panic.map_or(Ok(()), |panic| resume_unwind(panic))
    }
}
