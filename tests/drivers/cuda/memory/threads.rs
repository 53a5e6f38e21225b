//! Per-thread streams, and the driver's own threads.

use std::thread;

use super::*;
use crate::host_function::drop_in_host_function;

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_per_thread_allocator_serves_its_own_thread_and_takes_drops_from_any() {
    run(|gpu: &Gpu| {
        let (memory, stream) =
            (MemoryPool::new(&gpu.pool()).unwrap(), gpu.context.per_thread_stream());
        let allocator = memory.allocator(stream.clone()).unwrap();
        let block = allocator.alloc(KIB).unwrap();
        let address = block.address();
        thread::scope(|scope| {
            scope.spawn(|| {
                drop(block);
                assert_error!(allocator.alloc(KIB), Unsupported);
                let theirs = memory.allocator(stream.clone()).unwrap();
                assert_ne!(theirs.alloc(KIB).unwrap().address(), address);
            });
        });
        assert_eq!(allocator.alloc(KIB).unwrap().address(), address);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_per_thread_streams_pages_move_only_after_its_work() {
    run(|gpu: &Gpu| {
        let memory = MemoryPool::builder(&gpu.pool()).budget(MIB).build().unwrap();
        let (ours, sum) = (memory.allocator(gpu.stream()).unwrap(), gpu.word());
        let stream = gpu.context.per_thread_stream();
        let theirs = memory.allocator(stream.clone()).unwrap();
        for is_dropped_elsewhere in [false, true] {
            let block = theirs.alloc(MIB).unwrap();
            fill(&stream, &block, 1);
            let gate = gpu.shut(&stream);
            read_into(gpu, &stream, &block, sum);
            let block = is_dropped_elsewhere.then_some(block);
            blocks_until_open(gate, || {
                (drop(block), fill(ours.stream(), &ours.alloc(MIB).unwrap(), 9))
            });
        }
        gpu.context.synchronize().unwrap();
        assert_eq!(sum.load(SeqCst), word_of(2));
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn an_ended_threads_memory_is_freed_only_after_its_work() {
    run(|gpu: &Gpu| {
        let memory = MemoryPool::builder(&gpu.pool()).budget(MIB).build().unwrap();
        let (ours, sum) = (memory.allocator(gpu.stream()).unwrap(), gpu.word());
        let blocks = on_threads(1, |_| {
            let stream = gpu.context.per_thread_stream();
            let block = memory.allocator(stream.clone()).unwrap().alloc(MIB).unwrap();
            fill(&stream, &block, 1);
            // No gate, because the driver may hold a thread's exit back until its work is done.
            gpu.delay(&stream, 10 * GLANCE);
            read_into(gpu, &stream, &block, sum);
            block
        });
        drop(blocks);
        fill(ours.stream(), &ours.alloc(MIB).unwrap(), 9);
        gpu.context.default_stream().synchronize().unwrap();
        assert_eq!(sum.load(SeqCst), word_of(1));
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn host_functions_may_drop_allocations_and_the_whole_pool() {
    run(|gpu: &Gpu| {
        let ((memory, allocator), pool) = (pool_and_allocator(gpu), gpu.pool());
        let (stream, other) =
            (allocator.stream().clone(), pool.lazy_timeline(gpu.stream()).unwrap());
        for _ in 0..50 {
            let block = allocator.alloc(4 * MIB).unwrap();
            block.used_on(&other);
            drop_in_host_function(&stream, Box::new(block));
            stream.synchronize().unwrap();
        }
        let stats = memory.stats();
        assert!(stats.in_use == 0 && stats.peak_held <= 8 * 4 * MIB, "{stats:?}");
        drop_in_host_function(&stream, Box::new((allocator, memory)));
        stream.synchronize().unwrap();
        crate::settle();
        assert_eq!(Arc::strong_count(&stream), 1);
    });
}

/// No further call comes that could record for the block, and the callback may not.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_per_thread_streams_pinned_block_comes_back_after_a_callback_drops_its_allocator() {
    run(|gpu: &Gpu| {
        let memory = MemoryPool::builder(&gpu.pool()).pinned_budget(MIB).build().unwrap();
        let (ours, sum) = (memory.allocator(gpu.stream()).unwrap(), gpu.word());
        let stream = gpu.context.per_thread_stream();
        let theirs = memory.allocator(stream.clone()).unwrap();
        let block = theirs.alloc_pinned(MIB).unwrap();
        fill(&stream, &block, 1);
        let gate = gpu.shut(&stream);
        read_into(gpu, &stream, &block, sum);
        drop_in_callback((block, theirs));
        let _next = blocks_until_open(gate, || ours.pinned_from(&vec![9_u8; MIB]).unwrap());
        assert_eq!(sum.load(SeqCst), word_of(1));
        crate::settle();
        assert_eq!(Arc::strong_count(&stream), 1);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_hit_and_its_drop_never_call_the_heap() {
    run(|gpu: &Gpu| {
        let memory = MemoryPool::new(&gpu.pool()).unwrap();
        for stream in [gpu.stream(), gpu.context.per_thread_stream(), gpu.context.default_stream()]
        {
            let allocator = memory.allocator(stream).unwrap();
            let round = || drop(allocator.alloc(KIB).unwrap());
            round();
            assert_eq!(crate::allocator::calls_in(|| (0..100).for_each(|_| round())), 0);
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_slice_of_a_per_thread_stream_may_move_to_another_thread() {
    run(|gpu: &Gpu| {
        let (memory, stream) =
            (MemoryPool::new(&gpu.pool()).unwrap(), gpu.context.per_thread_stream());
        let (allocator, [other]) = (memory.allocator(stream.clone()).unwrap(), timelines(gpu));
        for reader in [other.stream(), &stream] {
            let mut x = allocator.clone_htod(&[7_u8; 4]).unwrap();
            let gate = gpu.shut(&stream);
            stream.memset_zeros(&mut x).unwrap();
            assert_eq!(blocks_until_open(gate, || reader.clone_dtoh(&x).unwrap()), [0; 4]);
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_per_thread_streams_own_thread_leaves_the_legacy_stream_alone() {
    run(|gpu: &Gpu| {
        let (memory, stream) =
            (MemoryPool::new(&gpu.pool()).unwrap(), gpu.context.per_thread_stream());
        let (allocator, [other]) = (memory.allocator(stream.clone()).unwrap(), timelines(gpu));
        let host = allocator.pinned_from(&[7_u8; 4]).unwrap();
        // A record on the legacy stream would invalidate this capture, or give an error.
        drop(crate::capture(&stream, || {
            gpu.empty(&stream);
            on_threads(1, |_| {
                let allocator = memory.allocator(stream.clone()).unwrap();
                let (x, mut host) =
                    (allocator.clone_htod(&host).unwrap(), allocator.pinned_zeros(4).unwrap());
                for reader in [&stream, other.stream()] {
                    reader.memcpy_dtoh(&x, &mut host).unwrap();
                    assert_eq!(host.as_slice().unwrap(), [7; 4]);
                }
            });
        }));
    });
}
