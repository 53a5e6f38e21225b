//! A pool for each context, behind both layers' `Pools`.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use arc_swap::ArcSwapOption;

use super::backend::CudaBackend;
use super::context::Context;
use super::driver::{CONTEXT_IS_DESTROYED, Handle, has_code};
use super::shortcuts::Shortcuts;
use crate::error::Error;
use crate::pool::{Builder, EventPool, PooledEvent};
use crate::sync::lock;

type Settings<B> = fn(Builder<B>) -> Builder<B>;

/// How a layer's users name a context.
pub(crate) trait PoolKey {
    type Backend: CudaBackend;

    /// A number, found with no driver call, that no key of another context has.
    fn number(&self) -> u64;

    /// What must be held for `number` to keep its meaning, if anything. It keeps no context alive.
    fn pin(&self) -> Option<Weak<dyn Any>>;

    /// The life of the context that is meant.
    fn context(&self) -> Result<Context, Error>;

    fn backend(&self) -> Self::Backend;
}

pub(crate) struct PoolTable<B: CudaBackend> {
    shortcuts: Shortcuts<B>,
    /// No two have the same context handle.
    pools: ArcSwapOption<Vec<EventPool<B>>>,
    /// Held to replace `pools`, so that no context gets two.
    writing: Mutex<()>,
    settings: Settings<B>,
}

fn context_of<B: CudaBackend>(pool: &EventPool<B>) -> &Context {
    pool.backend().core_context()
}

impl<B: CudaBackend> PoolTable<B> {
    pub(crate) const fn new(settings: Settings<B>) -> Self {
        Self {
            shortcuts: Shortcuts::new(),
            pools: ArcSwapOption::const_empty(),
            writing: Mutex::new(()),
            settings,
        }
    }

    #[inline(always)]
    pub(crate) fn acquire(&self, key: &impl PoolKey<Backend = B>) -> Result<PooledEvent<B>, Error> {
        match self.shortcuts.try_acquire(key.number()) {
            Some(event) => Ok(event),
            None => self.look_up_and_acquire(key),
        }
    }

    #[inline(never)]
    fn look_up_and_acquire(
        &self,
        key: &impl PoolKey<Backend = B>,
    ) -> Result<PooledEvent<B>, Error> {
        let version = self.shortcuts.version();
        self.with_pool(key, |pool| {
            // SAFETY: `replace` alone lets a pool go, and we read `version` before the table.
            unsafe { self.shortcuts.remember(version, key.number(), || key.pin(), pool) };
            pool.acquire()
        })?
    }

    #[inline]
    pub(crate) fn record(
        &self,
        key: &impl PoolKey<Backend = B>,
        stream: &B::Stream,
    ) -> Result<PooledEvent<B>, Error> {
        let mut event = self.acquire(key)?;
        match event.record(stream) {
            // A shortcut makes no driver call, so it can lead to a pool from before a reset.
            Err(error) if has_code(&error, CONTEXT_IS_DESTROYED) => self.pool(key)?.record(stream),
            outcome => outcome.map(|()| event),
        }
    }

    pub(crate) fn pool(&self, key: &impl PoolKey<Backend = B>) -> Result<EventPool<B>, Error> {
        self.with_pool(key, EventPool::clone)
    }

    pub(crate) fn remove(&self, context: Handle) -> Option<EventPool<B>> {
        let _writing = lock(&self.writing);
        self.replace(context, None)
    }

    /// Runs `action` on the context's pool, which is made if need be.
    fn with_pool<R>(
        &self,
        key: &impl PoolKey<Backend = B>,
        action: impl FnOnce(&EventPool<B>) -> R,
    ) -> Result<R, Error> {
        let (context, pools) = (key.context()?, self.pools.load());
        match find(&pools, &context) {
            Some(pool) => Ok(action(pool)),
            None => self.add(key.backend()).map(|pool| action(&pool)),
        }
    }

    #[cold]
    fn add(&self, backend: B) -> Result<EventPool<B>, Error> {
        let context = *backend.core_context();
        let builder = (self.settings)(EventPool::builder(backend));
        let writing = lock(&self.writing);
        if let Some(pool) = find(&self.pools.load(), &context) {
            return Ok(pool.clone());
        }
        // A key from before a reset must not displace the pool made after it.
        context.check_alive()?;
        let pool = builder.build()?;
        let from_before_reset = self.replace(context.handle, Some(pool.clone()));
        drop(writing);
        drop(from_before_reset);
        Ok(pool)
    }

    /// Gives the pool that the handle had. The caller holds `writing`.
    fn replace(&self, context: Handle, new: Option<EventPool<B>>) -> Option<EventPool<B>> {
        let mut pools = self.copy();
        let index = pools.iter().position(|pool| context_of(pool).handle == context);
        let old = index.map(|index| pools.swap_remove(index));
        pools.extend(new);
        self.pools.store(Some(Arc::new(pools)));
        // `old` keeps its pool alive until after this call, as `remember` requires.
        self.shortcuts.forget_all();
        old
    }

    fn copy(&self) -> Vec<EventPool<B>> {
        self.pools.load().as_deref().cloned().unwrap_or_default()
    }
}

fn find<'a, B: CudaBackend>(
    pools: &'a Option<Arc<Vec<EventPool<B>>>>,
    context: &Context,
) -> Option<&'a EventPool<B>> {
    pools.as_deref()?.iter().find(|pool| context_of(pool) == context)
}

impl<B: CudaBackend> fmt::Debug for PoolTable<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.copy().fmt(formatter)
    }
}
