//! One suite, run over every back end. Tests are named `topic::back_end::scenario`.
//!
//! ```sh
//! cargo test --test conformance
//! cargo test --test conformance -- --ignored ::cuda
//! GPU_MAX_HW_QUEUES=8 cargo test --test conformance --features hip -- --ignored ::hip::
//! cargo test --test conformance --features level-zero -- --ignored --test-threads=1 ::level_zero
//! ```
//!
//! On Level Zero, the scenarios that block one stream and need another to run on are named
//! `topic::separate_queues_level_zero::scenario`, since many Intel GPUs have only one queue.

#[cfg(feature = "level-zero")]
#[macro_use]
mod level_zero_tests;

/// Makes a test of each scenario for each back end. A scenario left out shows as dead code.
macro_rules! on_every_backend {
    ($($scenario:ident),+ $(,)?) => {
        on_every_backend!(@one host, crate::support::HostRig, [], $($scenario)+);
        on_every_backend!(@one outside, crate::outside::OutsideRig, [], $($scenario)+);
        #[cfg(feature = "cuda")]
        on_every_backend!(
            @one cuda, crate::support::gpu::Gpu, [#[ignore = "needs an NVIDIA GPU"]], $($scenario)+
        );
        #[cfg(feature = "cuda")]
        on_every_backend!(
            @one cuda_raw, crate::support::RawCudaRig, [#[ignore = "needs an NVIDIA GPU"]], $($scenario)+
        );
        #[cfg(feature = "hip")]
        on_every_backend!(
            @one hip, crate::support::hip::HipRig, [#[ignore = "needs HIP and an AMD GPU; or run .ci/amd-driver"]], $($scenario)+
        );
        #[cfg(feature = "level-zero")]
        level_zero_tests!($($scenario)+);
    };
    (@one $backend:ident, $rig:ty, $attributes:tt, $($scenario:ident)+) => {
        mod $backend {
            $(on_every_backend!(@test $rig, $attributes, $scenario);)+
        }
    };
    (@test $rig:ty, [$(#[$attribute:meta])*], $scenario:ident) => {
        #[test]
        $(#[$attribute])*
        fn $scenario() {
            crate::support::checks::run::<$rig>(super::$scenario);
        }
    };
}

mod outside;
#[path = "../support/mod.rs"]
mod support;

mod leases;
mod memory;
mod reactor;
mod recycler;
mod reuse;
mod shared_waits;
mod sizing;
mod surface;
mod teardown;
mod threads;
mod timeline;
mod timers;
mod waits;

mod prelude {
    pub use gpu_event_pool::{Backend, EventPool, PooledEvent, Status};

    pub use crate::support::Rig;
    pub use crate::support::checks::*;
    pub use crate::support::deadline::{PATIENCE, block_on, eventually};
    pub use crate::support::subprocess::in_own_process;
}
