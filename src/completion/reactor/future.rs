use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use super::Address;
use crate::Error;
use crate::deferred::Key;
use crate::sync::lock;

#[derive(Default)]
struct State {
    outcome: Option<Result<(), Error>>,
    waker: Option<Waker>,
}

/// The future from [`Reactor::wait`](crate::Reactor::wait). It borrows nothing.
///
/// Dropping it cancels the wait, not the work, and has the reactor drop the fence.
#[must_use = "dropping the future cancels the wait"]
pub struct Completion {
    state: Arc<Mutex<State>>,
    reactor: Address,
    /// `None` once the reactor is known to have forgotten the fence.
    key: Option<Key>,
}

impl Completion {
    /// `watch` is given the callback that resolves the future.
    pub(super) fn new(
        reactor: Address,
        watch: impl FnOnce(Box<dyn FnOnce(Result<(), Error>) + Send>) -> Result<Key, Error>,
    ) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let theirs = Arc::clone(&state);
        let key = watch(Box::new(move |outcome| resolve(&theirs, outcome)));
        let key = key.map_err(|error| resolve(&state, Err(error))).ok();
        Self { state, reactor, key }
    }
}

fn resolve(state: &Mutex<State>, outcome: Result<(), Error>) {
    let mut state = lock(state);
    state.outcome = Some(outcome);
    let waker = state.waker.take();
    drop(state);
    if let Some(waker) = waker {
        waker.wake();
    }
}

impl Future for Completion {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        this.reactor.check()?;
        let mut state = lock(&this.state);
        if let Some(outcome) = state.outcome.clone() {
            this.key = None;
            return Poll::Ready(outcome);
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.reactor.cancel(key);
        }
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Completion").finish_non_exhaustive()
    }
}
