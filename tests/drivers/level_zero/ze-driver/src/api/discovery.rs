//! Initialisation, and the description of the one driver and its one device.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::memory::{DEVICE_MEMORY, LARGEST_BLOCK};
use super::pointers::{descriptor, enumerate, header, output};
use crate::abi::*;
use crate::clock::{KERNEL_TIMESTAMP_VALID_BITS, NANOSECONDS_PER_TICK, TIMESTAMP_VALID_BITS};
use crate::error::{Outcome, report, require};
use crate::handle::Handle;
use crate::list::{QUEUE_GROUPS, QUEUES_PER_GROUP};
use crate::pool::counter_based_is_supported;

/// Calls of `zeInit`.
pub static DEPRECATED_CALLS: AtomicU64 = AtomicU64::new(0);

pub fn has_init_drivers() -> bool {
    std::env::var_os("ZE_TEST_NO_INIT_DRIVERS").is_none_or(|value| value != "1")
}

pub fn check_driver(handle: Handle) -> Outcome {
    require!(handle == Handle::DRIVER, INVALID_NULL_HANDLE, "{handle:?} is not the driver");
    Ok(())
}

pub fn check_device(handle: Handle) -> Outcome {
    require!(handle == Handle::DEVICE, INVALID_NULL_HANDLE, "{handle:?} is not the device");
    Ok(())
}

fn zero_padded<const LENGTH: usize>(text: &str) -> [u8; LENGTH] {
    let mut bytes = [0; LENGTH];
    bytes[..text.len()].copy_from_slice(text.as_bytes());
    bytes
}

pub extern "C" fn init(flags: u32) -> Status {
    DEPRECATED_CALLS.fetch_add(1, Relaxed);
    if flags == 0 || flags & INIT_GPU_ONLY != 0 { SUCCESS } else { UNINITIALIZED }
}

pub unsafe extern "C" fn init_drivers(
    count: *mut u32,
    drivers: *mut Handle,
    desc: *const DriverTypeDesc,
) -> Status {
    report("zeInitDrivers", || {
        // SAFETY: null or a descriptor, by the API's contract.
        let types = unsafe { descriptor(desc, STYPE_INIT_DRIVER_TYPE_DESC) }?.flags;
        let found = (types & DRIVER_TYPE_GPU != 0).then_some(Handle::DRIVER);
        // SAFETY: `drivers` is null or has room for `*count`, by the API's contract.
        unsafe { enumerate(found.as_slice(), count, drivers, |&driver, _| Ok(driver)) }
    })
}

pub unsafe extern "C" fn drivers(count: *mut u32, drivers: *mut Handle) -> Status {
    report("zeDriverGet", || {
        // SAFETY: `drivers` is null or has room for `*count`, by the API's contract.
        unsafe { enumerate(&[Handle::DRIVER], count, drivers, |&driver, _| Ok(driver)) }
    })
}

pub unsafe extern "C" fn api_version(driver: Handle, answer: *mut u32) -> Status {
    report("zeDriverGetApiVersion", || {
        check_driver(driver)?;
        // SAFETY: null or writable, by the API's contract.
        unsafe { output(answer) }?.write(version(1, if has_init_drivers() { 10 } else { 9 }));
        Ok(())
    })
}

pub unsafe extern "C" fn driver_properties(
    driver: Handle,
    answer: *mut DriverProperties,
) -> Status {
    report("zeDriverGetProperties", || {
        check_driver(driver)?;
        // SAFETY: null, or writable with its header filled in, by the API's contract.
        let (header, answer) =
            unsafe { (header(answer, &[STYPE_DRIVER_PROPERTIES])?, output(answer)?) };
        answer.write(DriverProperties {
            header,
            uuid: zero_padded("ze-test-driver"),
            driver_version: 1,
        });
        Ok(())
    })
}

