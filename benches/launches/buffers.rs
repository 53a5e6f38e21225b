//! A pinned buffer for each launch: recycled by size, or allocated each time.

use std::hint::black_box;

use cudarc::driver::result;
use gpu_event_pool::SizedRecycler;

use crate::common::paired;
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
    for ((threads, count), seconds) in THREADS_AND_LAUNCHES.into_iter().zip([1.5, 2.0, 3.0]) {
        let pool = device.pool();
        let staging = SizedRecycler::new(BUDGET, |bytes| Ok(Pinned::new(bytes)));
        paired(threads, seconds, |turns| {
            let launcher = device.launcher();
            let timeline = pool.lazy_timeline(launcher.stream.clone()).unwrap();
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
                ("recycled", &|| launcher.time(count, recycled)),
            ])
        })
        .publish("sized");
        drop(staging);
        allocated_each_time(device, threads, count);
    }
}

/// One wait covers a batch of buffers, which is kinder to this rival than a wait for each.
fn allocated_each_time(device: &Device, threads: usize, count: usize) {
    const BATCH: usize = 32;
    paired(threads, 0.7, |turns| {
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
