//! A command list, and how far it is known to have run.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use super::acks::Acks;
use super::device::Device;
use super::loader::{Handle, LOADER, is_fault, is_ready};
use crate::deferred::Cleanup;
use crate::sync::lock;
use crate::{Error, StreamId};

/// Tickets keep this alive after its stream is dropped and `close` has destroyed the handle.
pub(super) struct List {
    pub(super) device: Arc<Device>,
    pub(super) handle: Handle,
    pub(super) id: StreamId,
    is_owned: bool,
    /// The last position appended. The lock serialises appends, as the API demands.
    appended: Mutex<u64>,
    /// Positions up to this one have run. `close` sets it to the maximum, under the lock on `acks`.
    passed: AtomicU64,
    acks: Mutex<Acks>,
}

/// One append on a list.
#[derive(Clone)]
pub struct Ticket {
    list: Arc<List>,
    position: u64,
}

impl List {
    pub(super) fn new(device: Arc<Device>, handle: Handle, is_owned: bool) -> Self {
        let (appended, passed, acks) = Default::default();
        Self { device, handle, id: StreamId::unique(), is_owned, appended, passed, acks }
    }

    /// Runs `append` with no other append in progress.
    pub(super) fn append(
        self: &Arc<Self>,
        append: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Ticket, Error> {
        let mut appended = lock(&self.appended);
        append()?;
        *appended += 1;
        Ok(Ticket { list: Arc::clone(self), position: *appended })
    }

    /// Like `append`, for a wait. `append` is lent an event to signal after it, and gives whether
    /// it did so.
    pub(super) fn append_wait(
        self: &Arc<Self>,
        append: impl FnOnce(Handle) -> Result<bool, Error>,
    ) -> Result<Ticket, Error> {
        let mut appended = lock(&self.appended);
        let ack = lock(&self.acks).take(&self.device)?;
        let outcome = append(ack);
        let position = *appended + 1;
        match outcome {
            Ok(true) => lock(&self.acks).appended(ack, position),
            _ => lock(&self.acks).unused(ack),
        }
        outcome?;
        *appended = position;
        Ok(Ticket { list: Arc::clone(self), position })
    }

    /// # Safety
    /// This is called from within `append` or `append_wait`, with live events that may be used so.
    pub(super) unsafe fn barrier(
        &self,
        signal: Handle,
        mut wait: Option<Handle>,
    ) -> Result<(), Error> {
        let (count, waits) =
            wait.as_mut().map_or((0, ptr::null_mut()), |wait| (1, ptr::from_mut(wait)));
        // SAFETY: the caller's promise.
        unsafe { LOADER.zeCommandListAppendBarrier(self.handle, signal, count, waits) }
    }

    /// Gives whether the list became idle in time.
    ///
    /// # Safety
    /// `close` has not destroyed the handle.
    pub(super) unsafe fn wait(&self, nanoseconds: u64) -> Result<bool, Error> {
        // SAFETY: the caller's promise. The call may be made from several threads.
        is_ready(unsafe { LOADER.zeCommandListHostSynchronize(self.handle, nanoseconds) })
    }

    /// Destroys what we own.
    ///
    /// # Safety
    /// This is called once, when the list is idle or lost, and nothing is appended afterwards.
    unsafe fn close(&self) {
        let mut acks = lock(&self.acks);
        // Release, with `Ticket::is_known_passed`.
        self.passed.store(u64::MAX, Ordering::Release);
        // SAFETY: the list is idle or lost, and tickets no longer touch it.
        unsafe {
            if self.is_owned {
                let _ = self.device.destroy_list(self.handle);
            }
            mem::take(&mut *acks).destroy(&self.device);
        }
    }
}

/// A list whose stream is gone. If it cannot be seen to drain, it is leaked, with the context.
pub(super) struct Closing(pub(super) mem::ManuallyDrop<Arc<List>>);

impl Closing {
    fn drains(&self, nanoseconds: u64) -> Result<bool, Error> {
        // SAFETY: only `finish` destroys the handle.
        unsafe { self.0.wait(nanoseconds) }
            .or_else(|error| if is_fault(&error) { Ok(true) } else { Err(error) })
    }
}

impl Cleanup for Closing {
    fn poll(&mut self) -> Result<bool, Error> {
        self.drains(0)
    }

    fn wait(&mut self) -> Result<bool, Error> {
        self.drains(u64::MAX)
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        // SAFETY: the list has drained, and only its stream, which is gone, appends or closes.
        unsafe { mem::ManuallyDrop::into_inner(self.0).close() };
        Ok(())
    }
}

impl Ticket {
    pub(super) fn is_known_passed(&self) -> bool {
        // Acquire, with `note_passed` and `close`: a reset follows whatever showed the list past here.
        self.list.passed.load(Ordering::Acquire) >= self.position
    }

    pub(super) fn note_passed(&self) {
        // Release, with `is_known_passed`.
        self.list.passed.fetch_max(self.position, Ordering::Release);
    }

    pub(super) fn has_passed(&self) -> Result<bool, Error> {
        let mut acks = lock(&self.list.acks);
        let has_passed = self.is_known_passed()
            || acks.fired()? >= self.position
            // SAFETY: we hold the lock, and `close` would have made the first test true.
            || (!acks.covers(self.position) && unsafe { self.list.wait(0) }?);
        if has_passed {
            self.note_passed();
        }
        Ok(has_passed)
    }

    /// Whether `other` is on the same list, and no earlier.
    pub(super) fn is_implied_by(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.list, &other.list) && self.position <= other.position
    }
}
