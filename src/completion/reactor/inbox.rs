//! What a reactor's thread shares with its callers, and the handshake by which it sleeps.
//!
//! A cancellation takes its own watch back if the thread has not collected it yet. So a storm of
//! them costs the thread nothing, and memory stays in proportion to the futures that are alive.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::watch::{Watch, drop_for_future};
use crate::deferred::Key;
use crate::error::Error;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicBool, AtomicU64, Condvar, Mutex, MutexGuard, Origin, lock, sleep_on};

/// A [`Reactor`](crate::Reactor)'s counts. While other threads use it they are estimates.
///
/// ```
/// # use gpu_event_pool::{FnFence, Reactor};
/// let reactor = Reactor::new()?;
/// let _future = reactor.wait(FnFence::new(|| Ok(false)));
/// assert_eq!((reactor.stats().pending, reactor.stats().resolved), (1, 0));
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReactorStats {
    /// Fences that it is watching now.
    pub pending: usize,
    /// Fences that have completed or failed so far.
    pub resolved: usize,
    /// How many of those failed.
    pub failed: usize,
    /// Futures dropped before they resolved.
    pub cancelled: usize,
}

/// What has come since the thread last looked.
#[derive(Default)]
pub(super) struct Mail {
    /// By serial.
    pub(super) arrivals: BTreeMap<u64, Watch>,
    /// Watches that the thread had already collected.
    pub(super) cancellations: Vec<Key>,
    /// The last `Reactor` is gone. It is reported once.
    pub(super) is_closed: bool,
}

#[derive(Default)]
struct State {
    mail: Mail,
    /// Spares a sender the system call while the thread is awake.
    is_asleep: bool,
}

pub(crate) struct Inbox {
    state: Mutex<State>,
    wake: Condvar,
    /// Written under the lock. It only lets the spinning thread leave the lock alone.
    has_mail: CachePadded<AtomicBool>,
    /// Written under the lock. The next watch's serial.
    submitted: AtomicU64,
    cancelled: AtomicU64,
    resolved: CachePadded<AtomicU64>,
    failed: AtomicU64,
    origin: Origin,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self {
            state: Mutex::new(State::default()),
            wake: Condvar::new(),
            has_mail: CachePadded::new(AtomicBool::new(false)),
            submitted: AtomicU64::new(0),
            cancelled: AtomicU64::new(0),
            resolved: CachePadded::new(AtomicU64::new(0)),
            failed: AtomicU64::new(0),
            origin: Origin::here(),
        }
    }

    /// Fails in a forked child, which has no such thread.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.origin.check("reactor")
    }

    /// The caller has passed `check`.
    pub(super) fn submit(&self, watch: Watch) -> Key {
        let mut state = lock(&self.state);
        let key = Key { position: watch.position, serial: self.submitted.load(Relaxed) };
        self.submitted.store(key.serial + 1, Relaxed);
        state.mail.arrivals.insert(key.serial, watch);
        self.announce(state);
        key
    }

    /// The caller has passed `check`.
    pub(super) fn cancel(&self, key: Key) {
        let mut state = lock(&self.state);
        let Some(watch) = state.mail.arrivals.remove(&key.serial) else {
            state.mail.cancellations.push(key);
            return self.announce(state);
        };
        drop(state);
        self.count_cancelled();
        drop_for_future(watch.fence);
    }

    pub(super) fn close(&self) {
        if self.check().is_ok() {
            let mut state = lock(&self.state);
            state.mail.is_closed = true;
            self.announce(state);
        }
    }

    fn announce(&self, mut state: MutexGuard<'_, State>) {
        if !self.has_mail.load(Relaxed) {
            self.has_mail.store(true, Relaxed);
        }
        let must_wake = mem::take(&mut state.is_asleep);
        drop(state);
        if must_wake {
            self.wake.notify_one();
        }
    }

    pub(super) fn collect(&self) -> Option<Mail> {
        self.has_mail.load(Relaxed).then(|| {
            let mut state = lock(&self.state);
            self.has_mail.store(false, Relaxed);
            mem::take(&mut state.mail)
        })
    }

    /// Sleeps, unless there is mail. It may wake early.
    pub(super) fn sleep(&self, limit: Option<Duration>) {
        let mut state = lock(&self.state);
        if !self.has_mail.load(Relaxed) {
            state.is_asleep = true;
            sleep_on(&self.wake, state, limit).is_asleep = false;
        }
    }

    pub(super) fn count_cancelled(&self) {
        // Release, with `stats`.
        self.cancelled.fetch_add(1, Release);
    }

    pub(super) fn count_resolved(&self, has_failed: bool) {
        if has_failed {
            self.failed.fetch_add(1, Relaxed);
        }
        // Release, with `stats`.
        self.resolved.fetch_add(1, Release);
    }

    pub(super) fn stats(&self) -> ReactorStats {
        // Acquire, with the two counting methods: whatever has ended also counts as submitted.
        let (resolved, cancelled) = (self.resolved.load(Acquire), self.cancelled.load(Acquire));
        ReactorStats {
            pending: (self.submitted.load(Relaxed) - resolved - cancelled) as usize,
            resolved: resolved as usize,
            failed: self.failed.load(Relaxed) as usize,
            cancelled: cancelled as usize,
        }
    }
}
