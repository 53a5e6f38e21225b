//! `PinnedSlice` and its views.

use gpu_event_pool::Fence;

use super::*;

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_dropped_pinned_slice_outlasts_a_copy_of_part_of_it() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), [upload]) = (pool_and_allocator(gpu), timelines(gpu));
        let mut x = allocator.alloc_zeros::<u32>(2).unwrap();
        for stream in [allocator.stream(), upload.stream()] {
            let (host, gate) =
                (allocator.pinned_from(&[1_u32, 2, 3, 4]).unwrap(), gpu.shut(stream));
            stream.memcpy_htod(&host.slice(1..3), &mut x).unwrap();
            drop(host);
            let _next = allocator.pinned_from(&[9_u32; 4]).unwrap();
            gate.open();
            assert_eq!(stream.clone_dtoh(&x).unwrap(), [2, 3]);
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_host_waits_for_just_the_copies_that_are_in_its_way() {
    run(|gpu: &Gpu| {
        let (_memory, allocator) = pool_and_allocator(gpu);
        let (stream, mut host) =
            (allocator.stream(), allocator.pinned_from(&[1_u32, 2, 0]).unwrap());
        assert!(host.fence().unwrap().is_complete().unwrap());
        let mut x = allocator.alloc_zeros::<u32>(1).unwrap();
        let gate = gpu.shut(stream);
        stream.memcpy_htod(&host.slice(..1), &mut x).unwrap();
        stream.memcpy_dtoh(&x, &mut host.slice_mut(2..)).unwrap();
        assert_eq!(host.slice(..2).as_slice().unwrap(), [1, 2]);
        host.slice_mut(1..2).as_mut_slice().unwrap()[0] = 5;
        blocks_until_open(gate, || host.slice_mut(..1).as_mut_slice().unwrap()[0] = 9);
        assert_eq!(host.as_slice().unwrap(), [9, 5, 1]);
        assert!(allocator.pinned_zeros::<u64>(0).unwrap().as_slice().unwrap().is_empty());
        assert_error!(allocator.pinned_zeros::<u8>(1 << 45), OutOfMemory);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn pinned_memory_comes_and_goes_while_a_kernel_runs() {
    run(|gpu: &Gpu| {
        let memory = MemoryPool::builder(&gpu.pool()).pinned_budget(512 * MIB).build().unwrap();
        let (allocator, busy) = (memory.allocator(gpu.stream()).unwrap(), gpu.stream());
        let _gate = gpu.shut(&busy);
        for mebibytes in [1, 300, 2, 400] {
            let host = allocator.pinned_zeros::<u8>(mebibytes * MIB).unwrap();
            drop(allocator.clone_htod(&host.slice(..MIB)).unwrap());
        }
        allocator.stream().synchronize().unwrap();
        assert!(memory.trim() >= 400 * MIB);
        // A stalling call would have returned only after the gate had given way.
        gpu.assert_held_back(&busy);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_copy_into_a_shared_view_panics() {
    run(|gpu: &Gpu| {
        let (_memory, allocator) = pool_and_allocator(gpu);
        let (x, host) =
            (allocator.clone_htod(&[1_u8]).unwrap(), allocator.pinned_zeros(1).unwrap());
        let copy = || allocator.stream().memcpy_dtoh(&x, &mut host.slice(..));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(copy)).is_err());
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_dropped_pinned_slice_outlasts_a_copy_of_a_plain_slice_on_its_allocators_stream() {
    run(|gpu: &Gpu| {
        let (_memory, allocator) = pool_and_allocator(gpu);
        let (stream, mut x) = (allocator.stream(), allocator.alloc_zeros::<u32>(2).unwrap());
        let (host, gate) = (allocator.pinned_from(&[1_u32, 2, 3, 4]).unwrap(), gpu.shut(stream));
        stream.memcpy_htod(&host.as_slice().unwrap()[1..3], &mut x).unwrap();
        drop(host);
        let _next = allocator.pinned_from(&[9_u32; 4]).unwrap();
        gate.open();
        assert_eq!(stream.clone_dtoh(&x).unwrap(), [2, 3]);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_download_waits_for_an_upload_that_no_other_wait_has_covered() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), [download]) = (pool_and_allocator(gpu), timelines(gpu));
        let (upload, mut host) = (allocator.stream(), allocator.pinned_from(&[1_u32]).unwrap());
        let (nine, mut x) =
            (allocator.clone_htod(&[9_u32]).unwrap(), allocator.alloc_zeros::<u32>(1).unwrap());
        // This wait is from before the upload, and so must not stand for it.
        assert_eq!(download.stream().clone_dtoh(&nine).unwrap(), [9]);
        let gate = gpu.shut(upload);
        upload.memcpy_htod(&host, &mut x).unwrap();
        download.stream().memcpy_dtoh(&nine, &mut host).unwrap();
        gpu.assert_held_back(download.stream());
        gate.open();
        assert_eq!((upload.clone_dtoh(&x).unwrap(), host.as_slice().unwrap()), (vec![1], &[9][..]));
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn slices_that_callbacks_drop_do_not_pile_up_behind_a_stream_that_gets_only_copies() {
    run(|gpu: &Gpu| {
        let ((memory, allocator), [download]) = (pool_and_allocator(gpu), timelines(gpu));
        let (pool, reactor) = (gpu.pool(), gpu_event_pool::Reactor::new().unwrap());
        let x = allocator.alloc_zeros::<u8>(MIB).unwrap();
        let (mut earlier_gate, (tell, has_dropped)) = (None, std::sync::mpsc::channel());
        for _ in 0..60 {
            let mut host = allocator.pinned_zeros::<u8>(MIB).unwrap();
            let (gate, tell) = (gpu.shut(download.stream()), tell.clone());
            download.stream().memcpy_dtoh(&x, &mut host).unwrap();
            let finish = move |_| {
                drop(host);
                let _ = tell.send(());
            };
            reactor.on_complete(pool.record(download.stream()).unwrap(), finish).unwrap();
            if let Some(gate) = earlier_gate.replace(gate) {
                gate.open();
                has_dropped.recv().unwrap();
            }
        }
        assert!(memory.pinned_stats().peak_held <= 16 * MIB, "{:?}", memory.pinned_stats());
    });
}
