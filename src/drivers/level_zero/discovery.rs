//! Finding GPUs, and what their drivers offer.

use super::abi::*;
use super::loader::{Handle, enumerate, loader};
use crate::Error;

/// Every GPU, as its driver and device.
pub(super) fn gpus() -> Result<Vec<(Handle, Handle)>, Error> {
    loader().require()?;
    let mut gpus = Vec::new();
    for driver in drivers()? {
        // SAFETY: the driver is valid, and `enumerate` passes a count and room for that many.
        let devices = enumerate(Handle::default(), |count, out| unsafe {
            loader().zeDeviceGet(driver, count, out)
        })?;
        gpus.extend(devices.into_iter().map(|device| (driver, device)));
    }
    if gpus.is_empty() { Err(no_gpu()) } else { Ok(gpus) }
}

fn drivers() -> Result<Vec<Handle>, Error> {
    let current = enumerate(Handle::default(), |count, out| {
        let mut description = ze_init_driver_type_desc_t {
            stype: ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC,
            flags: ZE_INIT_DRIVER_TYPE_FLAG_GPU,
            ..Default::default()
        };
        // SAFETY: `enumerate` passes a count and room for that many. The call may be repeated.
        unsafe { loader().zeInitDrivers(count, out, &mut description) }
    });
    if let Some(drivers) = current.ok().filter(|drivers| !drivers.is_empty()) {
        return Ok(drivers);
    }
    // A process must not use both `zeInitDrivers` and the deprecated `zeInit`. The former found no
    // GPU driver, so it cannot be working for anyone else in this process either.
    // SAFETY: the flag is valid, and the call may be repeated.
    unsafe { loader().zeInit(ZE_INIT_FLAG_GPU_ONLY) }.map_err(|_| no_gpu())?;
    // SAFETY: `enumerate` passes a count and room for that many.
    enumerate(Handle::default(), |count, out| unsafe { loader().zeDriverGet(count, out) })
}

fn no_gpu() -> Error {
    Error::unavailable("Level Zero found no GPU; install its driver, such as libze-intel-gpu1")
}

/// The ways in which a driver can make counter-based events.
#[derive(Clone, Copy, Debug)]
pub(super) struct CounterBasedSupport {
    /// With `zeEventCounterBasedCreate`.
    pub(super) without_pool: bool,
    /// With the deprecated pool extension.
    pub(super) in_pool: bool,
}

impl CounterBasedSupport {
    /// # Safety
    /// The driver is valid.
    pub(super) unsafe fn of(driver: Handle) -> Result<Self, Error> {
        const EXTENSION: &[u8] = b"ZE_experimental_event_pool_counter_based\0";
        let mut version = 0;
        // SAFETY: the driver is valid, and `version` is ours.
        unsafe { loader().zeDriverGetApiVersion(driver, &mut version) }?;
        // SAFETY: the driver is valid, and `enumerate` passes a count and room for that many.
        let extensions = enumerate(Default::default(), |count, out| unsafe {
            loader().zeDriverGetExtensionProperties(driver, count, out)
        })?;
        Ok(Self {
            without_pool: loader().has_counter_based_create() && version >= ZE_API_VERSION_1_15,
            in_pool: extensions.iter().any(|extension| extension.name.starts_with(EXTENSION)),
        })
    }
}
