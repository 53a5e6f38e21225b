//! The driver calls that we make, and the thread state that they need.
//!
//! These are bound here rather than through cudarc, whose functions panic when a library or symbol
//! is missing and change name with its CUDA version feature.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::LazyLock;

use cudarc::driver::sys::{CUcontext, CUevent, CUgraph, CUstream};

use crate::Error;
use crate::drivers::symbols::{self, driver_functions};

pub(super) const INVALID_HANDLE: u32 = 400;
pub(super) const NOT_READY: u32 = 600;
/// `STREAM_CAPTURE_UNSUPPORTED` to `STREAM_CAPTURE_WRONG_THREAD`.
const CAPTURE_ERRORS: std::ops::RangeInclusive<u32> = 900..=908;
const CAPTURE_MODE_RELAXED: c_uint = 2;

pub(super) type UserObject = *mut c_void;

driver_functions!(Driver {
    fn cuInit(flags: c_uint);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuGetErrorName(code: u32, name: *mut *const c_char);
    fn cuCtxGetCurrent(context: *mut CUcontext);
    fn cuCtxPushCurrent_v2(context: CUcontext);
    fn cuCtxPopCurrent_v2(context: *mut CUcontext);
    fn cuEventCreate(event: *mut CUevent, flags: c_uint);
    fn cuEventDestroy_v2(event: CUevent);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuEventRecordWithFlags(event: CUevent, stream: CUstream, flags: c_uint);
    fn cuEventQuery(event: CUevent);
    fn cuEventSynchronize(event: CUevent);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    fn cuStreamGetId(stream: CUstream, id: *mut u64);
    fn cuStreamQuery(stream: CUstream);
    fn cuStreamGetCaptureInfo_v2(
        stream: CUstream,
        status: *mut c_uint,
        id: *mut u64,
        graph: *mut CUgraph,
        dependencies: *mut *const c_void,
        dependency_count: *mut usize,
    );
    fn cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
    fn cuUserObjectCreate(
        object: *mut UserObject,
        data: *mut c_void,
        destroy: unsafe extern "system" fn(*mut c_void),
        references: c_uint,
        flags: c_uint,
    );
    fn cuUserObjectRelease(object: UserObject, references: c_uint);
    fn cuGraphRetainUserObject(graph: CUgraph, object: UserObject, references: c_uint, flags: c_uint);
});

/// With no library, every function is missing.
pub(super) static DRIVER: LazyLock<Driver> = LazyLock::new(|| {
    // The soname comes first, so that we get the copy that cudarc has loaded or linked.
    // SAFETY: these are NVIDIA's driver, and the declarations follow its `cuda.h`.
    unsafe { Driver::bind(symbols::open(&["libcuda.so.1", "libcuda.so", "nvcuda.dll"])) }
});

impl Driver {
    /// False before CUDA 12.0.
    pub(super) fn has_stream_ids(&self) -> bool {
        self.cuStreamGetId.is_some()
    }

    fn error(&self, call: &'static str, code: u32) -> Error {
        if CAPTURE_ERRORS.contains(&code) {
            return Error::Captured;
        }
        let mut name = ptr::null();
        // SAFETY: `name` is ours. The test on `call` keeps a failure here from recursing.
        let found =
            call != "cuGetErrorName" && unsafe { self.cuGetErrorName(code, &mut name) }.is_ok();
        // SAFETY: the driver gave a static C string, and is never unloaded.
        let name = (found && !name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
        let name = name.and_then(|name| name.to_str().ok()).unwrap_or("an unknown CUDA error");
        Error::driver(call, code.into(), name)
    }

    /// Runs `call` with `context` current, and leaves the thread's context as it was.
    ///
    /// # Safety
    /// `context` is alive.
    pub(super) unsafe fn in_context<R>(
        &self,
        context: CUcontext,
        call: impl FnOnce() -> Result<R, Error>,
    ) -> Result<R, Error> {
        let mut current = ptr::null_mut();
        // SAFETY: `current` is ours.
        unsafe { self.cuCtxGetCurrent(&mut current) }?;
        if current == context {
            return call();
        }
        // SAFETY: the caller's promise.
        unsafe { self.cuCtxPushCurrent_v2(context) }?;
        let outcome = call();
        // An error here must not discard what `call` made, and cannot follow a successful push.
        // SAFETY: this undoes our push.
        let _ = unsafe { self.cuCtxPopCurrent_v2(&mut current) };
        outcome
    }

    /// Runs `call` in relaxed capture mode, where it cannot invalidate anyone's graph capture.
    #[inline]
    pub(super) fn relaxed<R>(&self, call: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: `mode` is ours, and holds a valid mode.
        unsafe { self.cuThreadExchangeStreamCaptureMode(&mut mode) }?;
        let outcome = call();
        // SAFETY: as above; it now holds the caller's.
        let _ = unsafe { self.cuThreadExchangeStreamCaptureMode(&mut mode) };
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_the_driver_lacks_is_unsupported() {
        // SAFETY: with no library, nothing is bound or called.
        let outcome = unsafe {
            Driver::bind(None).cuEventRecordWithFlags(ptr::null_mut(), ptr::null_mut(), 0)
        };
        assert!(
            matches!(outcome, Err(Error::Unsupported { reason }) if reason.contains("cuEventRecordWithFlags"))
        );
    }
}
