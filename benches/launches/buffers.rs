//! A pinned buffer for each launch: recycled by size, allocated each time, and in short supply.

use std::hint::black_box;
use std::time::{Duration, Instant};

use cudarc::driver::result;
use gpu_event_pool::{Recycler, SizedRecycler};

use crate::common::{budget, nanoseconds, on_threads, paired, publish};
use crate::device::{Device, THREADS_AND_LAUNCHES};

const BUDGET: usize = 256 << 20;
/// Requests take these sizes in turn.
const SIZES: [usize; 8] = [1000, 40_000, 4096, 20_000, 65_536, 9000, 300, 13_000];

/// Pinned memory straight from the driver, without the event that cudarc would add.
struct Pinned(*mut std::ffi::c_void);

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Pinned {}

impl Pinned {
    fn new(bytes: usize) -> Self {
        // SAFETY: nothing ever reads the memory.
        Self(unsafe { result::malloc_host(bytes, 0) }.unwrap())
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and no kernel touches it.
        unsafe { result::free_host(self.0) }.unwrap();
    }
}

/// All threads share one recycler.
pub fn sized(device: &Device) {
    for ((threads, count), seconds) in THREADS_AND_LAUNCHES.into_iter().zip([5.0, 6.0, 9.0]) {
        let pool = device.pool();
        let staging = SizedRecycler::new(BUDGET, |bytes| Ok(Pinned::new(bytes)));
        paired(threads, seconds, |turns| {
            let launcher = device.launcher();
            let [timeline, marks] =
                [(); 2].map(|()| pool.lazy_timeline(launcher.stream.clone()).unwrap());
            let recycled = || {
                for &bytes in SIZES.iter().cycle().take(count) {
                    let mut buffer = staging.take(bytes).unwrap();
                    buffer.used_on(&timeline);
                    black_box(&mut *buffer);
                    launcher.launch();
                }
                timeline.flush().unwrap();
            };
            turns.take(&[
                ("alone", &|| launcher.time_launches(count, || {})),
                ("control", &|| launcher.time_launches(count, || {})),
                ("marks-only", &|| launcher.time_launches(count, || drop(marks.mark().unwrap()))),
                ("recycled", &|| launcher.time(count, recycled)),
            ])
        })
        .publish("sized");
        publish("sized", "created", threads, staging.stats().created as f64);
        drop(staging);
        allocated_each_time(device, threads, count);
    }
}

/// One wait covers a batch of buffers, which is kinder to this rival than a wait for each.
fn allocated_each_time(device: &Device, threads: usize, count: usize) {
    const BATCH: usize = 32;
    paired(threads, 1.0, |turns| {
        let launcher = device.launcher();
        let allocated = || {
            let request = |&bytes| {
                let buffer = Pinned::new(bytes);
                launcher.launch();
                buffer
            };
            let _batch: Vec<_> = SIZES.iter().cycle().take(BATCH).map(request).collect();
            launcher.synchronize();
        };
        turns.take(&[
            ("alone", &|| launcher.time_launches(count, || {})),
            ("allocated", &|| launcher.time(BATCH, allocated)),
        ])
    })
    .publish("pinned");
}

/// Eight threads, each with a stream, take turns at four buffers for 5 ms kernels.
pub fn scarce(device: &Device) {
    const THREADS: usize = 8;
    let (pool, buffers) = (device.pool(), Recycler::new(THREADS / 2, || Ok(0u8)));
    let worst_waits = on_threads(THREADS, |_, start| {
        let (launcher, mut worst) = (device.launcher(), Duration::ZERO);
        start.wait();
        let end = Instant::now() + budget(2.0);
        while Instant::now() < end {
            let begun = Instant::now();
            let buffer = buffers.take().unwrap();
            worst = worst.max(begun.elapsed());
            launcher.launch_for(Duration::from_millis(5));
            buffer.release_after(pool.record(&launcher.stream).unwrap());
        }
        launcher.synchronize();
        worst
    });
    publish("scarce", "worst-wait", THREADS, nanoseconds(worst_waits.into_iter().max().unwrap()));
}
