//! `PooledSlice` in cudarc's launches, copies and cuBLAS.

use cudarc::cublas::{CudaBlas, Gemm, GemmConfig, sys::cublasOperation_t::CUBLAS_OP_N};
use cudarc::driver::{LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use super::*;

const DOUBLE: &str = r"
.version 7.0
.target sm_52
.address_size 64

// *to = 2 * *from
.visible .entry twice(.param .u64 to, .param .u64 from) {
    .reg .b64 %to, %from; .reg .b32 %value;
    ld.param.u64 %to, [to];
    ld.param.u64 %from, [from];
    ld.u32 %value, [%from];
    add.u32 %value, %value, %value;
    st.u32 [%to], %value;
    ret;
}
";

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn slices_go_through_launches_and_copies() {
    run(|gpu: &Gpu| {
        let (memory, allocator) = pool_and_allocator(gpu);
        let stream = allocator.stream();
        let twice =
            gpu.context.load_module(Ptx::from_src(DOUBLE)).unwrap().load_function("twice").unwrap();
        let mut value = allocator.clone_htod(&[3_u32, 7]).unwrap();
        for _ in 0..10 {
            let mut next = allocator.alloc_zeros::<u32>(2).unwrap();
            let mut launch = stream.launch_builder(&twice);
            // SAFETY: the kernel takes two addresses, and uses one value at each.
            unsafe { launch.arg(&mut next).arg(&value).launch(LaunchConfig::for_num_elems(1)) }
                .unwrap();
            value = next;
        }
        let mut theirs = stream.alloc_zeros::<u32>(2).unwrap();
        stream.memcpy_dtod(&value, &mut theirs).unwrap();
        assert_eq!(stream.clone_dtoh(&theirs).unwrap(), [3 << 10, 0]);
        assert_eq!(memory.stats().misses, 2);

        let none = allocator.clone_htod::<u32>(&[]).unwrap();
        assert!(none.is_empty() && stream.clone_dtoh(&none).unwrap().is_empty());
        assert_error!(allocator.alloc_zeros::<u64>(usize::MAX / 8 + 2), OutOfMemory);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU and cuBLAS"]
fn cublas_multiplies_slices() {
    run(|gpu: &Gpu| {
        let (_memory, allocator) = pool_and_allocator(gpu);
        let blas = CudaBlas::new(allocator.stream().clone()).unwrap();
        let matrix = allocator.clone_htod(&[1.0_f32, 2.0, 3.0, 4.0]).unwrap();
        let mut square = allocator.alloc_zeros::<f32>(4).unwrap();
        let (transa, transb, [m, n, k, lda, ldb, ldc]) = (CUBLAS_OP_N, CUBLAS_OP_N, [2; 6]);
        let config = GemmConfig { transa, transb, m, n, k, alpha: 1.0, lda, ldb, beta: 0.0, ldc };
        // SAFETY: all three matrices are 2 by 2.
        unsafe { blas.gemm(config, &matrix, &matrix, &mut square) }.unwrap();
        assert_eq!(allocator.stream().clone_dtoh(&square).unwrap(), [7.0, 10.0, 15.0, 22.0]);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_copy_on_another_stream_waits_unless_the_caller_orders_it() {
    run(|gpu: &Gpu| {
        let (_memory, allocator) = pool_and_allocator(gpu);
        let (own, other) = (allocator.stream(), gpu.pool().timeline(gpu.stream()).unwrap());
        let mut slice = allocator.alloc_zeros::<u8>(4).unwrap();
        // Naming the stream is safe, so it must not end the waits.
        slice.used_on(&other);
        let gate = gpu.shut(own);
        fill(own, slice.allocation(), 5);
        assert_eq!(blocks_until_open(gate, || other.stream().clone_dtoh(&slice).unwrap()), [5; 4]);

        // SAFETY: the allocator's stream has finished, and the other has been named.
        unsafe { slice.assume_ordered() };
        let _gate = gpu.shut(other.stream());
        other.stream().memset_zeros(&mut slice).unwrap();
        gpu.assert_held_back(other.stream());
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_copy_on_another_stream_waits_even_with_no_event_to_spare() {
    run(|gpu: &Gpu| {
        let pool = gpu_event_pool::EventPool::builder(gpu.backend()).max_events(1).build().unwrap();
        let (_only_event, [own, other]) = (pool.acquire().unwrap(), gpu.streams());
        let allocator = MemoryPool::new(&pool).unwrap().allocator(own.clone()).unwrap();
        let slice = allocator.alloc_zeros::<u8>(4).unwrap();
        let gate = gpu.shut(&own);
        fill(&own, slice.allocation(), 5);
        assert_eq!(blocks_until_open(gate, || other.clone_dtoh(&slice).unwrap()), [5; 4]);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_copy_on_any_stream_comes_after_a_launch_that_used_on_named() {
    run(|gpu: &Gpu| {
        let (_memory, allocator) = pool_and_allocator(gpu);
        let (pool, third) = (gpu.pool(), gpu.stream());
        let compute = pool.timeline(gpu.stream()).unwrap();
        for copying in [&third, allocator.stream()] {
            let slice = allocator.alloc_zeros::<u8>(4).unwrap();
            pool.order(allocator.stream(), compute.stream()).unwrap();
            slice.used_on(&compute);
            let gate = gpu.shut(compute.stream());
            fill(compute.stream(), slice.allocation(), 5);
            assert_eq!(blocks_until_open(gate, || copying.clone_dtoh(&slice).unwrap()), [5; 4]);
        }
    });
}
