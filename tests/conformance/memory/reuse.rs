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
    assert_eq!(
        [stats.in_use, stats.cached, stats.peak_in_use, stats.peak_held],
        [0, KIB, KIB, KIB]
    );
}

fn blocks_are_aligned_large_enough_and_apart(rig: &impl Rig) {
    let (memory, [allocator]) = allocators(rig, usize::MAX);
    let sizes = [0, 0, 1, 255, 256, 257, 1000, 1025, 4097, MIB - 1, MIB, MIB + 1];
    let blocks = sizes.map(|bytes| allocator.alloc(bytes).unwrap());
    for (index, (block, bytes)) in blocks.iter().zip(sizes).enumerate() {
        assert!(block.address() > 0 && block.address() % 256 == 0);
        assert!((bytes..=bytes + bytes / 4 + 256).contains(&block.len()), "{block:?} for {bytes}");
        assert!(!blocks[..index].iter().any(|other| overlap(&range(block), &range(other))));
    }
    assert_eq!(memory.stats().in_use, blocks.iter().map(Allocation::len).sum());
}

fn a_request_takes_a_cached_block_of_up_to_half_as_much_again(rig: &impl Rig) {
    let (_memory, [allocator]) = allocators(rig, usize::MAX);
    let address = allocator.alloc(64 * KIB).unwrap().address();
    assert_eq!(allocator.alloc(43 * KIB).unwrap().address(), address);
    assert_ne!(allocator.alloc(42 * KIB).unwrap().address(), address);
    assert_ne!(allocator.alloc(64 * KIB + 1).unwrap().address(), address);
}

fn another_stream_gets_a_block_only_after_its_work(rig: &impl Rig) {
    let (_memory, [busy, other]) = allocators(rig, MIB);
    let block = busy.alloc(MIB).unwrap();
    let (used, gate) = (range(&block), rig.shut(busy.stream()));
    drop(block);
    if rig.backend().frees_in_stream_order() {
        if overlap(&range(&other.alloc(MIB).unwrap()), &used) {
            rig.assert_held_back(other.stream());
        }
    } else {
        drop(blocks_until_open(gate, || other.alloc(MIB).unwrap()));
    }
}

fn a_block_used_on_another_stream_waits_for_it(rig: &impl Rig) {
    for kind in Kind::BOTH {
        let (pool, [own, other]) = (rig.pool(), rig.streams());
        let (memory, timeline) = (MemoryPool::new(&pool).unwrap(), kind.timeline(&pool, &other));
        let allocator = memory.allocator(own).unwrap();
        let block = allocator.alloc(KIB).unwrap();
        block.used_on(&timeline);
        // The work comes after `used_on`, as it does in a program, and the timeline goes first.
        let (address, gate) = (block.address(), rig.shut(&other));
        drop((timeline, block));
        let mut others = vec![allocator.alloc(KIB).unwrap()];
        assert_ne!(others[0].address(), address);
        gate.open();
        rig.synchronize(&other);
        eventually(|| {
            others.push(allocator.alloc(KIB).unwrap());
            others.iter().any(|block| block.address() == address)
        });
    }
}

fn with_eight_blocks_waiting_the_stream_waits_for_the_oldest(rig: &impl Rig) {
    for kind in Kind::BOTH {
        let (pool, [own, other]) = (rig.pool(), rig.streams());
        let (memory, timeline) = (MemoryPool::new(&pool).unwrap(), kind.timeline(&pool, &other));
        let allocator = memory.allocator(own.clone()).unwrap();
        let _gate = rig.shut(&other);
        for _ in 0..40 {
            allocator.alloc(KIB).unwrap().used_on(&timeline);
        }
        assert_eq!(memory.stats().peak_held, 8 * KIB);
        rig.assert_held_back(&own);
    }
}

fn a_trim_frees_a_block_only_after_every_stream_that_used_it(rig: &impl Rig) {
    let (pool, [own, other]) = (rig.pool(), rig.streams());
    let (memory, timeline) = (MemoryPool::new(&pool).unwrap(), Kind::Lazy.timeline(&pool, &other));
    let allocator = memory.allocator(own.clone()).unwrap();
    let block = allocator.alloc(KIB).unwrap();
    block.used_on(&timeline);
    let gate = rig.shut(&other);
    drop(block);
    assert_eq!(memory.trim(), KIB);
    if rig.backend().frees_in_stream_order() {
        rig.assert_held_back(&own);
    } else {
        assert_eq!(in_use_and_cached(&memory), [0, KIB]);
    }
    gate.open();
    assert_empties(&memory);
}

fn threads_never_share_a_block(rig: &impl Rig) {
    // Each thread has at most three blocks of at most 128 KiB, so none may be refused.
    let (memory, allocators) = allocators::<_, 2>(rig, 4 * 3 * 128 * KIB);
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
    assert!(stats.hits + stats.misses == 800 && stats.peak_held <= 4 * 3 * 128 * KIB, "{stats:?}");
    assert_empties(&memory);
}

on_every_backend! {
    a_block_serves_its_own_stream_again_at_once,
    blocks_are_aligned_large_enough_and_apart,
    a_request_takes_a_cached_block_of_up_to_half_as_much_again,
    another_stream_gets_a_block_only_after_its_work,
    a_block_used_on_another_stream_waits_for_it,
    with_eight_blocks_waiting_the_stream_waits_for_the_oldest,
    a_trim_frees_a_block_only_after_every_stream_that_used_it,
    threads_never_share_a_block,
}
