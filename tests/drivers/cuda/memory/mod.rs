//! `MemoryPool` with the driver's real memory.

mod captures;
mod contexts;
mod pinned;
mod plain;
mod pressure;
mod slices;
mod threads;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg, result};
use cudarc::nvrtc::Ptx;
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{Allocation, Allocator, MemoryPool, Timeline};

use crate::support::Rig;
use crate::support::checks::*;
use crate::support::deadline::eventually;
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

/// The kernel of `DOUBLE`. A first launch may wait for the whole context, so this makes one.
fn doubler(gpu: &Gpu) -> CudaFunction {
    let kernel =
        gpu.context.load_module(Ptx::from_src(DOUBLE)).unwrap().load_function("twice").unwrap();
    let (stream, word) = (gpu.stream(), gpu.word().as_ptr() as u64);
    double(&stream, &kernel, &word, &word);
    stream.synchronize().unwrap();
    kernel
}

/// Launches that kernel on two slices, views or addresses.
fn double<'a, To, From>(stream: &'a CudaStream, kernel: &'a CudaFunction, to: To, from: From)
where
    cudarc::driver::LaunchArgs<'a>: PushKernelArg<To> + PushKernelArg<From>,
{
    let mut launch = stream.launch_builder(kernel);
    // SAFETY: the kernel takes two addresses, and uses one value at each.
    unsafe { launch.arg(to).arg(from).launch(LaunchConfig::for_num_elems(1)) }.unwrap();
}

fn timelines<const N: usize>(gpu: &Gpu) -> [Timeline<Cuda>; N] {
    let pool = gpu.pool();
    gpu.streams().map(|stream| pool.lazy_timeline(stream).unwrap())
}

fn free_on_device() -> usize {
    result::mem_get_info().unwrap().0
}

/// Takes all of the device's free memory but `room`, until it is dropped.
struct Ballast(u64);

impl Ballast {
    fn leaving(room: usize) -> Self {
        crate::settle();
        // SAFETY: nothing reads this memory.
        Self(unsafe { result::malloc_sync(free_on_device() - room) }.unwrap())
    }
}

impl Drop for Ballast {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and unused.
        unsafe { result::free_sync(self.0) }.unwrap();
    }
}
