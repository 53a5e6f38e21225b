//! The CUDA back end, on bare handles. `cuda` and `cuda_raw` are thin layers over it, which differ
//! only in who owns the handles.

mod backend;
mod context;
mod driver;
mod event;
mod graph;
mod host_function;
mod pool_table;
mod stream;

pub(super) use backend::{CudaBackend, impl_backend};
pub(super) use context::Context;
pub(super) use driver::{Handle, install_capture_guard, is_available, is_fault};
pub(super) use event::Event;
pub use host_function::in_host_function;
pub(super) use pool_table::PoolTable;
pub(super) use stream::{KnownGeneration, Stream};
