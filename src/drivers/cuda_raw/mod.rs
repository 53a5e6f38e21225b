//! The CUDA back end on bare `CUcontext` and `CUstream` handles, for runtimes with bindings of their
//! own. It needs the `cuda-raw` feature, and neither cudarc nor a toolkit.
//!
//! Every call works from any thread, whatever context is current there, and leaves that as it was.
//!
//! ```no_run
//! use gpu_event_pool::EventPool;
//! use gpu_event_pool::cuda_raw::RawCuda;
//!
//! # let (cu_context, cu_stream) = (std::ptr::null_mut(), std::ptr::null_mut());
//! // SAFETY: the runtime never destroys its context or its streams.
//! let gpu = unsafe { RawCuda::new(cu_context) }?;
//! let stream = unsafe { gpu.stream(cu_stream) }?;
//! let pool = EventPool::new(gpu)?;
//! pool.record(&stream)?.synchronize()?;
//! # Ok::<(), gpu_event_pool::Error>(())
//! ```

mod backend;
mod memory;
mod pools;

pub use backend::{RawCuda, RawStream};
pub use pools::Pools;

pub use super::cuda_core::{CudaBackend, in_host_function};
