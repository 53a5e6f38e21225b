//! Drops inside the driver's callbacks.

use crate::deferred::ThreadRole;

/// Runs `code` where CUDA forbids driver calls: in a `cuLaunchHostFunc` function, a stream callback
/// or a user object's destructor.
///
/// Dropping the last handle of a pool destroys its events, and dropping a timeline, a recycler or a
/// `Tracked` value asks the driver about its work. Inside `code`, this crate's drops leave all that to
/// the cleanup thread, for which [`wait_for_cleanup`](crate::wait_for_cleanup) waits.
///
/// Only drops are covered: a record or a query is still a driver call.
///
/// ```
/// use std::ffi::c_void;
///
/// use gpu_event_pool::PooledEvent;
/// use gpu_event_pool::cuda_raw::{RawCuda, in_host_function};
///
/// /// For `cuLaunchHostFunc`, with a token from `PooledEvent::into_raw`.
/// unsafe extern "system" fn release(token: *mut c_void) {
///     let token = std::ptr::NonNull::new(token).unwrap();
///     // SAFETY: the driver calls this once.
///     in_host_function(|| drop(unsafe { PooledEvent::<RawCuda>::from_raw(token) }));
/// }
/// ```
pub fn in_host_function<R>(code: impl FnOnce() -> R) -> R {
    ThreadRole::NoDriverCalls.run(code)
}
