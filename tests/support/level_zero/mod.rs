//! The Level Zero rig, for Intel's driver or the strict test driver.

mod controls;
mod latch;
pub mod loader;
#[cfg(target_os = "linux")]
pub mod simulated_gpu;

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

pub use controls::Controls;
use gpu_event_pool::level_zero::{LevelZero, LevelZeroStream};
use latch::Latch;

use super::checks::RigExt;
use super::deadline::{PATIENCE, eventually};
use super::{Gate, Rig};

pub type OrdinaryRig = LevelZeroRig<false>;
pub type CounterBasedRig = LevelZeroRig<true>;

/// Fields drop in order, so the audit comes when the rig holds nothing of the context.
pub struct LevelZeroRig<const COUNTER_BASED: bool> {
    foreign: OnceCell<Box<Self>>,
    latches: RefCell<Vec<Arc<Latch>>>,
    gpu: LevelZero,
    audit: Option<Audit>,
}

impl<const COUNTER_BASED: bool> LevelZeroRig<COUNTER_BASED> {
    /// A new context with this rig's kind of event.
    pub fn open_unaudited() -> LevelZero {
        let gpu = LevelZero::new(0).unwrap();
        if COUNTER_BASED { gpu.with_counter_based_events().unwrap() } else { gpu }
    }

    /// Fails, where a scenario would hang, unless one blocked stream leaves the others free.
    pub fn require_separate_queues<const STREAMS: usize>(&self) {
        // The last test's streams may still be closing, and holding queues.
        let _ = gpu_event_pool::wait_for_cleanup(PATIENCE / 30);
        let (streams, pool) = (self.streams::<STREAMS>(), self.pool());
        let (free, blocked) = streams.split_last().unwrap();
        let _gates: Vec<_> = blocked.iter().map(|stream| self.shut(stream)).collect();
        let has_run = pool.record(free).unwrap().wait_timeout(PATIENCE / 6).unwrap();
        assert!(has_run, "this needs a hardware queue for each stream, and the device shares them");
    }

    pub fn controls(&self) -> Controls {
        self.audit.as_ref().expect("this needs the test driver; run .ci/level-zero").0
    }
}

impl<const COUNTER_BASED: bool> Rig for LevelZeroRig<COUNTER_BASED> {
    type Backend = LevelZero;
    const WAITS_ACROSS_CONTEXTS: bool = false;

    fn new() -> Self {
        let gpu = Self::open_unaudited();
        let audit = Controls::of(&gpu).map(Audit);
        Self { foreign: OnceCell::new(), latches: RefCell::default(), gpu, audit }
    }

    fn backend(&self) -> LevelZero {
        self.gpu.clone()
    }

    fn stream(&self) -> Arc<LevelZeroStream> {
        self.gpu.stream().unwrap()
    }

    fn foreign_stream(&self) -> Arc<LevelZeroStream> {
        self.foreign.get_or_init(|| Box::new(Self::new())).stream()
    }

    fn shut(&self, stream: &LevelZeroStream) -> Gate {
        let latch = Arc::new(Latch::append(&self.gpu, stream));
        self.latches.borrow_mut().push(Arc::clone(&latch));
        Gate::new(move || latch.open())
    }

    fn synchronize(&self, stream: &LevelZeroStream) {
        stream.synchronize().unwrap();
    }
}

/// When dropped, asserts that the context was used by the rules and is gone with all its objects.
struct Audit(Controls);

impl Drop for Audit {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // A teardown may have been handed to another thread.
            eventually(|| self.0.calls(c"zeContextDestroy") > 0);
            assert_eq!(self.0.breaches(), 0, "see the BREACH lines");
            assert_eq!(self.0.live_objects(), 0);
        }
    }
}
