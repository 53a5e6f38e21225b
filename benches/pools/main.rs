//! The cost of acquire and release, beside other pools. It uses CUDA events if there is a GPU.

mod at_cap;
#[path = "../common/mod.rs"]
mod common;
mod contenders;
mod patterns;
mod peers;

use common::run_sections;
use contenders::{Contender, Heap};
use gpu_event_pool::Backend;
use gpu_event_pool::host::Host;

fn run(backend: &impl Backend, no_pool: &impl Contender) {
    run_sections(&[
        ("peers", &|| peers::run(backend, no_pool)),
        ("at-cap", &|| at_cap::run(backend)),
    ]);
}

fn main() {
    #[cfg(feature = "cuda")]
    if gpu_event_pool::cuda::Cuda::is_available() {
        let context = cudarc::driver::CudaContext::new(0).unwrap();
        return run(&gpu_event_pool::cuda::Cuda::new(context.clone()), &context);
    }
    println!("# No GPU: our pool holds host events, and a fresh event is a heap allocation.");
    run(&Host::new(), &Heap);
}
