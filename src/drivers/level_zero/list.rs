//! Appending to a command list, and finding out how far it has run.
//!
//! Each append gets the next number, which is its position. We learn that the list has passed a position
//! when a later [ack](super::acks) fires, or when the list is idle.
//!
//! Intel's `zeCommandListHostSynchronize` races with appends: it can note one that began during the
//! call as finished, and the driver believes that from then on. So we call it only while appends are
//! locked out, and only with a timeout of zero. That is why every wait is a poll.

use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard, TryLockError};

use super::acks::Acks;
use super::device::Device;
use super::loader::{Handle, is_ready, loader, too_old_to_ask_lists};
use crate::backend::WaitSpec;
use crate::sync::lock;
use crate::{Error, StreamId};

/// Tickets keep this alive after its stream is gone. Aligned so that streams share no cache line.
#[repr(align(128))]
pub(super) struct List {
    pub(super) device: Arc<Device>,
    pub(super) handle: Handle,
    pub(super) id: StreamId,
    /// Appends hold this to write, as the API wants them one at a time.
    appending: RwLock<()>,
    /// The last position given out. `appending` orders all access to it, and to `tracked`.
    newest: AtomicU64,
    /// The last position that has a ticket or an ack.
    tracked: AtomicU64,
    /// A position that someone is waiting for and that no ack follows, or zero. They would have to wait
    /// for the list to be idle, which a busy list may never be, so the next append adds an ack. This is
    /// only a hint, and so it is relaxed.
    wants_ack: AtomicU64,
    /// Positions up to this one have run.
    passed: AtomicU64,
    /// `None` once the list is closed, and `handle` may no longer be used.
    acks: Mutex<Option<Acks>>,
}

type AppendGuard<'a> = RwLockWriteGuard<'a, ()>;

/// Finds out whether a list has passed one append: a wait, or a counter-based signal.
#[derive(Clone)]
#[allow(unnameable_types, reason = "opaque; generic code names it through `Backend`")]
pub struct Ticket {
    list: Arc<List>,
    pub(super) position: u64,
}

impl List {
    /// # Safety
    /// `handle` is an in-order immediate list of `device`, and is valid until `close` or `abandon`.
    pub(super) unsafe fn new(device: Arc<Device>, handle: Handle) -> Self {
        let (appending, newest, tracked, wants_ack, passed) = Default::default();
        let (id, acks) = (StreamId::unique(), Mutex::new(Some(Acks::default())));
        Self { device, handle, id, appending, newest, tracked, wants_ack, passed, acks }
    }

    /// Runs `append` with no other append in progress, and gives its position.
    #[inline]
    pub(super) fn append(&self, append: impl FnOnce() -> Result<(), Error>) -> Result<u64, Error> {
        let guard = self.begin_append()?;
        append()?;
        Ok(self.next_position(&guard))
    }

    /// Like `append`, with an ack after it.
    pub(super) fn append_tracked(
        self: &Arc<Self>,
        append: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Ticket, Error> {
        // The work is queued even if our barrier fails. Its ticket then relies on a later ack, or on
        // the list going idle.
        // SAFETY: appends are locked out, and the ack is unsignalled.
        let then_ack = |ack| append().map(|()| unsafe { self.barrier(ack, None) }.is_ok());
        let position = self.with_ack(&self.begin_append()?, then_ack)?;
        Ok(Ticket { list: Arc::clone(self), position })
    }

    /// Makes later work wait for `event`.
    ///
    /// # Safety
    /// The event is of this context, and lives until the ticket has passed.
    pub(super) unsafe fn append_wait(self: &Arc<Self>, event: Handle) -> Result<Ticket, Error> {
        // SAFETY: appends are locked out, the ack is unsignalled, and the caller vouches for `event`.
        let wait = |ack| unsafe { self.barrier(ack, Some(event)) }.map(|()| true);
        let position = self.with_ack(&self.begin_append()?, wait)?;
        Ok(Ticket { list: Arc::clone(self), position })
    }

    #[inline]
    fn begin_append(&self) -> Result<AppendGuard<'_>, Error> {
        self.device.hang.check_known()?;
        let guard = self.appending.write().unwrap_or_else(PoisonError::into_inner);
        if self.wants_ack.load(Relaxed) != 0 {
            self.append_wanted_ack(&guard);
        }
        Ok(guard)
    }

    #[inline]
    fn next_position(&self, _: &AppendGuard<'_>) -> u64 {
        let position = self.newest.load(Relaxed) + 1;
        self.newest.store(position, Relaxed);
        position
    }

    #[cold]
    fn append_wanted_ack(&self, guard: &AppendGuard<'_>) {
        if !self.is_known_passed(self.wants_ack.swap(0, Relaxed)) {
            // If this fails, the waiter's next poll asks for the ack again.
            // SAFETY: appends are locked out, and the ack is unsignalled.
            let _ = self.with_ack(guard, |ack| unsafe { self.barrier(ack, None) }.map(|()| true));
        }
    }

