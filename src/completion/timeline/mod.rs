//! A stream's progress as one rising number, so that most questions need no driver call.
//!
//! `track` and its `events` are the truth: numbers, and what proves them. `batching` only decides when to
//! record and ask. An eager timeline is a lazy one that records every mark.

mod batching;
mod events;
mod handle;
mod kept;
mod mark;
mod points;
mod releases;
mod shared;
mod stream_user;
mod track;

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;

pub(super) use kept::KeptValue;
pub use mark::Mark;
pub(super) use shared::TimelineShared;
pub(crate) use stream_user::StreamUser;
use track::{Track, uncaptured};

use crate::backend::Backend;
use crate::deferred::{ThreadRole, defer_drop, for_each_despite_panics};
use crate::error::Error;
use crate::pool::EventPool;

/// A stream with its own completion events, from [`EventPool::timeline`] or
/// [`EventPool::lazy_timeline`].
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
    /// Taken only by `drop`.
    owner: ManuallyDrop<Owner<B>>,
}

/// A timeline's fields, apart so that another thread can be given their drop.
struct Owner<B: Backend> {
    shared: Arc<TimelineShared<B>>,
    pool: EventPool<B>,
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
        let shared = Arc::new(TimelineShared::new(Track::new(pool, stream, info), is_lazy));
        pool.holders().add(Arc::downgrade(&shared.track.events) as _);
        let owner = Owner { shared, pool: pool.clone() };
        Ok(Self { owner: ManuallyDrop::new(owner) })
    }

    #[inline]
    pub(super) fn shared(&self) -> &Arc<TimelineShared<B>> {
        &self.owner.shared
    }

    /// The stream that this timeline follows.
    pub fn stream(&self) -> &Arc<B::Stream> {
        self.owner.shared.track.stream()
    }

    /// Marks the work that the stream holds now.
    ///
    /// While 128 marks or more are unretired, it also polls, at least once in 128 calls.
    ///
    /// # Errors
    /// [`Error::Captured`] while the stream is capturing, and [`Error::Driver`] if a record or that
    /// poll fails. An eager timeline gives [`Error::Exhausted`] if the pool has no event.
    #[inline]
    pub fn mark(&self) -> Result<Mark<B>, Error> {
        let shared = &self.owner.shared;
        shared.track.check_uncaptured()?;
        let mark = Mark::first_of(Arc::clone(shared), shared.track.issue());
        self.after_issue(mark.number).map(|()| mark)
    }

    /// Keeps `value` until the work that the stream holds now has finished. A later call on this
    /// timeline, or on a [`Tracked`](crate::Tracked) that has used it, then drops the value.
    ///
    /// Nothing else does. So do not keep a [`Recycled`](crate::Recycled) here, or a take that needs
    /// it waits for ever: use [`used_on`](crate::Recycled::used_on).
    ///
    /// # Errors
    /// As for [`mark`](Self::mark). An error does not drop the value early: it is kept until the
    /// stream is known to be past this point. If that cannot be known, as in the stream's own graph
    /// capture or after a fault, it is leaked.
    pub fn keep_until_done(&self, value: impl Send + 'static) -> Result<(), Error> {
        let value = ManuallyDrop::new(Box::new(value) as Box<dyn Send>);
        let shared = &self.owner.shared;
        let may_record = shared.track.check_uncaptured();
        if may_record.is_err() && shared.track.may_be_capturing() {
            return may_record;
        }
        let number = shared.track.issue();
        let outcome = shared.kept.push(shared.position(number), value);
        debug_assert!(outcome.is_ok(), "only our own drop closes the queue");
        may_record.and_then(|()| self.after_issue(number))
    }

    #[inline]
    fn after_issue(&self, number: u64) -> Result<(), Error> {
        let Owner { shared, pool } = &*self.owner;
        let outcome = if shared.is_lazy {
            shared
                .batching
                .after_issue(&shared.track, number, || shared.track.record_through(number, pool))
        } else {
            shared.poll_backlog(number).and_then(|()| shared.track.record_through(number, pool))
        };
        shared.free_values();
        outcome
    }

    /// Records an event now for every lazy mark that has none, so that none waits for later work.
    /// Eager marks already have theirs.
    ///
    /// # Errors
    /// [`Error::Captured`], [`Error::Exhausted`] or [`Error::Driver`] if a record is needed and
    /// fails. The marks then stay as they were.
    pub fn flush(&self) -> Result<(), Error> {
        let shared = &self.owner.shared;
        if shared.is_lazy { shared.flush() } else { Ok(()) }
    }

    /// Releases the events and drops the values of all work that has finished, and records any
    /// mark that has no event. It does not wait for the stream, and the queries that it makes grow
    /// with the logarithm of the number of marks.
    ///
    /// In a launch loop, [`Mark::is_complete`] is cheaper.
    ///
    /// # Errors
    /// [`Error::Captured`] while the stream is capturing. [`Error::Driver`] if a query fails, after
    /// retiring the work before that mark.
    pub fn poll(&self) -> Result<(), Error> {
        let (shared, track) = (&self.owner.shared, &self.owner.shared.track);
        track.check_uncaptured()?;
        let issued = track.issued();
        let outcome = track.retire_finished().and_then(|()| {
            if track.covered() >= issued || (track.oldest_pending().is_none() && track.is_idle()?) {
                return Ok(());
            }
            match shared.flush() {
                Err(Error::Exhausted { .. }) => Ok(()),
                outcome => outcome,
            }
        });
        shared.free_values();
        outcome
    }

    /// Whether everything queued on the stream has finished, marked or not.
    ///
    /// # Errors
    /// [`Error::Captured`] while the stream is capturing, and [`Error::Driver`] after a fault.
    pub fn is_idle(&self) -> Result<bool, Error> {
        let outcome = self.owner.shared.track.is_idle();
        self.owner.shared.free_values();
        outcome
    }
}

impl<B: Backend> Drop for Timeline<B> {
    fn drop(&mut self) {
        if !self.owner.shared.track.origin.is_inherited() {
            // SAFETY: the field is not used again.
            let owner = unsafe { ManuallyDrop::take(&mut self.owner) };
            if ThreadRole::current() == ThreadRole::NoDriverCalls {
                defer_drop(owner);
            }
        }
    }
}

// A drop has nobody to tell of errors. Marks that it cannot record try again when they are used.
impl<B: Backend> Drop for Owner<B> {
    fn drop(&mut self) {
        let (shared, track) = (&self.shared, &self.shared.track);
        let kept: Vec<_> = shared.kept.close().collect();
        if ThreadRole::may_record() && track.has_uncovered_marks(track.issued()) {
            let _ = track.flush();
        }
        shared.batching.allow_queries(track);
        let _ = track.retire_finished();
        track.orphan();
        let has_values = !kept.is_empty();
        for_each_despite_panics(kept, |(number, value)| shared.drop_after(number, value));
        if has_values {
            // Marks that outlive us should not hold finished events.
            let _ = track.retire_finished();
        }
    }
}

impl<B: Backend> fmt::Debug for Timeline<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Timeline"))
            .field("stream", &self.owner.shared.track.info.id)
            .field("is_lazy", &self.owner.shared.is_lazy)
            .finish_non_exhaustive()
    }
}
