//! Pinned memory, whose next owner is the host and so cannot be put in any stream's order.

use super::*;

fn a_pinned_block_is_reused_only_after_every_stream_that_used_it(rig: &impl Rig) {
    let (pool, [own, other]) = (rig.pool(), rig.streams());
    let (memory, timeline) = (MemoryPool::new(&pool).unwrap(), Kind::Eager.timeline(&pool, &other));
    let allocator = memory.allocator(own.clone()).unwrap();
    for stream in [&own, &other] {
        let block = allocator.alloc_pinned(16 * MIB).unwrap();
        block.used_on(&timeline);
        let (address, gate) = (block.address(), rig.shut(stream));
        drop(block);
        let next = allocator.alloc_pinned(16 * MIB).unwrap();
        assert_ne!(next.address(), address);
        gate.open();
        rig.synchronize(&own);
        rig.synchronize(&other);
        assert_eq!(allocator.alloc_pinned(16 * MIB).unwrap().address(), address);
        drop(next);
        eventually(|| (memory.trim(), memory.pinned_stats().cached).1 == 0);
    }
    assert_eq!((memory.stats(), memory.pinned_stats().peak_held), (Default::default(), 32 * MIB));
}

fn at_its_budget_a_pinned_request_waits(rig: &impl Rig) {
    let memory = MemoryPool::builder(&rig.pool()).budget(256).pinned_budget(MIB).build().unwrap();
    let allocator = memory.allocator(rig.stream()).unwrap();
    let block = allocator.alloc_pinned(MIB).unwrap();
    assert_error!(allocator.alloc_pinned(1), OutOfMemory);
    let gate = rig.shut(allocator.stream());
    drop(block);
    drop(blocks_until_open(gate, || allocator.alloc_pinned(MIB).unwrap()));
}

fn small_pinned_blocks_that_have_no_event_cause_no_refusal(rig: &impl Rig) {
    let memory = MemoryPool::builder(&rig.pool()).pinned_budget(16 * MIB).build().unwrap();
    let allocators = rig.streams::<3>().map(|stream| memory.allocator(stream).unwrap());
    for allocator in allocators.iter().chain(&allocators) {
        drop(allocator.alloc_pinned(200 * KIB).unwrap());
        finish(rig, allocator);
    }
    drop(allocators[0].alloc_pinned(16 * MIB).unwrap());
}

fn a_pinned_block_does_not_keep_a_stream_that_has_gone(rig: &impl Rig) {
    let (memory, stream) = (MemoryPool::new(&rig.pool()).unwrap(), rig.stream());
    drop(memory.allocator(stream.clone()).unwrap().alloc_pinned(KIB).unwrap());
    eventually(|| std::sync::Arc::strong_count(&stream) == 1);
}

on_every_backend! {
    a_pinned_block_is_reused_only_after_every_stream_that_used_it,
    at_its_budget_a_pinned_request_waits,
    small_pinned_blocks_that_have_no_event_cause_no_refusal,
    a_pinned_block_does_not_keep_a_stream_that_has_gone,
}
