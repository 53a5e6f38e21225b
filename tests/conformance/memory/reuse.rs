//! Who may have a block again, and when.

use std::sync::Mutex;

use super::*;

fn a_block_serves_its_own_stream_again_at_once(rig: &impl Rig) {
    let pool = rig.pool_of(1);
    let memory = MemoryPool::new(&pool).unwrap();
    let stream = rig.stream();
    let [one, other] = [(); 2].map(|()| memory.allocator(stream.clone()).unwrap());
    let first = one.alloc(KIB).unwrap();
    let (address, _only_event, _gate) =
        (first.address(), pool.acquire().unwrap(), rig.shut(&stream));
    drop(first);
    for allocator in [&one, &other, &one.clone()] {
        assert_eq!(allocator.alloc(KIB).unwrap().address(), address);
    }
    let stats = memory.stats();
    assert_eq!([stats.hits, stats.misses], [3, 1]);
    assert_eq!([stats.in_use, stats.peak_in_use, stats.cached], [0, KIB, stats.peak_held]);
}

fn blocks_are_aligned_large_enough_and_apart(rig: &impl Rig) {
    let (memory, [allocator]) = allocators(rig, usize::MAX);
    let sizes = [0, 0, 1, 255, 256, 257, 1000, 1025, 4097, MIB - 1, MIB, MIB + 1];
    let blocks = sizes.map(|bytes| allocator.alloc(bytes).unwrap());
    for (index, (block, bytes)) in blocks.iter().zip(sizes).enumerate() {
        assert!(block.address() > 0 && block.address() % 256 == 0);
        assert!(block.len() == bytes.max(1).next_multiple_of(256), "{block:?} for {bytes}");
        assert!(!blocks[..index].iter().any(|other| overlap(&range(block), &range(other))));
    }
    assert_eq!(memory.stats().in_use, blocks.iter().map(Allocation::len).sum());
    assert_eq!(memory.stats().requested, sizes.iter().sum());
}

fn a_hole_is_split_and_joined_again(rig: &impl Rig) {
    let (memory, [allocator]) = allocators(rig, usize::MAX);
    let whole = range(&allocator.alloc(16 * MIB).unwrap());
    let _gate = rig.shut(allocator.stream());
    let parts = [4, 2, 10].map(|mebibytes| allocator.alloc(mebibytes * MIB).unwrap());
    assert!(parts.iter().all(|part| overlap(&range(part), &whole)));
    drop(parts);
    assert_eq!(range(&allocator.alloc(16 * MIB).unwrap()), whole);
    assert_eq!((memory.stats().misses, memory.stats().peak_held), (1, 16 * MIB));
}

fn another_stream_gets_a_block_only_after_its_work(rig: &impl Rig) {
    let (_memory, [busy, other]) = allocators(rig, usize::MAX);
    let block = busy.alloc(32 * MIB).unwrap();
    let (used, gate) = (range(&block), rig.shut(busy.stream()));
    drop(block);
    let first = other.alloc(32 * MIB).unwrap();
    assert!(!overlap(&range(&first), &used));
    gate.open();
    finish(rig, &busy);
    assert_eq!(range(&other.alloc(32 * MIB).unwrap()), used);
}

fn a_busy_corner_of_a_large_hole_does_not_hold_back_the_rest(rig: &impl Rig) {
    let (memory, [allocator]) = allocators(rig, usize::MAX);
    drop([(); 2].map(|()| allocator.alloc(32 * MIB).unwrap()));
    finish(rig, &allocator);
    let _gate = rig.shut(allocator.stream());
    drop(allocator.alloc(16 * MIB).unwrap());
    // A plain allocation is freed only whole.
    assert!((32 * MIB..=48 * MIB).contains(&memory.trim()));
    assert!(memory.stats().cached >= 16 * MIB);
}

