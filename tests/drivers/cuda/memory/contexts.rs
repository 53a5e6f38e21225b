//! Other contexts, and a reset.

use gpu_event_pool::EventPool;

use super::*;
use crate::support::subprocess::in_own_process;

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_copy_to_another_context_reads_the_slices_values() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), theirs) = (pool_and_allocator(gpu), gpu.foreign_stream());
        let mut copy = theirs.alloc_zeros::<u8>(KIB).unwrap();
        for is_dropped in [true, false] {
            let (mut x, flag) = (allocator.clone_htod(&[7_u8; KIB]).unwrap(), gpu.word());
            // Their stream is held shut by one of ours.
            let shut = gpu.stream();
            gpu.spin_until_set(&shut, flag);
            gpu.pool().order(&shut, &theirs).unwrap();
            theirs.memcpy_dtod(&x, &mut copy).unwrap();
            if is_dropped {
                drop(x);
                drop(allocator.alloc_zeros::<u8>(KIB).unwrap());
            } else {
                allocator.stream().memset_zeros(&mut x).unwrap();
            }
            std::thread::sleep(GLANCE);
            flag.store(1, SeqCst);
            assert_eq!(theirs.clone_dtoh(&copy).unwrap(), [7; KIB]);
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
