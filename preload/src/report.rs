//! The counts that are printed at exit.
//!
//! They order nothing, so all are relaxed. Threads would fight over them, so they are kept only when
//! the report is asked for.

use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::settings;

/// Creates and destroys.
pub static EVENT_CALLS: Calls = Calls::new();
/// Stream-ordered allocations and frees.
pub static MEMORY_CALLS: Calls = Calls::new();
static PEAK_BYTES_HELD: AtomicUsize = AtomicUsize::new(0);

pub struct Calls {
    seen: AtomicU64,
    made: AtomicU64,
}

impl Calls {
    const fn new() -> Self {
        Self { seen: AtomicU64::new(0), made: AtomicU64::new(0) }
    }

    /// Counts a call from the program.
    #[inline]
    pub fn count_seen(&self) {
        if settings::REPORT.is_on() {
            self.seen.fetch_add(1, Relaxed);
        }
    }

    /// Counts a call to the driver, for the program or for a pool, and passes its result on.
    #[inline]
    pub fn count_made<R>(&self, result: R) -> R {
        if settings::REPORT.is_on() {
            self.made.fetch_add(1, Relaxed);
        }
        result
    }
}

impl fmt::Display for Calls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seen = self.seen.load(Relaxed);
        write!(
            formatter,
            "{seen} calls seen, {} saved",
            seen.saturating_sub(self.made.load(Relaxed))
        )
    }
}

/// Notes how much we hold beyond what the program has asked for.
#[inline]
pub fn note_bytes_held(bytes: impl FnOnce() -> usize) {
    if settings::REPORT.is_on() {
        PEAK_BYTES_HELD.fetch_max(bytes(), Relaxed);
    }
}

pub fn print() {
    let note = |is_on| if is_on { "" } else { " (turned off)" };
    let peak = PEAK_BYTES_HELD.load(Relaxed).div_ceil(1 << 20);
    say(format_args!("events: {EVENT_CALLS}{}", note(settings::EVENTS.is_on())));
    say(format_args!(
        "memory: {MEMORY_CALLS}, peak {peak} MiB held{}",
        note(settings::MEMORY.is_on())
    ));
}

/// Writes a line at one go, so that processes do not interleave. The program may have closed stderr.
pub fn say(message: fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("gpu-event-pool: {message}\n").as_bytes());
}