    /// Lends `append` an ack to signal after its work. `append` gives whether it queued that signal.
    fn with_ack(
        &self,
        guard: &AppendGuard<'_>,
        append: impl FnOnce(Handle) -> Result<bool, Error>,
    ) -> Result<u64, Error> {
        let ack = self.while_open(|acks| acks.take(&self.device))?;
        let outcome = append(ack);
        let position = self.next_position(guard);
        self.while_open(|acks| {
            match outcome {
                Ok(true) => acks.appended(ack, position),
                _ => acks.unused(ack),
            }
            outcome
        })?;
        self.tracked.store(position, Relaxed);
        Ok(position)
    }

    fn while_open<T>(&self, ask: impl FnOnce(&mut Acks) -> Result<T, Error>) -> Result<T, Error> {
        lock(&self.acks).as_mut().map_or_else(|| Err(given_back_early()), ask)
    }

    /// # Safety
    /// Other appends are locked out, and the events are alive and may be used so.
    #[inline]
    pub(super) unsafe fn barrier(
        &self,
        signal: Handle,
        mut wait: Option<Handle>,
    ) -> Result<(), Error> {
        let (count, waits) =
            wait.as_mut().map_or((0, ptr::null_mut()), |wait| (1, ptr::from_mut(wait)));
        // SAFETY: the caller's promise.
        unsafe { loader().zeCommandListAppendBarrier(self.handle, signal, count, waits) }
    }

    /// Whether all work has finished. It does not wait, not even for an append in progress.
    ///
    /// # Safety
    /// The list is not closed during the call or before.
    pub(super) unsafe fn is_idle(&self) -> Result<bool, Error> {
        let hang = &self.device.hang;
        hang.check_known()?;
        if !loader().can_ask_lists() {
            return Err(too_old_to_ask_lists());
        }
        let no_appends = match self.appending.try_read() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return hang.pending(),
        };
        let position = self.newest.load(Relaxed);
        // SAFETY: the caller's promise. The call may be made from several threads.
        let is_idle = is_ready(unsafe { loader().zeCommandListHostSynchronize(self.handle, 0) })?;
        drop(no_appends);
        if !is_idle {
            return hang.pending();
        }
        // A hung list reads as idle once anybody's wait has met the hang.
        hang.check_now()?;
        self.note_passed(position);
        Ok(true)
    }

    /// Waits for the work that the list holds now.
    pub(super) fn synchronize(&self) -> Result<(), Error> {
        let no_appends = self.appending.read().unwrap_or_else(PoisonError::into_inner);
        // We take a new position, because the caller may have appended to the raw list meanwhile.
        let now = self.newest.fetch_add(1, Relaxed) + 1;
        self.wants_ack.fetch_max(now, Relaxed);
        drop(no_appends);
        let forever = WaitSpec { timeout: None, blocking_sync: false };
        forever.poll(|| self.has_passed(now)).map(drop)
    }

    /// Whether every ticket and ack has passed. Call it only when nothing is being appended.
    pub(super) fn has_passed_all_tracked(&self) -> Result<bool, Error> {
        self.has_passed(self.tracked.load(Relaxed))
    }

    fn has_passed(&self, position: u64) -> Result<bool, Error> {
        if self.is_known_passed(position) {
            return Ok(true);
        }
        self.device.hang.check_known()?;
        let answer = self.while_open(|acks| {
            let fired = acks.fired(position)?;
            if fired >= position {
                self.device.hang.confirm_signal()?;
                self.note_passed(fired);
                return Ok(true);
            }
            if acks.covers(position) {
                return self.device.hang.pending();
            }
            self.wants_ack.fetch_max(position, Relaxed);
            // SAFETY: closing takes the lock that we hold.
            unsafe { self.is_idle() }
        });
        // The list may have been closed since the first look.
        answer.or_else(|error| if self.is_known_passed(position) { Ok(true) } else { Err(error) })
    }

    fn is_known_passed(&self, position: u64) -> bool {
        // Acquire, with `note_passed`: we see the finished work's writes as that thread did.
        self.passed.load(Acquire) >= position
    }

    fn note_passed(&self, position: u64) {
        // Release, with `is_known_passed`.
        self.passed.fetch_max(position, Release);
    }

    /// Passes every ticket, destroys the acks, and ends all use of the handle.
    ///
    /// # Safety
    /// The list has passed all that is tracked, or is lost. Nothing is appended afterwards.
    pub(super) unsafe fn close(&self) {
        self.note_passed(u64::MAX);
        if let Some(acks) = lock(&self.acks).take() {
            // SAFETY: the caller's promise, and the handle is valid until we return.
            unsafe { acks.destroy(&self.device) };
        }
    }

    /// Ends all use of the handle with work unfinished. The acks are leaked.
    pub(super) fn abandon(&self) {
        self.device.leak(self.handle);
        *lock(&self.acks) = None;
    }
}

#[cold]
pub(super) fn given_back_early() -> Error {
    Error::unavailable(
        "an adopted command list was given back before its work could be seen to finish; \
         replace the context",
    )
}

impl Ticket {
    pub(super) fn is_known_passed(&self) -> bool {
        self.list.is_known_passed(self.position)
    }

    pub(super) fn has_passed(&self) -> Result<bool, Error> {
        self.list.has_passed(self.position)
    }

    /// Whether `other` is on the same list, and no earlier.
    pub(super) fn is_implied_by(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.list, &other.list) && self.position <= other.position
    }
}
