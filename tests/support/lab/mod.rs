//! The set-up that the host and stress tests share.

// Each test binary uses its own part.
#![allow(unused_imports)]

mod audited;
mod buffer;
mod ledger;
mod steps;

use std::sync::Arc;
use std::thread;

pub(crate) use super::checks::assert_error;
pub use super::checks::{GLANCE, Kind, Witness, blocks_until_open, drop_in_callback, on_threads};
pub use super::deadline::{PATIENCE, Watchdog, block_on, eventually, poll_once};
use super::deadline::{test_name, within_patience};
pub use super::subprocess::{in_own_process, is_subprocess, rerun, run_tests};
pub use super::{Gate, shut};
pub use audited::{Audited, Scratch};
pub use buffer::Buffer;
use gpu_event_pool::backend::ReuseRule;
use gpu_event_pool::host::{Host, HostStream};
use gpu_event_pool::{
    Builder, Error, EventPool, FnFence, PooledEvent, Reactor, Recycler, Timeline,
};
pub use ledger::Ledger;
pub use steps::{Step, Steps};

pub type Pool = EventPool<Audited>;
pub type Event = PooledEvent<Audited>;

pub const RULES: [ReuseRule; 2] = [ReuseRule::ExplicitReset, ReuseRule::Immediate];
/// What `Error::Driver` calls a host stream's fault, and a failure from `Host::fail_nth`.
pub const FAULT: &str = "HOST_WORK_PANICKED";
pub const INJECTED: &str = "HOST_INJECTED_FAILURE";

/// An audited host context. Declare it first: its drop fails the test if the back end's contract
/// was broken or anything was left undestroyed, and a test that hangs while it lives is aborted.
pub struct Lab {
    pub host: Host,
    pub steps: Arc<Steps>,
    pub ledger: Arc<Ledger>,
    pub rule: ReuseRule,
    may_leak: bool,
    _watchdog: Watchdog,
}

impl Lab {
    pub fn new() -> Self {
        Self::with_rule(ReuseRule::ExplicitReset)
    }

    pub fn with_rule(rule: ReuseRule) -> Self {
        let (host, steps, ledger) = Default::default();
        Self { host, steps, ledger, rule, may_leak: false, _watchdog: Watchdog::start() }
    }

    /// The test's name must say "leak", which is how `.ci/sanitizers` knows to allow it too.
    pub fn allowing_leaks(mut self) -> Self {
        assert!(test_name().contains("leak"));
        self.may_leak = true;
        self
    }

    pub fn builder(&self) -> Builder<Audited> {
        EventPool::builder(Audited::new(self))
    }

    pub fn pool(&self) -> Pool {
        self.builder().build().unwrap()
    }

    /// A pool that already has all of its `cap` events.
    pub fn full_pool(&self, cap: usize) -> Pool {
        self.builder().max_events(cap).prewarm(cap).build().unwrap()
    }

    pub fn stream(&self) -> Arc<HostStream> {
        self.host.stream().unwrap()
    }

    pub fn shut_stream(&self) -> (Arc<HostStream>, Gate) {
        let stream = self.stream();
        let gate = shut(&stream);
        (stream, gate)
    }

    /// A stream that faults once the gate opens.
    pub fn doomed_stream(&self) -> (Arc<HostStream>, Gate) {
        let (stream, gate) = self.shut_stream();
        stream.launch(|| panic_quietly()).unwrap();
        (stream, gate)
    }

    /// A timeline on a new stream.
    pub fn timeline(&self, pool: &Pool) -> Timeline<Audited> {
        pool.timeline(self.stream()).unwrap()
    }

    pub fn buffer(&self) -> Buffer {
        Buffer::new(&self.ledger)
    }

    /// A buffer that the stream uses until it gets past the work that it holds now.
    pub fn buffer_used_on(&self, stream: &HostStream) -> Buffer {
        let buffer = self.buffer();
        buffer.use_on(stream);
        buffer
    }

    pub fn recycler(&self, capacity: usize) -> Recycler<Buffer> {
        let ledger = Arc::clone(&self.ledger);
        Recycler::new(capacity, move || Ok(Buffer::new(&ledger)))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if !thread::panicking() {
            // Teardown may have been handed to another thread.
            let is_over = self.may_leak || within_patience(|| self.ledger.is_empty());
            assert_eq!(self.ledger.breaches(), [""; 0]);
            assert!(is_over, "never destroyed: {:?}", self.ledger);
        }
    }
}

pub struct PlannedPanic;

/// Panics without the hook's message.
pub fn panic_quietly() -> ! {
    std::panic::resume_unwind(Box::new(PlannedPanic))
}

pub fn panics<R>(code: impl FnOnce() -> R) -> bool {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(code)).is_err()
}

/// Opens the gate, and waits until the stream has run or skipped all that it holds.
pub fn drain(stream: &HostStream, gate: Gate) {
    gate.open();
    if let Err(error) = stream.synchronize() {
        assert_driver_error::<()>(Err(error), FAULT);
    }
}

#[track_caller]
pub fn assert_driver_error<T>(result: Result<T, Error>, expected: &str) {
    match result.err() {
        Some(Error::Driver { name, .. }) if name == expected => {}
        other => panic!("expected {expected}, but got {other:?}"),
    }
}

#[track_caller]
pub fn assert_exhausted<T>(result: Result<T, Error>) {
    let error = result.err();
    assert!(matches!(error, Some(Error::Exhausted { .. })), "not exhausted: {error:?}");
}

/// Idle, leased, parked and retired events.
pub fn census(pool: &Pool) -> [usize; 4] {
    let stats = pool.stats();
    [stats.idle, stats.leased, stats.parked, stats.retired]
}
