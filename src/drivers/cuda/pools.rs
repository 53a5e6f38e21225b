//! A pool for each context.

use std::fmt;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;

use super::backend::CudaBackend;
use super::context::Context;
use super::driver::Handle;
use crate::error::Error;
use crate::pool::{Builder, EventPool, PooledEvent};
use crate::sync::lock;

/// A pool for each context, made on first use, for call sites that have only a stream. Name it as
/// `cuda::Pools` or `cuda_raw::Pools`.
///
/// Finding an existing pool takes no lock. A primary context gets a new pool after a reset.
pub struct ContextPools<B: CudaBackend> {
    /// No two have the same context handle.
    entries: ArcSwapOption<Vec<Arc<Entry<B>>>>,
    /// Held to replace `entries`, so that no context gets two pools.
    writing: Mutex<()>,
    settings: fn(Builder<B>) -> Builder<B>,
}

struct Entry<B: CudaBackend> {
    context: Context,
    /// Emptied on removal. Otherwise a thread that is using another context would keep this pool
    /// alive through its old copy of the table.
    pool: ArcSwapOption<EventPool<B>>,
}

impl<B: CudaBackend> ContextPools<B> {
    /// Makes an empty set, whose pools have the default settings. It calls no driver.
    pub const fn new() -> Self {
        Self::with_settings(|builder| builder)
    }

    /// Like [`new`](Self::new), with each pool's builder passed through `settings`.
    pub const fn with_settings(settings: fn(Builder<B>) -> Builder<B>) -> Self {
        Self { entries: ArcSwapOption::const_empty(), writing: Mutex::new(()), settings }
    }

    /// Leases an event from the pool of the stream's context, and records it there.
    ///
    /// # Errors
    /// As for [`pool`](Self::pool) and [`EventPool::record`].
    #[inline]
    pub fn record(&self, stream: &B::Stream) -> Result<PooledEvent<B>, Error> {
        self.with_pool(B::context_of(stream), |pool| pool.record(stream))
    }

    /// Leases an unrecorded event from the context's pool.
    ///
    /// # Errors
    /// As for [`pool`](Self::pool) and [`EventPool::acquire`].
    #[inline]
    pub fn acquire(&self, context: &B::Context) -> Result<PooledEvent<B>, Error> {
        self.with_pool(context, EventPool::acquire)
    }

    /// A clone of the context's pool.
    ///
    /// # Errors
    /// As for [`Builder::build`], if the pool has to be made. The next call tries again.
    pub fn pool(&self, context: &B::Context) -> Result<EventPool<B>, Error> {
        self.with_pool(context, |pool| Ok(pool.clone()))
    }

    /// Takes out the context's pool. The context is let go once that pool and its handles are gone.
    pub fn remove(&self, context: &B::Context) -> Option<EventPool<B>> {
        let _writing = lock(&self.writing);
        self.replace(B::identify(context).0, None)
    }

    #[inline]
    fn with_pool<R>(
        &self,
        context: &B::Context,
        action: impl FnOnce(&EventPool<B>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        match self.find(&B::identify(context).1?).as_deref().and_then(Option::as_deref) {
            Some(pool) => action(pool),
            None => action(&self.add(B::for_context(context))?),
        }
    }

    #[inline]
    fn find(&self, context: &Context) -> Option<arc_swap::Guard<Option<Arc<EventPool<B>>>>> {
        let entries = self.entries.load();
        Some(entries.as_deref()?.iter().find(|entry| entry.context == *context)?.pool.load())
    }

    #[cold]
    fn add(&self, backend: B) -> Result<EventPool<B>, Error> {
        let context = *backend.core_context();
        let builder = (self.settings)(EventPool::builder(backend));
        let writing = lock(&self.writing);
        if let Some(pool) = self.find(&context).as_deref().and_then(Option::as_deref) {
            return Ok(pool.clone());
        }
        // A back end from before a reset must not displace the pool made after it.
        context.check_alive()?;
        let pool = builder.build()?;
        let entry = Entry { context, pool: ArcSwapOption::from_pointee(pool.clone()) };
        let from_before_reset = self.replace(context.handle, Some(entry));
        drop(writing);
        drop(from_before_reset);
        Ok(pool)
    }

    /// Gives the pool that the handle had. The caller holds `writing`.
    fn replace(&self, context: Handle, new: Option<Entry<B>>) -> Option<EventPool<B>> {
        let mut entries = self.copy();
        let index = entries.iter().position(|entry| entry.context.handle == context);
        let old = index.map(|index| entries.swap_remove(index));
        entries.extend(new.map(Arc::new));
        self.entries.store(Some(Arc::new(entries)));
        old?.pool.swap(None).map(Arc::unwrap_or_clone)
    }

    fn copy(&self) -> Vec<Arc<Entry<B>>> {
        self.entries.load().as_deref().cloned().unwrap_or_default()
    }
}

impl<B: CudaBackend> Default for ContextPools<B> {
    fn default() -> Self {
        Self::new()
    }
}

impl<B: CudaBackend> fmt::Debug for ContextPools<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pools = self.copy().into_iter().filter_map(|entry| entry.pool.load_full());
        formatter.debug_list().entries(pools).finish()
    }
}
