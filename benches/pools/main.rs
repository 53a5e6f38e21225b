//! The cost of acquire and release, beside other pools. It uses CUDA events if there is a GPU.

mod at_cap;
mod busy_streams;
#[path = "../common/mod.rs"]
mod common;
mod contenders;
mod floor;
#[cfg(feature = "cuda")]
mod on_gpu;
mod patterns;
mod peers;

use common::run_sections;
use gpu_event_pool::Backend;
use gpu_event_pool::host::Host;

/// Those of `counts` that the machine has cores for.
fn thread_counts<const N: usize>(counts: [usize; N]) -> impl Iterator<Item = usize> {
    counts.into_iter().filter(|&threads| threads <= common::cores())
}

fn run(backend: &impl Backend) {
    run_sections(&[
        ("peers", &|| peers::run(backend)),
        ("floor", &|| floor::run(backend)),
        ("at-cap", &|| at_cap::run(backend)),
        ("busy-streams", &busy_streams::run),
    ]);
}

fn main() {
    #[cfg(feature = "cuda")]
    if gpu_event_pool::cuda::Cuda::is_available() {
        let context = cudarc::driver::CudaContext::new(0).unwrap();
        run(&gpu_event_pool::cuda::Cuda::new(context.clone()));
        return run_sections(&[
            ("peers-no-pool", &|| peers::all_patterns("cudarc-new-event", || context.clone())),
            ("lookup", &|| on_gpu::lookup(&context)),
            ("query", &|| on_gpu::query(&context)),
        ]);
    }
    println!("# No GPU: our pool holds host events.");
    run(&Host::new());
}
