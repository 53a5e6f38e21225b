//! One device in one context, and the objects made from them.

use std::ptr;
use std::sync::Mutex;
use std::time::Duration;

use super::abi::*;
use super::loader::{Handle, LOADER, create, enumerate};
use crate::Error;
use crate::sync::Origin;
use crate::sync::lock;

#[derive(Debug)]
pub(super) struct Device {
    pub(super) driver: Handle,
    pub(super) handle: Handle,
    pub(super) context: Handle,
    pub(super) clock: Clock,
    pub(super) origin: Origin,
    owns_context: bool,
    /// Pools and lists that a failed destroy has left behind. The API forbids destroying a pool
    /// before its events, or a context before these.
    leaked: Mutex<Vec<Handle>>,
}

/// Every GPU, as its driver and device.
pub(super) fn gpus() -> Result<Vec<(Handle, Handle)>, Error> {
    LOADER.require()?;
    // SAFETY: the flag is valid, and the call may be repeated.
    unsafe { LOADER.zeInit(ZE_INIT_FLAG_GPU_ONLY) }.map_err(|_| no_gpu())?;
    let mut gpus = Vec::new();
    // SAFETY: `enumerate` passes a count and room for that many.
    let drivers = |count, out| unsafe { LOADER.zeDriverGet(count, out) };
    for driver in enumerate(Handle::default(), drivers)? {
        // SAFETY: as above.
        let devices = enumerate(Handle::default(), |count, out| unsafe {
            LOADER.zeDeviceGet(driver, count, out)
        })?;
        gpus.extend(devices.into_iter().map(|device| (driver, device)));
    }
    if gpus.is_empty() { Err(no_gpu()) } else { Ok(gpus) }
}

fn no_gpu() -> Error {
    Error::unavailable("Level Zero found no GPU; install its driver, such as libze-intel-gpu1")
}

impl Device {
    pub(super) fn open(ordinal: usize) -> Result<Self, Error> {
        let gpus = gpus()?;
        let &(driver, handle) = gpus.get(ordinal).ok_or_else(|| {
            Error::unavailable(format!(
                "no Level Zero GPU {ordinal}; pick one below {}",
                gpus.len()
            ))
        })?;
        // SAFETY: the loader has just given us these, and the context is set before any use.
        let mut device = unsafe { Self::adopt(driver, handle, Handle::default()) }?;
        let description =
            ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
        // SAFETY: the driver is valid, and so is the description.
        device.context =
            create(|out| unsafe { LOADER.zeContextCreate(driver, &description, out) })?;
        device.owns_context = true;
        Ok(device)
    }

    /// # Safety
    /// The handles belong together, and outlive the result.
    pub(super) unsafe fn adopt(
        driver: Handle,
        handle: Handle,
        context: Handle,
    ) -> Result<Self, Error> {
        LOADER.require()?;
        // With this type, the resolution is in ticks per second rather than rounded nanoseconds.
        let mut properties = ze_device_properties_t {
            stype: ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2,
            ..Default::default()
        };
        // SAFETY: the device is valid, and `properties` is ours.
        unsafe { LOADER.zeDeviceGetProperties(handle, &mut properties) }?;
        let clock = Clock {
            ticks_per_second: properties.timerResolution,
            valid_bits: properties.kernelTimestampValidBits,
        };
        let (origin, leaked) = (Origin::here(), Mutex::default());
        Ok(Self { driver, handle, context, clock, origin, owns_context: false, leaked })
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        (self.context, self.handle) == (other.context, other.handle)
    }

    pub(super) fn has_extension(&self, name: &str) -> Result<bool, Error> {
        // SAFETY: the driver is valid, and `enumerate` passes a count and room for that many.
        let extensions = enumerate(Default::default(), |count, out| unsafe {
            LOADER.zeDriverGetExtensionProperties(self.driver, count, out)
        })?;
        Ok(extensions.iter().any(|extension| {
            extension.name.split(|&byte| byte == 0).next() == Some(name.as_bytes())
        }))
    }

    /// Makes an in-order immediate command list that can run kernels.
    pub(super) fn create_list(&self) -> Result<Handle, Error> {
        let blank = ze_command_queue_group_properties_t {
            stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES,
            ..Default::default()
        };
        // SAFETY: the device is valid, and `enumerate` passes a count and room for that many.
        let groups = enumerate(blank, |count, out| unsafe {
            LOADER.zeDeviceGetCommandQueueGroupProperties(self.handle, count, out)
        })?;
        let ordinal = (groups.iter())
            .position(|group| group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0)
            .ok_or_else(|| {
                Error::unsupported("the device has no compute queue; adopt a command list")
            })?;
        let description = ze_command_queue_desc_t {
            stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            ordinal: ordinal as u32,
            flags: ZE_COMMAND_QUEUE_FLAG_IN_ORDER,
            mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            ..Default::default()
        };
        // SAFETY: the handles and the description are valid.
        create(|out| unsafe {
            LOADER.zeCommandListCreateImmediate(self.context, self.handle, &description, out)
        })
    }

