//! Choosing between our answer and the driver's, and reporting what the choice saved.
//!
//! Only the driver knows what its calls cost. So while the report is on, one object in 64 is really
//! destroyed, which prices that call, and then the create that has to replace it. Every atomic here is
//! relaxed, since they are only statistics.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use crate::driver::Status;
use crate::settings::{self, say};

pub static EVENTS: Kind = Kind::new("events");
pub static STREAMS: Kind = Kind::new("streams");
pub static FUNCTIONS: Kind = Kind::new("functions");
pub static ORDERED_MEMORY: Kind = Kind::new("ordered memory");
pub static PLAIN_MEMORY: Kind = Kind::new("plain memory");
pub static PINNED_MEMORY: Kind = Kind::new("pinned memory");
static PEAK_DEVICE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_PINNED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The calls on one kind of object.
pub struct Kind {
    name: &'static str,
    pub creates: Tally,
    pub destroys: Tally,
    /// Waits on events, and lookups of functions.
    pub uses: Tally,
}

impl Kind {
    const fn new(name: &'static str) -> Self {
        let (creates, destroys, uses) = (Tally::new(false), Tally::new(true), Tally::new(true));
        Self { name, creates, destroys, uses }
    }
}

/// One call's history.
pub struct Tally {
    is_sampled: bool,
    ours: Times,
    drivers: Times,
}

impl Tally {
    const fn new(is_sampled: bool) -> Self {
        Self { is_sampled, ours: Times::new(), drivers: Times::new() }
    }

    /// Answers a call in our way, unless that declines. The driver's way must not count on ours having
    /// been tried.
    #[inline(always)]
    pub fn serve(
        &self,
        ours: impl FnOnce() -> Option<Status>,
        drivers: impl FnOnce() -> Status,
    ) -> Status {
        let start = settings::REPORT.is_on().then(Instant::now);
        let is_sample = start.is_some() && self.is_sampled && self.seen() % 64 == 3;
        let answer = if is_sample { None } else { ours() };
        let status = answer.unwrap_or_else(drivers);
        if let Some(start) = start {
            if answer.is_some() { &self.ours } else { &self.drivers }.add(start);
        }
        status
    }

    fn seen(&self) -> usize {
        self.saved() + self.drivers.count.load(Relaxed)
    }

    fn saved(&self) -> usize {
        self.ours.count.load(Relaxed)
    }

    /// Medians leave out the first slow calls, and the waits for the device that both ways share.
    fn seconds_saved(&self) -> f64 {
        let gain = self.drivers.median().zip(self.ours.median()).map(|(real, ours)| real - ours);
        gain.unwrap_or(0.0) * self.saved() as f64
    }
}

/// How many calls there have been, and how long the latest took.
struct Times {
    count: AtomicUsize,
    nanoseconds: [AtomicU64; 128],
}

impl Times {
    const fn new() -> Self {
        Self { count: AtomicUsize::new(0), nanoseconds: [const { AtomicU64::new(0) }; 128] }
    }

    #[cold]
    fn add(&self, start: Instant) {
        let time = start.elapsed().as_nanos() as u64;
        let index = self.count.fetch_add(1, Relaxed) % self.nanoseconds.len();
        self.nanoseconds[index].store(time, Relaxed);
    }

    /// In seconds.
    fn median(&self) -> Option<f64> {
        let filled = self.nanoseconds.iter().take(self.count.load(Relaxed));
        let mut times: Vec<_> = filled.map(|time| time.load(Relaxed)).collect();
        times.sort_unstable();
        times.get(times.len().checked_sub(1)? / 2).map(|&time| time as f64 / 1e9)
    }
}

#[inline]
pub fn note_held(device_bytes: usize, pinned_bytes: usize) {
    if settings::REPORT.is_on() {
        PEAK_DEVICE_BYTES.fetch_max(device_bytes, Relaxed);
        PEAK_PINNED_BYTES.fetch_max(pinned_bytes, Relaxed);
    }
}

pub fn print() {
    for kind in [&EVENTS, &STREAMS, &FUNCTIONS, &ORDERED_MEMORY, &PLAIN_MEMORY, &PINNED_MEMORY] {
        let tallies = [&kind.creates, &kind.destroys, &kind.uses];
        let seen: usize = tallies.map(Tally::seen).iter().sum();
        let saved: usize = tallies.map(Tally::saved).iter().sum();
        let milliseconds = tallies.map(Tally::seconds_saved).iter().sum::<f64>() * 1e3;
        let name = kind.name;
        say(format_args!("{name}: {seen} calls seen, {saved} saved, about {milliseconds:.1} ms"));
    }
    let [device, pinned] =
        [&PEAK_DEVICE_BYTES, &PEAK_PINNED_BYTES].map(|peak| peak.load(Relaxed).div_ceil(1 << 20));
    say(format_args!("most held: {device} MiB on devices, {pinned} MiB pinned"));
}
