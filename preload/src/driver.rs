//! The driver's types, and the calls that the library makes for itself.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr};

use crate::routes::{c_name, find_in_driver};

/// A `CUresult`.
pub type Status = c_uint;

pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const INVALID_HANDLE: Status = 400;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;
pub const CAPTURED_EVENT: Status = 907;
pub const UNKNOWN: Status = 999;

pub const EVENT_BLOCKING_SYNC: c_uint = 1;
pub const EVENT_DISABLE_TIMING: c_uint = 2;

/// A `CUcontext`, `CUstream`, `CUevent` or other object of the driver's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Handle {
    pub const NULL: Self = Self(0);
    pub const LEGACY_STREAM: Self = Self(1);
    pub const PER_THREAD_STREAM: Self = Self(2);

    pub fn is_created_stream(self) -> bool {
        self.0 > Self::PER_THREAD_STREAM.0
    }
}

/// A `CUdeviceptr`.
pub type Address = u64;

/// Declares a function for each call. A call that the driver lacks gives `NOT_FOUND`.
macro_rules! driver_calls {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        /// Relaxed, because they are written only as the library starts.
        #[allow(non_snake_case)]
        struct Functions {
            $($name: AtomicPtr<c_void>,)*
        }

        static FUNCTIONS: Functions = Functions { $($name: AtomicPtr::new(ptr::null_mut()),)* };

        /// Finds the calls. The caller holds no lock, since the loader has one of its own.
        pub fn bind() {
            $(FUNCTIONS.$name.store(find_in_driver(c_name!($name)), Relaxed);)*
        }

        $(
            #[allow(non_snake_case)]
            #[inline]
            pub unsafe fn $name($($argument: $type),*) -> Result<(), Status> {
                type Function = Option<unsafe extern "C" fn($($type),*) -> Status>;
                let address = FUNCTIONS.$name.load(Relaxed);
                // SAFETY: the declaration follows `cuda.h`, and null becomes `None`.
                let function = unsafe { mem::transmute::<*mut c_void, Function>(address) };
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
    fn cuCtxGetDevice(device: *mut c_int);
    fn cuCtxGetId(context: Handle, id: *mut u64);
    fn cuCtxPopCurrent_v2(context: *mut Handle);
    fn cuCtxPushCurrent_v2(context: Handle);
    fn cuCtxRecordEvent(context: Handle, event: Handle);
    fn cuDeviceGetDefaultMemPool(pool: *mut Handle, device: c_int);
    fn cuDeviceGetMemPool(pool: *mut Handle, device: c_int);
    fn cuDevicePrimaryCtxGetState(device: c_int, flags: *mut c_uint, is_active: *mut c_int);
    fn cuDevicePrimaryCtxRelease_v2(device: c_int);
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    fn cuEventCreate(event: *mut Handle, flags: c_uint);
    fn cuEventDestroy_v2(event: Handle);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
    fn cuEventQuery(event: Handle);
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventSynchronize(event: Handle);
    fn cuMemAllocAsync(address: *mut Address, bytes: usize, stream: Handle);
    fn cuMemFreeAsync(address: Address, stream: Handle);
    fn cuMemFree_v2(address: Address);
    fn cuMemPoolTrimTo(pool: Handle, bytes_to_keep: usize);
    fn cuPointerGetAttribute(value: *mut u64, attribute: c_uint, address: Address);
    fn cuStreamCreate(stream: *mut Handle, flags: c_uint);
    fn cuStreamGetCtx(stream: Handle, context: *mut Handle);
    fn cuStreamGetFlags(stream: Handle, flags: *mut c_uint);
    fn cuStreamGetGreenCtx(stream: Handle, context: *mut Handle);
    fn cuStreamGetId(stream: Handle, id: *mut u64);
    fn cuStreamIsCapturing(stream: Handle, status: *mut c_uint);
    fn cuStreamQuery(stream: Handle);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
}

/// Whether the driver is for CUDA 12.5 or later.
#[inline]
pub fn can_record_contexts() -> bool {
    !FUNCTIONS.cuCtxRecordEvent.load(Relaxed).is_null()
}

/// Gives what a call writes to its one output.
#[inline]
pub fn output<T: Default>(call: impl FnOnce(*mut T) -> Result<(), Status>) -> Result<T, Status> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}

/// Turns the result of a query into an answer.
pub fn is_ready(query: Result<(), Status>) -> Result<bool, Status> {
    match query {
        Err(NOT_READY) => Ok(false),
        other => other.map(|()| true),
    }
}

/// Makes calls that would otherwise invalidate a graph capture on some other stream.
#[inline]
pub fn relaxed<R>(calls: impl FnOnce() -> Result<R, Status>) -> Result<R, Status> {
    const RELAXED: c_uint = 2;
    let mut mode = RELAXED;
    // SAFETY: `mode` is ours.
    unsafe { cuThreadExchangeStreamCaptureMode(&raw mut mode) }?;
    let result = calls();
    // SAFETY: as above. It cannot fail where the first call succeeded.
    let _ = unsafe { cuThreadExchangeStreamCaptureMode(&raw mut mode) };
    result
}