    /// Makes a host-visible event pool.
    pub(super) fn create_pool(
        &self,
        count: usize,
        flags: u32,
        counter_based: bool,
    ) -> Result<Handle, Error> {
        let extension = ze_event_pool_counter_based_exp_desc_t {
            stype: ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC,
            pNext: ptr::null(),
            flags: ZE_EVENT_POOL_COUNTER_BASED_EXP_FLAG_IMMEDIATE,
        };
        let description = ze_event_pool_desc_t {
            stype: ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
            pNext: if counter_based { ptr::from_ref(&extension).cast() } else { ptr::null() },
            flags: flags | ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
            count: count as u32,
        };
        let mut device = self.handle;
        // SAFETY: the handles are valid, and both descriptions outlive the call.
        create(|out| unsafe {
            LOADER.zeEventPoolCreate(self.context, &description, 1, &mut device, out)
        })
    }

    /// # Safety
    /// The event is from `pool`, no list refers to it, and it is not used again.
    pub(super) unsafe fn destroy_event(&self, event: Handle, pool: Handle) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { LOADER.zeEventDestroy(event) }.inspect_err(|_| self.leak(pool))
    }

    /// Destroys a pool, unless one of its events is left.
    ///
    /// # Safety
    /// All its events have been through `destroy_event`, and it is not used again.
    pub(super) unsafe fn destroy_pool(&self, pool: Handle) -> Result<(), Error> {
        if lock(&self.leaked).contains(&pool) {
            return Ok(());
        }
        // SAFETY: its events are gone.
        unsafe { LOADER.zeEventPoolDestroy(pool) }.inspect_err(|_| self.leak(pool))
    }

    /// # Safety
    /// The list is idle or lost, and is not used again.
    pub(super) unsafe fn destroy_list(&self, list: Handle) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { LOADER.zeCommandListDestroy(list) }.inspect_err(|_| self.leak(list))
    }

    fn leak(&self, object: Handle) {
        let mut leaked = lock(&self.leaked);
        if !leaked.contains(&object) {
            leaked.push(object);
        }
    }
}

/// # Safety
/// `index` is unused and within the pool, in which no other thread is creating.
pub(super) unsafe fn create_event(pool: Handle, index: usize) -> Result<Handle, Error> {
    let description = ze_event_desc_t {
        stype: ZE_STRUCTURE_TYPE_EVENT_DESC,
        pNext: ptr::null(),
        index: index as u32,
        signal: ZE_EVENT_SCOPE_FLAG_HOST,
        wait: ZE_EVENT_SCOPE_FLAG_HOST,
    };
    // SAFETY: passed on from the caller.
    create(|out| unsafe { LOADER.zeEventCreate(pool, &description, out) })
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.owns_context && !self.origin.is_inherited() && lock(&self.leaked).is_empty() {
            // SAFETY: every other pool and list that still exists would hold this `Device`.
            let _ = unsafe { LOADER.zeContextDestroy(self.context) };
        }
    }
}

/// The device's timestamp counter.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    ticks_per_second: u64,
    valid_bits: u32,
}

impl Clock {
    /// The time between two readings. The counter wraps, so unless their order is known, more than
    /// half its range means that `end` came first.
    pub(super) fn between(self, start: u64, end: u64, is_ordered: bool) -> Option<Duration> {
        let mask = u64::MAX >> (64 - self.valid_bits.clamp(1, 64));
        let ticks = Some(end.wrapping_sub(start) & mask)
            .filter(|&ticks| is_ordered || ticks <= mask / 2)?;
        let rate = self.ticks_per_second.max(1);
        let nanoseconds = u128::from(ticks % rate) * 1_000_000_000 / u128::from(rate);
        Some(Duration::new(ticks / rate, nanoseconds as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCK: Clock = Clock { ticks_per_second: 19_200_000, valid_bits: 32 };

    #[test]
    fn an_interval_may_span_the_wrap() {
        assert_eq!(CLOCK.between((1 << 32) - 96, 96, false), Some(Duration::from_micros(10)));
    }

    #[test]
    fn only_a_known_order_allows_more_than_half_the_range() {
        assert_eq!(CLOCK.between(0, 200 * 19_200_000, true), Some(Duration::from_secs(200)));
        assert_eq!(CLOCK.between(0, 200 * 19_200_000, false), None);
    }
}
