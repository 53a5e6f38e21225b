//! The driver's limit on one allocation, and its lack of one on all together.

use gpu_event_pool::{Allocator, MemoryPool};

use crate::prelude::*;

const GIB: usize = 1 << 30;
/// What the simulated kernel says that a discrete GPU has.
const DEVICE_MEMORY: usize = 8 * GIB;

fn allocator(gpu: LevelZero) -> Allocator<LevelZero> {
    let (stream, pool) = (gpu.stream().unwrap(), EventPool::new(gpu).unwrap());
    MemoryPool::new(&pool).unwrap().allocator(stream).unwrap()
}

fn a_block_above_the_limit_gets_an_error_that_names_it(rig: &OrdinaryRig) {
    let allocator = allocator(rig.backend());
    for outcome in [allocator.alloc(5 * GIB), allocator.alloc_pinned(5 * GIB)] {
        let error = outcome.unwrap_err();
        assert!(matches!(error, Error::Unsupported { .. }), "{error}");
        let message = error.to_string();
        let limit = message.split("maxMemAllocSize is ").nth(1).unwrap().split(';').next().unwrap();
        let limit: usize = limit.parse().unwrap();
        assert!((GIB..=4 * GIB).contains(&limit), "{message}");
        drop(allocator.alloc(limit >> 20 << 20).unwrap());
    }
    assert_error!(allocator.alloc(DEVICE_MEMORY + GIB), OutOfMemory);
}

fn all_contexts_together_get_no_more_than_the_device_has(rig: &OrdinaryRig) {
    let allocators = [rig.backend(), OrdinaryRig::open_unaudited()].map(allocator);
    let fill = || {
        let turns = allocators.iter().cycle().take(2 * DEVICE_MEMORY / GIB);
        Vec::from_iter(turns.map_while(|allocator| allocator.alloc(GIB).ok()))
    };
    for _ in 0..2 {
        let blocks = fill();
        assert!((6..=DEVICE_MEMORY / GIB).contains(&blocks.len()), "{}", blocks.len());
        assert_error!(allocators[0].alloc(GIB), OutOfMemory);
        drop(blocks);
        for allocator in &allocators {
            eventually(|| allocator.trim() > 0);
        }
    }
}

fn misses_and_frees_wait_for_no_stream(rig: &OrdinaryRig) {
    let (stuck, memory) = (rig.stream(), MemoryPool::new(&rig.pool()).unwrap());
    let allocator = memory.allocator(rig.stream()).unwrap();
    drop(allocator.alloc(GIB / 8).unwrap());
    allocator.stream().synchronize().unwrap();
    let _gate = rig.shut(&stuck);
    let _blocks = [GIB / 4, 256 << 10, 1 << 20].map(|bytes| allocator.alloc(bytes).unwrap());
    allocator.trim();
    assert_eq!(memory.stats().cached, 0);
    rig.assert_held_back(&stuck);
}

on_intel_driver!(ordinary: [
    a_block_above_the_limit_gets_an_error_that_names_it,
    all_contexts_together_get_no_more_than_the_device_has,
    misses_and_frees_wait_for_no_stream,
], crate::intel_driver::run_on_arc);
