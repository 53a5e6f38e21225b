//! `MemoryPool` with the driver's real allocator.

mod captures;
mod pressure;
mod slices;
mod threads;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cudarc::driver::{CudaStream, result};
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{Allocation, Allocator, MemoryPool};

use crate::support::Rig;
use crate::support::checks::*;
use crate::support::gpu::Gpu;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn pool_and_allocator(gpu: &Gpu) -> (MemoryPool<Cuda>, Allocator<Cuda>) {
    let memory = MemoryPool::new(&gpu.pool()).unwrap();
    let allocator = memory.allocator(gpu.stream()).unwrap();
    (memory, allocator)
}

/// Has the stream set every byte of the block.
fn fill(stream: &CudaStream, block: &Allocation<Cuda>, byte: u8) {
    stream.context().bind_to_thread().unwrap();
    // SAFETY: the block has that many bytes.
    unsafe { result::memset_d8_async(block.address(), byte, block.len(), stream.cu_stream()) }
        .unwrap();
}

/// Has the stream add the block's first word to `sum`.
fn read_into(gpu: &Gpu, stream: &CudaStream, block: &Allocation<Cuda>, sum: &'static AtomicU32) {
    // SAFETY: that the block lasts until then is the promise under test.
    unsafe { gpu.add_at(stream, sum.as_ptr() as u64, block.address()) };
}

/// The first word of a block that is filled with `byte`.
fn word_of(byte: u8) -> u32 {
    u32::from_ne_bytes([byte; 4])
}
