//! Loading HIP, naming its errors, and the thread state that its calls need.

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::{LazyLock, OnceLock};

use libloading::Library;

use super::abi::{self, Runtime, hipError_t, hipStreamCaptureMode};
use crate::deferred::{CaptureGuard, ThreadRole};
use crate::drivers::exit::{self, Entered};
use crate::drivers::symbols;
use crate::error::Error;
use crate::sync::Origin;

const UNKNOWN_ERROR: &str = "an unknown HIP error";

const LIBRARY_NAMES: &[&str] = if cfg!(windows) {
    &["amdhip64_7.dll", "amdhip64_6.dll"]
} else {
    &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"]
};

static LIBRARY: LazyLock<Option<&Library>> = LazyLock::new(|| {
    // Two versions may be installed, and the application's streams mean nothing to the other one.
    let in_use = LIBRARY_NAMES.iter().find(|name| is_loaded(name));
    // SAFETY: these are AMD's runtime.
    unsafe { symbols::open(in_use.map_or(LIBRARY_NAMES, std::slice::from_ref)) }
});

// SAFETY: the library is HIP's.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| unsafe { Runtime::of(*LIBRARY) });

pub(super) fn hip() -> Entered<Runtime> {
    Entered::new(&*RUNTIME)
}

#[cfg(unix)]
fn is_loaded(name: &str) -> bool {
    // SAFETY: this loads nothing, so no initialiser runs.
    unsafe { libloading::os::unix::Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
        .is_ok()
}

#[cfg(windows)]
fn is_loaded(name: &str) -> bool {
    libloading::os::windows::Library::open_already_loaded(name).is_ok()
}

/// Starts the runtime, and gives the number of its devices.
pub(super) fn device_count() -> Result<usize, Error> {
    if LIBRARY.is_none() {
        return Err(Error::unavailable(
            "libamdhip64 cannot be loaded; install HIP 6 or 7, and put it on the library path",
        ));
    }
    let mut count = 0;
    // SAFETY: `count` is ours.
    match unsafe { hip().hipGetDeviceCount(&mut count) } {
        Err(error) if has_code(&error, abi::hipErrorNoDevice) => return Ok(0),
        outcome => outcome?,
    }
    match version()?.0 {
        6 | 7 => Ok(count as usize),
        major => Err(Error::unavailable(format!("this is HIP {major}; install HIP 6 or 7"))),
    }
}

/// The runtime's major and minor version.
pub(super) fn version() -> Result<(u32, u32), Error> {
    let mut version = 0;
    // SAFETY: `version` is ours.
    unsafe { hip().hipRuntimeGetVersion(&mut version) }?;
    Ok((version as u32 / 10_000_000, version as u32 / 100_000 % 100))
}

/// From now on, users' destructors and callbacks run in relaxed capture mode, and neither they nor
/// our own calls overlap HIP's teardown. HIP has started, so its exit handlers run after ours.
pub(super) fn install_guards() {
    static INSTALLED_IN: OnceLock<Origin> = OnceLock::new();
    static GUARD: CaptureGuard = CaptureGuard { enter, leave };
    /// A forked child has neither its parent's threads nor a usable runtime.
    fn is_same_process() -> bool {
        INSTALLED_IN.get().is_some_and(|origin| !origin.is_inherited())
    }
    fn enter() -> Option<u32> {
        if !is_same_process() || ThreadRole::current() == ThreadRole::NoDriverCalls {
            return None;
        }
        exit::enter();
        // After a fault this fails. So does the call in `leave`, and then it does not matter what mode
        // we give it.
        let relaxed = abi::hipStreamCaptureModeRelaxed;
        Some(hip().exchange_mode(relaxed).unwrap_or(relaxed))
    }
    fn leave(mode: u32) {
        let _ = hip().exchange_mode(mode);
        exit::leave();
    }
    INSTALLED_IN.get_or_init(|| {
        GUARD.install();
        exit::watch_for_exit();
        Origin::here()
    });
}

pub(super) fn has_code(error: &Error, expected: hipError_t) -> bool {
    matches!(error, Error::Driver { code, .. } if *code == expected.into())
}

/// Whether the device runs nothing more after this error.
pub(super) fn is_fault(error: &Error) -> bool {
    const FAULTS: [hipError_t; 5] = [
        abi::hipErrorECCNotCorrectable,
        abi::hipErrorIllegalAddress,
        abi::hipErrorLaunchTimeOut,
        abi::hipErrorAssert,
        abi::hipErrorLaunchFailure,
    ];
    FAULTS.iter().any(|&fault| has_code(error, fault))
}

impl Runtime {
    pub(super) fn error(&self, call: &'static str, code: hipError_t) -> Error {
        // Polling meets this one all the time, so it is spared the calls below.
        if code == abi::hipErrorNotReady {
            return Error::driver(call, code.into(), "hipErrorNotReady");
        }
        // We make these two calls below, so describing their own failures that way would never end.
        if matches!(call, "hipGetLastError" | "hipDrvGetErrorName") {
            return Error::driver(call, code.into(), UNKNOWN_ERROR);
        }
        // HIP keeps the error for the thread, where the application would blame its next launch.
        // SAFETY: it takes no arguments.
        let _ = unsafe { self.hipGetLastError() };
        match code {
            abi::hipErrorStreamCaptureUnsupported..=abi::hipErrorStreamCaptureWrongThread => {
                Error::Captured
            }
            _ => Error::driver(call, code.into(), self.name(code).unwrap_or(UNKNOWN_ERROR)),
        }
    }

    fn name(&self, code: hipError_t) -> Option<&'static str> {
        let mut name = ptr::null();
        // SAFETY: `name` is ours.
        unsafe { self.hipDrvGetErrorName(code, &mut name) }.ok()?;
        // SAFETY: the runtime gave a static C string, and is never unloaded.
        unsafe { CStr::from_ptr(name) }.to_str().ok()
    }

    /// Runs `call` with `device` current, and leaves the thread's device as it was.
    pub(super) fn on_device<R>(
        &self,
        device: c_int,
        call: impl FnOnce() -> Result<R, Error>,
    ) -> Result<R, Error> {
        let mut current = 0;
        // SAFETY: `current` is ours.
        unsafe { self.hipGetDevice(&mut current) }?;
        if current == device {
            return call();
        }
        // SAFETY: the runtime checks the number.
        unsafe { self.hipSetDevice(device) }?;
        let outcome = call();
        // An error here must not discard what `call` made.
        // SAFETY: as above.
        let _ = unsafe { self.hipSetDevice(current) };
        outcome
    }

    /// Runs `call` in relaxed capture mode, where it cannot invalidate another stream's capture.
    pub(super) fn relaxed<R>(&self, call: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
        let before = self.exchange_mode(abi::hipStreamCaptureModeRelaxed)?;
        let outcome = call();
        let _ = self.exchange_mode(before);
        outcome
    }

    fn exchange_mode(&self, mut mode: hipStreamCaptureMode) -> Result<hipStreamCaptureMode, Error> {
        // SAFETY: `mode` is ours, and the runtime checks its value.
        unsafe { self.hipThreadExchangeStreamCaptureMode(&mut mode) }.map(|()| mode)
    }
}
