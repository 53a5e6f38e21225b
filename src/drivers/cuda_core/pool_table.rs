//! A pool for each context, behind `cuda::Pools` and `cuda_raw::Pools`.

use std::fmt;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;

use super::backend::CudaBackend;
use super::context::Context;
use super::driver::Handle;
use crate::error::Error;
use crate::pool::{Builder, EventPool};
use crate::sync::lock;

type Settings<B> = fn(Builder<B>) -> Builder<B>;

pub(crate) struct PoolTable<B: CudaBackend> {
    /// No two have the same context handle.
    entries: ArcSwapOption<Vec<Arc<Entry<B>>>>,
    /// Held to replace `entries`, so that no context gets two pools.
    writing: Mutex<()>,
    settings: Settings<B>,
}

struct Entry<B: CudaBackend> {
    context: Context,
    /// Emptied on removal. Otherwise a thread that is using another context would keep this pool
    /// alive through its old copy of the table.
    pool: ArcSwapOption<EventPool<B>>,
}

impl<B: CudaBackend> PoolTable<B> {
    pub(crate) const fn new(settings: Settings<B>) -> Self {
        Self { entries: ArcSwapOption::const_empty(), writing: Mutex::new(()), settings }
    }

    /// Runs `action` on the context's pool. If there is none yet, it is made from `backend`.
    #[inline]
    pub(crate) fn with_pool<R>(
        &self,
        context: &Context,
        backend: impl FnOnce() -> B,
        action: impl FnOnce(&EventPool<B>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        match self.find(context).as_deref().and_then(Option::as_deref) {
            Some(pool) => action(pool),
            None => action(&self.add(backend())?),
        }
    }

    pub(crate) fn remove(&self, context: Handle) -> Option<EventPool<B>> {
        let _writing = lock(&self.writing);
        self.replace(context, None)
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

impl<B: CudaBackend> fmt::Debug for PoolTable<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pools = self.copy().into_iter().filter_map(|entry| entry.pool.load_full());
        formatter.debug_list().entries(pools).finish()
    }
}
