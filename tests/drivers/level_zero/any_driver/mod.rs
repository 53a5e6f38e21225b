//! Scenarios that need no control over the driver, so that they run on hardware too.

macro_rules! on_any_driver {
    ($kinds:ident: $scenarios:tt) => {
        with_events!(
            $kinds: $scenarios,
            crate::prelude::run,
            "needs the Level Zero loader and a driver"
        );
    };
}

mod adopted;
mod allocations;
#[cfg(unix)]
mod exit;
mod host_waits;
