//! Many threads at once, on the host back end and on an audited one under both reuse rules.
//!
//! Each scenario runs for `STRESS_MILLISECONDS`, and asserts nothing about how far it got, except that
//! it ran.

mod completion;
mod fence_paths;
mod lifetimes;
mod owned;
mod pool;
#[cfg(unix)]
mod progress;
mod recorded;
mod run;
#[path = "../../support/mod.rs"]
mod support;

use std::time::Duration;

use run::Run;
use support::lab::{self, Lab, RULES};

/// Makes a test of each scenario, and lists them all for the soak.
macro_rules! scenarios {
    ($($module:ident::$name:ident,)*) => {
        const SCENARIOS: &[(&str, fn(&Run))] = &[$((stringify!($name), $module::$name)),*];
        $(
            #[test]
            fn $name() {
                // More threads than a small machine has cores, so that they are preempted midway.
                let time = Duration::from_millis(setting("STRESS_MILLISECONDS", 100));
                under_both_rules($module::$name, 4, time);
            }
        )*
    };
}

scenarios! {
    pool::threads_release_their_own,
    pool::threads_hold_around_a_block_while_the_pool_grows,
    pool::threads_release_what_others_acquired,
    pool::a_tight_cap_is_never_falsely_exhausted,
    pool::trim_races_with_use_at_a_tight_cap,
    pool::batches_and_waiters_share_a_tight_cap,
    pool::doomed_batches_get_nobody_refused,
    pool::threads_use_many_pools_in_turn,
    lifetimes::close_races_with_the_last_handles,
    lifetimes::threads_come_and_go,
    lifetimes::thread_local_destructors_release_and_acquire,
    recorded::streams_wait_on_recycled_events,
    recorded::parked_events_serve_a_tight_cap,
    completion::threads_share_a_timeline,
    completion::threads_share_a_lazy_timeline,
    completion::threads_share_a_sized_recycler,
    completion::threads_share_tracked_values,
    completion::threads_share_a_reactor,
    completion::threads_share_a_recycler,
}

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is a whole number"));
    std::env::var(name).map_or(default, parse)
}

/// Returns the number of operations.
fn under_both_rules(scenario: fn(&Run), threads: usize, time: Duration) -> usize {
    let under = |rule| {
        let run = Run::new(Lab::with_rule(rule), threads, time / RULES.len() as u32);
        scenario(&run);
        assert!(run.operations() > 0);
        run.operations()
    };
    RULES.into_iter().map(under).sum()
}

#[test]
#[ignore = "uses every core for SOAK_SECONDS, by default 120"]
fn soak() {
    const SLICE: Duration = Duration::from_secs(1);
    let seconds = setting("SOAK_SECONDS", 120);
    let cores = std::thread::available_parallelism().unwrap().get().max(2);
    let start = std::time::Instant::now();
    let mut counts = vec![0; SCENARIOS.len()];
    for (turn, index) in (0..SCENARIOS.len()).cycle().enumerate() {
        if start.elapsed().as_secs() >= seconds {
            break;
        }
        // Every other lap has twice the threads, so that some are preempted.
        let threads = cores * (1 + turn / SCENARIOS.len() % 2);
        counts[index] += under_both_rules(SCENARIOS[index].1, threads, SLICE);
    }
    for ((name, _), count) in SCENARIOS.iter().zip(&counts) {
        println!("{count:>14}  {name}");
    }
    let (total, elapsed) = (counts.iter().sum::<usize>(), start.elapsed());
    println!("{total:>14}  operations in {elapsed:.0?} on {cores} cores");
    assert!(total > 0);
}
