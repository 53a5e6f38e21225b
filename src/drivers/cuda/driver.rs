//! The driver calls that we make, and the thread state that they need.
//!
//! These are bound here even where cudarc is present, because its functions panic when a library or
//! symbol is missing, and change name with its CUDA version feature.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::{LazyLock, OnceLock};

use crate::deferred::{CaptureGuard, ThreadRole};
use crate::drivers::symbols::{self, driver_functions};
use crate::error::Error;
use crate::sync::Origin;

pub(super) const INVALID_VALUE: u32 = 1;
pub(super) const INVALID_CONTEXT: u32 = 201;
pub(super) const INVALID_HANDLE: u32 = 400;
pub(super) const NOT_READY: u32 = 600;
pub(super) const CONTEXT_IS_DESTROYED: u32 = 709;
const NOT_SUPPORTED: u32 = 801;
/// `STREAM_CAPTURE_UNSUPPORTED` to `STREAM_CAPTURE_WRONG_THREAD`.
const CAPTURE_ERRORS: std::ops::RangeInclusive<u32> = 900..=908;
const CAPTURE_MODE_RELAXED: c_uint = 2;

/// A `CUcontext`, `CUstream`, `CUevent` or other object of the driver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[allow(unnameable_types, reason = "it seals `CudaBackend`")]
pub struct Handle(pub(crate) *mut c_void);

// SAFETY: only the driver looks behind a handle, and it takes them from any thread.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`, and from several at once.
unsafe impl Sync for Handle {}

impl Handle {
    pub(super) const NULL: Self = Self(ptr::null_mut());
}

driver_functions!(Driver {
    fn cuInit(flags: c_uint);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuGetErrorName(code: u32, name: *mut *const c_char);
    fn cuCtxFromGreenCtx(context: *mut Handle, green_context: Handle);
    fn cuCtxGetCurrent(context: *mut Handle);
    fn cuCtxGetId(context: Handle, id: *mut u64);
    fn cuCtxPushCurrent_v2(context: Handle);
    fn cuCtxPopCurrent_v2(context: *mut Handle);
    fn cuEventCreate(event: *mut Handle, flags: c_uint);
    fn cuEventDestroy_v2(event: Handle);
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventRecordWithFlags(event: Handle, stream: Handle, flags: c_uint);
    fn cuEventQuery(event: Handle);
    fn cuEventSynchronize(event: Handle);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
    fn cuStreamCreate(stream: *mut Handle, flags: c_uint);
    fn cuStreamDestroy_v2(stream: Handle);
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
    fn cuStreamGetCtx(stream: Handle, context: *mut Handle);
    fn cuStreamGetCtx_v2(stream: Handle, context: *mut Handle, green_context: *mut Handle);
    fn cuStreamGetId(stream: Handle, id: *mut u64);
    fn cuStreamQuery(stream: Handle);
    fn cuStreamIsCapturing(stream: Handle, status: *mut c_uint);
    fn cuStreamGetCaptureInfo_v2(
        stream: Handle,
        status: *mut c_uint,
        id: *mut u64,
        graph: *mut Handle,
        dependencies: *mut *const Handle,
        dependency_count: *mut usize,
    );
    fn cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
    fn cuUserObjectCreate(
        object: *mut Handle,
        data: *mut c_void,
        destroy: unsafe extern "system" fn(*mut c_void),
        references: c_uint,
        flags: c_uint,
    );
    fn cuGraphRetainUserObject(graph: Handle, object: Handle, references: c_uint, flags: c_uint);
});

pub(super) static LIBRARY: LazyLock<Option<&libloading::Library>> = LazyLock::new(|| {
    // The soname comes first, so that we get the copy that the application has loaded or linked.
    // SAFETY: these are NVIDIA's driver.
    unsafe { symbols::open(&["libcuda.so.1", "libcuda.so", "nvcuda.dll"]) }
});

/// With no library, every function is missing.
// SAFETY: the declarations follow `cuda.h`.
pub(super) static DRIVER: LazyLock<Driver> = LazyLock::new(|| unsafe { Driver::bind(*LIBRARY) });

