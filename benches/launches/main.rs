//! What tracking adds to a launch on a GPU, and how soon its end is known.

mod buffers;
mod callbacks;
#[path = "../common/mod.rs"]
mod common;
mod device;
mod layers;
mod learning;
mod loops;
mod stream_order;
mod trackers;
#[cfg(target_os = "linux")]
mod waking;
#[cfg(target_os = "linux")]
mod ways_to_wait;

use device::Device;
use gpu_event_pool::cuda::Cuda;

fn main() {
    if !Cuda::is_available() {
        return println!("# Not run: these benchmarks need an NVIDIA GPU.");
    }
    let device = &Device::open();
    common::run_sections(&[
        ("cheap-loops", &|| loops::cheap(device)),
        ("costly-loops", &|| loops::costly(device)),
        ("learning", &|| learning::run(device)),
        ("callbacks", &|| callbacks::run(device)),
        #[cfg(target_os = "linux")]
        ("waking", &|| waking::lateness(device)),
        ("stream-order", &|| stream_order::run(device)),
        ("layers", &|| layers::run(device)),
        ("sized-buffers", &|| buffers::sized(device)),
    ]);
}
