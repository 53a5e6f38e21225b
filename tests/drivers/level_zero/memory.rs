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

fn a_lost_device_is_not_called_full(rig: &OrdinaryRig) {
    let allocator = MemoryPool::new(&rig.pool()).unwrap().allocator(rig.stream()).unwrap();
    rig.controls().lose_device();
    assert_lost(allocator.alloc(MIB));
}

with_events!(ordinary: [
    a_device_that_others_have_filled_refuses_the_allocation,
    a_lost_device_is_not_called_full,
]);
