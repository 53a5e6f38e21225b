//! The back end for AMD GPUs, on bare `hipStream_t` handles. It needs the `hip` feature, and loads
//! HIP 6 or 7 at run time.
//!
//! **It has not run on hardware**, only on AMD's real runtime over a simulated GPU.
//!
//! Every call works from any thread, whatever device is current there, and leaves that as it was.
//! Pooled events stay out of graphs, so a record or a wait on a stream that is capturing gives
//! [`Error::Captured`](crate::Error::Captured).
//!
//! ```no_run
//! use gpu_event_pool::EventPool;
//! use gpu_event_pool::hip::Hip;
//!
//! # let hip_stream = std::ptr::null_mut();
//! let gpu = Hip::new(0)?;
//! // SAFETY: the runtime never destroys its streams.
//! let stream = unsafe { gpu.stream(hip_stream) }?;
//! assert_eq!(stream.raw(), hip_stream);
//! let pool = EventPool::new(gpu)?;
//! pool.record(&stream)?.synchronize()?;
//! # Ok::<(), gpu_event_pool::Error>(())
//! ```

mod abi;
mod backend;
mod event;
mod gpu;
mod graph;
mod memory;
mod owner;
mod runtime;
mod stream;

pub use gpu::{Hip, HipStream};

/// Runs `code` where HIP forbids its own calls: in a `hipLaunchHostFunc` function or a stream callback.
///
/// Inside it, this crate's drops leave their driver calls to the cleanup thread, for which
/// [`wait_for_cleanup`](crate::wait_for_cleanup) waits. A record or a query is still a driver call.
pub fn in_host_function<R>(code: impl FnOnce() -> R) -> R {
    crate::deferred::ThreadRole::NoDriverCalls.run(code)
}
