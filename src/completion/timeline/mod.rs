//! A stream's progress as one rising number, so that most questions need no driver call.
//!
//! An eager timeline is a lazy one that records every mark. Each file uses only those above it.
//!
//! | File | Job |
//! |---|---|
//! | `progress` | The truth: a stream's numbers, and the events that prove them |
//! | `batching` | When a record or a query is worth its cost |
//! | `kept` | The values that wait for a number |
//! | `stream_state` | Those three, as all timelines on a stream share them |
//! | `follower` | One timeline's means to record and ask |
//! | `keeper`, `drops` | Freeing values from outside the stream's calls, and inside them |
//! | `mark` | The handle to one number |
//! | `for_memory` | What a memory pool needs besides |
//! | This file | The handle to a stream |

mod batching;
mod drops;
mod follower;
mod for_memory;
mod keeper;
mod kept;
mod mark;
mod progress;
mod stream_state;

use std::fmt;
use std::mem;
use std::sync::Arc;

pub(crate) use follower::Follower;
use follower::uncaptured;
#[allow(unused_imports, reason = "only some back ends have typed slices")]
pub(crate) use for_memory::{AllOf, Marks};
use keeper::StreamKeeper;
pub(crate) use kept::KeptValue;
pub use mark::Mark;

use crate::backend::Backend;
use crate::deferred::Disposable;
use crate::error::Error;
use crate::pool::EventPool;
use crate::sync::Ordering::Relaxed;

/// A stream with its own completion events, from [`EventPool::timeline`] or
/// [`EventPool::lazy_timeline`].
///
/// All of a pool's timelines on one stream share their events, so one for each request is cheap, and
/// a record made through any of them serves all.
///
/// Dropping it waits for the values that it keeps. Its marks stay usable afterwards.
///
/// ```
/// use gpu_event_pool::{EventPool, host::Host};
///
/// let host = Host::new();
/// let timeline = EventPool::new(host.clone())?.lazy_timeline(host.stream()?)?;
///
/// timeline.stream().launch(|| println!("first"))?;
/// let first = timeline.mark()?;
/// timeline.stream().launch(|| println!("second"))?;
/// timeline.mark()?.synchronize()?;
/// assert!(first.is_complete()?); // proved by the later mark, with no query
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
pub struct Timeline<B: Backend> {
    pub(crate) follower: Arc<Follower<B>>,
    /// Our own hold on the stream, by which a follower knows that it has not been abandoned.
    stream: Disposable<Arc<B::Stream>>,
    /// `None` only while being dropped.
    keeper: Option<Arc<StreamKeeper<B>>>,
    pool: EventPool<B>,
    /// Each value from `keep_until_done` holds a clone, until its destructor has run.
    undropped_values: Arc<()>,
}

impl<B: Backend> EventPool<B> {
    /// Makes a [`Timeline`] for `stream` that records an event from this pool for each mark.
    ///
    /// # Errors
    /// [`Error::WrongContext`] for another context's stream, and [`Error::Captured`] for one that is
    /// capturing. CUDA's per-thread stream gives [`Error::Unsupported`], because it is not one stream.
    pub fn timeline(&self, stream: Arc<B::Stream>) -> Result<Timeline<B>, Error> {
        Timeline::new(self, stream, false)
    }

    /// Makes a [`Timeline`] for `stream` whose marks share events, and so cost almost nothing.
    ///
    /// It records once in 32 marks while the host is the bottleneck. It records more often, up to
    /// every mark, while launches are slow, the device is behind, or you wait on recent marks.
    ///
    /// A lazy mark may also wait for work queued after it. So call [`flush`](Timeline::flush) before
    /// you queue work that waits for the host, and before a graph capture.
    ///
    /// # Errors
    /// As for [`timeline`](Self::timeline).
    pub fn lazy_timeline(&self, stream: Arc<B::Stream>) -> Result<Timeline<B>, Error> {
        Timeline::new(self, stream, true)
    }
}

impl<B: Backend> Timeline<B> {
    fn new(pool: &EventPool<B>, stream: Arc<B::Stream>, is_lazy: bool) -> Result<Self, Error> {
        let info = uncaptured(pool.backend(), &stream)?;
        if info.is_foreign {
            return Err(Error::WrongContext);
        }
        if info.is_per_thread {
            return Err(Error::unsupported(
                "the per-thread stream differs on each thread; give the timeline a stream of its own",
            ));
        }
        pool.own.prewarm()?;
        let follower = Arc::new(Follower::new(pool, &stream, info, is_lazy));
        follower.list();
        let keeper = StreamKeeper::enlist(&follower);
        let hold = if follower.borrows_handles { Disposable::handle } else { Disposable::new };
        Ok(Self {
            follower,
            stream: hold(stream),
            keeper: Some(keeper),
            pool: pool.clone(),
            undropped_values: Arc::new(()),
        })
    }

