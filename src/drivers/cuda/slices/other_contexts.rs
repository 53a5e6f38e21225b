//! Copies that cudarc makes on a stream of another context.
//!
//! For those, cudarc shows the source slice its own stream, and not the one that copies. All that gives
//! the copy away is that the other context is current. So we note that context, and before the slice is
//! next written or reused, the host waits for all the work that the context then holds.
//!
//! It waits by freeing a plain block there. NVIDIA says only that such a free may wait, but programs lean on
//! it everywhere, and a test checks it. The calls that promise to wait will not do: `cuCtxSynchronize` breaks
//! any capture in that context or crashes, and `cuCtxRecordEvent` is also complete once the copy may start.

use super::super::context::Context;
use super::super::driver::{DRIVER, Handle};
use super::super::memory;
use crate::backend::{MEMORY_ALIGNMENT, MemoryKind};
use crate::error::Error;

/// The current context, unless it is `own`.
#[inline]
pub(super) fn current_other_than(own: Handle) -> Option<Context> {
    let current = DRIVER.current_context().ok().filter(|&it| it != own)?;
    // SAFETY: a current context is valid, and `wait_for` first asks whether it still is.
    unsafe { Context::new(current) }.ok()
}

/// Waits for the work that `context` holds.
pub(super) fn wait_for(context: &Context) -> Result<(), Error> {
    // The work of a context that has gone has ended.
    if context.check_alive().is_err() {
        return Ok(());
    }
    // Pinned memory is slower to get, but a full device still leaves room for it.
    for kind in [MemoryKind::Device, MemoryKind::Pinned] {
        if let Some(block) = memory::allocate(context, kind, MEMORY_ALIGNMENT)? {
            // SAFETY: the block is new, and nothing has used it.
            return unsafe { memory::free(context, kind, block) };
        }
    }
    Err(Error::OutOfMemory { requested: MEMORY_ALIGNMENT, in_use: 0, cached: 0, budget: None })
}