/// Has the crate run users' destructors and callbacks in relaxed capture mode from now on.
#[inline]
pub(crate) fn install_capture_guard() {
    static INSTALLED_IN: OnceLock<Origin> = OnceLock::new();
    static GUARD: CaptureGuard = CaptureGuard { enter, leave: |mode| DRIVER.restore_mode(mode) };
    fn enter() -> Option<u32> {
        // A forked child may still use the host back end, but never its parent's driver.
        let is_forbidden = INSTALLED_IN.get().is_some_and(|origin| origin.is_inherited())
            || ThreadRole::current() == ThreadRole::NoDriverCalls;
        if is_forbidden { None } else { DRIVER.enter_relaxed_mode().ok()? }
    }
    INSTALLED_IN.get_or_init(|| {
        GUARD.install();
        Origin::here()
    });
}

/// Whether there is a driver with a device.
pub(crate) fn is_available() -> bool {
    let mut devices = 0;
    // SAFETY: zero is the only valid flag, and `devices` is ours.
    unsafe { DRIVER.cuInit(0).and_then(|()| DRIVER.cuDeviceGetCount(&mut devices)) }.is_ok()
        && devices > 0
}

pub(super) fn check_loaded() -> Result<(), Error> {
    let missing = || Error::unavailable("libcuda cannot be loaded; install NVIDIA's driver");
    LIBRARY.map(drop).ok_or_else(missing)
}

/// Whether the context runs nothing more after this error.
pub(crate) fn is_fault(error: &Error) -> bool {
    matches!(
        error,
        Error::Driver { code: 214 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 810 | 911, .. }
    )
}

pub(super) fn has_code(error: &Error, expected: u32) -> bool {
    matches!(error, Error::Driver { code, .. } if *code == expected.into())
}

/// Whether `cuStreamBeginCaptureToGraph` can resume a capture. False before CUDA 12.3.
pub(super) fn can_resume_captures() -> bool {
    static HAS_SYMBOL: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: the symbol is not used.
        LIBRARY.is_some_and(|library| unsafe {
            library.get::<*const ()>("cuStreamBeginCaptureToGraph").is_ok()
        })
    });
    *HAS_SYMBOL
}

impl Driver {
    /// Whether streams and contexts have ids, which are never reused. False before CUDA 12.0.
    #[inline]
    pub(super) fn has_ids(&self) -> bool {
        self.cuStreamGetId.is_some() && self.cuCtxGetId.is_some()
    }

    /// Whether we can learn a green context's primary. False before CUDA 12.5.
    pub(super) fn describes_green_contexts(&self) -> bool {
        self.cuStreamGetCtx_v2.is_some()
    }

    #[inline]
    pub(super) fn error(&self, call: &'static str, code: u32) -> Error {
        // Polling meets this one all the time, so it is spared the look-up.
        if code == NOT_READY {
            return Error::driver(call, code.into(), "CUDA_ERROR_NOT_READY");
        }
        self.look_up_error(call, code)
    }

