//! The rig of the HIP back end, with the calls that an application would make itself.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Release};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use gpu_event_pool::hip::{Hip, HipStream};
use libloading::Library;

use super::{Gate, Rig};

pub const NON_BLOCKING: c_uint = 1;
const SIGNAL_MEMORY: c_uint = 2;
const WAIT_UNTIL_EQUAL: c_uint = 1;

pub static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let names = ["libamdhip64.so.7", "libamdhip64.so.6", "amdhip64_7.dll", "amdhip64_6.dll"];
    // SAFETY: these are AMD's runtime.
    names.iter().find_map(|name| unsafe { Library::new(*name) }.ok()).expect("HIP 6 or 7")
});

/// Calls a function of HIP's, whose arguments must have exactly its types, and gives its result code.
/// Import it with the rest of this module.
macro_rules! try_hip {
    ($function:ident($($argument:expr => $type:ty),*)) => {{
        type Function = unsafe extern "system" fn($($type),*) -> u32;
        LIBRARY.get::<Function>(stringify!($function)).unwrap()($($argument),*)
    }};
}

/// Like `try_hip`, for a call that must succeed.
macro_rules! hip {
    ($function:ident $arguments:tt) => {
        assert_eq!(try_hip!($function $arguments), 0, stringify!($function))
    };
}
#[allow(unused_imports, reason = "each test binary uses its own part")]
pub(crate) use {hip, try_hip};

pub type Handle = *mut c_void;

pub fn current_device() -> c_int {
    let mut device = 0;
    // SAFETY: `device` is ours.
    unsafe { hip!(hipGetDevice(&mut device => *mut c_int)) };
    device
}

pub fn set_device(device: c_int) {
    // SAFETY: the runtime checks the number.
    unsafe { hip!(hipSetDevice(device => c_int)) };
}

/// A stream that is destroyed when dropped.
pub struct OwnedStream(usize);

impl OwnedStream {
    pub fn new(device: c_int, flags: c_uint) -> Self {
        let (before, mut stream) = (current_device(), ptr::null_mut());
        set_device(device);
        // SAFETY: `stream` is ours.
        unsafe { hip!(hipStreamCreateWithFlags(&mut stream => *mut Handle, flags => c_uint)) };
        set_device(before);
        Self(stream.expose_provenance())
    }

    pub fn with_priority(priority: c_int) -> Self {
        let mut stream = ptr::null_mut();
        // SAFETY: `stream` is ours.
        unsafe {
            hip!(hipStreamCreateWithPriority(&mut stream => *mut Handle, NON_BLOCKING => c_uint, priority => c_int));
        }
        Self(stream.expose_provenance())
    }

    pub fn raw(&self) -> Handle {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours. After a fault this fails.
        unsafe { try_hip!(hipStreamDestroy(self.raw() => Handle)) };
    }
}

pub struct HipRig {
    gpu: Hip,
    /// One test's shut stream or capture would disturb another's.
    _turn: MutexGuard<'static, ()>,
}

impl HipRig {
    pub fn adopt(&self, stream: OwnedStream) -> Arc<HipStream> {
        // SAFETY: the owner keeps the stream alive.
        Arc::new(unsafe { self.gpu.stream_with_owner(stream.raw(), stream) }.unwrap())
    }
}

impl Rig for HipRig {
    type Backend = Hip;
    const WAITS_ACROSS_CONTEXTS: bool = true;

    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Self { gpu: Hip::new(0).unwrap(), _turn }
    }

    fn backend(&self) -> Hip {
        self.gpu.clone()
    }

    fn stream(&self) -> Arc<HipStream> {
        self.adopt(OwnedStream::new(0, NON_BLOCKING))
    }

    fn foreign_stream(&self) -> Arc<HipStream> {
        Hip::new(1).expect("this needs a second AMD GPU");
        self.adopt(OwnedStream::new(1, NON_BLOCKING))
    }

    /// A host function would not do, because one that blocks stalls those of every stream.
    fn shut(&self, stream: &HipStream) -> Gate {
        let mut word = ptr::null_mut();
        // SAFETY: the stream is alive. The word is never freed, since a free waits for every stream.
        let word = unsafe {
            hip!(hipExtMallocWithFlags(&mut word => *mut Handle, 8 => usize, SIGNAL_MEMORY => c_uint));
            word.cast::<u64>().write(0);
            hip!(hipStreamWaitValue64(
                stream.raw() => Handle, word => Handle, 1 => u64, WAIT_UNTIL_EQUAL => c_uint, u64::MAX => u64
            ));
            AtomicU64::from_ptr(word.cast())
        };
        Gate::new(|| word.store(1, Release))
    }

    fn synchronize(&self, stream: &HipStream) {
        // SAFETY: the stream is alive.
        unsafe { hip!(hipStreamSynchronize(stream.raw() => Handle)) };
    }
}
