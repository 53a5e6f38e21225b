//! A pool for each of cudarc's contexts.

use std::any::Any;
use std::sync::{Arc, Weak};

use cudarc::driver::{CudaContext, CudaStream};

use super::backend::{Cuda, handle_of};
use crate::drivers::cuda_core::{Context, PoolKey, PoolTable};
use crate::error::Error;
use crate::pool::{Builder, EventPool, PooledEvent};

/// A pool for each context, made on first use, for call sites that have only a stream. Finding an
/// existing pool takes no lock. A primary context gets a new pool after a reset.
///
/// ```no_run
/// use gpu_event_pool::cuda::{self, cudarc::driver::CudaContext};
///
/// static POOLS: cuda::Pools = cuda::Pools::new();
///
/// let stream = CudaContext::new(0)?.default_stream();
/// let done = POOLS.record(&stream)?; // was: stream.record_event(None)?
/// done.synchronize()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Pools(PoolTable<Cuda>);

impl Pools {
    /// Makes an empty set, whose pools have the default settings. It calls no driver.
    pub const fn new() -> Self {
        Self::with_settings(|builder| builder)
    }

    /// Like [`new`](Self::new), with each pool's builder passed through `settings`.
    ///
    /// ```
    /// use gpu_event_pool::cuda::Pools;
    ///
    /// static POOLS: Pools = Pools::with_settings(|pool| pool.blocking_sync(true).max_events(4096));
    /// ```
    pub const fn with_settings(settings: fn(Builder<Cuda>) -> Builder<Cuda>) -> Self {
        Self(PoolTable::new(settings))
    }

    /// Leases an event from the pool of the stream's context, and records it there.
    ///
    /// # Errors
    /// As for [`pool`](Self::pool) and [`EventPool::record`].
    #[inline]
    pub fn record(&self, stream: &CudaStream) -> Result<PooledEvent<Cuda>, Error> {
        self.0.record(stream.context(), stream)
    }

    /// Leases an unrecorded event from the context's pool.
    ///
    /// After a reset, pass a new `CudaContext`. With an old one this gives leases that cannot be
    /// recorded, until some other call finds the reset.
    ///
    /// # Errors
    /// As for [`pool`](Self::pool) and [`EventPool::acquire`].
    #[inline(always)]
    pub fn acquire(&self, context: &Arc<CudaContext>) -> Result<PooledEvent<Cuda>, Error> {
        self.0.acquire(context)
    }

    /// A clone of the context's pool.
    ///
    /// # Errors
    /// As for [`Builder::build`], if the pool has to be made. The next call tries again.
    pub fn pool(&self, context: &Arc<CudaContext>) -> Result<EventPool<Cuda>, Error> {
        self.0.pool(context)
    }

    /// Takes out the context's pool. The context is let go once that pool and its handles are gone.
    pub fn remove(&self, context: &CudaContext) -> Option<EventPool<Cuda>> {
        self.0.remove(handle_of(context))
    }
}

impl Default for Pools {
    fn default() -> Self {
        Self::new()
    }
}

impl PoolKey for Arc<CudaContext> {
    type Backend = Cuda;

    /// The handle would not do, because it stays the same across a reset.
    #[inline(always)]
    fn number(&self) -> u64 {
        Arc::as_ptr(self).addr() as u64
    }

    fn pin(&self) -> Option<Weak<dyn Any>> {
        Some(Arc::<CudaContext>::downgrade(self))
    }

    fn context(&self) -> Result<Context, Error> {
        // SAFETY: the result is used only while we are borrowed.
        unsafe { Context::new(handle_of(self)) }
    }

    fn backend(&self) -> Cuda {
        Cuda::new(Arc::clone(self))
    }
}
