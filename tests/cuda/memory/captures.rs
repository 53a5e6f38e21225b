//! Allocating and dropping while a graph is captured.

use super::*;
use crate::{capture, replay};

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_graph_owns_what_is_allocated_in_its_capture() {
    run(|gpu: &Gpu| {
        let ((memory, allocator), sum) = (pool_and_allocator(gpu), gpu.word());
        let stream = allocator.stream();
        let cached = allocator.alloc(KIB).unwrap().address();
        let before = memory.stats();
        let graph = capture(stream, || {
            let block = allocator.alloc(KIB).unwrap();
            assert_ne!(block.address(), cached);
            fill(stream, &block, 1);
            read_into(gpu, stream, &block, sum);
            assert_eq!(memory.trim(), 0);
        });
        assert_eq!(memory.stats(), before);
        let ours = allocator.alloc(KIB).unwrap();
        fill(stream, &ours, 9);
        // A graph with no node for the free would refuse a second launch.
        (0..3).for_each(|_| replay(&graph, stream));
        read_into(gpu, stream, &ours, sum);
        stream.synchronize().unwrap();
        assert_eq!((ours.address(), sum.load(SeqCst)), (cached, word_of(3 + 9)));
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_graphs_block_may_cross_its_streams_or_outlive_its_capture() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), pool, sum) = (pool_and_allocator(gpu), gpu.pool(), gpu.word());
        let (stream, side) = (allocator.stream(), pool.timeline(gpu.stream()).unwrap());
        let mut output = None;
        let graph = capture(stream, || {
            let block = allocator.alloc(KIB).unwrap();
            fill(stream, &block, 1);
            pool.order(stream, side.stream()).unwrap();
            block.used_on(&side);
            read_into(gpu, side.stream(), &block, sum);
            // This joins the side stream, without which the capture could not end.
            drop(block);
            fill(stream, output.insert(allocator.alloc(KIB).unwrap()), 2);
        });
        replay(&graph, stream);
        read_into(gpu, stream, output.as_ref().unwrap(), sum);
        // Only its free allows another launch.
        drop(output);
        replay(&graph, stream);
        assert_eq!(sum.load(SeqCst), word_of(1 + 2 + 1));
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn an_earlier_block_dropped_in_a_capture_is_left_to_the_replays() {
    run(|gpu: &Gpu| {
        let ((memory, allocator), pool, sum) = (pool_and_allocator(gpu), gpu.pool(), gpu.word());
        let other = pool.timeline(gpu.stream()).unwrap();
        for (round, stream) in [(1, allocator.stream()), (2, other.stream())] {
            let input = allocator.alloc(KIB).unwrap();
            input.used_on(&other);
            fill(allocator.stream(), &input, 1);
            let graph = capture(stream, move || read_into(gpu, stream, &input, sum));
            fill(allocator.stream(), &allocator.alloc(KIB).unwrap(), 9);
            memory.trim();
            allocator.stream().synchronize().unwrap();
            replay(&graph, stream);
            assert_eq!(
                (sum.load(SeqCst), memory.stats().in_use),
                (word_of(round), round as usize * KIB)
            );
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nothing_invalidates_another_threads_capture() {
    run(|gpu: &Gpu| {
        let pool = gpu.pool();
        let memory = MemoryPool::builder(&pool).budget(2 * MIB).build().unwrap();
        let [captured, other] = gpu.streams().map(|stream| memory.allocator(stream).unwrap());
        let (side, unlimited) =
            (pool.lazy_timeline(gpu.stream()).unwrap(), pool_and_allocator(gpu).1);
        drop(captured.alloc(MIB).unwrap());
        let graph = capture(captured.stream(), || {
            gpu.empty(captured.stream());
            on_threads(1, |_| {
                for kibibytes in [1, 1024, 300, 1024].repeat(10) {
                    other.alloc(kibibytes * KIB).unwrap().used_on(&side);
                }
                // The capturing stream's cache is out of reach for now.
                assert_error!(other.alloc(2 * MIB), OutOfMemory);
                assert_error!(unlimited.alloc(1 << 50), OutOfMemory);
                memory.trim();
                drop(memory.allocator(side.stream().clone()).unwrap().alloc(KIB).unwrap());
                assert_eq!(memory.stats().cached, MIB);
            });
        });
        replay(&graph, captured.stream());
        drop(other.alloc(2 * MIB).unwrap());
    });
}

/// A free on a stream whose capture is just beginning would crash the driver.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn one_threads_misses_do_not_race_with_anothers_captures() {
    run(|gpu: &Gpu| {
        let memory = MemoryPool::new(&gpu.pool()).unwrap();
        let allocators = gpu.streams::<2>().map(|stream| memory.allocator(stream).unwrap());
        let has_finished = AtomicU32::new(0);
        on_threads(2, |thread| {
            let (allocator, stream) = (&allocators[thread], allocators[thread].stream());
            for round in 0.. {
                let block = allocator.alloc((1 + round % 16) * 2 * MIB).unwrap();
                if thread == 0 {
                    drop(capture(stream, || fill(stream, &block, 0)));
                    has_finished.store(u32::from(round == 1000), SeqCst);
                }
                if has_finished.load(SeqCst) == 1 {
                    break;
                }
            }
        });
        assert!(memory.stats().misses > 100);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn an_allocator_dropped_in_its_capture_is_closed_after_it() {
    run(|gpu: &Gpu| {
        for keeps_pool in [true, false] {
            let (memory, allocator) = pool_and_allocator(gpu);
            let (stream, memory) = (allocator.stream().clone(), keeps_pool.then_some(memory));
            drop(allocator.alloc(MIB).unwrap());
            let graph = capture(&stream, || (gpu.empty(&stream), drop(allocator)).0);
            assert_eq!(memory.map(|memory| memory.trim()), keeps_pool.then_some(MIB));
            crate::settle();
            replay(&graph, &stream);
            drop(graph);
            assert_eq!(Arc::strong_count(&stream), 1);
        }
    });
}
