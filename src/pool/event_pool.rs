//! The pool's public face: acquiring, counting, trimming and closing.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::event::PooledEvent;
use super::own_events::OwnEvents;
use super::shared::PoolShared;
use super::teardown;
use super::timer::Timer;
use crate::free_list::OpenList;
use crate::sync::Arc;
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
    pub(super) list: Arc<OpenList<PoolShared<B>>>,
    pub(crate) own: OwnEvents<B>,
}

/// A pool's counts, which include the events that the crate takes for itself.
///
/// At rest, `total == idle + leased + parked + retired`; while other threads use
/// the pool they are estimates.
///
/// ```
/// # use gpu_event_pool::{EventPool, host::Host};
/// let pool = EventPool::new(Host::new())?;
/// let _leases = pool.acquire_many(3)?;
/// let stats = pool.stats();
/// assert_eq!((stats.leased, stats.idle), (3, stats.total - 3));
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Events that exist now.
    pub total: usize,
    /// Events ready to be acquired.
    pub idle: usize,
    /// Events held by handles, raw tokens, graphs or timelines.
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
    /// Threads that are waiting in [`acquire_timeout`](crate::EventPool::acquire_timeout).
    pub waiting: usize,
}

impl<B: Backend> EventPool<B> {
    /// The back end that the pool was made with.
    pub fn backend(&self) -> &B {
        &self.list.source().backend
    }

    /// Leases an unrecorded event. It never waits for one to be released.
    ///
    /// Taking an event from the calling thread's cache, or from those that other threads have given
    /// up, is lock-free. With none there, the call resets parked events, grows the pool or takes from
    /// another thread's cache, and the first two call the driver. While another thread is doing one
    /// of those, trimming, or gathering a batch, the call waits until that ends or an event is idle.
    /// A thread's first calls on a pool may allocate.
    ///
    /// Before it refuses, it takes back the finished events that recyclers hold, and has
    /// timelines drop their finished values, in case those are leases.
    ///
    /// # Errors
    /// [`Error::Exhausted`] if the pool is at its cap and every event is in use, and the driver's
    /// error if it cannot create events.
    #[inline(always)]
    pub fn acquire(&self) -> Result<PooledEvent<B>, Error> {
        self.list.acquire().map(PooledEvent::new)
    }

    /// Leases an unrecorded event, and at the cap waits up to `limit` for one. Gives `None` if none
    /// came. [`Duration::MAX`] waits for ever.
    ///
    /// Waiters are served first come, first served. Other acquires, batches included, may get ahead
    /// now and then, but cannot starve a waiter. Waiting for another thread to grow the pool counts
    /// against the limit, and a driver call that this thread makes is not cut short.
    ///
    /// ```
    /// # use gpu_event_pool::{EventPool, host::Host};
    /// # use std::time::Duration;
    /// let pool = EventPool::builder(Host::new()).max_events(1).build()?;
    /// let only = pool.acquire()?;
    /// assert!(pool.acquire_timeout(Duration::from_millis(1))?.is_none());
    /// std::thread::spawn(move || drop(only));
    /// assert!(pool.acquire_timeout(Duration::MAX)?.is_some());
    /// # Ok::<(), gpu_event_pool::Error>(())
    /// ```
    ///
    /// # Errors
    /// The driver's error if it cannot create events, and [`Error::Unavailable`] in a forked child.
    #[inline]
    pub fn acquire_timeout(&self, limit: Duration) -> Result<Option<PooledEvent<B>>, Error> {
        self.list.acquire_timeout(limit).map(|lease| lease.map(PooledEvent::new))
    }

    /// Leases `count` events, or none of them. Batches that compete for the last events take turns,
    /// and nobody is refused because of a batch that is itself refused.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    pub fn acquire_many(&self, count: usize) -> Result<Vec<PooledEvent<B>>, Error> {
        Ok(self.list.acquire_many(count)?.into_iter().map(PooledEvent::new).collect())
    }

    /// Leases an event and records it on `stream`.
    ///
    /// # Errors
    /// Those of [`acquire`](Self::acquire) and [`PooledEvent::record`].
    #[inline]
    pub fn record(&self, stream: &B::Stream) -> Result<PooledEvent<B>, Error> {
        let mut event = self.acquire()?;
        event.record(stream)?;
        Ok(event)
    }

    /// Like `record`, with an event that does not count against the user's cap.
    #[inline]
    pub(crate) fn record_own(&self, stream: &B::Stream) -> Result<PooledEvent<B>, Error> {
        self.own.prewarm()?;
        let mut event = self.own.acquire()?;
        event.record(stream).map(|()| event)
    }

    /// Makes later work on `then` wait for the work that `first` holds now. The host does not wait.
    ///
    /// # Errors
    /// Those of [`PooledEvent::record`] and [`PooledEvent::enqueue_wait`].
    pub fn order(&self, first: &B::Stream, then: &B::Stream) -> Result<(), Error> {
        self.record_own(first)?.enqueue_wait(then)
    }

    /// Leases the two events of a [`Timer`], or neither.
    ///
    /// # Errors
    /// [`Error::TimingDisabled`] without [`Builder::timing`](crate::Builder::timing), and those of
    /// [`acquire`](Self::acquire).
    pub fn timer(&self) -> Result<Timer<B>, Error> {
        if !self.list.source().config.timing {
            return Err(Error::TimingDisabled);
        }
        let [start, stop] = self.list.acquire_pair()?.map(PooledEvent::new);
        Ok(Timer::new(start, stop))
    }

    /// Counts the pool's events. It calls no driver and waits for nothing.
    pub fn stats(&self) -> Stats {
        let sum = |count: fn(&OpenList<PoolShared<B>>) -> usize| {
            count(&self.list) + count(&self.own.list)
        };
        let (total, idle) = (sum(|list| list.total()), sum(|list| list.idle()));
        let parked = sum(|list| list.source().parking.parked());
        let retired = sum(|list| list.source().parking.retired());
        Stats {
            total,
            idle,
            leased: total.saturating_sub(idle + parked + retired),
            parked,
            retired,
            blocks: sum(|list| list.source().blocks.load(Relaxed)),
            created: sum(|list| list.source().created.load(Relaxed)),
            destroyed: sum(|list| list.source().destroyed.load(Relaxed)),
            waiting: self.list.waiting(),
        }
    }

    /// Destroys every block whose events are all idle, and returns how many events that freed.
    ///
    /// Acquires go on while the driver destroys. The block that it is working on no longer counts
    /// against the cap, and the others can still be taken back into use.
    ///
    /// # Errors
    /// If the driver fails to destroy an event, the rest still go and the first error is returned.
    /// A forked child gets [`Error::Unavailable`].
    pub fn trim(&self) -> Result<usize, Error> {
        let [leases, own] = [&self.list, &self.own.list].map(|list| PoolShared::trim(list));
        Ok(leases? + own?)
    }

    /// Drops the pool and reports the first driver error of its teardown.
    ///
    /// On a host stream's or the reactor's thread, the teardown may move to the cleanup thread, and
    /// its errors are then not reported.
    ///
    /// # Errors
    /// [`Error::InUse`] while other clones or leases are alive, or a mark or a
    /// [`Tracked`](crate::Tracked) holds a stream with unfinished events. The last of them tears the
    /// pool down.
    pub fn close(self) -> Result<(), Error> {
        self.list.source().release_held_events();
        match teardown::close(self.list) {
            Err(Error::InUse) => Err(Error::InUse),
            outcome => outcome.and(self.own.close()),
        }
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
