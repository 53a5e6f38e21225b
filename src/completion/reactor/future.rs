//! The future that a reactor resolves.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::inbox::Inbox;
use super::watch::{FutureState, Reply, Watch, drop_for_future};
use crate::completion::fence::Fence;
use crate::deferred::Key;
use crate::error::Error;
use crate::sync::{Mutex, lock};

/// The future from [`Reactor::wait`](crate::Reactor::wait). It borrows nothing.
///
/// # Cancel safety
/// Dropping it cancels the wait, not the work. The fence is dropped at once or by the reactor.
#[must_use = "dropping the future cancels the wait"]
pub struct Completion {
    state: Arc<Mutex<FutureState>>,
    inbox: Arc<Inbox>,
    /// `None` once the reactor is known to have forgotten the fence.
    key: Option<Key>,
}

impl Completion {
    pub(crate) fn new(inbox: &Arc<Inbox>, fence: impl Fence) -> Self {
        let state = Arc::new(Mutex::new(FutureState::default()));
        let watch = |()| inbox.submit(Watch::new(fence, Reply::Future(Arc::clone(&state))));
        let key = inbox.check().map(watch).ok();
        Self { state, inbox: Arc::clone(inbox), key }
    }
}

impl Future for Completion {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        this.inbox.check()?;
        let mut state = lock(&this.state);
        let Some(outcome) = state.outcome.clone() else {
            let old_waker = state.waker.replace(context.waker().clone());
            drop((state, old_waker));
            return Poll::Pending;
        };
        let resolved_fence = state.resolved_fence.take();
        drop(state);
        this.key = None;
        resolved_fence.into_iter().for_each(drop_for_future);
        Poll::Ready(outcome)
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        let Some(key) = self.key.filter(|_| self.inbox.check().is_ok()) else { return };
        let mut state = lock(&self.state);
        state.is_dropped = true;
        let (is_resolved, resolved_fence) = (state.outcome.is_some(), state.resolved_fence.take());
        drop(state);
        if !is_resolved {
            self.inbox.cancel(key);
        }
        resolved_fence.into_iter().for_each(drop_for_future);
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Completion").finish_non_exhaustive()
    }
}
