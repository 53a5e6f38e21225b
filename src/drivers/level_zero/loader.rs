//! The loader's functions.

use std::ffi::c_void;
use std::ptr;
use std::sync::LazyLock;

use super::abi::*;
use crate::Error;
use crate::drivers::exit::Entered;
use crate::drivers::symbols::{self, driver_functions};

const ADVICE: &str = "install version 1.13 or later of level-zero or libze1 \
                      (Debian 13 has one, and Debian 12 does not)";

/// Any of the API's opaque handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(super) struct Handle(pub(super) *mut c_void);

// SAFETY: a handle is only a name. Each call's safety argument covers the driver's thread rules.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Default for Handle {
    fn default() -> Self {
        Self(ptr::null_mut())
    }
}

driver_functions!(Loader {
    fn zeInit(flags: u32);
    fn zeInitDrivers(count: *mut u32, drivers: *mut Handle, description: *mut ze_init_driver_type_desc_t);
    fn zeDriverGet(count: *mut u32, drivers: *mut Handle);
    fn zeDriverGetApiVersion(driver: Handle, version: *mut u32);
    fn zeDriverGetExtensionProperties(driver: Handle, count: *mut u32, extensions: *mut ze_driver_extension_properties_t);
    fn zeDeviceGet(driver: Handle, count: *mut u32, devices: *mut Handle);
    fn zeDeviceGetStatus(device: Handle);
    fn zeDeviceGetProperties(device: Handle, properties: *mut ze_device_properties_t);
    fn zeDeviceGetCommandQueueGroupProperties(device: Handle, count: *mut u32, groups: *mut ze_command_queue_group_properties_t);
    fn zeDeviceGetMemoryProperties(device: Handle, count: *mut u32, memories: *mut ze_device_memory_properties_t);
    fn zeContextCreate(driver: Handle, description: *const ze_context_desc_t, context: *mut Handle);
    fn zeContextDestroy(context: Handle);
    fn zeContextMakeMemoryResident(context: Handle, device: Handle, block: *mut c_void, size: usize);
    fn zeContextEvictMemory(context: Handle, device: Handle, block: *mut c_void, size: usize);
    fn zeEventPoolCreate(context: Handle, description: *const ze_event_pool_desc_t, count: u32, devices: *mut Handle, pool: *mut Handle);
    fn zeEventPoolDestroy(pool: Handle);
    fn zeEventCreate(pool: Handle, description: *const ze_event_desc_t, event: *mut Handle);
    fn zeEventCounterBasedCreate(context: Handle, device: Handle, description: *const ze_event_counter_based_desc_t, event: *mut Handle);
    fn zeEventDestroy(event: Handle);
    fn zeEventHostReset(event: Handle);
    fn zeEventQueryStatus(event: Handle);
    fn zeEventQueryKernelTimestamp(event: Handle, result: *mut ze_kernel_timestamp_result_t);
    fn zeCommandListCreateImmediate(context: Handle, device: Handle, description: *const ze_command_queue_desc_t, list: *mut Handle);
    fn zeCommandListDestroy(list: Handle);
    fn zeCommandListHostSynchronize(list: Handle, nanoseconds: u64);
    fn zeCommandListAppendBarrier(list: Handle, signal: Handle, count: u32, waits: *mut Handle);
    fn zeMemAllocDevice(context: Handle, description: *const ze_device_mem_alloc_desc_t, size: usize, alignment: usize, device: Handle, block: *mut Handle);
    fn zeMemAllocHost(context: Handle, description: *const ze_host_mem_alloc_desc_t, size: usize, alignment: usize, block: *mut Handle);
    fn zeMemFree(context: Handle, block: *mut c_void);
});

/// With no library, every function is missing.
static LOADER: LazyLock<Loader> = LazyLock::new(|| {
    // SAFETY: these are the Level Zero loader, and the declarations follow its `ze_api.h`.
    unsafe {
        Loader::bind(symbols::open(&["libze_loader.so.1", "libze_loader.so", "ze_loader.dll"]))
    }
});

#[inline]
pub(super) fn loader() -> Entered<Loader> {
    Entered::new(&*LOADER)
}

impl Loader {
    #[cold]
    pub(super) fn error(&self, call: &'static str, code: u32) -> Error {
        macro_rules! name_among {
            ($($name:ident),*) => {
                match code {
                    $($name => stringify!($name),)*
                    _ => "a ze_result_t that ze_api.h names",
                }
            };
        }
        let name = name_among!(
            ZE_RESULT_NOT_READY,
            ZE_RESULT_ERROR_DEVICE_LOST,
            ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY,
            ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
            ZE_RESULT_ERROR_UNINITIALIZED,
            ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            ZE_RESULT_ERROR_INVALID_NULL_HANDLE,
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            ZE_RESULT_ERROR_INVALID_NULL_POINTER,
            ZE_RESULT_ERROR_INVALID_SIZE,
            ZE_RESULT_ERROR_UNSUPPORTED_SIZE,
            ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT,
            ZE_RESULT_ERROR_INVALID_ENUMERATION
        );
        Error::driver(call, code.into(), name)
    }

    pub(super) fn require(&self) -> Result<(), Error> {
        let missing = || Error::unavailable(format!("no Level Zero loader; {ADVICE}"));
        self.zeInit.map(drop).ok_or_else(missing)
    }

    /// Whether a list can be asked if it is idle. An older loader serves for everything else.
    pub(super) fn can_ask_lists(&self) -> bool {
        self.zeCommandListHostSynchronize.is_some()
    }

    pub(super) fn has_counter_based_create(&self) -> bool {
        self.zeEventCounterBasedCreate.is_some()
    }
}

#[cold]
pub(super) fn too_old_to_ask_lists() -> Error {
    Error::unsupported(format!("the Level Zero loader is too old to ask about a stream; {ADVICE}"))
}

#[inline]
pub(super) fn is_ready(outcome: Result<(), Error>) -> Result<bool, Error> {
    symbols::is_ready(outcome, ZE_RESULT_NOT_READY)
}

pub(super) fn is_device_lost(error: &Error) -> bool {
    matches!(error, Error::Driver { code, .. } if *code == ZE_RESULT_ERROR_DEVICE_LOST.into())
}

/// Makes the API's pair of calls: one for the count, and one to fill that many copies of `blank`.
pub(super) fn enumerate<T: Clone>(
    blank: T,
    call: impl Fn(*mut u32, *mut T) -> Result<(), Error>,
) -> Result<Vec<T>, Error> {
    let mut count = 0;
    call(&mut count, ptr::null_mut())?;
    let mut items = vec![blank; count as usize];
    if count > 0 {
        call(&mut count, items.as_mut_ptr())?;
    }
    items.truncate(count as usize);
    Ok(items)
}

/// Makes a call whose last argument receives a new handle.
pub(super) fn create(call: impl FnOnce(*mut Handle) -> Result<(), Error>) -> Result<Handle, Error> {
    let mut handle = Handle::default();
    call(&mut handle).map(|()| handle)
}
