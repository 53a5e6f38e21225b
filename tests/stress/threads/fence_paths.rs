//! The free list has two kinds of fence, and a setting can ask for the portable one.

use crate::lab::run_tests;

const PORTABLE: &str = "GPU_EVENT_POOL_PORTABLE_FENCE";

#[test]
fn every_scenario_passes_with_portable_fences() {
    let scenarios = crate::SCENARIOS.iter().map(|(name, _)| name);
    let printed = run_tests(|command| {
        command.env(PORTABLE, " True").args(scenarios).arg("membarrier_is_used_unless")
    });
    for (name, _) in crate::SCENARIOS {
        assert!(printed.contains(&format!("{name} ... ok")), "{name} did not run:\n{printed}");
    }
}

/// Without this, both runs could be taking the same path.
#[cfg(target_os = "linux")]
#[test]
fn membarrier_is_used_unless_portable_fences_are_asked_for() {
    const QUERY: libc::c_long = 0;
    const PRIVATE_EXPEDITED: libc::c_long = 1 << 3;
    // SAFETY: the call takes three integers and touches no memory of ours.
    let membarrier =
        |command: libc::c_long| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) };
    let is_offered = membarrier(QUERY).max(0) & PRIVATE_EXPEDITED != 0;
    let is_portable = std::env::var_os(PORTABLE).is_some();
    drop(crate::lab::Lab::new().pool());
    // The kernel refuses this to a process that has not registered for it.
    assert_eq!(membarrier(PRIVATE_EXPEDITED) == 0, is_offered && !is_portable);
}
