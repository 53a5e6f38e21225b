//! Handles that go in any order, on any thread.

use std::sync::{Arc, mpsc};

use gpu_event_pool::Reactor;

use super::*;

fn a_stream_that_has_gone_leaves_nothing(rig: &impl Rig) {
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    for _ in 0..20 {
        let stream = rig.stream();
        let allocator = memory.allocator(stream.clone()).unwrap();
        (0..2).for_each(|_| drop(allocator.alloc(MIB).unwrap()));
        drop(allocator);
        eventually(|| Arc::strong_count(&stream) == 1 && in_use_and_cached(&memory) == [0, 0]);
    }
    assert_eq!([memory.stats().hits, memory.stats().misses], [20, 20]);
}

fn an_allocation_outlives_everything_and_its_drop_does_not_wait(rig: &impl Rig) {
    let (pool, [own, other]) = (rig.pool(), rig.streams());
    let block = MemoryPool::new(&pool).unwrap().allocator(own.clone()).unwrap().alloc(KIB).unwrap();
    block.used_on(&Kind::Lazy.timeline(&pool, &other));
    drop(pool);
    let gates = [rig.shut(&own), rig.shut(&other)];
    drop(block);
    drop(gates);
    eventually(|| [&own, &other].map(Arc::strong_count) == [1, 1]);
}

fn allocations_dropped_in_callbacks_come_back(rig: &impl Rig) {
    let (pool, [own, other], reactor) = (rig.pool(), rig.streams(), Reactor::new().unwrap());
    let (memory, timeline) = (MemoryPool::new(&pool).unwrap(), Kind::Lazy.timeline(&pool, &other));
    let allocator = memory.allocator(own.clone()).unwrap();
    let drop_in_callback = |value: Box<dyn Send>| {
        let (done, is_done) = mpsc::channel();
        let callback = move |_| (drop(value), _ = done.send(())).0;
        reactor.on_complete(pool.record(&own).unwrap(), callback).unwrap();
        is_done.recv_timeout(PATIENCE).unwrap();
    };
    for _ in 0..50 {
        let block = allocator.alloc(KIB).unwrap();
        block.used_on(&timeline);
        drop_in_callback(Box::new(block));
    }
    assert!(memory.stats().peak_held <= 8 * KIB);

    // The pool's next call frees what the stream's last handle leaves behind.
    drop_in_callback(Box::new(allocator));
    let _next = memory.allocator(other).unwrap();
    eventually(|| Arc::strong_count(&own) == 1 && in_use_and_cached(&memory) == [0, 0]);
}

fn a_raw_block_leaves_the_pool(rig: &impl Rig) {
    let (memory, [allocator]) = allocators(rig, KIB);
    let address = allocator.alloc(KIB).unwrap().into_raw();
    assert_eq!(in_use_and_cached(&memory), [0, 0]);
    assert_ne!(allocator.alloc(KIB).unwrap().address(), address);
    // SAFETY: the block is ours, and no work uses it.
    unsafe { rig.backend().free_memory(address, KIB, allocator.stream()) }.unwrap();
}

fn another_contexts_stream_gets_no_allocator(rig: &impl Rig) {
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    assert_error!(memory.allocator(rig.foreign_stream()), WrongContext);
}

on_every_backend! {
    a_stream_that_has_gone_leaves_nothing,
    an_allocation_outlives_everything_and_its_drop_does_not_wait,
    allocations_dropped_in_callbacks_come_back,
    a_raw_block_leaves_the_pool,
    another_contexts_stream_gets_no_allocator,
}
