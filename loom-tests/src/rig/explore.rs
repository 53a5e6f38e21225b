//! Runs a model through its schedules.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{Arc, Mutex, Once};

use super::probe;
use crate::sync::barrier::{self, FenceKind};
use crate::sync::local::destroy_thread_locals;
use crate::sync::per_process::end_process;

/// Added to every model's bound.
const DEPTH_VARIABLE: &str = "LOOM_EXTRA_PREEMPTIONS";

/// Far above the longest execution, so reaching it means a livelock.
const MAX_BRANCHES: usize = 5_000;

/// Runs `model` with at most `preemptions` forced switches, under each kind of fence that it can
/// tell apart. Every execution must destroy all that it created.
///
/// Returns the model's distinct results in order, so a test can show that both sides won its race.
pub(crate) fn explore<T: Ord + Send + 'static>(
    preemptions: usize,
    model: impl Fn() -> T + Copy + Send + Sync + 'static,
) -> Vec<T> {
    exit_on_panic();
    let extra: usize = std::env::var(DEPTH_VARIABLE).map_or(0, |value| {
        value.parse().unwrap_or_else(|_| panic!("set {DEPTH_VARIABLE} to a whole number"))
    });
    let mut builder = loom::model::Builder::new();
    // Loom has read its own `LOOM_MAX_PREEMPTIONS`, which replaces the bound.
    let bound = *builder.preemption_bound.get_or_insert(preemptions + extra);
    builder.max_branches = MAX_BRANCHES;
    let mut outcomes = BTreeSet::new();
    for kind in [FenceKind::Asymmetric, FenceKind::Portable] {
        let tally = Arc::new(Mutex::new((0u64, BTreeSet::new())));
        let shared_tally = Arc::clone(&tally);
        builder.check(move || {
            barrier::choose(kind);
            let outcome = model();
            destroy_thread_locals();
            probe::assert_all_destroyed();
            // SAFETY: the model has ended, and so have its threads.
            unsafe { end_process() };
            let (executions, seen) = &mut *shared_tally.lock().unwrap();
            *executions += 1;
            seen.insert(outcome);
        });
        let (executions, seen) = &mut *tally.lock().unwrap();
        println!("{executions} executions, {bound} preemptions, {kind:?} fences");
        outcomes.append(seen);
        if !barrier::take_was_used() {
            break;
        }
    }
    outcomes.into_iter().collect()
}

/// Unwinding would run the broken structure's destructors, and abort with the message still
/// captured. It would also free what `race` has lent to other threads.
fn exit_on_panic() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            let thread = std::thread::current();
            let _ = writeln!(std::io::stderr(), "\n{} {panic}", thread.name().unwrap_or("a model"));
            std::process::exit(101);
        }));
    });
}
