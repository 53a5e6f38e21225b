//! The allocators, each serving two streams of one thread.

use std::ffi::c_void;
use std::sync::{Arc, LazyLock};

use cudarc::driver::{CudaStream, result, sys};
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{Allocation, Allocator, Error, EventPool, MemoryPool, Timeline};

use crate::common::gpu::Gpu;

pub type Streams = [Arc<CudaStream>; 2];

/// Streams are named by their index.
pub trait Contender {
    type Block;

    /// `None` if the device is out of memory.
    fn alloc(&self, bytes: usize, stream: usize) -> Option<Self::Block>;

    fn address(block: &Self::Block) -> u64;

    /// Frees a block that only its own stream has used.
    fn free(&self, block: Self::Block, stream: usize);

    /// Frees a block that `last_user` has used after its own stream.
    fn free_after(&self, block: Self::Block, last_user: usize);

    /// The most device memory that it has reserved.
    fn peak_reserved(&self) -> usize;
}

/// No allocation: the baseline. The kernels never touch their arguments.
pub struct Nothing;

impl Contender for Nothing {
    type Block = ();

    fn alloc(&self, _: usize, _: usize) -> Option<()> {
        Some(())
    }

    fn address((): &()) -> u64 {
        0
    }

    fn free(&self, (): (), _: usize) {}

    fn free_after(&self, (): (), _: usize) {}

    fn peak_reserved(&self) -> usize {
        0
    }
}

pub struct Ours {
    allocators: [Allocator<Cuda>; 2],
    timelines: [Timeline<Cuda>; 2],
    memory: MemoryPool<Cuda>,
    /// What the device had free when this was made.
    free_before: usize,
}

impl Ours {
    pub fn new(events: &EventPool<Cuda>, memory: &MemoryPool<Cuda>, streams: &Streams) -> Self {
        streams[0].context().bind_to_thread().unwrap();
        Self {
            allocators: streams.clone().map(|stream| memory.allocator(stream).unwrap()),
            timelines: streams.clone().map(|stream| events.lazy_timeline(stream).unwrap()),
            memory: memory.clone(),
            free_before: result::mem_get_info().unwrap().0,
        }
    }

    /// With new pools of its own, once earlier ones have given their memory back.
    pub fn alone(gpu: &Gpu, streams: &Streams) -> Self {
        assert!(gpu_event_pool::wait_for_cleanup(std::time::Duration::from_secs(10)));
        let events = EventPool::new(Cuda::new(gpu.context.clone())).unwrap();
        Self::new(&events, &MemoryPool::new(&events).unwrap(), streams)
    }
}

impl Contender for Ours {
    type Block = Allocation<Cuda>;

    #[inline]
    fn alloc(&self, bytes: usize, stream: usize) -> Option<Self::Block> {
        match self.allocators[stream].alloc(bytes) {
            Err(Error::OutOfMemory { .. }) => None,
            outcome => Some(outcome.unwrap()),
        }
    }

    fn address(block: &Self::Block) -> u64 {
        block.address()
    }

    #[inline]
    fn free(&self, _: Self::Block, _: usize) {}

    fn free_after(&self, block: Self::Block, last_user: usize) {
        block.used_on(&self.timelines[last_user]);
    }

    /// What the device lacks now, page tables and all, and what the pool has freed since its peak.
    fn peak_reserved(&self) -> usize {
        let (stats, free) = (self.memory.stats(), result::mem_get_info().unwrap().0);
        self.free_before - free + stats.peak_held - (stats.in_use + stats.cached)
    }
}

/// The driver's allocator at its best: a pool for this thread alone, which keeps what is freed.
pub struct DriverPool {
    pool: sys::CUmemoryPool,
    streams: Streams,
}

impl DriverPool {
    pub fn new(streams: &Streams) -> Self {
        let (mut pool, mut keep_all) = (std::ptr::null_mut(), u64::MAX);
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the two enums are set before the structure is read, and zeros suit the rest and
        // mean device 0. The outputs are ours, and the threshold is a `u64`.
        unsafe {
            let mut properties = std::mem::MaybeUninit::<sys::CUmemPoolProps>::zeroed();
            let fields = properties.as_mut_ptr();
            (*fields).allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            (*fields).location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            sys::cuMemPoolCreate(&mut pool, fields).result().unwrap();
            sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut keep_all).cast())
                .result()
                .unwrap();
        }
        Self { pool, streams: streams.clone() }
    }
}

