//! A device that refuses memory only when it is made resident.

use gpu_event_pool::MemoryPool;

use crate::prelude::*;

const MIB: usize = 1 << 20;

fn a_device_that_others_have_filled_refuses_the_allocation(rig: &OrdinaryRig) {
    let allocator = MemoryPool::new(&rig.pool()).unwrap().allocator(rig.stream()).unwrap();
    assert_error!(allocator.alloc(1200 * MIB), OutOfMemory);
    let calls = |function| rig.controls().calls(function);
    assert!(calls(c"zeMemAllocDevice") > 0, "it was not the driver that refused");
    assert_eq!(calls(c"zeMemAllocDevice"), calls(c"zeMemFree"));
    drop(allocator.alloc(900 * MIB).unwrap());
}

/// The test driver counts pinned memory against the device, so that can stand for another program's.
fn a_full_device_refuses_a_small_allocation_too(rig: &OrdinaryRig) {
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    let allocator = memory.allocator(rig.stream()).unwrap();
    let mut held = Vec::new();
    for _ in 0..2 {
        let others = allocator.alloc_pinned(1024 * MIB).unwrap();
        for bytes in [MIB / 2, 2 * MIB] {
            assert_error!(allocator.alloc(bytes), OutOfMemory);
        }
        drop(others);
        eventually(|| memory.trim() > 0 || memory.pinned_stats().cached == 0);
        held.push(allocator.alloc(MIB / 2).unwrap());
    }
}

fn a_lost_device_is_not_called_full(rig: &OrdinaryRig) {
    let allocator = MemoryPool::new(&rig.pool()).unwrap().allocator(rig.stream()).unwrap();
    rig.controls().lose_device();
    assert_lost(allocator.alloc(MIB));
}

with_events!(ordinary: [
    a_device_that_others_have_filled_refuses_the_allocation,
    a_full_device_refuses_a_small_allocation_too,
    a_lost_device_is_not_called_full,
]);