pub unsafe extern "C" fn extensions(
    driver: Handle,
    count: *mut u32,
    extensions: *mut ExtensionProperties,
) -> Status {
    report("zeDriverGetExtensionProperties", || {
        check_driver(driver)?;
        let name = counter_based_is_supported().then_some(COUNTER_BASED_EXTENSION);
        let describe = |name: &&str, _| {
            Ok(ExtensionProperties { name: zero_padded(name), version: version(1, 0) })
        };
        // SAFETY: `extensions` is null or has room for `*count`, by the API's contract.
        unsafe { enumerate(name.as_slice(), count, extensions, describe) }
    })
}

pub unsafe extern "C" fn devices(driver: Handle, count: *mut u32, devices: *mut Handle) -> Status {
    report("zeDeviceGet", || {
        check_driver(driver)?;
        // SAFETY: `devices` is null or has room for `*count`, by the API's contract.
        unsafe { enumerate(&[Handle::DEVICE], count, devices, |&device, _| Ok(device)) }
    })
}

pub unsafe extern "C" fn device_properties(
    device: Handle,
    answer: *mut DeviceProperties,
) -> Status {
    report("zeDeviceGetProperties", || {
        check_device(device)?;
        let stypes = [STYPE_DEVICE_PROPERTIES, STYPE_DEVICE_PROPERTIES_1_2];
        // SAFETY: null, or writable with its header filled in, by the API's contract.
        let (header, answer) = unsafe { (header(answer, &stypes)?, output(answer)?) };
        answer.write(DeviceProperties {
            header,
            device_type: DEVICE_TYPE_GPU,
            vendor_id: 0,
            device_id: 0,
            flags: 0,
            subdevice_id: 0,
            core_clock_rate: 1000,
            max_mem_alloc_size: LARGEST_BLOCK as u64,
            max_hardware_contexts: 1 << 16,
            max_command_queue_priority: 0,
            threads_per_eu: 1,
            physical_eu_simd_width: 1,
            eus_per_subslice: 1,
            subslices_per_slice: 1,
            slices: 1,
            timer_resolution: match header.stype {
                STYPE_DEVICE_PROPERTIES => NANOSECONDS_PER_TICK,
                _ => 1_000_000_000 / NANOSECONDS_PER_TICK,
            },
            timestamp_valid_bits: TIMESTAMP_VALID_BITS,
            kernel_timestamp_valid_bits: KERNEL_TIMESTAMP_VALID_BITS,
            uuid: zero_padded("ze-test-device"),
            name: zero_padded("Level Zero test device"),
        });
        Ok(())
    })
}

pub unsafe extern "C" fn memories(
    device: Handle,
    count: *mut u32,
    memories: *mut MemoryProperties,
) -> Status {
    report("zeDeviceGetMemoryProperties", || {
        check_device(device)?;
        let describe = |&total_size: &u64, memory| {
            Ok(MemoryProperties {
                // SAFETY: each element comes with its header filled in, by the API's contract.
                header: unsafe { header(memory, &[STYPE_MEMORY_PROPERTIES]) }?,
                flags: 0,
                max_clock_rate: 0,
                max_bus_width: 0,
                total_size,
                name: zero_padded("heap"),
            })
        };
        // SAFETY: `memories` is null or has room for `*count`, by the API's contract.
        unsafe { enumerate(&[DEVICE_MEMORY], count, memories, describe) }
    })
}

pub unsafe extern "C" fn queue_groups(
    device: Handle,
    count: *mut u32,
    groups: *mut QueueGroupProperties,
) -> Status {
    report("zeDeviceGetCommandQueueGroupProperties", || {
        check_device(device)?;
        let describe = |&flags: &u32, group| {
            Ok(QueueGroupProperties {
                // SAFETY: each element comes with its header filled in, by the API's contract.
                header: unsafe { header(group, &[STYPE_QUEUE_GROUP_PROPERTIES]) }?,
                flags,
                max_memory_fill_pattern_size: 1,
                queues: QUEUES_PER_GROUP,
            })
        };
        // SAFETY: `groups` is null or has room for `*count`, by the API's contract.
        unsafe { enumerate(&QUEUE_GROUPS, count, groups, describe) }
    })
}
