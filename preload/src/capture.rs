//! Graph captures.
//!
//! While one is under way anywhere in the process, no memory is cached. Then the driver applies its
//! own rules to every allocation, and we never need to free a block on a stream that is capturing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::driver::{self, Handle, SUCCESS, Status, output};
use crate::memory;

/// Relaxed: a thread that takes part in a capture is ordered after its start by the program, and
/// `memory::with_empty_caches` orders the start against frees of cached blocks.
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn is_any_under_way() -> bool {
    UNDER_WAY.load(Relaxed) != 0
}

/// Whether work on the stream runs as usual. It is the only question that leaves a capture valid.
///
/// # Safety
/// The program has passed this stream to the call in progress, or it is known to be alive.
#[inline]
pub unsafe fn is_outside(stream: Handle) -> bool {
    // SAFETY: passed on from the caller.
    output(|status| unsafe { driver::cuStreamIsCapturing(stream, status) }) == Ok(0)
}

pub fn begin(call: impl FnOnce() -> Status) -> Status {
    memory::with_empty_caches(|| UNDER_WAY.fetch_add(1, Relaxed));
    let status = call();
    if status != SUCCESS {
        count_end();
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
        count_end();
    }
    status
}

/// We may not have seen the start.
fn count_end() {
    let _ = UNDER_WAY.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
}
