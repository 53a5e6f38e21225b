//! The strict test driver's controls. `tests/drivers/level_zero/ze-driver/README.md` describes them.

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

use gpu_event_pool::level_zero::LevelZero;

use super::loader::{Handle, functions};

functions!(Exports {
    zeTestBreaches(Handle) -> u64;
    zeTestLiveObjects(Handle) -> u64;
    zeTestCalls(Handle, *const c_char) -> u64;
    zeTestDeprecatedCalls() -> u64;
    zeTestFailNth(Handle, *const c_char, u64);
    zeTestLoseDevice(Handle);
    zeTestSetClock(Handle, u64);
});

static EXPORTS: LazyLock<Option<Exports>> = LazyLock::new(|| {
    let path = std::env::var("ZE_ENABLE_ALT_DRIVERS").ok()?;
    // SAFETY: the loader loads this library too, and only the test driver has these names.
    unsafe { libloading::Library::new(&path).and_then(|library| Exports::bind(library)) }.ok()
});

/// The test driver's view of one context, which it keeps after the context is destroyed.
#[derive(Clone, Copy)]
pub struct Controls {
    exports: &'static Exports,
    context: Handle,
}

// SAFETY: the handle is only a name, which the driver looks up under its own lock.
unsafe impl Send for Controls {}

impl Controls {
    /// `None` on any other driver.
    pub fn of(gpu: &LevelZero) -> Option<Self> {
        EXPORTS.as_ref().map(|exports| Self { exports, context: gpu.raw_context() })
    }

    pub fn breaches(self) -> u64 {
        // SAFETY: the driver checks the handle.
        unsafe { (self.exports.zeTestBreaches)(self.context) }
    }

    pub fn live_objects(self) -> u64 {
        // SAFETY: the driver checks the handle.
        unsafe { (self.exports.zeTestLiveObjects)(self.context) }
    }

    pub fn calls(self, function: &CStr) -> u64 {
        // SAFETY: the driver checks the handle, and the name is a C string.
        unsafe { (self.exports.zeTestCalls)(self.context, function.as_ptr()) }
    }

    /// Calls of `zeInit` in the whole process.
    pub fn deprecated_calls(self) -> u64 {
        // SAFETY: it takes nothing.
        unsafe { (self.exports.zeTestDeprecatedCalls)() }
    }

    pub fn fail_nth(self, function: &CStr, nth: u64) {
        // SAFETY: the driver checks the handle, and the name is a C string.
        unsafe { (self.exports.zeTestFailNth)(self.context, function.as_ptr(), nth) }
    }

    pub fn lose_device(self) {
        // SAFETY: the driver checks the handle.
        unsafe { (self.exports.zeTestLoseDevice)(self.context) }
    }

    pub fn set_clock(self, ticks: u64) {
        // SAFETY: the driver checks the handle.
        unsafe { (self.exports.zeTestSetClock)(self.context, ticks) }
    }
}
