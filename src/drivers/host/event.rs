//! A two-state event. As on real hardware, a reset that comes too early strands its waiters.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Call, fault};
use crate::Error;
use crate::sync::lock;

#[derive(Clone, Copy)]
pub(super) enum EventState {
    Clear,
    /// With the time, on a timing event.
    Set(Option<Instant>),
    Faulted,
}

impl EventState {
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

struct Guarded {
    state: EventState,
    /// Spares a signal the system call when nobody sleeps.
    sleepers: u32,
}

struct Shared {
    guarded: Mutex<Guarded>,
    signalled: Condvar,
    timing: bool,
}

#[allow(unnameable_types, reason = "opaque; generic code names it through `Backend`")]
pub struct HostEvent(Arc<Shared>);

impl HostEvent {
    pub(super) fn new(timing: bool) -> Self {
        let guarded = Mutex::new(Guarded { state: EventState::Clear, sleepers: 0 });
        Self(Arc::new(Shared { guarded, signalled: Condvar::new(), timing }))
    }

    pub(super) fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn state(&self) -> EventState {
        lock(&self.0.guarded).state
    }

    pub(super) fn reset(&self) {
        lock(&self.0.guarded).state = EventState::Clear;
    }

    pub(super) fn fire(&self, faulted: bool) {
        let mut guarded = lock(&self.0.guarded);
        guarded.state = if faulted {
            EventState::Faulted
        } else {
            EventState::Set(self.0.timing.then(Instant::now))
        };
        if guarded.sleepers > 0 {
            self.0.signalled.notify_all();
        }
    }

    /// Sleeps until the event is signalled or the time is up.
    pub(super) fn sleep(&self, timeout: Option<Duration>) -> EventState {
        let mut guarded = lock(&self.0.guarded);
        guarded.sleepers += 1;
        let is_clear = |guarded: &mut Guarded| matches!(guarded.state, EventState::Clear);
        let signalled = &self.0.signalled;
        let mut guarded = match timeout {
            None => signalled.wait_while(guarded, is_clear).unwrap_or_else(PoisonError::into_inner),
            Some(timeout) => {
                let woken = signalled.wait_timeout_while(guarded, timeout, is_clear);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
        };
        guarded.sleepers -= 1;
        guarded.state
    }
}
