//! Prints figures in the form that `report.py` reads: `group/name/parameter: value [low, high]`.

use std::time::Duration;

pub fn nanoseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e9
}

pub fn quantile(samples: &mut [f64], fraction: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * fraction) as usize]
}

pub fn publish(group: &str, name: &str, parameter: usize, value: f64) {
    println!("{group}/{name}/{parameter}: {value:.4}");
}

/// Prints the median with its 95% confidence interval. The interval comes from the samples' ranks,
/// so it assumes nothing about their distribution.
pub fn publish_median(group: &str, name: &str, parameter: usize, mut samples: Vec<f64>) {
    let median = quantile(&mut samples, 0.5);
    let count = samples.len() as f64;
    let outside = ((count - 1.96 * count.sqrt()) / 2.0 - 0.5).max(0.0) as usize;
    let (low, high) = (samples[outside], samples[samples.len() - 1 - outside]);
    println!("{group}/{name}/{parameter}: {median:.4} [{low:.4}, {high:.4}]");
}
