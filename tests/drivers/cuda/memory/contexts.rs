//! Other contexts, and a reset.

use gpu_event_pool::EventPool;

use super::*;
use crate::support::subprocess::in_own_process;

/// The slice is large and only its end is overwritten, so a write that merely starts with the copy wins.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_copy_to_another_context_reads_the_slices_values() {
    const BYTES: usize = 256 * MIB;
    run(|gpu: &Gpu| {
        let ((_memory, allocator), theirs) = (pool_and_allocator(gpu), gpu.foreign_stream());
        let (stream, tail) = (allocator.stream(), BYTES - KIB..);
        let mut copy = theirs.alloc_zeros::<u8>(BYTES).unwrap();
        for (value, is_dropped) in (1_u8..).zip([true, false].repeat(4)) {
            let mut x = allocator.alloc_zeros::<u8>(BYTES).unwrap();
            stream.memcpy_htod(&[value; KIB], &mut x.slice_mut(tail.clone())).unwrap();
            // Their stream is held shut by one of ours.
            let (shut, pool) = (gpu.stream(), gpu.pool());
            let gate = gpu.shut(&shut);
            pool.order(&shut, &theirs).unwrap();
            theirs.memcpy_dtod(&x, &mut copy).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    if is_dropped {
                        drop(x);
                        // SAFETY: it is only written.
                        x = unsafe { allocator.alloc_uninit::<u8>(BYTES) }.unwrap();
                    }
                    stream.memset_zeros(&mut x.slice_mut(tail.clone())).unwrap();
                    drop(x);
                });
                std::thread::sleep(GLANCE);
                gate.open();
            });
            let copied = theirs.clone_dtoh(&copy.slice(tail.clone())).unwrap();
            assert!(copied == [value; KIB], "{} for {value}, dropped: {is_dropped}", copied[0]);
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_slice_may_outlive_a_context_that_copied_it() {
    in_own_process(|| {
        let context = cudarc::driver::CudaContext::new(0).unwrap();
        let memory = MemoryPool::new(&EventPool::new(Cuda::new(context.clone())).unwrap()).unwrap();
        let allocator = memory.allocator(context.new_stream().unwrap()).unwrap();
        let x = allocator.clone_htod(&[7_u8; KIB]).unwrap();
        {
            let gpu = Gpu::open();
            let theirs = gpu.foreign_stream();
            assert_eq!(theirs.clone_dtoh(&theirs.clone_dtod(&x).unwrap()).unwrap(), [7; KIB]);
        }
        drop(x);
        assert_eq!(memory.stats().in_use, 0);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn cached_memory_goes_back_after_a_reset() {
    in_own_process(|| {
        let context = cudarc::driver::CudaContext::new(0).unwrap();
        let memory = MemoryPool::new(&EventPool::new(Cuda::new(context.clone())).unwrap()).unwrap();
        let allocator = memory.allocator(context.default_stream()).unwrap();
        let before = free_on_device();
        let kept = allocator.alloc(1024 * MIB).unwrap();
        drop([KIB, 2048 * MIB].map(|bytes| allocator.alloc(bytes).unwrap()));
        drop(allocator.alloc_pinned(64 * MIB).unwrap());
        context.synchronize().unwrap();
        // SAFETY: we have the process to ourselves, and keep no stream or memory of cudarc's.
        unsafe { cudarc::driver::sys::cuDevicePrimaryCtxReset_v2(context.cu_device()) }
            .result()
            .unwrap();
        assert!(memory.trim() >= (2048 + 64) * MIB);
        assert_error!(allocator.alloc(4096 * MIB), Driver);
        drop((kept, allocator));
        crate::settle();
        assert_eq!(memory.stats().cached, 0);
        let _revived = cudarc::driver::CudaContext::new(0).unwrap();
        assert!(free_on_device() + 64 * MIB > before);
    });
}
