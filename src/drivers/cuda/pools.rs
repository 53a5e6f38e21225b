//! A pool for each of cudarc's contexts.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};

use super::backend::{Cuda, handle_of};
use crate::drivers::cuda_core::{Context, PoolTable};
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
        self.with_pool(stream.context(), |pool| pool.record(stream))
    }

    /// Leases an unrecorded event from the context's pool.
    ///
    /// # Errors
    /// As for [`pool`](Self::pool) and [`EventPool::acquire`].
    #[inline]
    pub fn acquire(&self, context: &Arc<CudaContext>) -> Result<PooledEvent<Cuda>, Error> {
        self.with_pool(context, EventPool::acquire)
    }

    /// A clone of the context's pool.
    ///
    /// # Errors
    /// As for [`Builder::build`], if the pool has to be made. The next call tries again.
    pub fn pool(&self, context: &Arc<CudaContext>) -> Result<EventPool<Cuda>, Error> {
        self.with_pool(context, |pool| Ok(pool.clone()))
    }

    /// Takes out the context's pool. The context is let go once that pool and its handles are gone.
    pub fn remove(&self, context: &CudaContext) -> Option<EventPool<Cuda>> {
        self.0.remove(handle_of(context))
    }

    #[inline]
    fn with_pool<R>(
        &self,
        context: &Arc<CudaContext>,
        action: impl FnOnce(&EventPool<Cuda>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        // SAFETY: the result is used only while `context` is borrowed.
        let core = unsafe { Context::new(handle_of(context)) }?;
        self.0.with_pool(&core, || Cuda::new(Arc::clone(context)), action)
    }
}

impl Default for Pools {
    fn default() -> Self {
        Self::new()
    }
}