fn a_block_used_on_another_stream_waits_for_it(rig: &impl Rig) {
    for kind in Kind::BOTH {
        let (pool, [own, other]) = (rig.pool(), rig.streams());
        let (memory, timeline) = (MemoryPool::new(&pool).unwrap(), kind.timeline(&pool, &other));
        let allocator = memory.allocator(own).unwrap();
        let block = allocator.alloc(2 * MIB).unwrap();
        block.used_on(&timeline);
        // The work comes after `used_on`, as it does in a program, and the timeline goes first.
        let (address, gate) = (block.address(), rig.shut(&other));
        drop((timeline, block));
        let first = allocator.alloc(2 * MIB).unwrap();
        assert_ne!(first.address(), address);
        gate.open();
        rig.synchronize(&other);
        assert_eq!(allocator.alloc(2 * MIB).unwrap().address(), address);
    }
}

fn with_much_waiting_the_stream_waits_for_the_oldest(rig: &impl Rig) {
    for kind in Kind::BOTH {
        let (pool, [own, other]) = (rig.pool(), rig.streams());
        let (memory, timeline) = (MemoryPool::new(&pool).unwrap(), kind.timeline(&pool, &other));
        let allocator = memory.allocator(own.clone()).unwrap();
        let _gate = rig.shut(&other);
        for _ in 0..40 {
            allocator.alloc(4 * MIB).unwrap().used_on(&timeline);
        }
        assert_eq!(memory.stats().peak_held, 8 * 4 * MIB);
        rig.assert_held_back(&own);
    }
}

fn a_trim_frees_a_block_only_after_every_stream_that_used_it(rig: &impl Rig) {
    let (pool, [own, other]) = (rig.pool(), rig.streams());
    let (memory, timeline) = (MemoryPool::new(&pool).unwrap(), Kind::Lazy.timeline(&pool, &other));
    let allocator = memory.allocator(own.clone()).unwrap();
    for stream in [&own, &other] {
        let block = allocator.alloc(32 * MIB).unwrap();
        block.used_on(&timeline);
        let gate = rig.shut(stream);
        drop(block);
        assert_eq!((memory.trim(), allocator.trim()), (0, 0));
        assert_eq!(in_use_and_cached(&memory), [0, 32 * MIB]);
        gate.open();
        // No further call is needed.
        eventually(|| in_use_and_cached(&memory) == [0, 0]);
    }
}

fn threads_never_share_a_block(rig: &impl Rig) {
    // Each thread has at most three blocks of at most 128 KiB. The rest is room for holes.
    let (memory, allocators) = allocators::<_, 2>(rig, 2 * MIB);
    let live = [(); 2].map(|()| Mutex::new(Vec::new()));
    on_threads(4, |thread| {
        let (mut random, mut own) = (fastrand::Rng::with_seed(thread as u64), Vec::new());
        for _ in 0..200 {
            let stream = random.usize(..2);
            let block = allocators[stream].alloc(random.usize(..=128 * KIB)).unwrap();
            let mut ranges = live[stream].lock().unwrap();
            assert!(!ranges.iter().any(|other| overlap(other, &range(&block))));
            ranges.push(range(&block));
            drop(ranges);
            own.push((stream, block));
            while own.len() > 2 {
                let (stream, block) = own.swap_remove(random.usize(..own.len()));
                live[stream].lock().unwrap().retain(|other| *other != range(&block));
            }
        }
        for (stream, block) in own {
            live[stream].lock().unwrap().retain(|other| *other != range(&block));
        }
    });
    let stats = memory.stats();
    assert!(stats.hits + stats.misses == 800 && stats.peak_held <= 2 * MIB + 64 * KIB, "{stats:?}");
    assert_empties(&memory, &allocators);
}

on_every_backend! {
    a_block_serves_its_own_stream_again_at_once,
    blocks_are_aligned_large_enough_and_apart,
    a_hole_is_split_and_joined_again,
    a_busy_corner_of_a_large_hole_does_not_hold_back_the_rest,
    another_stream_gets_a_block_only_after_its_work,
    a_block_used_on_another_stream_waits_for_it,
    with_much_waiting_the_stream_waits_for_the_oldest,
    a_trim_frees_a_block_only_after_every_stream_that_used_it,
    threads_never_share_a_block,
}
