//! How counter-based events are made, and what their completion means.

use std::ptr;

use gpu_event_pool::level_zero::Append;

use crate::prelude::*;
use crate::support::level_zero::loader::{LOADER, NEW_LOADER};

/// The stand-in has no caches, but it counts the commands that flush them.
fn complete_means_that_the_cache_was_flushed(rig: &CounterBasedRig) {
    let (stream, pool) = (rig.stream(), rig.pool());
    // SAFETY: the handles are lent to us.
    let barrier = |lent: Append| unsafe {
        (LOADER.zeCommandListAppendBarrier)(lent.list, lent.signal, 0, ptr::null_mut())
    };
    for is_lent in [false, true].repeat(20) {
        rig.synchronize(&stream);
        let (before, mut event) = (simulated_gpu::cache_flushes(), pool.acquire().unwrap());
        match is_lent {
            // SAFETY: the barrier signals the lent event, and waits on none.
            true => unsafe { stream.append(Some(&mut event), &[], barrier) }.unwrap(),
            false => event.record(&stream).unwrap(),
        }
        while !event.is_complete().unwrap() {
            std::thread::yield_now();
        }
        assert!(simulated_gpu::cache_flushes() > before);
    }
}

fn only_pool_flags_call_for_the_deprecated_pool(rig: &CounterBasedRig) {
    const KERNEL_TIMESTAMP: u32 = 4;
    for flags in [0, KERNEL_TIMESTAMP] {
        let pool = EventPool::new(rig.backend().with_pool_flags(flags)).unwrap();
        let (event, mut driver_pool) = (pool.record(&rig.stream()).unwrap(), ptr::null_mut());
        // SAFETY: the event is alive.
        assert_eq!(unsafe { (NEW_LOADER.zeEventGetEventPool)(event.raw(), &mut driver_pool) }, 0);
        assert_eq!(driver_pool.is_null(), flags == 0);
        assert!(event.is_complete().unwrap());
    }
}

on_intel_driver!(counter_based: [
    complete_means_that_the_cache_was_flushed,
    only_pool_flags_call_for_the_deprecated_pool,
]);
