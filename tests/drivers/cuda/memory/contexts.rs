//! Other contexts, and a reset.

use cudarc::driver::DevicePtr;
use gpu_event_pool::host::Host;
use gpu_event_pool::{EventPool, Fence};

use super::*;
use crate::host_function::drop_in_host_function;
use crate::support::subprocess::in_own_process;

/// What a slice's owner does while another context is still to copy it.
#[derive(Clone, Copy, Debug)]
enum Next {
    Write,
    Drop,
    DropInCallback,
    DropInHostFunction,
    DropOnHostStream,
}

/// The slice is large and only its end is overwritten, so a write that merely starts with the copy wins.
/// What `prepare` gives lives from before each copy until after it.
fn check_copy_to_another_context<T>(gpu: &Gpu, nexts: &[Next], prepare: impl Fn() -> T) {
    const BYTES: usize = 256 * MIB;
    let ((memory, allocator), theirs) = (pool_and_allocator(gpu), gpu.foreign_stream());
    let (stream, tail) = (allocator.stream(), BYTES - KIB..);
    let (mut copy, shut, pool) =
        (theirs.alloc_zeros::<u8>(BYTES).unwrap(), gpu.stream(), gpu.pool());
    for (value, &next) in (1_u8..).zip(nexts) {
        let mut x = allocator.alloc_zeros::<u8>(BYTES).unwrap();
        stream.memcpy_htod(&[value; KIB], &mut x.slice_mut(tail.clone())).unwrap();
        let _made = prepare();
        // Their stream is held shut by one of ours.
        let gate = gpu.shut(&shut);
        pool.order(&shut, &theirs).unwrap();
        theirs.memcpy_dtod(&x, &mut copy).unwrap();
        let mut kept = None;
        match next {
            Next::Write | Next::Drop => kept = Some(x),
            Next::DropInCallback => drop_in_callback(x),
            Next::DropInHostFunction => drop_in_host_function(stream, Box::new(x)),
            Next::DropOnHostStream => {
                let host = Host::new().stream().unwrap();
                host.launch(move || drop(x)).and_then(|()| host.synchronize()).unwrap();
            }
        }
        blocks_until_open(gate, || {
            let mut x = kept.filter(|_| matches!(next, Next::Write)).unwrap_or_else(|| {
                eventually(|| memory.stats().in_use == 0);
                // SAFETY: it is only written.
                unsafe { allocator.alloc_uninit::<u8>(BYTES) }.unwrap()
            });
            stream.memset_zeros(&mut x.slice_mut(tail.clone())).unwrap();
        });
        let copied = theirs.clone_dtoh(&copy.slice(tail.clone())).unwrap();
        assert!(copied == [value; KIB], "{} for {value}, after {next:?}", copied[0]);
    }
    assert_eq!(memory.stats().peak_held, BYTES, "each round must reuse the slice's memory");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_copy_to_another_context_reads_the_slices_values() {
    let nexts = [
        Next::Write,
        Next::Drop,
        Next::DropInCallback,
        Next::DropInHostFunction,
        Next::DropOnHostStream,
    ];
    run(|gpu: &Gpu| check_copy_to_another_context(gpu, &nexts.repeat(2), || ()));
}

#[test]
#[ignore = "needs an NVIDIA GPU, and takes all its memory"]
fn another_context_is_waited_for_on_a_full_device() {
    run(|gpu: &Gpu| {
        // A first copy may need memory of the driver's own.
        check_copy_to_another_context(gpu, &[Next::Write], || ());
        check_copy_to_another_context(gpu, &[Next::Write, Next::Drop], || {
            gpu.second_context().bind_to_thread().unwrap();
            let mut ballast = Vec::new();
            for bytes in (8..38).rev().map(|power| 1 << power) {
                // SAFETY: nothing reads this memory.
                let take = || unsafe { result::malloc_sync(bytes) }.ok().map(Ballast);
                ballast.extend(std::iter::from_fn(take));
            }
            ballast
        })
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_wait_for_another_context_breaks_no_capture_there() {
    run(|gpu: &Gpu| {
        let ((memory, allocator), theirs) = (pool_and_allocator(gpu), gpu.foreign_stream());
        let (capturing, mut copy) = (gpu.foreign_stream(), theirs.alloc_zeros::<u8>(KIB).unwrap());
        let mut copied = || {
            let x = allocator.alloc_zeros::<u8>(KIB).unwrap();
            theirs.memcpy_dtod(&x, &mut copy).map(|()| x).unwrap()
        };
        let x = copied();
        drop(crate::capture(&capturing, || drop(x)));
        std::thread::scope(|scope| {
            let copier = scope.spawn(|| (0..500).for_each(|_| drop(copied())));
            while !copier.is_finished() {
                drop(crate::capture(&capturing, || ()));
            }
        });
        assert_eq!(memory.stats().in_use, 0);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn another_thread_may_copy_a_per_thread_streams_slice_to_another_context() {
    run(|gpu: &Gpu| {
        let (memory, theirs) = (MemoryPool::new(&gpu.pool()).unwrap(), gpu.foreign_stream());
        let allocator = memory.allocator(gpu.context.per_thread_stream()).unwrap();
        let (x, shut) = (allocator.clone_htod(&[7_u8; KIB]).unwrap(), gpu.stream());
        let (mut copy, gate) = (theirs.alloc_zeros::<u8>(KIB).unwrap(), gpu.shut(&shut));
        gpu.pool().order(&shut, &theirs).unwrap();
        std::thread::scope(|scope| _ = scope.spawn(|| theirs.memcpy_dtod(&x, &mut copy).unwrap()));
        blocks_until_open(gate, || drop(x));
        assert_eq!(theirs.clone_dtoh(&copy).unwrap(), [7; KIB]);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_fence_covers_a_copy_to_another_context() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), theirs) = (pool_and_allocator(gpu), gpu.foreign_stream());
        let (x, shut) = (allocator.clone_htod(&[7_u8; KIB]).unwrap(), gpu.stream());
        let (mut copy, gate) = (theirs.alloc_zeros::<u8>(KIB).unwrap(), gpu.shut(&shut));
        gpu.pool().order(&shut, &theirs).unwrap();
        theirs.memcpy_dtod(&x, &mut copy).unwrap();
        blocks_until_open(gate, || x.fence().unwrap().synchronize().unwrap());
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nothing_waits_for_a_context_that_is_not_copying_those_values() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), theirs) = (pool_and_allocator(gpu), gpu.foreign_stream());
        let (stream, shut, pool) = (allocator.stream(), gpu.stream(), gpu.pool());
        let [mut x, mut y, z] = [(); 3].map(|()| allocator.alloc_zeros::<u8>(KIB).unwrap());
        let mut copy = theirs.alloc_zeros::<u8>(KIB).unwrap();
        theirs.memcpy_dtod(&x, &mut copy).unwrap();
        stream.memset_zeros(&mut x.slice_mut(..1)).unwrap();
        let _gate = gpu.shut(&shut);
        pool.order(&shut, &theirs).unwrap();
        theirs.memcpy_dtod(&y.slice(1..), &mut copy).unwrap();

        // This is how cudarc's NCCL calls read a slice.
        gpu.second_context().bind_to_thread().unwrap();
        drop(z.device_ptr(stream));
        drop(z);
        stream.memset_zeros(&mut x.slice_mut(1..)).unwrap();
        stream.memset_zeros(&mut y.slice_mut(..1)).unwrap();
        gpu.assert_held_back(&shut);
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
