//! How long a polling loop takes to learn that a launch has finished, with lazy and eager marks.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use gpu_event_pool::Timeline;
use gpu_event_pool::cuda::Cuda;

use crate::common::{budget, nanoseconds, publish, quantile};
use crate::device::{Device, Launcher};
use crate::loops::IN_FLIGHT;

struct Case {
    name: &'static str,
    /// `None` is the empty kernel.
    kernel: Option<Duration>,
    pause: Duration,
}

const CASES: [Case; 3] = [
    Case { name: "flat-out", kernel: None, pause: Duration::ZERO },
    Case { name: "device-bound", kernel: Some(Duration::from_micros(20)), pause: Duration::ZERO },
    Case { name: "slow-host", kernel: Some(Duration::ZERO), pause: Duration::from_millis(2) },
];

/// Polls the oldest marks after each launch, and goes on polling while the window is full.
fn measure(launcher: &Launcher, timeline: &Timeline<Cuda>, case: &Case, kind: &str) {
    let mut delays = Vec::new();
    let mut window = VecDeque::with_capacity(IN_FLIGHT);
    let end = Instant::now() + budget(0.5).max(Duration::from_millis(100));
    loop {
        let launched = Instant::now();
        if launched > end {
            break;
        }
        match case.kernel {
            Some(time) => launcher.launch_for(time),
            None => launcher.launch(),
        }
        window.push_back((timeline.mark().unwrap(), launched));
        while let Some((mark, launched)) = window.front() {
            if mark.is_complete().unwrap() {
                delays.push(nanoseconds(launched.elapsed()));
                window.pop_front();
            } else if window.len() < IN_FLIGHT {
                break;
            }
        }
        if !case.pause.is_zero() {
            std::thread::sleep(case.pause);
        }
    }
    launcher.synchronize();
    let name = format!("{}-{kind}", case.name);
    publish("launch-to-known", &name, 1, quantile(&mut delays, 0.5));
}

pub fn run(device: &Device) {
    let (pool, launcher) = (device.pool(), device.launcher());
    for case in &CASES {
        let lazy = pool.lazy_timeline(launcher.stream.clone()).unwrap();
        measure(&launcher, &lazy, case, "lazy");
        let eager = pool.timeline(launcher.stream.clone()).unwrap();
        measure(&launcher, &eager, case, "eager");
    }
}
