//! Copies that cudarc makes on a stream of another context.
//!
//! For those, cudarc shows the source slice its own stream, and not the one that copies. All that gives
//! the copy away is that the other context is current. So we note that context, and before the slice is
//! next written or reused, the host waits for all the work that the context then holds.
//!
//! An event from `cuCtxRecordEvent` would spare the host, but it is complete once the copy may start.
//!
//! That wait touches every stream of the other context, so it must not meet the start of a capture there.
//! It is the one call of ours with that limit: the other choice is a wrong result.

use std::sync::LazyLock;

use super::super::context::Context;
use super::super::driver::{DRIVER, Handle, LIBRARY};
use crate::drivers::symbols::driver_functions;
use crate::error::Error;

driver_functions!(ContextDriver {
    fn cuCtxSynchronize();
});

// SAFETY: the declarations follow `cuda.h`.
static CONTEXTS: LazyLock<ContextDriver> =
    LazyLock::new(|| unsafe { ContextDriver::bind(*LIBRARY) });

impl ContextDriver {
    fn error(&self, call: &'static str, code: u32) -> Error {
        DRIVER.error(call, code)
    }
}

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
    // SAFETY: the context is alive.
    unsafe { DRIVER.in_context(context.handle, || DRIVER.relaxed(|| CONTEXTS.cuCtxSynchronize())) }
}
