//! What the driver says about itself.

use std::ffi::CStr;
use std::process::Command;
use std::ptr::{null, null_mut};

use super::fixture::*;
use crate::api::{discovery, tables};

fn device_properties(stype: u32) -> Result<DeviceProperties, Status> {
    // SAFETY: the structure holds only integers and a raw pointer.
    let mut properties: DeviceProperties = unsafe { std::mem::zeroed() };
    properties.header = header(stype);
    // SAFETY: the pointer comes from a reference.
    match unsafe { discovery::device_properties(Handle::DEVICE, &mut properties) } {
        SUCCESS => Ok(properties),
        status => Err(status),
    }
}

#[test]
fn the_stype_chooses_the_unit_of_the_timer_resolution() {
    let resolution = |stype| device_properties(stype).map(|properties| properties.timer_resolution);
    assert_eq!(resolution(STYPE_DEVICE_PROPERTIES), Ok(50));
    assert_eq!(resolution(STYPE_DEVICE_PROPERTIES_1_2), Ok(20_000_000));
    assert_eq!(resolution(0), Err(INVALID_ARGUMENT));
}

#[test]
fn only_the_second_queue_group_computes() {
    let mut groups = [(); 3].map(|()| QueueGroupProperties {
        header: header(STYPE_QUEUE_GROUP_PROPERTIES),
        flags: 0,
        max_memory_fill_pattern_size: 0,
        queues: 0,
    });
    for (room, answer, flags) in [(0, 2, [0, 0, 0]), (1, 1, [2, 0, 0]), (3, 2, [2, 3, 0])] {
        let mut count = room;
        // SAFETY: the array has room for every count tried.
        ok(unsafe { discovery::queue_groups(Handle::DEVICE, &mut count, groups.as_mut_ptr()) });
        assert_eq!((count, groups.each_ref().map(|group| group.flags)), (answer, flags));
    }
}

#[test]
fn the_environment_can_withdraw_counter_based_pools() {
    const SWITCH: &str = "ZE_TEST_NO_COUNTER_BASED";
    let (mut count, mut extension) = (1, ExtensionProperties { name: [0; 256], version: 0 });
    // SAFETY: both pointers come from references, and the count is 1.
    ok(unsafe { discovery::extensions(Handle::DRIVER, &mut count, &mut extension) });
    let pool = Gpu::new().try_pool(pool_desc(0), Some(counter_desc(0)));
    if std::env::var_os(SWITCH).is_some() {
        assert_eq!((count, pool), (0, Err(UNSUPPORTED_FEATURE)));
        return;
    }
    let name = CStr::from_bytes_until_nul(&extension.name).unwrap();
    assert_eq!(name, c"ZE_experimental_event_pool_counter_based");
    assert!(pool.is_ok());

    // A child process, because the other tests share this one's environment.
    let child = Command::new(std::env::current_exe().unwrap())
        .arg("the_environment_can_withdraw")
        .env(SWITCH, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&child.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

#[test]
fn a_table_that_may_be_too_short_is_left_alone() {
    let mut table = [null(); 29];
    // SAFETY: the table is null, or has every slot of the version given.
    unsafe {
        assert_eq!(tables::list_table(version(1, 9), null_mut()), INVALID_NULL_POINTER);
        assert_eq!(tables::list_table(version(1, 5), table.as_mut_ptr()), UNSUPPORTED_VERSION);
        assert!(table.iter().all(|slot| slot.is_null()));
        ok(tables::list_table(version(1, 9), table.as_mut_ptr()));
    }
    assert!(!table[28].is_null());
}
