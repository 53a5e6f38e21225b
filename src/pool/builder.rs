//! Making a pool, and checking its settings.

use super::event_pool::EventPool;
use super::own_events::OwnEvents;
use super::shared::{Config, MAX_EVENTS, PoolShared};
use crate::free_list::OpenList;
use crate::sync::Arc;
use crate::{Backend, Error};

const MAX_BLOCK_SIZE: usize = 1 << 16;
const DEFAULT_PREWARM: usize = 64;

impl<B: Backend> EventPool<B> {
    /// Makes a pool with the default settings.
    ///
    /// # Errors
    /// The driver's error if it cannot create the first events.
    pub fn new(backend: B) -> Result<Self, Error> {
        Self::builder(backend).build()
    }

    /// Starts a pool with settings of your own.
    pub fn builder(backend: B) -> Builder<B> {
        let config =
            Config { block_size: 64, max_events: 1 << 20, timing: false, blocking_sync: false };
        Builder { backend, config, prewarm: None }
    }
}

/// The settings of an [`EventPool`], from [`EventPool::builder`].
#[derive(Clone, Debug)]
#[must_use = "call .build() to make the pool"]
pub struct Builder<B: Backend> {
    backend: B,
    config: Config,
    prewarm: Option<usize>,
}

impl<B: Backend> Builder<B> {
    /// How many events are created at a time, from 1 to 65,536. The default is 64.
    pub fn block_size(mut self, events: usize) -> Self {
        self.config.block_size = events;
        self
    }

    /// How many events `build` creates, rounded up to whole blocks within the cap. It may be 0, but
    /// not above `max_events`. The default is 64, or the cap if that is lower.
    ///
    /// The first timeline, allocator or [`order`](EventPool::order) creates as many again for the
    /// crate's own use.
    pub fn prewarm(mut self, events: usize) -> Self {
        self.prewarm = Some(events);
        self
    }

    /// The most events that you may have on lease, from 1 to 2^26. The default is 2^20. Those that
    /// timelines, allocators and [`order`](EventPool::order) take for themselves do not count.
    pub fn max_events(mut self, events: usize) -> Self {
        self.config.max_events = events;
        self
    }

    /// Whether events keep timestamps, which makes them dearer to record. The default is `false`.
    pub fn timing(mut self, enabled: bool) -> Self {
        self.config.timing = enabled;
        self
    }

    /// Whether host waits sleep. By default they may spin, which wakes sooner but uses a core.
    pub fn blocking_sync(mut self, enabled: bool) -> Self {
        self.config.blocking_sync = enabled;
        self
    }

    /// Makes the pool.
    ///
    /// # Errors
    /// [`Error::InvalidConfig`] for a size out of range, and the driver's error if it cannot create
    /// the first events.
    pub fn build(self) -> Result<EventPool<B>, Error> {
        let Config { block_size, max_events, .. } = self.config;
        let prewarm = self.prewarm.unwrap_or(DEFAULT_PREWARM.min(max_events));
        for (name, value, least, most) in [
            ("block_size", block_size, 1, MAX_BLOCK_SIZE),
            ("max_events", max_events, 1, MAX_EVENTS),
            ("prewarm", prewarm, 0, max_events),
        ] {
            if !(least..=most).contains(&value) {
                let reason = format!("{name} is {value}; set it between {least} and {most}");
                return Err(Error::InvalidConfig { reason });
            }
        }
        let own = OwnEvents::new(self.backend.clone(), self.config, prewarm);
        let list =
            OpenList::new(PoolShared::new(self.backend, self.config), block_size, max_events);
        list.prewarm(prewarm)?;
        Ok(EventPool { list: Arc::new(list), own })
    }
}
