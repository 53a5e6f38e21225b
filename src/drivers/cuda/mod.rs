//! The CUDA back end, on cudarc 0.19. It needs the `cuda` feature, which is on by default. The driver
//! is loaded at run time, so building needs no toolkit.
//!
//! Every call works from any thread, whatever context is current there, and leaves that as it was.
//!
//! cudarc before 0.19.5, built with no toolkit, panics in `CudaContext::new` on any but the newest
//! driver that it knows. Update it, or turn on its feature for your driver's version.
//!
//! ```no_run
//! # #[cfg(feature = "cuda")] {
//! use gpu_event_pool::EventPool;
//! use gpu_event_pool::cuda::{Cuda, cudarc::driver::CudaContext};
//!
//! let context = CudaContext::new(0)?;
//! let stream = context.new_stream()?;
//! let pool = EventPool::new(Cuda::new(context))?;
//! pool.record(&stream)?.synchronize()?;
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// The back end works on bare handles. `owned` and `raw` are thin layers over it, which differ only in
// who keeps those handles alive.

mod backend;
mod context;
mod driver;
mod event;
#[cfg(feature = "cuda")]
mod event_fence;
mod give_way;
mod graph;
mod host_function;
mod memory;
#[cfg(feature = "cuda")]
mod owned;
mod pools;
pub(super) mod raw;
#[cfg(feature = "cuda")]
mod slices;
mod stream;
mod virtual_memory;

pub use backend::CudaBackend;
pub use host_function::in_host_function;
pub use pools::ContextPools;
#[cfg(feature = "cuda")]
pub use slices::{PinnedSlice, PinnedView, PinnedViewMut, PooledSlice, PooledView, PooledViewMut};
#[cfg(feature = "cuda")]
pub use {cudarc, event_fence::EventFence, owned::Cuda};

/// A pool for each of cudarc's contexts.
///
/// ```no_run
/// use gpu_event_pool::cuda::{self, cudarc::driver::CudaContext};
///
/// static POOLS: cuda::Pools = cuda::Pools::with_settings(|pool| pool.blocking_sync(true));
///
/// let stream = CudaContext::new(0)?.default_stream();
/// let done = POOLS.record(&stream)?; // was: stream.record_event(None)?
/// done.synchronize()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[cfg(feature = "cuda")]
pub type Pools = ContextPools<Cuda>;
