//! How late each way of waiting wakes after a kernel, and the CPU that it uses meanwhile.

use std::time::{Duration, Instant};

use crate::common::{budget, nanoseconds, publish, publish_median};
use crate::device::Device;
use crate::ways_to_wait::*;

/// Kernel lengths in microseconds, each with the seconds that it gets.
const LENGTHS: [(usize, f64); 3] = [(0, 0.7), (1000, 0.7), (100_000, 5.0)];
/// Short kernels run back to back for this long, as they would in a loop.
const TURN: Duration = Duration::from_millis(10);

/// Calls `round` with `0..N` in a new order each time, for about `seconds`. Nothing is pinned: the
/// scheduler's choice of core is part of waking up.
fn shuffled_rounds<const N: usize>(seconds: f64, mut round: impl FnMut(&[usize; N])) {
    let (mut order, mut random) = (std::array::from_fn(|index| index), fastrand::Rng::with_seed(1));
    let end = Instant::now() + budget(seconds);
    while Instant::now() < end {
        random.shuffle(&mut order);
        round(&order);
    }
}

/// The CPU time that the whole process has used.
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is ours.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The percentage of one core that is used while `work` runs.
fn cpu_percent_during(work: impl FnOnce()) -> f64 {
    let (before, begun) = (cpu_time(), Instant::now());
    work();
    100.0 * (cpu_time() - before).div_duration_f64(begun.elapsed())
}

/// Lateness is the time from just before the launch, less the kernel's own length.
pub fn lateness(device: &Device) {
    const WAYS: [Way; 5] = [SPINNING, BLOCKING, HOST_FUNC, CALLBACK, WAIT_TIMEOUT];
    let (waiter, launcher) = (Waiter::new(device), device.launcher());
    for (microseconds, seconds) in LENGTHS {
        let length = Duration::from_micros(microseconds as u64);
        let mut samples = WAYS.map(|_| (Vec::new(), Vec::new()));
        shuffled_rounds::<{ WAYS.len() }>(seconds, |order| {
            for &index in order {
                let ((_, wait), (lateness, cpu)) = (WAYS[index], &mut samples[index]);
                let end = Instant::now() + TURN;
                cpu.push(cpu_percent_during(|| {
                    loop {
                        let launched = Instant::now();
                        launcher.launch_for(length);
                        let heard = wait(&waiter, &launcher.stream);
                        lateness.push(nanoseconds(heard - launched) - nanoseconds(length));
                        if heard > end {
                            break;
                        }
                    }
                }));
            }
        });
        for ((name, _), (lateness, cpu)) in WAYS.into_iter().zip(samples) {
            publish_median("lateness", name, microseconds, lateness);
            // The mean, because the kernel adds up other threads' time only now and then.
            publish("waiting-cpu", name, microseconds, cpu.iter().sum::<f64>() / cpu.len() as f64);
        }
    }
}
