//! A device that is really out of memory.

use gpu_event_pool::Error;

use super::*;

#[test]
#[ignore = "needs an NVIDIA GPU, and takes all its memory"]
fn a_full_device_is_served_from_a_busy_streams_cache_with_no_wait() {
    run(|gpu: &Gpu| {
        const ROOM: usize = 3 << 30;
        let ((memory, busy), sum) = (pool_and_allocator(gpu), gpu.word());
        let ours = memory.allocator(gpu.stream()).unwrap();
        gpu.context.synchronize().unwrap();
        // SAFETY: nothing uses this memory.
        let ballast =
            unsafe { result::malloc_sync(result::mem_get_info().unwrap().0 - ROOM) }.unwrap();

        let blocks = on_threads(1, |_| [(); 8].map(|()| busy.alloc(256 * MIB).unwrap())).remove(0);
        let refusal = ours.alloc(2 << 30).unwrap_err();
        assert!(
            matches!(refusal, Error::OutOfMemory { in_use, budget: None, .. } if in_use == 2 << 30)
        );
        blocks.iter().for_each(|block| fill(busy.stream(), block, 1));
        let gate = gpu.shut(busy.stream());
        blocks.iter().for_each(|block| read_into(gpu, busy.stream(), block, sum));
        drop(blocks);

        let large = ours.alloc(2 << 30).unwrap();
        fill(ours.stream(), &large, 9);
        gpu.assert_held_back(ours.stream());
        gate.open();
        gpu.context.synchronize().unwrap();
        assert_eq!((sum.load(SeqCst), memory.stats().cached), (word_of(8), 0));
        // SAFETY: it is ours, and unused.
        unsafe { result::free_sync(ballast) }.unwrap();
        drop((large, ours, busy));
        gpu.context.synchronize().unwrap();
    });
}
