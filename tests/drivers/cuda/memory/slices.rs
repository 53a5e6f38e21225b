//! `PooledSlice` in cudarc's launches, copies and cuBLAS.

use cudarc::cublas::{CudaBlas, Gemm, GemmConfig, sys::cublasOperation_t::CUBLAS_OP_N};
use gpu_event_pool::{Fence, Tracked};

use super::*;

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn slices_go_through_launches_and_copies() {
    run(|gpu: &Gpu| {
        let (memory, allocator) = pool_and_allocator(gpu);
        let stream = allocator.stream();
        let twice = doubler(gpu);
        let mut value = allocator.clone_htod(&[3_u32, 7]).unwrap();
        for _ in 0..10 {
            let mut next = allocator.alloc_zeros::<u32>(2).unwrap();
            double(stream, &twice, &mut next, &value);
            value = next;
        }
        let mut theirs = stream.alloc_zeros::<u32>(2).unwrap();
        stream.memcpy_dtod(&value, &mut theirs).unwrap();
        assert_eq!(stream.clone_dtoh(&theirs).unwrap(), [3 << 10, 0]);
        assert_eq!(memory.stats().misses, 1);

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
fn a_copy_on_a_stream_that_we_do_not_know_makes_the_host_wait() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), other) = (pool_and_allocator(gpu), gpu.stream());
        let (own, mut slice) = (allocator.stream(), allocator.alloc_zeros::<u8>(4).unwrap());
        let mut copy = allocator.alloc_zeros::<u8>(4).unwrap();
        let gate = gpu.shut(own);
        fill(own, slice.allocation(), 5);
        blocks_until_open(gate, || other.memcpy_dtod(&slice, &mut copy).unwrap());
        assert_eq!(own.clone_dtoh(&copy).unwrap(), [5; 4]);

        // SAFETY: the allocator's stream has finished, and the other does before the drop.
        unsafe { slice.assume_ordered() };
        let gate = gpu.shut(&other);
        other.memset_zeros(&mut slice).unwrap();
        gpu.assert_held_back(&other);
        gate.open();
        other.synchronize().unwrap();
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_copy_comes_after_a_launch_that_used_on_named() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), pool, twice) =
            (pool_and_allocator(gpu), gpu.pool(), doubler(gpu));
        let [compute, download] = timelines(gpu);
        for third in [download.stream().clone(), gpu.stream(), allocator.stream().clone()] {
            let (three, mut x) =
                (allocator.clone_htod(&[3_u32]).unwrap(), allocator.alloc_zeros::<u32>(1).unwrap());
            pool.order(allocator.stream(), compute.stream()).unwrap();
            three.used_on(&compute);
            x.used_on(&compute);
            let gate = gpu.shut(compute.stream());
            double(compute.stream(), &twice, &mut x, &three);
            assert_eq!(blocks_until_open(gate, || third.clone_dtoh(&x).unwrap()), [6]);
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn only_the_device_waits_as_a_slice_moves_among_known_streams() {
    run(|gpu: &Gpu| {
        let ((memory, allocator), twice) = (pool_and_allocator(gpu), doubler(gpu));
        let ([compute], third) = (timelines(gpu), memory.allocator(gpu.stream()).unwrap());
        let mut host = allocator.pinned_from(&[3_u32]).unwrap();
        let [mut x, mut y] = [(); 2].map(|()| allocator.alloc_zeros::<u32>(1).unwrap());
        // Each stream in turn is the slow one.
        for (round, slow) in
            [allocator.stream(), compute.stream(), third.stream()].into_iter().enumerate()
        {
            let gate = gpu.shut(slow);
            allocator.stream().memcpy_htod(&host, &mut x).unwrap();
            double(compute.stream(), &twice, y.write(&compute).unwrap(), x.read(&compute).unwrap());
            third.stream().memcpy_dtoh(&y, &mut host).unwrap();
            // A plain launch on the allocator's stream must not overtake that copy.
            double(allocator.stream(), &twice, &mut y, &x);
            allocator.stream().memset_zeros(&mut y).unwrap();
            let fence = host.fence().unwrap();
            assert!(!fence.wait_timeout(GLANCE).unwrap());
            gate.open();
            crate::through_reactor(fence).unwrap();
            assert_eq!(host.as_slice().unwrap(), [6 << round]);
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_copy_of_a_tracked_slice_makes_only_the_device_wait() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), twice) = (pool_and_allocator(gpu), doubler(gpu));
        let ([compute, download], mut host) =
            (timelines(gpu), allocator.pinned_zeros::<u32>(1).unwrap());
        let (three, x) =
            (allocator.clone_htod(&[3_u32]).unwrap(), allocator.alloc_zeros::<u32>(1).unwrap());
        let mut x = Tracked::new(x, &gpu.pool().timeline(allocator.stream().clone()).unwrap());
        let gate = gpu.shut(compute.stream());
        double(compute.stream(), &twice, x.write(&compute).unwrap(), three.read(&compute).unwrap());
        download.stream().memcpy_dtoh(x.read(&download).unwrap(), &mut host).unwrap();
        gpu.assert_held_back(download.stream());
        gate.open();
        assert_eq!(host.as_slice().unwrap(), [6]);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_slice_that_a_timeline_keeps_is_collected_sooner_than_refuse() {
    run(|gpu: &Gpu| {
        for kind in Kind::BOTH {
            let pool = gpu.pool();
            let memory = MemoryPool::builder(&pool).budget(MIB).build().unwrap();
            let allocator = memory.allocator(gpu.stream()).unwrap();
            let timeline = kind.timeline(&pool, allocator.stream());
            for _ in 0..3 {
                timeline.keep_until_done(allocator.alloc_zeros::<u8>(MIB).unwrap()).unwrap();
                drop(Tracked::new(allocator.alloc_zeros::<u8>(MIB).unwrap(), &timeline));
            }
            assert_eq!(memory.stats().peak_held, MIB);
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn views_wait_only_for_uses_that_they_overlap() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), twice, [slow, quick]) =
            (pool_and_allocator(gpu), doubler(gpu), timelines(gpu));
        let mut x = allocator.clone_htod(&[1_u32, 0, 5, 0]).unwrap();
        let gate = gpu.shut(slow.stream());
        let (mut first, mut second) = x.split_at_mut(2);
        let ((one, mut two), (five, mut ten)) = (first.split_at_mut(1), second.split_at_mut(1));
        // Both launches are asked for before either is queued.
        let (to_two, to_ten) = (two.write(&slow).unwrap(), ten.write(&quick).unwrap());
        double(quick.stream(), &twice, to_ten, five.read(&quick).unwrap());
        double(slow.stream(), &twice, to_two, one.read(&slow).unwrap());
        assert_eq!(quick.stream().clone_dtoh(&x.slice(2..)).unwrap(), [5, 10]);
        assert_eq!(
            blocks_until_open(gate, || quick.stream().clone_dtoh(&x).unwrap()),
            [1, 2, 5, 10]
        );
        assert!(
            x.try_slice(..5).is_none() && x.try_slice_mut(5..).is_none() && x.slice(4..).is_empty()
        );
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_dropped_slice_outlasts_a_copy_on_another_stream() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), [other]) = (pool_and_allocator(gpu), timelines(gpu));
        let (x, mut host) =
            (allocator.clone_htod(&[7_u8; KIB]).unwrap(), allocator.pinned_zeros(KIB).unwrap());
        let gate = gpu.shut(other.stream());
        other.stream().memcpy_dtoh(&x, &mut host).unwrap();
        drop(x);
        let _next = allocator.alloc_zeros::<u8>(KIB).unwrap();
        allocator.stream().synchronize().unwrap();
        gate.open();
        assert_eq!(host.as_slice().unwrap(), [7; KIB]);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_slice_that_is_read_on_short_lived_streams_lets_them_go() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), pool) = (pool_and_allocator(gpu), gpu.pool());
        let (weights, mut streams) = (allocator.clone_htod(&[1_u32]).unwrap(), Vec::new());
        for _ in 0..100 {
            let timeline = pool.timeline(gpu.stream()).unwrap();
            assert_eq!(timeline.stream().clone_dtoh(&weights).unwrap(), [1]);
            streams.push(Arc::downgrade(timeline.stream()));
        }
        assert!(streams.iter().filter(|stream| stream.strong_count() > 0).count() <= 8);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_read_of_one_view_does_not_vouch_for_a_write_of_another_that_is_still_to_come() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), twice, [writer, reader]) =
            (pool_and_allocator(gpu), doubler(gpu), timelines(gpu));
        let (three, mut x) =
            (allocator.clone_htod(&[3_u32]).unwrap(), allocator.alloc_zeros::<u32>(2).unwrap());
        writer.stream().memset_zeros(&mut x).unwrap();
        let (first, mut second) = x.split_at_mut(1);
        let output = second.write(&writer).unwrap();
        assert_eq!(reader.stream().clone_dtoh(&first).unwrap(), [0]);
        let gate = gpu.shut(writer.stream());
        double(writer.stream(), &twice, output, three.read(&writer).unwrap());
        assert_eq!(blocks_until_open(gate, || reader.stream().clone_dtoh(&x).unwrap()), [0, 6]);
    });
}
