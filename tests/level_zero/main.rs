//! What only the Level Zero back end does, on the strict test driver. `.ci/level-zero` runs it.

#![cfg(feature = "level-zero")]

/// Makes a test of each scenario for each kind of event. A scenario left out shows as dead code.
macro_rules! with_events {
    (ordinary: $scenarios:tt) => {
        with_events!(@one ordinary, false, $scenarios);
    };
    (counter_based: $scenarios:tt) => {
        with_events!(@one counter_based, true, $scenarios);
    };
    (both: $scenarios:tt) => {
        with_events!(ordinary: $scenarios);
        with_events!(counter_based: $scenarios);
    };
    (@one $kind:ident, $counter_based:literal, [$($scenario:ident),+ $(,)?]) => {
        mod $kind {
            $(
                #[test]
                #[ignore = "needs the Level Zero loader and the test driver; run .ci/level-zero"]
                fn $scenario() {
                    crate::prelude::run(|rig: &crate::prelude::LevelZeroRig<$counter_based>| {
                        // Any other driver would take a test kernel for a real one.
                        rig.controls();
                        super::$scenario(rig);
                    });
                }
            )+
        }
    };
}

mod kernels;
mod subprocess;
#[path = "../support/mod.rs"]
mod support;

mod failures;
mod hook;
mod lost_device;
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
    pub use crate::support::deadline::{block_on, eventually};
    pub use crate::support::level_zero::*;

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
