//! What only the Level Zero back end does.
//!
//! `.ci/intel-driver` runs `intel_driver` and `any_driver` on Intel's driver, and `.ci/level-zero`
//! runs all but `intel_driver` on the strict test driver.

#![cfg(feature = "level-zero")]

/// Makes a test of each scenario for each kind of event. A scenario left out shows as dead code.
macro_rules! with_events {
    ($kinds:ident: $scenarios:tt) => {
        with_events!(
            $kinds: $scenarios,
            crate::prelude::on_test_driver,
            "needs the Level Zero loader and the test driver; run .ci/level-zero"
        );
    };
    (ordinary: $scenarios:tt, $run:path, $needs:literal) => {
        with_events!(@one ordinary, false, $scenarios, $run, $needs);
    };
    (counter_based: $scenarios:tt, $run:path, $needs:literal) => {
        with_events!(@one counter_based, true, $scenarios, $run, $needs);
    };
    (both: $scenarios:tt, $run:path, $needs:literal) => {
        with_events!(ordinary: $scenarios, $run, $needs);
        with_events!(counter_based: $scenarios, $run, $needs);
    };
    (@one $kind:ident, $counter_based:literal, [$($scenario:ident),+ $(,)?], $run:path, $needs:literal) => {
        mod $kind {
            $(
                #[test]
                #[ignore = $needs]
                fn $scenario() {
                    $run(|rig: &crate::prelude::LevelZeroRig<$counter_based>| super::$scenario(rig));
                }
            )+
        }
    };
}

#[path = "../../support/allocator.rs"]
mod allocator;
mod kernels;
#[path = "../../support/mod.rs"]
mod support;

mod any_driver;
mod failures;
mod hook;
#[cfg(target_os = "linux")]
mod intel_driver;
mod lost_device;
mod memory;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod old_loader;
mod opening;
mod reuse_in_flight;
mod timestamps;
mod waits;

mod prelude {
    pub use gpu_event_pool::level_zero::LevelZero;
    pub use gpu_event_pool::{Error, EventPool, Status};

    pub use crate::kernels::*;
    pub use crate::support::Rig;
    pub use crate::support::checks::*;
    pub use crate::support::deadline::{PATIENCE, block_on, eventually};
    pub use crate::support::level_zero::*;
    use crate::support::subprocess::in_configured_process;

    pub fn on_test_driver<const C: bool>(scenario: impl FnOnce(&LevelZeroRig<C>)) {
        run(|rig: &LevelZeroRig<C>| {
            // Any other driver would take a test kernel for a real one.
            rig.controls();
            scenario(rig);
        });
    }

    /// Runs `body` in a process of its own, since the loader reads its settings only once.
    pub fn with_variable(name: &str, value: impl AsRef<std::ffi::OsStr>, body: impl FnOnce()) {
        let printed = in_configured_process(|command| command.env(name, value), body);
        let printed = printed.unwrap_or_default();
        assert!(!printed.contains("BREACH:") && !printed.contains("LEAK"), "{printed}");
    }

    #[track_caller]
    pub fn assert_lost<T>(result: Result<T, Error>) {
        let outcome = result.map(drop);
        let is_lost =
            matches!(outcome, Err(Error::Driver { name: "ZE_RESULT_ERROR_DEVICE_LOST", .. }));
        assert!(is_lost, "{outcome:?}");
    }

    /// Asserts that this driver function failed, with the code of this name.
    #[track_caller]
    pub fn assert_failed<T>(result: Result<T, Error>, function: &str, code_name: &str) {
        match result.map(drop) {
            Err(Error::Driver { call, name, .. }) => {
                assert_eq!((call, name), (function, code_name))
            }
            other => panic!("expected {function} to fail, got {other:?}"),
        }
    }

    /// The name of the code with which the test driver fails a call on request.
    pub const INJECTED: &str = "ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY";
}
