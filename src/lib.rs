//! A lock-free pool of GPU events and a cache of device memory, for runtimes that take both at each
//! launch.
//!
//! An [`EventPool`] creates driver events a block at a time and leases them as [`PooledEvent`]s,
//! which go back when dropped. The rest of the crate spares you most of those events:
//!
//! | To | Use |
//! |---|---|
//! | Know when each of many launches has finished | A lazy [`Timeline`] and its [`Mark`]s |
//! | `await` a [`Fence`], or get a callback | [`Reactor`] |
//! | Allocate device memory at each step | [`MemoryPool`] |
//! | Reuse buffers that the device may still be using | [`Recycler`], [`SizedRecycler`] |
//! | Order the streams that share a buffer | [`Tracked`] |
//! | Time kernels | [`Timer`] |
//!
//! ```
//! use gpu_event_pool::{EventPool, host::Host};
//!
//! let host = Host::new();
//! let (producer, consumer) = (host.stream()?, host.stream()?);
//! let pool = EventPool::new(host)?;
//!
//! producer.launch(|| println!("first"))?;
//! pool.order(&producer, &consumer)?;
//! consumer.launch(|| println!("second"))?;
//! pool.record(&consumer)?.synchronize()?;
//! # Ok::<(), gpu_event_pool::Error>(())
//! ```
//!
//! | Module | Feature | Back end |
//! |---|---|---|
//! | [`host`] | always | Worker threads on the CPU |
//! | `cuda` | `cuda`, on by default | NVIDIA GPUs, through cudarc 0.19 |
//! | `cuda_raw` | `cuda-raw` | NVIDIA GPUs, through bare handles |
//! | `hip` | `hip` | AMD GPUs, through bare handles; not yet run on hardware |
//! | `level_zero` | `level-zero` | Intel GPUs; not yet run on hardware |
//! | [`backend`] | always | The trait for adding your own |

#![warn(missing_docs, unnameable_types, clippy::missing_errors_doc)]
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod backend;
mod completion;
mod deferred;
mod drivers;
mod error;
mod free_list;
mod memory;
mod pool;
mod sync;

pub use backend::{Backend, StreamId};
pub use completion::{
    Completion, Fence, FnFence, Mark, Reactor, ReactorBuilder, ReactorStats, Recycled, Recycler,
    RecyclerStats, SizedRecycler, Timeline, Tracked,
};
pub use deferred::wait_for_cleanup;
pub use drivers::*;
pub use error::Error;
pub use memory::{Allocation, Allocator, MemoryPool, MemoryPoolBuilder, MemoryStats};
pub use pool::{Builder, EventPool, PooledEvent, Stats, Status, Timer};

/// Compiles the manual's examples.
#[cfg(all(doctest, feature = "cuda"))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;

    #[doc = include_str!("../docs/guide.md")]
    struct Guide;

    #[doc = include_str!("../docs/cuda.md")]
    struct Cuda;

    #[doc = include_str!("../docs/memory.md")]
    struct Memory;

    #[cfg(feature = "hip")]
    #[doc = include_str!("../docs/hip.md")]
    struct Hip;
}
