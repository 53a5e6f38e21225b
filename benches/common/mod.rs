//! Timing threads, and saving figures beside criterion's for `report.py`.

// Each benchmark uses its own part.
#![allow(dead_code)]

#[cfg(feature = "cuda")]
#[path = "../../tests/support/gpu.rs"]
pub mod gpu;

use std::fs;
use std::path::PathBuf;
use std::sync::Barrier;
use std::time::{Duration, Instant};

/// Runs `work` on that many threads, and returns what each gave.
pub fn on_threads<R: Send>(threads: usize, work: impl Fn(usize, &Barrier) -> R + Sync) -> Vec<R> {
    let (start, work) = (&Barrier::new(threads), &work);
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..threads).map(|index| scope.spawn(move || work(index, start))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// The mean time that the threads take over `work`, which they start together.
pub fn time_threads(threads: usize, work: impl Fn(usize) + Sync) -> Duration {
    let times = on_threads(threads, |index, start| {
        start.wait();
        let begun = Instant::now();
        work(index);
        begun.elapsed()
    });
    times.iter().sum::<Duration>() / threads as u32
}

pub fn nanoseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e9
}

pub fn quantile(samples: &mut [f64], fraction: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * fraction) as usize]
}

/// Prints a figure that is not a criterion estimate, and saves it.
pub fn publish(group: &str, name: &str, parameter: usize, value: f64) {
    println!("{group}/{name}/{parameter}: {value:.2}");
    let home = std::env::var_os("CRITERION_HOME").unwrap_or_else(|| "target/criterion".into());
    let folder: PathBuf =
        [home, group.into(), name.into(), parameter.to_string().into()].iter().collect();
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("figure"), value.to_string()).unwrap();
}
