//! A two-state event. As on real hardware, a reset that comes too early strands its waiters.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Call, fault};
use crate::Error;
use crate::sync::lock;

#[derive(Clone, Copy)]
pub(super) enum Signal {
    Clear,
    /// With the time, on a timing event.
    Set(Option<Instant>),
    Faulted,
}

impl Signal {
    pub(super) fn is_complete(self, call: Call) -> Result<bool, Error> {
        match self {
            Self::Clear => Ok(false),
            Self::Set(_) => Ok(true),
            Self::Faulted => Err(fault(call)),
        }
    }

    pub(super) fn time(self) -> Option<Instant> {
        if let Self::Set(time) = self { time } else { None }
    }
}

struct State {
    signal: Signal,
    /// Spares a signal the system call when nobody sleeps.
    sleepers: u32,
}

struct Shared {
    state: Mutex<State>,
    signalled: Condvar,
    timing: bool,
}

pub struct HostEvent(Arc<Shared>);

impl HostEvent {
    pub(super) fn new(timing: bool) -> Self {
        let state = Mutex::new(State { signal: Signal::Clear, sleepers: 0 });
        Self(Arc::new(Shared { state, signalled: Condvar::new(), timing }))
    }

    pub(super) fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn signal(&self) -> Signal {
        lock(&self.0.state).signal
    }

    pub(super) fn reset(&self) {
        lock(&self.0.state).signal = Signal::Clear;
    }

    pub(super) fn fire(&self, faulted: bool) {
        let mut state = lock(&self.0.state);
        state.signal =
            if faulted { Signal::Faulted } else { Signal::Set(self.0.timing.then(Instant::now)) };
        if state.sleepers > 0 {
            self.0.signalled.notify_all();
        }
    }

    /// Sleeps until the event is signalled or the time is up.
    pub(super) fn sleep(&self, timeout: Option<Duration>) -> Signal {
        let mut state = lock(&self.0.state);
        state.sleepers += 1;
        let is_clear = |state: &mut State| matches!(state.signal, Signal::Clear);
        let signalled = &self.0.signalled;
        let mut state = match timeout {
            None => signalled.wait_while(state, is_clear).unwrap_or_else(PoisonError::into_inner),
            Some(timeout) => {
                let woken = signalled.wait_timeout_while(state, timeout, is_clear);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
        };
        state.sleepers -= 1;
        state.signal
    }
}
