//! What tracking adds to a launch on a GPU, and how soon its end is known.

mod buffers;
mod callbacks;
#[path = "../common/mod.rs"]
mod common;
#[cfg(target_os = "linux")]
mod cpu_time;
mod device;
mod learning;
#[cfg(target_os = "linux")]
mod long_waits;
mod loops;
mod reactor_load;
mod records;
mod stream_order;
mod trackers;
#[cfg(target_os = "linux")]
mod waking;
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
        ("records", &|| records::run(device)),
        ("learning", &|| learning::run(device)),
        ("callbacks", &|| callbacks::run(device)),
        #[cfg(target_os = "linux")]
        ("waking", &|| waking::lateness(device)),
        #[cfg(target_os = "linux")]
        ("decode", &|| waking::decode_loop(device)),
        #[cfg(target_os = "linux")]
        ("long-waits", &|| long_waits::run(device)),
        ("reactor-load", &|| reactor_load::run(device)),
        ("stream-order", &|| stream_order::run(device)),
        ("sized-buffers", &|| buffers::sized(device)),
        ("scarce-buffers", &|| buffers::scarce(device)),
    ]);
}
