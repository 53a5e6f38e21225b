//! Noticing that the device has hung.
//!
//! Intel's driver answers "not ready" for ever to a query of hung work, and once a long wait has met
//! the hang it may call that work finished. Only `zeDeviceGetStatus` tells the truth, at the price of
//! a system call for each engine.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use super::abi::ZE_RESULT_ERROR_DEVICE_LOST;
use super::loader::{Handle, is_device_lost, loader};
use crate::Error;
use crate::sync::{PerProcess, lock};

const STATUS_CALL: &str = "zeDeviceGetStatus";
const MILLISECONDS_BETWEEN_CHECKS: u64 = 100;

/// Set once a runtime has the handle of one of our lists. Its own wait on that list may meet a hang
/// before we do, and "signalled" can no longer be trusted. The flag is process-wide, because a
/// context may be adopted twice, and one's events recorded on the other's lists.
static HAS_SHARED_LISTS: AtomicBool = AtomicBool::new(false);

/// One device's state of health. No other memory depends on its atomics, so they are all relaxed.
#[derive(Debug)]
pub(super) struct HangCheck {
    device: Handle,
    has_hung: AtomicBool,
    started: Instant,
    /// In milliseconds since `started`.
    next_check: AtomicU64,
}

impl HangCheck {
    /// # Safety
    /// The device is valid whenever this is asked.
    pub(super) unsafe fn new(device: Handle) -> Self {
        let (has_hung, next_check) = Default::default();
        Self { device, has_hung, started: Instant::now(), next_check }
    }

    /// Fails if a hang has been seen. It makes no driver call.
    #[inline]
    pub(super) fn check_known(&self) -> Result<(), Error> {
        if self.has_hung.load(Relaxed) {
            return Err(loader().error(STATUS_CALL, ZE_RESULT_ERROR_DEVICE_LOST));
        }
        Ok(())
    }

    /// Asks the driver. Errors other than a loss are ignored, since some drivers lack the call.
    ///
    /// The driver checks each engine in turn, and on a Max or an Xe2 it answers every 11th of those
    /// checks with "no hang", whatever it found. So we ask twice. The driver keeps one count
    /// for all threads, so without the lock, other threads' checks could make both of our answers wrong.
    ///
    /// The application's own checks and long waits can still do that, and so can a device whose number
    /// of engines is a multiple of 11. That matters only if its wait on a raw list met the hang first.
    pub(super) fn check_now(&self) -> Result<(), Error> {
        static ASKING: PerProcess<Mutex<()>> = PerProcess::new();
        // SAFETY: the promise made to `new`.
        let ask = || unsafe { loader().zeDeviceGetStatus(self.device) };
        let _asking = lock(ASKING.get());
        if (0..2).any(|_| ask().is_err_and(|error| is_device_lost(&error))) {
            self.has_hung.store(true, Relaxed);
        }
        self.check_known()
    }

    pub(super) fn note_shared_list(&self) {
        // Callers may ask for a raw list often, and every append reads this cache line.
        if !HAS_SHARED_LISTS.load(Relaxed) {
            HAS_SHARED_LISTS.store(true, Relaxed);
        }
    }

    /// Checks that an event which reads as signalled does not do so only because of a hang.
    #[inline]
    pub(super) fn confirm_signal(&self) -> Result<(), Error> {
        if HAS_SHARED_LISTS.load(Relaxed) { self.check_now() } else { Ok(()) }
    }

    /// The answer to give about work that the driver calls pending: `false`, or the hang.
    #[inline(never)]
    pub(super) fn pending(&self) -> Result<bool, Error> {
        let now = self.started.elapsed().as_millis() as u64;
        if now >= self.next_check.load(Relaxed) {
            self.next_check.store(now + MILLISECONDS_BETWEEN_CHECKS, Relaxed);
            self.check_now()?;
        }
        Ok(false)
    }
}

/// Whether the driver has said, of the very work that we asked about, that it is given up.
///
/// The device's status does not count: one hung queue sets it while the others run on.
pub(super) fn is_fault(error: &Error) -> bool {
    is_device_lost(error) && !matches!(error, Error::Driver { call: STATUS_CALL, .. })
}
