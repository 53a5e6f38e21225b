//! `MemoryPool` against the driver's allocator and PyTorch's, in time and in memory.
//!
//! The `run` script beside this file builds the PyTorch rival. Without it, that one is left out.

#[path = "../common/mod.rs"]
mod common;
mod contenders;
mod footprint;
mod server;
mod speed;
mod traces;

use common::gpu::Gpu;
use contenders::{DriverPool, Ours, Torch};
use gpu_event_pool::cuda::Cuda;

fn main() {
    if !Cuda::is_available() {
        return println!("# Not run: these benchmarks need an NVIDIA GPU.");
    }
    let gpu = &Gpu::open();
    if !Torch::is_available() {
        println!("# PyTorch is left out: use benches/memory/run.");
    }
    common::run_sections(&[
        ("pairs", &|| speed::run(gpu, speed::Loop::Pair)),
        ("steps", &|| speed::run(gpu, speed::Loop::Step)),
        ("large-steps", &|| speed::run(gpu, speed::Loop::LargeStep)),
        ("chains", &|| speed::run(gpu, speed::Loop::Chain)),
        ("hand-overs", &|| speed::run(gpu, speed::Loop::HandOver)),
        ("holes", &|| speed::holes(gpu)),
        ("misses", &|| speed::misses(gpu)),
        ("server", &|| server::run(gpu)),
        ("our-traces", &|| footprint::run(gpu, "ours", |streams| Ours::alone(gpu, streams))),
        ("driver-traces", &|| footprint::run(gpu, "driver", DriverPool::new)),
        ("torch-traces", &|| {
            if Torch::is_available() {
                footprint::run(gpu, "torch", Torch::new);
            }
        }),
    ]);
}
