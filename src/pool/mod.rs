//! The pool and its handles. They know the `Backend` trait, and no driver.

mod builder;
mod event;
mod holders;
mod parking;
#[allow(dead_code, reason = "only back ends with graphs use it")]
mod replay;
mod shared;
#[allow(dead_code, reason = "only back ends with a registry of pools use it")]
mod shortcut;
mod slot;
mod teardown;
mod timer;

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

pub use builder::Builder;
pub use event::{PooledEvent, Status};
pub use holders::{EventHolder, Holders};
use shared::PoolShared;
#[allow(unused_imports, reason = "only back ends with a registry of pools use it")]
pub(crate) use shortcut::Shortcut;
#[allow(unused_imports, reason = "only back ends with graphs use it")]
pub(crate) use slot::GraphLease;
pub use timer::Timer;

use crate::free_list::Owner;
use crate::sync::{Arc, Weak};
use crate::{Backend, Error};

/// A pool of driver events. Clones share it.
///
/// It is torn down when its last clone and its last [`PooledEvent`] are gone. That one drop may wait
/// for events that a stream still refers to.
///
/// ```
/// use gpu_event_pool::{EventPool, host::Host};
///
/// let host = Host::new();
/// let stream = host.stream()?;
/// let pool = EventPool::new(host)?;
///
/// stream.launch(|| println!("working"))?;
/// let done = pool.record(&stream)?;
/// done.synchronize()?;
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
#[derive(Clone)]
pub struct EventPool<B: Backend> {
    list: Arc<Owner<PoolShared<B>>>,
}

/// Names a pool without keeping it alive.
pub(crate) struct WeakPool<B: Backend>(Weak<Owner<PoolShared<B>>>);

impl<B: Backend> WeakPool<B> {
    pub(crate) fn upgrade(&self) -> Option<EventPool<B>> {
        self.0.upgrade().map(|list| EventPool { list })
    }
}

/// A pool's counts. At rest, `total == idle + leased + parked + retired`; while other threads use
/// the pool they are estimates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Events that exist now.
    pub total: usize,
    /// Events ready to be acquired.
    pub idle: usize,
    /// Events held by handles, raw tokens or graphs.
    pub leased: usize,
    /// Released events that await their reset, because a stream may still refer to them.
    pub parked: usize,
    /// Events whose reset failed. They are never reissued.
    pub retired: usize,
    /// Blocks that exist now.
    pub blocks: usize,
    /// Events created so far.
    pub created: usize,
    /// Events destroyed so far, whether or not the driver reported success.
    pub destroyed: usize,
}

impl<B: Backend> EventPool<B> {
    /// Makes a pool with the default settings.
    pub fn new(backend: B) -> Result<Self, Error> {
        Self::builder(backend).build()
    }

    /// Starts a pool with settings of your own.
    pub fn builder(backend: B) -> Builder<B> {
        Builder::new(backend)
    }

    /// The back end that the pool was made with.
    pub fn backend(&self) -> &B {
        &self.list.source().backend
    }

    /// Leases an unrecorded event. This is lock-free while an event is idle; otherwise the pool
    /// grows, or at its cap gives [`Error::Exhausted`].
    #[inline(always)]
    pub fn acquire(&self) -> Result<PooledEvent<B>, Error> {
        self.list.acquire().or_else(|error| self.retry(error)).map(PooledEvent::new)
    }

    /// Finished events may be sitting in a quiet timeline or recycler.
    #[cold]
    #[inline(never)]
    fn retry(&self, error: Error) -> Result<crate::free_list::Lease<PoolShared<B>>, Error> {
        match error {
            Error::Exhausted { .. } if self.holders().release_finished() => self.list.acquire(),
            error => Err(error),
        }
    }

    pub(crate) fn holders(&self) -> &Holders {
        &self.list.source().holders
    }

    pub(crate) fn downgrade(&self) -> WeakPool<B> {
        WeakPool(Arc::downgrade(&self.list))
    }

    /// Leases `count` events, or none of them.
    pub fn acquire_many(&self, count: usize) -> Result<Vec<PooledEvent<B>>, Error> {
        let max_events = self.list.source().config.max_events;
        if count > max_events {
            return Err(Error::Exhausted { max_events });
        }
        (0..count).map(|_| self.acquire()).collect()
    }

    /// Leases an event and records it on `stream`.
    #[inline]
    pub fn record(&self, stream: &B::Stream) -> Result<PooledEvent<B>, Error> {
        let mut event = self.acquire()?;
        event.record(stream)?;
        Ok(event)
    }

    /// Makes later work on `then` wait for the work that `first` holds now. The host does not wait.
    pub fn order(&self, first: &B::Stream, then: &B::Stream) -> Result<(), Error> {
        self.record(first)?.enqueue_wait(then)
    }

    /// Leases the two events of a [`Timer`], or neither. The pool needs [`Builder::timing`].
    pub fn timer(&self) -> Result<Timer<B>, Error> {
        if !self.list.source().config.timing {
            return Err(Error::TimingDisabled);
        }
        Ok(Timer::new(self.acquire()?, self.acquire()?))
    }

    /// Counts the pool's events. It calls no driver and waits for nothing.
    pub fn stats(&self) -> Stats {
        let shared = self.list.source();
        let (total, idle) = (self.list.total(), self.list.idle());
        let (parked, retired) = (shared.parking.parked(), shared.parking.retired());
        Stats {
            total,
            idle,
            leased: total.saturating_sub(idle + parked + retired),
            parked,
            retired,
            blocks: shared.blocks.load(Relaxed),
            created: shared.created.load(Relaxed),
            destroyed: shared.destroyed.load(Relaxed),
        }
    }

    /// Destroys every block whose events are all idle, and returns how many events that freed.
    ///
    /// If the driver fails to destroy one, the rest still go and the first error is returned.
    pub fn trim(&self) -> Result<usize, Error> {
        parking::reclaim(&self.list);
        self.list.trim()
    }

    /// Drops the pool and reports the first driver error of its teardown.
    ///
    /// While other clones or handles are alive it gives [`Error::InUse`], and the last of them
    /// tears the pool down. On a host stream's or the reactor's thread, a teardown that would have
    /// to wait moves to another thread, and its errors are not reported.
    pub fn close(self) -> Result<(), Error> {
        teardown::run(Arc::into_inner(self.list).and_then(Owner::close).ok_or(Error::InUse)?)
    }
}

impl<B: Backend> fmt::Debug for EventPool<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("EventPool"))
            .field("config", &self.list.source().config)
            .field("stats", &self.stats())
            .finish()
    }
}
