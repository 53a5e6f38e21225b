//! How late each way of waiting wakes after a kernel, and the CPU that it uses meanwhile.

use std::time::{Duration, Instant};

use crate::common::{budget, nanoseconds, publish, publish_median};
use crate::cpu_time::CpuClock;
use crate::device::Device;
use crate::ways_to_wait::*;

/// Kernel lengths in microseconds, each with the seconds that it gets.
const LENGTHS: [(usize, f64); 5] =
    [(0, 1.0), (100, 1.0), (1000, 1.0), (10_000, 3.0), (100_000, 12.0)];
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

/// Lateness is the time from just before the launch, less the kernel's own length.
pub fn lateness(device: &Device) {
    const WAYS: [Way; 7] =
        [SPINNING, BLOCKING, HOST_FUNC, CALLBACK, SPINNING_CALLBACK, WAIT_TIMEOUT, TAKE];
    let (waiter, launcher) = (Waiter::new(device), device.launcher());
    for (microseconds, seconds) in LENGTHS {
        let length = Duration::from_micros(microseconds as u64);
        let mut samples = WAYS.map(|_| (Vec::new(), Vec::new()));
        shuffled_rounds::<{ WAYS.len() }>(seconds, |order| {
            for &index in order {
                let ((_, wait), (lateness, cpu)) = (WAYS[index], &mut samples[index]);
                let end = Instant::now() + TURN;
                cpu.push(CpuClock::PROCESS.percent_during(|| {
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

/// The percentage by which a loop of 20-60 ms kernels outlasts the kernels themselves.
pub fn decode_loop(device: &Device) {
    const WAYS: [Way; 6] = [SPINNING, BLOCKING, HOST_FUNC, FUTURE, WAIT_TIMEOUT, TAKE];
    let (waiter, launcher) = (Waiter::new(device), device.launcher());
    // A first wait may start a thread.
    WAYS.iter().for_each(|(_, wait)| _ = wait(&waiter, &launcher.stream));
    let mut random = fastrand::Rng::with_seed(2);
    let (mut kernels, mut totals) = (Duration::ZERO, WAYS.map(|_| Duration::ZERO));
    shuffled_rounds::<{ WAYS.len() }>(7.0, |order| {
        let length = Duration::from_micros(random.u64(20_000..=60_000));
        kernels += length;
        for &index in order {
            let launched = Instant::now();
            launcher.launch_for(length);
            WAYS[index].1(&waiter, &launcher.stream);
            totals[index] += launched.elapsed();
        }
    });
    for ((name, _), total) in WAYS.into_iter().zip(totals) {
        publish("decode-loss", name, 1, 100.0 * (total.div_duration_f64(kernels) - 1.0));
    }
}
