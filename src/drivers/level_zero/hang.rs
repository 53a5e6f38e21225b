//! Noticing that the device has hung.
//!
//! Intel's driver answers "not ready" for ever to a query of hung work, and once a long wait has met
//! the hang it may call that work finished. Only `zeDeviceGetStatus` tells the truth, at the price of
//! a system call for each engine.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use super::abi::ZE_RESULT_ERROR_DEVICE_LOST;
use super::loader::{Handle, LOADER, is_device_lost};
use crate::Error;

const STATUS_CALL: &str = "zeDeviceGetStatus";
const MILLISECONDS_BETWEEN_CHECKS: u64 = 100;

/// Others may wait on our lists, so the driver may have met a hang that we have not. Process-wide,
/// because one adoption's events may be recorded on another's lists.
static HAS_SHARED_LISTS: AtomicBool = AtomicBool::new(false);

/// Its atomics publish nothing but their own values, so they are all relaxed.
#[derive(Debug)]
pub(super) struct HangWatch {
    device: Handle,
    has_hung: AtomicBool,
    started: Instant,
    /// In milliseconds since `started`.
    next_check: AtomicU64,
}

impl HangWatch {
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
            return Err(LOADER.error(STATUS_CALL, ZE_RESULT_ERROR_DEVICE_LOST));
        }
        Ok(())
    }

    /// Asks the driver. One that cannot say leaves it to its queries to report a loss.
    pub(super) fn check_now(&self) -> Result<(), Error> {
        // SAFETY: the promise made to `new`.
        if unsafe { LOADER.zeDeviceGetStatus(self.device) }.is_err_and(|e| is_device_lost(&e)) {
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

    /// Fails if the driver's word that an event is signalled may only be the effect of a hang.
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
