//! A pool for each borrowed context.

use super::backend::{RawCuda, RawStream};
use crate::drivers::cuda_core::{CudaBackend, PoolTable};
use crate::error::Error;
use crate::pool::{Builder, EventPool, PooledEvent};

/// A pool for each context, made on first use, for call sites that have only a stream. Finding an
/// existing pool takes no lock.
///
/// It keeps a clone of the first [`RawCuda`] that it sees for a context, so [`remove`](Self::remove)
/// a context's pool before you destroy that context. After a reset, a new `RawCuda` or [`RawStream`]
/// gets a new pool.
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
#[derive(Debug)]
pub struct Pools(PoolTable<RawCuda>);

impl Pools {
    /// Makes an empty set, whose pools have the default settings. It calls no driver.
    pub const fn new() -> Self {
        Self::with_settings(|builder| builder)
    }

    /// Like [`new`](Self::new), with each pool's builder passed through `settings`.
    ///
    /// ```
    /// use gpu_event_pool::cuda_raw::Pools;
    ///
    /// static POOLS: Pools = Pools::with_settings(|pool| pool.blocking_sync(true).max_events(4096));
    /// ```
    pub const fn with_settings(settings: fn(Builder<RawCuda>) -> Builder<RawCuda>) -> Self {
        Self(PoolTable::new(settings))
    }

    /// Leases an event from the pool of the stream's context, and records it there.
    ///
    /// # Errors
    /// As for [`pool`](Self::pool) and [`EventPool::record`].
    #[inline]
    pub fn record(&self, stream: &RawStream) -> Result<PooledEvent<RawCuda>, Error> {
        let context = stream.backend();
        self.0.with_pool(context.core_context(), || context.clone(), |pool| pool.record(stream))
    }

    /// Leases an unrecorded event from the context's pool.
    ///
    /// # Errors
    /// As for [`pool`](Self::pool) and [`EventPool::acquire`].
    #[inline]
    pub fn acquire(&self, context: &RawCuda) -> Result<PooledEvent<RawCuda>, Error> {
        self.0.with_pool(context.core_context(), || context.clone(), EventPool::acquire)
    }

    /// A clone of the context's pool.
    ///
    /// # Errors
    /// As for [`Builder::build`], if the pool has to be made. The next call tries again.
    pub fn pool(&self, context: &RawCuda) -> Result<EventPool<RawCuda>, Error> {
        self.0.with_pool(context.core_context(), || context.clone(), |pool| Ok(pool.clone()))
    }

    /// Takes out the context's pool. The context is let go once that pool and its handles are gone.
    pub fn remove(&self, context: &RawCuda) -> Option<EventPool<RawCuda>> {
        self.0.remove(context.core_context().handle)
    }
}

impl Default for Pools {
    fn default() -> Self {
        Self::new()
    }
}