    /// The stream that this timeline follows.
    pub fn stream(&self) -> &Arc<B::Stream> {
        &self.stream
    }

    /// Marks the work that the stream holds now.
    ///
    /// While 128 marks or more are not known to be complete, it also polls, at least once in 128 calls.
    ///
    /// # Errors
    /// [`Error::Captured`] while the stream is capturing, and [`Error::Driver`] if a record or that
    /// poll fails.
    #[inline]
    pub fn mark(&self) -> Result<Mark<B>, Error> {
        self.follower.check_uncaptured()?;
        let number = self.follower.progress().issue();
        self.after_issue(number).map(|()| Mark { follower: Arc::clone(&self.follower), number })
    }

    /// Keeps `value` until the work that the stream holds now has finished. A later call on that
    /// stream then drops it, and so does a take or an allocation that would otherwise wait or fail.
    ///
    /// In a graph capture, the graph keeps it too, until that graph, its executables and their replays
    /// have all gone. Call it from the thread that is capturing.
    ///
    /// # Errors
    /// [`Error::Driver`] as for [`mark`](Self::mark), and [`Error::Captured`] if a capture bars the
    /// stream from taking work. An error does not drop the value early: it is kept until the stream is
    /// known to be past this point. If that cannot be known, as after a fault, it is leaked.
    pub fn keep_until_done<T: Send + 'static>(&self, value: T) -> Result<(), Error> {
        // Until the value is in its place, a panic or an error must leak it.
        let (follower, value) = (&self.follower, mem::ManuallyDrop::new(value));
        let may_record = follower.check_uncaptured();
        let is_captured = may_record.is_err() && follower.capture()?.is_some();
        let value = mem::ManuallyDrop::into_inner(value);
        if is_captured {
            return follower.keep_in_graph(KeptValue::holding::<T>(value));
        }
        let number = follower.progress().issue();
        follower.keep(number, KeptValue::holding::<T>((value, Arc::clone(&self.undropped_values))));
        may_record.and_then(|()| self.after_issue(number))
    }

    #[inline]
    fn after_issue(&self, number: u64) -> Result<(), Error> {
        let (follower, state) = (&*self.follower, &*self.follower.state);
        let record = || follower.record_through(number);
        let outcome = if follower.is_lazy {
            state.batching.after_issue(&state.progress, number, record)
        } else {
            state.poll_backlog().and_then(|()| record())
        };
        follower.end_call();
        outcome
    }

    /// Records an event now for all on this stream that has none, so that nothing waits for later
    /// work. That is lazy marks, and on either kind of timeline, loans and [`Tracked`](crate::Tracked)
    /// values that have been dropped.
    ///
    /// # Errors
    /// [`Error::Captured`] or [`Error::Driver`] if a record is needed and
    /// fails. The marks then stay as they were.
    pub fn flush(&self) -> Result<(), Error> {
        self.follower.flush()
    }

    /// Releases the events and drops the values of all work that has finished, and records any
    /// mark that has no event. It does not wait for the stream or for another thread's record, and
    /// the queries that it makes grow with the logarithm of the number of marks.
    ///
    /// In a launch loop, [`Mark::is_complete`] is cheaper.
    ///
    /// # Errors
    /// [`Error::Captured`] while the stream is capturing. [`Error::Driver`] if a query fails, after
    /// releasing what came before that mark.
    pub fn poll(&self) -> Result<(), Error> {
        let (follower, state) = (&*self.follower, &*self.follower.state);
        follower.check_uncaptured()?;
        loop {
            let outcome =
                state.progress.release_finished_events().and_then(|()| follower.prove_or_flush());
            follower.free_values();
            if !state.has_nested_values.swap(false, Relaxed) || outcome.is_err() {
                follower.end_call();
                return outcome;
            }
        }
    }

    /// Whether everything queued on the stream has finished, marked or not.
    ///
    /// # Errors
    /// [`Error::Captured`] while the stream is capturing, and [`Error::Driver`] after a fault.
    pub fn is_idle(&self) -> Result<bool, Error> {
        let outcome = self.follower.is_idle();
        self.follower.end_call();
        outcome
    }
}

impl<B: Backend> Drop for Timeline<B> {
    fn drop(&mut self) {
        if self.follower.origin().is_inherited() {
            mem::forget((Arc::clone(&self.follower), self.pool.clone()));
        } else {
            self.follower.end_timeline(self.keeper.take(), mem::take(&mut self.undropped_values));
        }
    }
}

impl<B: Backend> fmt::Debug for Timeline<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Timeline"))
            .field("stream", &self.follower.info.id)
            .field("is_lazy", &self.follower.is_lazy)
            .finish_non_exhaustive()
    }
}
