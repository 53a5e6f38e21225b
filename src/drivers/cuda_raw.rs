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

pub use super::cuda::raw::{RawCuda, RawStream};
pub use super::cuda::{CudaBackend, in_host_function};

/// A pool for each borrowed context. It keeps a clone of the first [`RawCuda`] that it sees for a
/// context, so `remove` a context's pool before you destroy that context.
///
/// ```no_run
/// use gpu_event_pool::cuda_raw::{Pools, RawStream};
///
/// static POOLS: Pools = Pools::new();
///
/// # let cu_stream = std::ptr::null_mut();
/// // SAFETY: the stream outlives this call, and its context is never destroyed.
/// let done = POOLS.record(&unsafe { RawStream::new(cu_stream) }?)?;
/// done.synchronize()?;
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
pub type Pools = super::cuda::ContextPools<RawCuda>;
