//! The CUDA back end, on cudarc 0.19. It needs the `cuda` feature, which is on by default. The driver
//! is loaded at run time, so building needs no toolkit.
//!
//! Every call works from any thread, whatever context is current there, and leaves that as it was.
//!
//! cudarc before 0.19.5, built with no toolkit, panics in `CudaContext::new` on any but the newest
//! driver that it knows. Update it, or turn on its feature for your driver's version.
//!
//! ```no_run
//! use gpu_event_pool::EventPool;
//! use gpu_event_pool::cuda::{Cuda, cudarc::driver::CudaContext};
//!
//! let context = CudaContext::new(0)?;
//! let stream = context.new_stream()?;
//! let pool = EventPool::new(Cuda::new(context))?;
//! pool.record(&stream)?.synchronize()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
mod event_fence;
mod memory;
mod pools;

pub use backend::Cuda;
pub use cudarc;
pub use event_fence::EventFence;
pub use memory::PooledSlice;
pub use pools::Pools;

pub use super::cuda_core::{CudaBackend, in_host_function};