impl Contender for DriverPool {
    type Block = u64;

    fn alloc(&self, bytes: usize, stream: usize) -> Option<u64> {
        let (mut address, stream) = (0, self.streams[stream].cu_stream());
        // SAFETY: the pool and the stream are alive, and `address` is ours.
        match unsafe { sys::cuMemAllocFromPoolAsync(&mut address, bytes, self.pool, stream) } {
            sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => None,
            outcome => outcome.result().map(|()| Some(address)).unwrap(),
        }
    }

    fn address(block: &u64) -> u64 {
        *block
    }

    fn free(&self, block: u64, stream: usize) {
        // SAFETY: the block is from `alloc`, and that stream is its last user.
        unsafe { result::free_async(block, self.streams[stream].cu_stream()) }.unwrap();
    }

    fn free_after(&self, block: u64, last_user: usize) {
        self.free(block, last_user);
    }

    fn peak_reserved(&self) -> usize {
        let (mut bytes, peak) =
            (0_u64, sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH);
        // SAFETY: the pool is alive, and this attribute is a `u64`.
        unsafe { sys::cuMemPoolGetAttribute(self.pool, peak, (&raw mut bytes).cast()) }
            .result()
            .unwrap();
        bytes as usize
    }
}

impl Drop for DriverPool {
    fn drop(&mut self) {
        self.streams.iter().for_each(|stream| stream.synchronize().unwrap());
        // SAFETY: the pool is ours, and nothing uses it.
        unsafe { sys::cuMemPoolDestroy(self.pool) }.result().unwrap();
    }
}

/// The functions of `torch_allocator.cpp`.
struct TorchLibrary {
    alloc: unsafe extern "C" fn(usize, sys::CUstream) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
    free_after: unsafe extern "C" fn(*mut c_void, sys::CUstream),
    reset: extern "C" fn(),
    peak_reserved: extern "C" fn() -> usize,
}

static TORCH: LazyLock<Option<TorchLibrary>> = LazyLock::new(|| {
    let path = std::env::var("TORCH_ALLOCATOR").ok()?;
    // SAFETY: it is the build of that file, whose functions have these types. It is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(&path).unwrap()));
        library.get::<extern "C" fn()>("torch_init").unwrap()();
        Some(TorchLibrary {
            alloc: *library.get("torch_alloc").unwrap(),
            free: *library.get("torch_free").unwrap(),
            free_after: *library.get("torch_free_after").unwrap(),
            reset: *library.get("torch_reset").unwrap(),
            peak_reserved: *library.get("torch_peak_reserved").unwrap(),
        })
    }
});

/// PyTorch's allocator, of which a process has one. Dropping this empties its cache.
pub struct Torch {
    library: &'static TorchLibrary,
    streams: Streams,
}

impl Torch {
    pub fn is_available() -> bool {
        TORCH.is_some()
    }

    pub fn new(streams: &Streams) -> Self {
        Self { library: TORCH.as_ref().unwrap(), streams: streams.clone() }
    }
}

impl Contender for Torch {
    type Block = *mut c_void;

    fn alloc(&self, bytes: usize, stream: usize) -> Option<Self::Block> {
        // SAFETY: the stream is alive.
        let block = unsafe { (self.library.alloc)(bytes, self.streams[stream].cu_stream()) };
        (!block.is_null()).then_some(block)
    }

    fn address(block: &Self::Block) -> u64 {
        block.addr() as u64
    }

    fn free(&self, block: Self::Block, _: usize) {
        // SAFETY: the block is from `alloc`.
        unsafe { (self.library.free)(block) }
    }

    fn free_after(&self, block: Self::Block, last_user: usize) {
        // SAFETY: the block is from `alloc`, and the stream is alive.
        unsafe { (self.library.free_after)(block, self.streams[last_user].cu_stream()) }
    }

    fn peak_reserved(&self) -> usize {
        (self.library.peak_reserved)()
    }
}

impl Drop for Torch {
    fn drop(&mut self) {
        (self.library.reset)();
    }
}
