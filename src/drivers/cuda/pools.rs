use std::fmt;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;
use cudarc::driver::{CudaContext, CudaStream};

use super::Cuda;
use crate::sync::lock;
use crate::{Error, EventPool, PooledEvent};

type Table = Vec<EventPool<Cuda>>;

/// A default pool for each context, made on first use, for call sites that have only a stream.
/// Finding an existing pool takes no lock.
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
#[derive(Default)]
pub struct Pools {
    table: ArcSwapOption<Table>,
    /// Held to replace the table, so that no context gets two pools.
    writing: Mutex<()>,
}

fn serves(pool: &EventPool<Cuda>, context: &CudaContext) -> bool {
    pool.backend().context().cu_ctx() == context.cu_ctx()
}

impl Pools {
    /// Makes an empty set. It calls no driver.
    pub const fn new() -> Self {
        Self { table: ArcSwapOption::const_empty(), writing: Mutex::new(()) }
    }

    /// Leases an event from the pool of the stream's context, and records it there.
    #[inline]
    pub fn record(&self, stream: &CudaStream) -> Result<PooledEvent<Cuda>, Error> {
        let mut event = self.acquire(stream.context())?;
        event.record(stream)?;
        Ok(event)
    }

    /// Leases an unrecorded event from the context's pool.
    #[inline]
    pub fn acquire(&self, context: &Arc<CudaContext>) -> Result<PooledEvent<Cuda>, Error> {
        self.with_existing(context, EventPool::acquire)
            .unwrap_or_else(|| self.pool(context)?.acquire())
    }

    /// A clone of the context's pool.
    pub fn pool(&self, context: &Arc<CudaContext>) -> Result<EventPool<Cuda>, Error> {
        if let Some(pool) = self.with_existing(context, EventPool::clone) {
            return Ok(pool);
        }
        let _writing = lock(&self.writing);
        if let Some(pool) = self.with_existing(context, EventPool::clone) {
            return Ok(pool);
        }
        let pool = EventPool::new(Cuda::new(Arc::clone(context)))?;
        let mut table = self.copy_table();
        table.push(pool.clone());
        self.table.store(Some(Arc::new(table)));
        Ok(pool)
    }

    /// Takes out the context's pool. The context is let go once that pool and its handles are gone.
    pub fn remove(&self, context: &CudaContext) -> Option<EventPool<Cuda>> {
        let _writing = lock(&self.writing);
        let mut table = self.copy_table();
        let pool = table.swap_remove(table.iter().position(|pool| serves(pool, context))?);
        self.table.store(Some(Arc::new(table)));
        Some(pool)
    }

    #[inline]
    fn with_existing<R>(
        &self,
        context: &CudaContext,
        action: impl FnOnce(&EventPool<Cuda>) -> R,
    ) -> Option<R> {
        self.table.load().as_deref()?.iter().find(|pool| serves(pool, context)).map(action)
    }

    fn copy_table(&self) -> Table {
        self.table.load().as_deref().cloned().unwrap_or_default()
    }
}

impl fmt::Debug for Pools {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Pools").field(&self.copy_table()).finish()
    }
}
