//! Time limits that turn a hang into a failure.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

/// Far longer than anything should take, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Ends the process unless it is dropped in time. A stuck thread cannot be failed on its own, and
/// may hold the device that the other tests wait for.
pub struct Watchdog {
    _alive: mpsc::Sender<()>,
}

impl Watchdog {
    pub fn start() -> Self {
        let test = thread::current().name().unwrap_or("a test").to_owned();
        let (_alive, dropped) = mpsc::channel();
        thread::spawn(move || {
            if dropped.recv_timeout(2 * PATIENCE) == Err(RecvTimeoutError::Timeout) {
                // Not `eprintln!`, whose output the test harness would hold back.
                let _ = writeln!(std::io::stderr(), "{test} hangs; rerun it with --nocapture");
                std::process::abort();
            }
        });
        Self { _alive }
    }
}

/// Waits for something that another thread is sure to bring about.
#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_micros(200));
    }
}
