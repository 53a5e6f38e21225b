//! Runs a model through seeded schedules.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, MaxSteps, Runner};

use super::{buffer, device};
use crate::deferred::wait_for_cleanup;
use crate::sync::{per_process, thread};

/// Multiplies every model's runs. Without it a model makes a fifth of them, as a quick check.
const DEPTH_VARIABLE: &str = "SHUTTLE_RUNS_FACTOR";
const SEED: u64 = 1;
/// A priority schedule of depth `d` finds faults that need `d - 1` preemptions.
const DEPTHS: [usize; 2] = [2, 4];
/// Far above the longest run, so reaching it means that a poll never ends.
const MAX_STEPS: usize = 200_000;

static FACTOR: LazyLock<Option<usize>> = LazyLock::new(|| {
    // The shipped code catches panics on its own threads, which would hide a failed assertion.
    std::panic::set_hook(Box::new(|panic| {
        let model = std::thread::current();
        let _ = writeln!(std::io::stderr(), "\n{} {panic}", model.name().unwrap_or("a model"));
        std::process::exit(101);
    }));
    let parse = |text: String| text.parse().expect("the factor is a whole number");
    std::env::var(DEPTH_VARIABLE).ok().map(parse)
});

// Shuttle runs all threads of a model on one real thread, so they share this.
std::thread_local!(static REACHED: RefCell<BTreeSet<&'static str>> = RefCell::default());

/// Notes that a run got somewhere, so that a test can show that its race went each way.
pub(crate) fn reached(outcome: &'static str) {
    REACHED.with_borrow_mut(|reached| reached.insert(outcome));
}

/// Runs `model` on `runs` random schedules, and on as many priority (PCT) schedules of each depth.
/// Gives all that was `reached`, sorted.
///
/// After each run the crate's threads must end and be joined, with every event and buffer destroyed.
pub(crate) fn explore(runs: usize, model: fn()) -> Vec<&'static str> {
    let runs = FACTOR.map_or(runs.div_ceil(5), |factor| runs * factor);
    let run = move || {
        // On a thread of its own, so that its thread-locals end before the checks.
        shuttle::thread::spawn(model).join().unwrap();
        assert!(wait_for_cleanup(Duration::MAX));
        assert_eq!(thread::UNJOINED.get(), 0, "a thread was never joined");
        assert_eq!(device::EVENTS.get(), 0, "events were never destroyed");
        assert_eq!(buffer::bytes_alive(), 0, "buffers were never dropped");
        // SAFETY: every other thread is joined, and this one is done.
        unsafe { per_process::end_process() };
    };
    let mut config = Config::new();
    config.max_steps = MaxSteps::FailAfter(MAX_STEPS);
    // It would warn that it treats every ordering as `SeqCst`. Loom checks those.
    config.silence_warnings = true;
    Runner::new(RandomScheduler::new_from_seed(SEED, runs), config.clone()).run(run);
    for depth in DEPTHS {
        let scheduler = PctScheduler::new_from_seed(SEED + depth as u64, depth, runs);
        Runner::new(scheduler, config.clone()).run(run);
    }
    REACHED.take().into_iter().collect()
}
