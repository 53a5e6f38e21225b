//! What the device has left, and a device that is really out of memory.

use gpu_event_pool::Error;

use super::*;
use crate::{capture, replay};

const GIB: usize = 1 << 30;

#[test]
#[ignore = "needs an NVIDIA GPU, and takes all its memory"]
fn a_full_device_waits_for_a_busy_streams_pages_unless_that_is_hopeless() {
    run(|gpu: &Gpu| {
        let ((memory, busy), sum) = (pool_and_allocator(gpu), gpu.word());
        let (ours, _ballast) = (memory.allocator(gpu.stream()).unwrap(), Ballast::leaving(3 * GIB));
        let blocks = [(); 8].map(|()| busy.alloc(256 * MIB).unwrap());
        let refusal = ours.alloc(2 * GIB).unwrap_err();
        assert!(
            matches!(refusal, Error::OutOfMemory { in_use, budget: None, .. } if in_use == 2 * GIB)
        );
        blocks.iter().for_each(|block| fill(busy.stream(), block, 1));
        let gate = gpu.shut(busy.stream());
        blocks.iter().for_each(|block| read_into(gpu, busy.stream(), block, sum));
        drop(blocks);

        assert_error!(ours.alloc(4 * GIB), OutOfMemory);
        let large = blocks_until_open(gate, || ours.alloc(2 * GIB).unwrap());
        fill(ours.stream(), &large, 9);
        gpu.context.synchronize().unwrap();
        assert_eq!((sum.load(SeqCst), memory.stats().cached), (word_of(8), 0));

        // These fail in the driver, part of the way through.
        let rest = Vec::from_iter(std::iter::from_fn(|| ours.alloc(200 * MIB).ok()));
        assert!(rest.len() >= 4 && free_on_device() < 210 * MIB);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU, and takes all its memory"]
fn the_device_has_trimmed_memory_at_once() {
    run(|gpu: &Gpu| {
        let (memory, allocator) = pool_and_allocator(gpu);
        let _ballast = Ballast::leaving(5 * GIB);
        let blocks = [(); 4].map(|()| allocator.alloc(GIB).unwrap());
        blocks.iter().for_each(|block| fill(allocator.stream(), block, 1));
        allocator.stream().synchronize().unwrap();
        drop(blocks);
        assert_eq!(memory.trim(), 4 * GIB);
        // SAFETY: nothing uses this memory.
        unsafe { result::free_sync(result::malloc_sync(4 * GIB).unwrap()) }.unwrap();
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn eight_threads_that_take_turns_hold_one_turns_memory() {
    run(|gpu: &Gpu| {
        let memory = MemoryPool::new(&gpu.pool()).unwrap();
        let allocators = gpu.streams::<8>().map(|stream| memory.allocator(stream).unwrap());
        crate::settle();
        let before = free_on_device();
        for allocator in &allocators {
            on_threads(1, |_| fill(allocator.stream(), &allocator.alloc(GIB).unwrap(), 1));
            allocator.stream().synchronize().unwrap();
        }
        assert!(memory.stats().peak_held == GIB && before - free_on_device() < GIB + 64 * MIB);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU, and takes all its memory"]
fn a_run_that_fitted_outside_a_capture_fits_in_one() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), sum) = (pool_and_allocator(gpu), gpu.word());
        let (stream, _ballast) = (allocator.stream(), Ballast::leaving(3 * GIB));
        let layers = || {
            let mut input = allocator.alloc(GIB).unwrap();
            for _ in 0..6 {
                let output = allocator.alloc(GIB).unwrap();
                fill(stream, &output, 1);
                input = output;
            }
            read_into(gpu, stream, &input, sum);
        };
        layers();
        let graph = capture(stream, layers);
        (0..2).for_each(|_| replay(&graph, stream));
        assert_eq!(sum.load(SeqCst), word_of(3));
    });
}
