//! What events add to a launch loop on a GPU.
//!
//! These are ratios of a few percent, and a GPU's pace drifts by more than that. So the variants take
//! turns within each round, which criterion cannot arrange.

mod callbacks;
#[path = "../common/mod.rs"]
mod common;
mod loops;

use std::sync::Arc;
use std::time::Duration;

use common::gpu::Gpu;
use common::{nanoseconds, publish, quantile};
use cudarc::driver::{CudaStream, result, sys};
use gpu_event_pool::cuda::Cuda;

const ROUNDS: usize = 31;

/// A stream and an empty kernel to launch on it, with nothing between us and the driver.
struct Launcher {
    stream: Arc<CudaStream>,
    kernel: usize,
}

impl Launcher {
    fn new(gpu: &Gpu) -> Self {
        Self { stream: gpu.context.new_stream().unwrap(), kernel: gpu.empty_function() as usize }
    }

    fn launch(&self) {
        let (kernel, one) = (self.kernel as sys::CUfunction, (1, 1, 1));
        // SAFETY: `main` keeps the kernel alive, and it takes no arguments.
        unsafe { result::launch_kernel(kernel, one, one, 0, self.stream.cu_stream(), &mut []) }
            .unwrap();
    }
}

type Variant<'a> = (&'a str, &'a dyn Fn() -> Duration);

/// Publishes each variant's median time for one of its `count` launches.
fn take_turns(group: &str, threads: usize, count: usize, variants: &[Variant<'_>]) {
    let mut samples = vec![Vec::new(); variants.len()];
    for round in 0..ROUNDS {
        // Rotated, so that none always goes first.
        for index in (0..variants.len()).map(|index| (index + round) % variants.len()) {
            samples[index].push(nanoseconds(variants[index].1()) / count as f64);
        }
    }
    for ((name, _), samples) in variants.iter().zip(&mut samples) {
        publish(group, name, threads, quantile(samples, 0.5));
    }
}

fn main() {
    if !Cuda::is_available() {
        return println!("Not run: these benchmarks need an NVIDIA GPU.");
    }
    let gpu = Gpu::open();
    for threads in [1, 4, 16] {
        loops::run(&gpu, threads);
    }
    callbacks::run(&gpu);
}
