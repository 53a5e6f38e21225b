//! What the test suites need from each back end.

// Each test binary uses its own part.
#![allow(dead_code)]

pub mod checks;
pub mod deadline;
#[cfg(feature = "cuda")]
pub mod gpu;
#[cfg(feature = "hip")]
pub mod hip;
pub mod lab;
#[cfg(feature = "level-zero")]
pub mod level_zero;
mod rigs;
pub mod rivals;
pub mod subprocess;

use std::sync::Arc;

use gpu_event_pool::Backend;
#[allow(unused_imports)]
pub use rigs::*;

pub type Stream<R> = <<R as Rig>::Backend as Backend>::Stream;

/// One context of a back end, and the means to control its streams without a pool.
pub trait Rig: Sized {
    type Backend: Backend;

    /// Whether a stream of another context may wait on this one's events.
    const WAITS_ACROSS_CONTEXTS: bool;

    fn new() -> Self;

    fn backend(&self) -> Self::Backend;

    fn stream(&self) -> Arc<Stream<Self>>;

    /// A stream of another context.
    fn foreign_stream(&self) -> Arc<Stream<Self>>;

    /// Holds back all later work on the stream until the gate is dropped.
    ///
    /// A GPU queues only so much, and shares its queues among streams: keep to 400 operations
    /// behind a gate, and to 6 streams in a test that uses one.
    fn shut(&self, stream: &Stream<Self>) -> Gate;

    /// Waits until the stream is idle.
    fn synchronize(&self, stream: &Stream<Self>);
}

/// Keeps a stream shut while it lives. Declare it after the pool, so that it opens first.
#[must_use]
pub struct Gate(Option<Box<dyn FnOnce() + Send>>);

impl Gate {
    pub fn new(open: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(open)))
    }

    pub fn open(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        if let Some(open) = self.0.take() {
            open();
        }
    }
}
