//! A device with no virtual memory and no memory pools, played by hiding them on one that has both.

use gpu_event_pool::backend::{BlockSpec, StreamInfo};
use gpu_event_pool::{Backend, Error, EventPool};

use super::*;

type Event = <Cuda as Backend>::Event;

#[derive(Clone)]
struct Plain(Cuda);

macro_rules! pass_on {
    ($($($safety:ident)? [$name:ident]($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $($safety)? fn $name(&self, $($argument: $type),*) -> $output {
            // SAFETY: passed on from the caller.
            $($safety)? { self.0.$name($($argument),*) }
        }
    )*};
}

// SAFETY: every answer is the real back end's.
unsafe impl Backend for Plain {
    type Stream = CudaStream;
    type Block = ();
    type Event = Event;
    type Ticket = ();
    type Raw = <Cuda as Backend>::Raw;

    pass_on! {
        [raw](event: &Event) -> Self::Raw;
        [stream_info](stream: &CudaStream) -> Result<StreamInfo, Error>;
        [is_idle](stream: &CudaStream) -> Result<bool, Error>;
        [create_block](spec: &BlockSpec) -> Result<(), Error>;
        unsafe [create_event](block: &mut (), spec: &BlockSpec, index: usize) -> Result<Event, Error>;
        unsafe [destroy_event](event: Event) -> Result<(), Error>;
        unsafe [record](event: &Event, stream: &CudaStream) -> Result<(), Error>;
        unsafe [enqueue_wait](event: &Event, stream: &CudaStream) -> Result<(), Error>;
        unsafe [query](event: &Event) -> Result<bool, Error>;
        unsafe [allocate_memory](bytes: usize, stream: &CudaStream) -> Result<Option<u64>, Error>;
        unsafe [free_memory](at: u64, bytes: usize, stream: &CudaStream) -> Result<(), Error>;
        unsafe [allocate_pinned](bytes: usize) -> Result<Option<u64>, Error>;
        unsafe [free_pinned](at: u64, bytes: usize) -> Result<(), Error>;
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_pool_works_over_the_drivers_plain_allocations() {
    run(|gpu: &Gpu| {
        let memory = MemoryPool::new(&EventPool::new(Plain(gpu.backend())).unwrap()).unwrap();
        let allocator = memory.allocator(gpu.stream()).unwrap();
        let (stream, sum) = (allocator.stream(), allocator.alloc_pinned(4).unwrap());
        assert_error!(allocator.alloc(1 << 45), OutOfMemory);
        // SAFETY: each block is large enough, and the host reads only after the stream has finished.
        unsafe {
            (sum.address() as *mut u32).write(0);
            for bytes in [KIB, 4 * MIB, 64 * MIB, MIB] {
                let block = allocator.alloc(bytes).unwrap();
                result::memset_d8_async(block.address(), 1, bytes, stream.cu_stream()).unwrap();
                gpu.add_at(stream, sum.address(), block.address());
            }
            stream.synchronize().unwrap();
            assert_eq!((sum.address() as *const u32).read(), word_of(4));
        }
        drop((sum, allocator));
        eventually(|| (memory.trim(), memory.stats().cached + memory.pinned_stats().cached).1 == 0);
    });
}
