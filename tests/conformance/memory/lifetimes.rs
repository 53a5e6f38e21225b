//! Handles that go in any order, on any thread.

use std::sync::{Arc, mpsc};

use gpu_event_pool::{Reactor, Tracked};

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
        let block = allocator.alloc(4 * MIB).unwrap();
        block.used_on(&timeline);
        drop_in_callback(Box::new(block));
    }
    assert!(memory.stats().peak_held <= 8 * 4 * MIB);

    // No call on the stream follows these drops, so only its being idle can free the pages.
    drop_in_callback(Box::new(allocator.alloc(64 * MIB).unwrap()));
    eventually(|| (memory.trim(), memory.stats().cached).1 < 64 * MIB);
    drop_in_callback(Box::new(allocator));
    eventually(|| Arc::strong_count(&own) == 1 && in_use_and_cached(&memory) == [0, 0]);
}

fn a_block_that_a_timeline_keeps_is_collected_sooner_than_refuse(rig: &impl Rig) {
    for kind in Kind::BOTH {
        let (pool, [own, other]) = (rig.pool(), rig.streams());
        let (memory, timeline) = (memory_of(&pool, MIB), kind.timeline(&pool, &own));
        for (round, stream) in [&own, &other].repeat(3).into_iter().enumerate() {
            let block = memory.allocator(stream.clone()).unwrap().alloc(MIB).unwrap();
            match round / 2 {
                0 => timeline.keep_until_done(block).unwrap(),
                1 => drop(Tracked::new(block, &timeline)),
                _ => timeline.keep_until_done([block]).unwrap(),
            }
            rig.synchronize(&own);
        }
        // A block whose work is still pending is in use.
        let allocator = memory.allocator(own.clone()).unwrap();
        let (block, _gate) = (allocator.alloc(MIB).unwrap(), rig.shut(&own));
        timeline.keep_until_done(block).unwrap();
        assert_error!(allocator.alloc(MIB), OutOfMemory);
    }
}

fn an_allocator_works_while_the_user_has_every_event(rig: &impl Rig) {
    let (pool, streams) = (rig.pool_of(1), rig.streams::<2>());
    let (memory, _only_event) = (memory_of(&pool, MIB), pool.acquire().unwrap());
    let allocators = streams.map(|stream| memory.allocator(stream).unwrap());
    allocators.iter().cycle().take(6).for_each(|allocator| drop(allocator.alloc(MIB).unwrap()));
    assert_eq!(memory.stats().peak_held, MIB);
}

fn another_contexts_stream_gets_no_allocator(rig: &impl Rig) {
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    assert_error!(memory.allocator(rig.foreign_stream()), WrongContext);
}

on_every_backend! {
    a_stream_that_has_gone_leaves_nothing,
    an_allocation_outlives_everything_and_its_drop_does_not_wait,
    allocations_dropped_in_callbacks_come_back,
    a_block_that_a_timeline_keeps_is_collected_sooner_than_refuse,
    an_allocator_works_while_the_user_has_every_event,
    another_contexts_stream_gets_no_allocator,
}
