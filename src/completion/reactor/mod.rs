//! A thread that turns fences into futures and callbacks.
//!
//! Callers leave watches in an inbox. The thread keeps them in stream order where nobody else can
//! reach them, so it holds no lock while it asks a driver or runs a callback.

mod future;
mod inbox;
mod watch;
mod worker;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use future::Completion;
pub(super) use inbox::Inbox;
pub use inbox::ReactorStats;
use watch::{Reply, Watch};
use worker::Worker;

use super::fence::Fence;
use crate::deferred::{ServiceThread, ThreadRole};
use crate::error::Error;
use crate::sync::{Pace, SPIN_TIME};

/// A thread that turns fences into futures and callbacks, for any pool and any executor.
///
/// It asks about few of each stream's fences, and infers the rest. It spins for 200 µs after any
/// activity, then naps for 100 µs or 1/320 of the time waited, up to 8 ms, and sleeps when nothing is
/// pending. While fences arrive faster than they resolve, it serves them in batches, every 20 µs.
///
/// Clones share the thread. Dropping the last does not wait: the thread ends when all that is
/// pending has resolved. [`shutdown`](Self::shutdown) waits for that.
///
/// ```
/// use gpu_event_pool::{EventPool, Reactor, host::Host};
///
/// # #[tokio::main] async fn main() -> Result<(), gpu_event_pool::Error> {
/// let host = Host::new();
/// let stream = host.stream()?;
/// let pool = EventPool::new(host)?;
/// let reactor = Reactor::new()?;
///
/// stream.launch(|| println!("working"))?;
/// reactor.wait(pool.record(&stream)?).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Reactor {
    handle: Arc<Handle>,
}

struct Handle {
    inbox: Arc<Inbox>,
    thread: ServiceThread,
    /// Shared with the thread, and with each fence that it has left to the cleanup thread.
    unfinished: Arc<()>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.inbox.close();
    }
}

/// The settings of a [`Reactor`], from [`Reactor::builder`].
#[derive(Clone, Debug)]
#[must_use = "call .build() to start the reactor"]
pub struct ReactorBuilder {
    spin: Duration,
}

impl ReactorBuilder {
    /// How long the thread spins after a fence arrives or resolves, before it starts to nap. The
    /// default is 200 µs. With `Duration::MAX` it uses a whole core while any fence is pending.
    pub fn spin(mut self, time: Duration) -> Self {
        self.spin = time;
        self
    }

    /// Starts the thread.
    ///
    /// # Errors
    /// [`Error::Unavailable`] if the system refuses a thread.
    pub fn build(self) -> Result<Reactor, Error> {
        let (inbox, unfinished) = (Arc::new(Inbox::new()), Arc::new(()));
        let worker = Worker::new(Arc::clone(&inbox), self.spin, Arc::clone(&unfinished));
        let thread =
            ServiceThread::spawn("gpu-event-react", ThreadRole::NoTeardown, || worker.run())?;
        Ok(Reactor { handle: Arc::new(Handle { inbox, thread, unfinished }) })
    }
}

impl Reactor {
    /// Starts a reactor with the default settings.
    ///
    /// # Errors
    /// [`Error::Unavailable`] if the system refuses a thread.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts a reactor with settings of your own.
    pub fn builder() -> ReactorBuilder {
        ReactorBuilder { spin: SPIN_TIME }
    }

    /// A future that resolves when `fence` completes or fails. The fence is dropped first.
    ///
    /// A lazy [`Mark`](crate::Mark) is recorded here, and a failure to do so is the future's error.
    ///
    /// # Cancel safety
    /// Dropping the future cancels the wait, not the work.
    pub fn wait(&self, fence: impl Fence) -> Completion {
        Completion::new(self.inbox(), fence)
    }

    /// Drops `fence` and calls `callback` when the fence completes or fails.
    ///
    /// The callback runs on the reactor's thread, so it should be short and must not wait for the
    /// reactor. It may panic or use the reactor again. A teardown that it or the fence sets off, and
    /// the drop of an [`FnFence`](crate::FnFence)'s closure, happen later on the cleanup thread.
    ///
    /// # Errors
    /// [`Error::Unavailable`] in a forked child. Every error of the fence goes to the callback.
    pub fn on_complete(
        &self,
        fence: impl Fence,
        callback: impl FnOnce(Result<(), Error>) + Send + 'static,
    ) -> Result<(), Error> {
        self.inbox().check()?;
        self.inbox().submit(Watch::new(fence, Reply::Callback(Box::new(callback))));
        Ok(())
    }

    /// Counts the reactor's fences. It waits for nothing.
    pub fn stats(&self) -> ReactorStats {
        self.inbox().stats()
    }

    /// Waits for at most `limit` until every pending fence has resolved, and joins the thread. After
    /// `Ok`, the reactor holds no fence.
    ///
    /// # Errors
    /// [`Error::InUse`] while other clones live, [`Error::TimedOut`] past the limit, and
    /// [`Error::Unsupported`] in one of its own callbacks. Pending futures still resolve, and
    /// [`wait_for_cleanup`](crate::wait_for_cleanup) joins the thread once it has no owner.
    pub fn shutdown(self, limit: Duration) -> Result<(), Error> {
        let mut handle = Arc::into_inner(self.handle).ok_or(Error::InUse)?;
        handle.inbox.check()?;
        if handle.thread.is_current() {
            return Err(Error::unsupported("a callback cannot wait for its own reactor; drop it"));
        }
        handle.inbox.close();
        let mut pace = Pace::new();
        while !(handle.thread.try_join() && Arc::get_mut(&mut handle.unfinished).is_some()) {
            if !pace.pause_within(limit) {
                return Err(Error::TimedOut);
            }
        }
        Ok(())
    }

    pub(super) fn inbox(&self) -> &Arc<Inbox> {
        &self.handle.inbox
    }
}

impl fmt::Debug for Reactor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Reactor").field("stats", &self.stats()).finish()
    }
}
