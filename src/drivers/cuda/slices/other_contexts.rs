//! Copies that cudarc makes on a stream of another context.
//!
//! For those, cudarc shows the source slice its own stream, and not the one that copies. All that gives
//! the copy away is that the other context is current. So we note that context, and before the slice is
//! next written or reused, its own stream waits for all the work that the context then holds.
//!
//! That wait touches every stream of the other context, so it must not meet the start of a capture there.
//! It is the one call of ours with that limit: the other choice is a wrong result.

use std::ffi::c_uint;
use std::sync::LazyLock;

use super::super::context::Context;
use super::super::driver::{DRIVER, Handle, LIBRARY};
use super::super::stream::Stream;
use crate::drivers::symbols::driver_functions;
use crate::error::Error;

const EVENT_DISABLE_TIMING: c_uint = 2;

driver_functions!(ContextDriver {
    fn cuCtxRecordEvent(context: Handle, event: Handle);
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

/// Has `stream` wait for the work that `context` holds. With no stream, and before CUDA 12.5, the host
/// waits instead.
pub(super) fn wait_for(context: &Context, stream: Option<Stream<'_>>) -> Result<(), Error> {
    // The work of a context that has gone has ended.
    if context.check_alive().is_err() {
        return Ok(());
    }
    // SAFETY: the context and the stream are alive. The event is ours, and may be destroyed in flight.
    let wait = || unsafe {
        let Some(stream) = stream.filter(|_| CONTEXTS.cuCtxRecordEvent.is_some()) else {
            return CONTEXTS.cuCtxSynchronize();
        };
        let mut event = Handle::NULL;
        DRIVER.cuEventCreate(&mut event, EVENT_DISABLE_TIMING)?;
        let outcome = (CONTEXTS.cuCtxRecordEvent(context.handle, event))
            .and_then(|()| stream.with_handle(|stream| DRIVER.cuStreamWaitEvent(stream, event, 0)));
        outcome.and(DRIVER.cuEventDestroy_v2(event))
    };
    // SAFETY: the context is alive.
    unsafe { DRIVER.in_context(context.handle, || DRIVER.relaxed(wait)) }
}
