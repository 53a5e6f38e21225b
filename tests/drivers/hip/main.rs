//! Where HIP differs: its streams' lives, current devices, captures, faults and memory.
//!
//! `.ci/amd-driver` runs these with no GPU. Tests in a module named `hip_6` or `hip_7` need that
//! version, and those named `two_gpus_*` a second device.

#![cfg(feature = "hip")]

mod capture;
mod faults;
mod keeping;
mod memory;
mod opening;
mod owners;
mod process;
mod streams;
#[path = "../../support/mod.rs"]
mod support;

mod prelude {
    pub use std::sync::Arc;
    pub use std::time::Duration;
    pub use std::{ptr, thread};

    pub use gpu_event_pool::hip::{Hip, HipStream};
    pub use gpu_event_pool::{Backend, Reactor, Recycler, Status};

    pub use crate::support::Rig;
    pub use crate::support::checks::*;
    pub use crate::support::deadline::{PATIENCE, block_on, eventually};
    pub use crate::support::hip::*;
    pub use crate::support::subprocess::*;

    /// Waits for the work that drops have handed to the cleanup thread.
    pub fn settle() {
        assert!(gpu_event_pool::wait_for_cleanup(PATIENCE));
    }

    /// Wraps a stream with no owner. Drop the result before the stream.
    pub fn borrow(rig: &HipRig, stream: Handle) -> Arc<HipStream> {
        // SAFETY: our callers keep the stream alive.
        Arc::new(unsafe { rig.backend().stream(stream) }.unwrap())
    }

    /// Captures in global mode, the strictest. It panics if `work` invalidates the capture.
    pub fn capture(stream: &HipStream, work: impl FnOnce()) -> Graph {
        let mut graph = ptr::null_mut();
        // SAFETY: the stream is alive, and the graph is ours.
        unsafe {
            hip!(hipStreamBeginCapture(stream.raw() => Handle, 0 => u32));
            work();
            hip!(hipStreamEndCapture(stream.raw() => Handle, &mut graph => *mut Handle));
        }
        Graph(graph)
    }

    /// A graph that is destroyed when dropped.
    pub struct Graph(pub Handle);

    impl Drop for Graph {
        fn drop(&mut self) {
            // SAFETY: the graph is ours.
            unsafe { hip!(hipGraphDestroy(self.0 => Handle)) };
        }
    }
}

/// Makes a test of each scenario.
macro_rules! on_hip {
    ($($scenario:ident),+ $(,)?) => {
        mod on_hip {$(
            #[test]
            #[ignore = "needs HIP and an AMD GPU; or run .ci/amd-driver"]
            fn $scenario() {
                crate::support::checks::run(super::$scenario);
            }
        )+}
    };
}
use on_hip;
