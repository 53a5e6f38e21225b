//! What only CUDA has: its kinds of stream, current contexts, graphs, and kernel faults.

#![cfg(feature = "cuda")]

#[allow(dead_code, reason = "this binary only counts calls")]
#[path = "../../support/allocator.rs"]
mod allocator;
mod blocking;
mod capture;
mod contexts;
mod event_fence;
mod external;
mod faults;
mod frees;
mod host_function;
mod keeping;
mod memory;
mod pools;
mod process;
mod raw;
mod streams;
#[path = "../../support/mod.rs"]
mod support;
mod timelines;
mod tracked;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream};
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{Error, EventPool, Fence, Reactor, Timeline};
use support::Rig;
use support::checks::RigExt;
use support::deadline::{PATIENCE, block_on, eventually};
use support::gpu::Gpu;

fn timing_pool(gpu: &Gpu, events: usize) -> EventPool<Cuda> {
    gpu.builder().timing(true).max_events(events).build().unwrap()
}

/// An eager timeline and a lazy one, each on a stream of its own.
fn both_timelines(gpu: &Gpu) -> [Timeline<Cuda>; 2] {
    let pool = gpu.pool();
    [pool.timeline(gpu.stream()).unwrap(), pool.lazy_timeline(gpu.stream()).unwrap()]
}

/// Waits for the work that drops have handed to the cleanup thread.
fn settle() {
    assert!(gpu_event_pool::wait_for_cleanup(PATIENCE));
}

fn word(gpu: &Gpu, value: u32) -> &'static AtomicU32 {
    let word = gpu.word();
    word.store(value, SeqCst);
    word
}

/// Captures in global mode, the strictest. It panics if `work` invalidates the capture.
fn capture(stream: &Arc<CudaStream>, work: impl FnOnce()) -> CudaGraph {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    work();
    stream.end_capture(CUgraphInstantiate_flags(0)).unwrap().unwrap()
}

fn replay(graph: &CudaGraph, stream: &CudaStream) {
    graph.launch().unwrap();
    stream.synchronize().unwrap();
}

fn through_reactor(fence: impl Fence) -> Result<(), Error> {
    block_on(Reactor::new().unwrap().wait(fence))
}
