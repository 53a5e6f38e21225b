//! The ways in which Intel's driver differs from what its specification suggests.

macro_rules! on_intel_driver {
    ($kinds:ident: $scenarios:tt) => {
        on_intel_driver!($kinds: $scenarios, crate::intel_driver::run_and_check_memory);
    };
    ($kinds:ident: $scenarios:tt, $run:path) => {
        with_events!(
            $kinds: $scenarios,
            $run,
            "needs Intel's driver on the simulated GPU; run .ci/intel-driver"
        );
    };
}

mod counter_based;
mod freed_lists;
mod hangs;
mod memory;
mod queues;

use crate::prelude::*;
use crate::support::subprocess::{in_configured_process, in_own_process};

fn run_and_check_memory<const C: bool>(scenario: impl FnOnce(&LevelZeroRig<C>)) {
    run(scenario);
    simulated_gpu::check_freed_memory();
}

/// On a Max 1550 with four compute queues, in a process of its own.
fn run_on_max<const C: bool>(scenario: impl FnOnce(&LevelZeroRig<C>)) {
    let settings = [("I915SIM_GPU", "max-1550"), ("ZEX_NUMBER_OF_CCS", "0:4")];
    in_configured_process(|command| command.envs(settings), || run_and_check_memory(scenario));
}

/// On an Arc A770, in a process of its own.
fn run_on_arc<const C: bool>(scenario: impl FnOnce(&LevelZeroRig<C>)) {
    let settings = [("I915SIM_GPU", "arc-a770")];
    in_configured_process(|command| command.envs(settings), || run_and_check_memory(scenario));
}

/// For scenarios that leave the device unusable.
fn run_alone<const C: bool>(scenario: impl FnOnce(&LevelZeroRig<C>)) {
    in_own_process(|| run_and_check_memory(scenario));
}
