//! The driver's types, and the calls that the library makes for itself, which bypass its hooks.

use std::ffi::{c_int, c_uint};
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A `CUresult`.
pub type Status = c_uint;

pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const INVALID_CONTEXT: Status = 201;
pub const INVALID_HANDLE: Status = 400;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;
pub const NOT_PERMITTED: Status = 800;
pub const CAPTURED_EVENT: Status = 907;
pub const UNKNOWN: Status = 999;

pub const EVENT_DISABLE_TIMING: c_uint = 2;
pub const STREAM_NON_BLOCKING: c_uint = 1;

/// Whether the status tells of a fault, after which the driver refuses nearly every call.
pub fn is_fault(status: Status) -> bool {
    matches!(status, 214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721)
}

/// A `CUcontext`, `CUstream`, `CUevent` or other object of the driver's.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Handle {
    pub const NULL: Self = Self(0);
    pub const LEGACY_STREAM: Self = Self(1);
    pub const PER_THREAD_STREAM: Self = Self(2);
}

/// A `CUdeviceptr`, or a pointer to pinned memory. The two share one address space.
pub type Address = usize;

/// Declares a function for each call. A call that the driver lacks gives `NOT_FOUND`.
macro_rules! driver_calls {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        /// Relaxed: they are written under the loader's lock, before the program can reach the driver.
        #[allow(non_snake_case)]
        struct Functions {
            $($name: AtomicUsize,)*
        }

        static FUNCTIONS: Functions = Functions { $($name: AtomicUsize::new(0),)* };

        /// # Safety
        /// `find` gives the address of the driver's own function of that name.
        pub unsafe fn bind(find: impl Fn(&str) -> Option<usize>) {
            $(FUNCTIONS.$name.store(find(stringify!($name)).unwrap_or(0), Relaxed);)*
        }

        $(
            #[allow(non_snake_case)]
            #[inline]
            pub unsafe fn $name($($argument: $type),*) -> Result<(), Status> {
                type Function = Option<unsafe extern "C" fn($($type),*) -> Status>;
                let address = FUNCTIONS.$name.load(Relaxed);
                // SAFETY: the declaration follows `cuda.h`, and zero becomes `None`.
                let function = unsafe { mem::transmute::<usize, Function>(address) };
                let function = function.ok_or(NOT_FOUND)?;
                // SAFETY: the caller keeps the rules of `cuda.h`.
                match unsafe { function($($argument),*) } {
                    SUCCESS => Ok(()),
                    status => Err(status),
                }
            }
        )*
    };
}

driver_calls! {
    fn cuCtxGetCurrent(context: *mut Handle);
    fn cuCtxGetId(context: Handle, id: *mut u64);
    fn cuCtxPopCurrent_v2(context: *mut Handle);
    fn cuCtxPushCurrent_v2(context: Handle);
    fn cuCtxRecordEvent(context: Handle, event: Handle);
    fn cuCtxSynchronize();
    fn cuEventCreate(event: *mut Handle, flags: c_uint);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
    fn cuEventQuery(event: Handle);
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventSynchronize(event: Handle);
    fn cuMemFreeAsync(address: Address, stream: Handle);
    fn cuMemFreeHost(address: Address);
    fn cuMemFree_v2(address: Address);
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemsetD8Async(address: Address, value: u8, bytes: usize, stream: Handle);
    fn cuStreamCreate(stream: *mut Handle, flags: c_uint);
    fn cuStreamIsCapturing(stream: Handle, status: *mut c_uint);
    fn cuStreamQuery(stream: Handle);
    fn cuStreamSynchronize(stream: Handle);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut c_int);
}

/// Whether the driver is for CUDA 12.5 or later. An older one cannot say when memory may go back.
#[inline]
pub fn can_record_contexts() -> bool {
    FUNCTIONS.cuCtxRecordEvent.load(Relaxed) != 0
}

/// Gives what a call writes to its one output.
#[inline]
pub fn output<T: Default>(call: impl FnOnce(*mut T) -> Result<(), Status>) -> Result<T, Status> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}

/// Makes calls that would otherwise invalidate a graph capture on some other stream.
#[inline]
pub fn relaxed<R>(calls: impl FnOnce() -> Result<R, Status>) -> Result<R, Status> {
    const RELAXED: c_int = 2;
    let mut mode = RELAXED;
    // SAFETY: `mode` is ours.
    unsafe { cuThreadExchangeStreamCaptureMode(&raw mut mode) }?;
    let result = calls();
    // SAFETY: as above. It cannot fail where the first call succeeded.
    let _ = unsafe { cuThreadExchangeStreamCaptureMode(&raw mut mode) };
    result
}

/// Where a call of the program's wants its answer.
#[repr(transparent)]
pub struct Output<T>(*mut T);

impl<T> Clone for Output<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Output<T> {}

impl<T: Copy> Output<T> {
    /// Answers the call with what `find` gives. A null pointer is left for the driver to refuse.
    #[inline]
    pub fn answer(self, find: impl FnOnce() -> Option<T>) -> Option<Status> {
        let value = if self.0.is_null() { None } else { find() }?;
        // SAFETY: only a hook's argument has this type, and the program lets its call write there.
        unsafe { self.0.write(value) };
        Some(SUCCESS)
    }

    /// What the driver wrote, in the call that gave `status`.
    #[inline]
    pub fn written(self, status: Status) -> Option<T> {
        // SAFETY: as in `answer`, and a call that succeeds fills its output.
        (status == SUCCESS && !self.0.is_null()).then(|| unsafe { self.0.read() })
    }
}
