//! The reactor against `cuLaunchHostFunc`, with a callback for each empty launch.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cudarc::driver::result;
use gpu_event_pool::Reactor;

use crate::common::{budget, nanoseconds, publish_median};
use crate::device::Device;

static CALLS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn count_call(_: *mut c_void) {
    CALLS.fetch_add(1, Relaxed);
}

/// The time from the first of `count` launches to the last of their callbacks.
fn burst(count: usize, launch: &dyn Fn()) -> Duration {
    let (target, begun) = (CALLS.load(Relaxed) + count, Instant::now());
    (0..count).for_each(|_| launch());
    while CALLS.load(Relaxed) < target {
        std::hint::spin_loop();
    }
    begun.elapsed()
}

pub fn run(device: &Device) {
    const COUNT: usize = 2000;
    let (pool, launcher) = (device.pool(), device.launcher());
    let reactor = Reactor::new().unwrap();
    let ours = || {
        launcher.launch();
        let callback =
            |outcome: Result<_, _>| outcome.map(|()| count_call(std::ptr::null_mut())).unwrap();
        reactor.on_complete(pool.record(&launcher.stream).unwrap(), callback).unwrap();
    };
    let driver = || {
        launcher.launch();
        let stream = launcher.stream.cu_stream();
        // SAFETY: the stream is alive, and the function ignores its argument.
        unsafe { result::stream::launch_host_function(stream, count_call, std::ptr::null_mut()) }
            .unwrap();
    };
    let ways: [(_, &dyn Fn()); 2] = [("reactor", &ours), ("host-func", &driver)];
    // Not `paired`, whose pinning would pass to the driver's callback thread.
    let mut rates = [vec![], vec![]];
    let end = Instant::now() + budget(1.5);
    while Instant::now() < end {
        for (index, (_, launch)) in ways.iter().enumerate() {
            rates[index].push(nanoseconds(burst(COUNT, launch)) / COUNT as f64);
        }
    }
    for ((name, _), rates) in ways.iter().zip(rates) {
        publish_median("callback-rate", name, 1, rates);
    }
}
