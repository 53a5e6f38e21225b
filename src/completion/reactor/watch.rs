//! A fence in a reactor's care, and whom to tell when it resolves.

use std::sync::Arc;
use std::task::Waker;

use crate::completion::fence::{Effort, Fence, Private, check, disposable};
use crate::deferred::{Disposable, StreamPosition, ThreadRole, catch_panic};
use crate::error::Error;
use crate::sync::{Mutex, lock};

pub(super) type Callback = Box<dyn FnOnce(Result<(), Error>) + Send>;

pub(super) type WatchedFence = Disposable<Box<dyn Fence>>;

/// Drops a fence for a future, so that it is gone by the time that the future resolves or is dropped.
/// This may be an executor's thread, on which a teardown would delay other futures too.
pub(super) fn drop_for_future(fence: WatchedFence) {
    ThreadRole::NoTeardown.run(|| fence.dispose_here());
}

pub(super) enum Reply {
    Future(Arc<Mutex<FutureState>>),
    Callback(Callback),
}

#[derive(Default)]
pub(super) struct FutureState {
    pub(super) outcome: Option<Result<(), Error>>,
    pub(super) waker: Option<Waker>,
    /// A resolved fence that is too slow for the reactor to drop. The future does that.
    pub(super) resolved_fence: Option<WatchedFence>,
    /// The future is gone, so it can drop nothing.
    pub(super) is_dropped: bool,
}

pub(super) struct Watch {
    pub(super) position: Option<StreamPosition>,
    pub(super) fence: WatchedFence,
    pub(super) reply: Reply,
    /// Why the fence could not be recorded. It is then the outcome.
    failure: Option<Box<Error>>,
}

impl Watch {
    /// Runs on the caller's thread, which is the only one that may record a lazy mark.
    pub(super) fn new(fence: impl Fence, reply: Reply) -> Self {
        let failure = fence.record_for_hand_over(Private).err().map(Box::new);
        let position = fence.stream_position(Private).filter(|_| failure.is_none());
        Self { position, fence: disposable(Box::new(fence) as Box<dyn Fence>), reply, failure }
    }

    pub(super) fn ask(&self) -> Result<bool, Error> {
        match &self.failure {
            Some(error) => Err(Error::clone(error)),
            None => catch_panic(|| check(&**self.fence, Effort::AskEvent))
                .unwrap_or_else(|| Err(Error::backend_panicked())),
        }
    }

    /// Lets go of the fence, through `discard` unless the future should, and then replies.
    pub(super) fn resolve(self, outcome: Result<(), Error>, discard: impl FnOnce(WatchedFence)) {
        let mut fence = Some(self.fence);
        if let Reply::Future(state) = &self.reply
            && fence.as_ref().is_some_and(|fence| fence.drops_user_values(Private))
        {
            let mut state = lock(state);
            if !state.is_dropped {
                state.resolved_fence = fence.take();
            }
        }
        if let Some(fence) = fence {
            catch_panic(|| discard(fence));
        }
        catch_panic(|| match self.reply {
            Reply::Callback(callback) => callback(outcome),
            Reply::Future(state) => {
                let mut state = lock(&state);
                state.outcome = Some(outcome);
                let waker = state.waker.take();
                drop(state);
                if let Some(waker) = waker {
                    waker.wake();
                }
            }
        });
    }
}
