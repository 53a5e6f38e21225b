//! Graph captures.
//!
//! While one is under way anywhere in the process, no block enters or leaves a cache for the program,
//! so the driver applies its own rules to every allocation.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::driver::{self, Handle, SUCCESS, Status, output};
use crate::{lock, memory};

/// The streams on which we have seen a capture begin, and not yet end.
static ORIGINS: Mutex<Vec<Handle>> = Mutex::new(Vec::new());
/// Whether there is any. Relaxed: a thread that takes part in a capture is ordered after its start by
/// the program, and the caches' lock orders the start against a sweep.
static IS_ANY_UNDER_WAY: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_any_under_way() -> bool {
    IS_ANY_UNDER_WAY.load(Relaxed)
}

/// Whether work on the stream runs as usual. It is the only question that leaves a capture valid.
///
/// # Safety
/// The program has passed this stream to the call in progress, or it is known to be alive.
#[inline(always)]
pub unsafe fn is_outside(stream: Handle) -> bool {
    // SAFETY: passed on from the caller.
    output(|status| unsafe { driver::cuStreamIsCapturing(stream, status) }) == Ok(0)
}

pub fn begin(stream: Handle, call: impl FnOnce() -> Status) -> Status {
    memory::with_caches_locked(|| change_origins(|origins| origins.push(stream)));
    let status = call();
    if status != SUCCESS {
        forget(stream);
    }
    status
}

/// Some errors end the capture and others do not, so the stream is asked.
///
/// # Safety
/// `stream` is the argument of `call`.
pub unsafe fn end(stream: Handle, call: impl FnOnce() -> Status) -> Status {
    // SAFETY: passed on from the caller.
    let is_outside = || unsafe { is_outside(stream) };
    let (was_outside, status) = (is_outside(), call());
    if !was_outside && is_outside() {
        forget(stream);
    }
    status
}

/// The stream's capture is over, if it had one.
pub fn forget(stream: Handle) {
    change_origins(|origins| {
        // Only one, since the per-thread streams share a handle.
        if let Some(index) = origins.iter().position(|&origin| origin == stream) {
            origins.swap_remove(index);
        }
    });
}

fn change_origins(change: impl FnOnce(&mut Vec<Handle>)) {
    let mut origins = lock(&ORIGINS);
    change(&mut origins);
    IS_ANY_UNDER_WAY.store(!origins.is_empty(), Relaxed);
}
