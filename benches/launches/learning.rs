//! How long a polling loop takes to learn that a launch has finished, with lazy and eager marks.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpu_event_pool::Timeline;
use gpu_event_pool::cuda::Cuda;

use crate::common::{budget, nanoseconds, publish, quantile};
use crate::device::{Device, Launcher};
use crate::loops::IN_FLIGHT;

struct Case {
    name: &'static str,
    /// `None` is the empty kernel, which does not report its progress.
    kernel: Option<Duration>,
    pause: Duration,
}

const CASES: [Case; 3] = [
    Case { name: "flat-out", kernel: None, pause: Duration::ZERO },
    Case { name: "device-bound", kernel: Some(Duration::from_micros(20)), pause: Duration::ZERO },
    Case { name: "slow-host", kernel: Some(Duration::ZERO), pause: Duration::from_millis(2) },
];

/// Polls the oldest marks after each launch, and goes on polling while the window is full.
fn measure(
    device: &Device,
    launcher: &Launcher,
    timeline: &Timeline<Cuda>,
    case: &Case,
    kind: &str,
) {
    let progress = device.gpu.word();
    let (mut delays, mut kernels_late) = (Vec::new(), Vec::new());
    let mut window = VecDeque::with_capacity(IN_FLIGHT);
    let end = Instant::now() + budget(0.5).max(Duration::from_millis(100));
    for number in 1.. {
        let launched = Instant::now();
        if launched > end {
            break;
        }
        match case.kernel {
            Some(time) => launcher.launch_numbered(time, progress, number),
            None => launcher.launch(),
        }
        window.push_back((timeline.mark().unwrap(), number, launched));
        while let Some((mark, number, launched)) = window.front() {
            if mark.is_complete().unwrap() {
                kernels_late.push(f64::from(progress.load(Relaxed)) - f64::from(*number));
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
    if case.kernel.is_some() {
        publish("kernels-late", &name, 1, quantile(&mut kernels_late, 0.5));
    }
}

pub fn run(device: &Device) {
    let (pool, launcher) = (device.pool(), device.launcher());
    for case in &CASES {
        let lazy = pool.lazy_timeline(launcher.stream.clone()).unwrap();
        measure(device, &launcher, &lazy, case, "lazy");
        let eager = pool.timeline(launcher.stream.clone()).unwrap();
        measure(device, &launcher, &eager, case, "eager");
    }
}
