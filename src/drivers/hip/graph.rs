//! Giving a value to a graph, as one of HIP's user objects.
//!
//! An executable is a clone of its graph, with its own reference to each object, and a replay holds the
//! executable until it has run. `hipGraphExecUpdate` is the gap: it copies a graph's arguments and none
//! of its objects, and nothing tells us that it has happened.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr;

use super::abi;
use super::runtime::{self, hip};
use super::stream::Stream;
use crate::deferred::{ThreadRole, catch_panic};
use crate::error::Error;

/// Older versions may destroy a user object while a replay is still running.
const FIRST_SAFE_VERSION: (u32, u32) = (6, 4);

/// `Backend::keep_in_capture` for HIP. After an error the value is leaked, since a replay may use it.
pub(super) fn keep_in_capture(stream: &Stream, value: Box<dyn Send>) -> Result<(), Error> {
    let value = ManuallyDrop::new(value);
    if runtime::version()? < FIRST_SAFE_VERSION {
        return Err(Error::Captured);
    }
    let graph = stream.captured_graph()?;
    let data = Box::into_raw(Box::new(ManuallyDrop::into_inner(value))).cast();
    let mut object = ptr::null_mut();
    // SAFETY: `object` is ours, and so is its one reference, which moves to the graph. The caller is
    // adding to the capture, so no other thread may end it now.
    unsafe {
        hip().hipUserObjectCreate(
            &mut object,
            data,
            let_go,
            1,
            abi::hipUserObjectNoDestructorSync,
        )?;
        hip().hipGraphRetainUserObject(graph, object, 1, abi::hipGraphUserObjectMove)
    }
}

/// HIP calls this inside the last destroy, or on its own thread after the last replay. Either way it
/// holds the lock that all graphs share, so a call back into HIP could deadlock.
///
/// # Safety
/// `data` is the box that `keep_in_capture` made, and is passed once.
unsafe extern "system" fn let_go(data: *mut c_void) {
    // SAFETY: the caller's promise.
    let value = unsafe { Box::from_raw(data.cast::<Box<dyn Send>>()) };
    ThreadRole::NoDriverCalls.run(|| catch_panic(|| drop(value)));
}