    #[cold]
    fn look_up_error(&self, call: &'static str, code: u32) -> Error {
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

    /// Null if the thread has none.
    #[inline]
    pub(super) fn current_context(&self) -> Result<Handle, Error> {
        let mut current = Handle::NULL;
        // SAFETY: `current` is ours.
        unsafe { self.cuCtxGetCurrent(&mut current) }.map(|()| current)
    }

    /// # Safety
    /// `stream` is a created stream that is alive.
    #[inline]
    pub(super) unsafe fn context_of_stream(&self, stream: Handle) -> Result<Handle, Error> {
        let [mut context, mut green] = [Handle::NULL; 2];
        // SAFETY: the caller's promise, the outputs are ours, and a stream's green context is alive.
        unsafe {
            match self.cuStreamGetCtx(stream, &mut context) {
                // CUDA 12.5 to 12.9 refuse a stream that came from `cuGreenCtxStreamCreate`.
                Err(error) if has_code(&error, NOT_SUPPORTED) => {
                    self.cuStreamGetCtx_v2(stream, &mut context, &mut green)?;
                    self.cuCtxFromGreenCtx(&mut context, green)?;
                }
                outcome => outcome?,
            }
        }
        Ok(context)
    }

    /// Runs `call` with `context` current, and leaves the thread's context as it was.
    ///
    /// # Safety
    /// `context` is alive.
    pub(super) unsafe fn in_context<R>(
        &self,
        context: Handle,
        call: impl FnOnce() -> Result<R, Error>,
    ) -> Result<R, Error> {
        let mut current = self.current_context()?;
        if current == context {
            return call();
        }
        // SAFETY: the caller's promise.
        unsafe { self.cuCtxPushCurrent_v2(context) }?;
        let outcome = call();
        // A pop cannot fail after a push. Even if it did, the caller must get what `call` made.
        // SAFETY: this undoes our push.
        let _ = unsafe { self.cuCtxPopCurrent_v2(&mut current) };
        outcome
    }

    /// Runs `call` in relaxed capture mode, where it cannot invalidate anyone's graph capture.
    #[inline]
    pub(super) fn relaxed<R>(&self, call: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
        let before = self.enter_relaxed_mode()?;
        let outcome = call();
        if let Some(mode) = before {
            self.restore_mode(mode);
        }
        outcome
    }

    /// Gives the thread's earlier mode, unless that was relaxed too.
    #[inline]
    fn enter_relaxed_mode(&self) -> Result<Option<c_uint>, Error> {
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: `mode` is ours, and holds a valid mode.
        unsafe { self.cuThreadExchangeStreamCaptureMode(&mut mode) }?;
        Ok((mode != CAPTURE_MODE_RELAXED).then_some(mode))
    }

    #[inline]
    fn restore_mode(&self, mut mode: c_uint) {
        // SAFETY: `mode` is ours, and the driver checks its value.
        let _ = unsafe { self.cuThreadExchangeStreamCaptureMode(&mut mode) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Driver {
        /// A driver that has no function at all.
        pub(in super::super) fn empty() -> Self {
            // SAFETY: with no library, nothing is bound.
            unsafe { Self::bind(None) }
        }
    }

    #[test]
    fn a_green_contexts_stream_has_a_context_where_the_older_call_refuses_it() {
        const fn handle(address: usize) -> Handle {
            Handle(ptr::without_provenance_mut(address))
        }
        let [stream, as_context] = [handle(0x1000), handle(0x3008)];
        extern "system" fn refuse(_: Handle, _: *mut Handle) -> u32 {
            NOT_SUPPORTED
        }
        unsafe extern "system" fn describe(
            _: Handle,
            primary: *mut Handle,
            green: *mut Handle,
        ) -> u32 {
            // SAFETY: the caller passes two outputs.
            unsafe { (*primary, *green) = (handle(0x2000), handle(0x3000)) };
            0
        }
        unsafe extern "system" fn convert(context: *mut Handle, green: Handle) -> u32 {
            // SAFETY: the caller passes an output.
            unsafe { *context = handle(green.0.addr() + 8) };
            0
        }
        let driver = Driver {
            cuStreamGetCtx: Some(refuse),
            cuStreamGetCtx_v2: Some(describe),
            cuCtxFromGreenCtx: Some(convert),
            ..Driver::empty()
        };
        // SAFETY: this driver never looks behind a handle.
        assert_eq!(unsafe { driver.context_of_stream(stream) }.unwrap(), as_context);
    }

    #[test]
    fn a_function_that_the_driver_lacks_is_unsupported() {
        // SAFETY: nothing is called.
        let outcome =
            unsafe { Driver::empty().cuEventRecordWithFlags(Handle::NULL, Handle::NULL, 0) };
        assert!(
            matches!(outcome, Err(Error::Unsupported { reason }) if reason.contains("cuEventRecordWithFlags"))
        );
    }
}
