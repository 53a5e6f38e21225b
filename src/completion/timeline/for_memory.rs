//! What a memory pool needs of streams and marks, beyond what a timeline gives its users.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::follower::{DROPPED, Follower};
use super::mark::Mark;
use crate::backend::{Backend, StreamId, StreamInfo};
use crate::completion::fence::{Effort, Fence, Private, Sealed};
use crate::deferred::{StreamPosition, ThreadRole, WeakMap};
use crate::error::Error;
use crate::pool::EventPool;
use crate::sync::Ordering::Relaxed;
use crate::sync::{Instant, PerProcess};

pub(crate) type Marks<B> = SmallVec<[Mark<B>; 2]>;

/// A stream's dropped blocks share an event up to these limits. Longer batches would cycle through more
/// memory than the processor's caches hold.
const BLOCKS_PER_RECORD: u64 = 32;
const BYTES_PER_RECORD: u64 = 1 << 20;

/// The followers of all timelines and allocators. A copy only lends us its stream, so this is where
/// a slice finds a hold on it.
static FOLLOWERS: PerProcess<WeakMap<dyn Any + Send + Sync>> = PerProcess::new();

impl<B: Backend> Follower<B> {
    /// Unlike a timeline's, it may be made in a capture, and for a per-thread stream. Only that
    /// stream's own thread may then record through it or ask the stream.
    pub(crate) fn for_allocator(
        pool: &EventPool<B>,
        stream: &Arc<B::Stream>,
    ) -> Result<Arc<Self>, Error> {
        let info = StreamInfo { capture: None, ..pool.backend().stream_info(stream)? };
        if info.is_foreign {
            return Err(Error::WrongContext);
        }
        let follower = Self::new(pool, stream, info, true);
        let follower = follower.outlasting().unwrap_or_else(|| Arc::new(follower));
        if !info.is_per_thread {
            follower.list();
        }
        Ok(follower)
    }

    /// For the stream that other threads use in place of a per-thread stream. A record there waits for every
    /// per-thread stream, but its being idle proves nothing about them. So it gets numbers of its own.
    pub(crate) fn standing_in(pool: &EventPool<B>, stream: &Arc<B::Stream>) -> Arc<Self> {
        let mut follower = Self::new(pool, stream, StreamInfo::new(StreamId::unique()), true);
        follower.is_stand_in = true;
        Arc::new(follower)
    }

    /// Lets `find` find it.
    pub(super) fn list(self: &Arc<Self>) {
        let name = (self.info.id.bits(), (Arc::as_ptr(self).addr() >> 3) as u32);
        FOLLOWERS.get().get_or_add(name, || Arc::clone(self) as _);
    }

    /// The follower of some live timeline or allocator on that stream.
    #[allow(dead_code, reason = "only some back ends have typed slices")]
    pub(crate) fn find(backend: &B, stream: StreamId) -> Option<Arc<Self>> {
        let listed = FOLLOWERS.get().with_first_name(stream.bits()).into_iter();
        let mut followers = listed.filter_map(|it| it.upgrade()?.downcast::<Self>().ok());
        followers.find(|it| it.serves(backend, stream))
    }

    /// The followers of the live timelines and allocators whose streams are in that capture.
    pub(crate) fn all_in_capture(capture: Option<u64>) -> Vec<Arc<Self>> {
        let listed = FOLLOWERS.get().snapshot().into_iter();
        let followers = listed.filter_map(|it| it.upgrade()?.downcast::<Self>().ok());
        followers
            .filter(|it| !it.has_lost_timeline() && it.capture().is_ok_and(|it| it == capture))
            .collect()
    }

    pub(crate) fn serves(&self, backend: &B, stream: StreamId) -> bool {
        self.info.id == stream
            && !self.has_lost_timeline()
            && backend.shares_context(self.backend())
    }

    /// No more calls will come through it, so each later drop must record its own mark.
    pub(crate) fn lose_allocator(self: &Arc<Self>) {
        self.newest_kept.store(DROPPED, Relaxed);
        self.see_out_blocks();
        self.await_idle_unless_covered(self.progress().issued());
    }

    /// Once a lent stream has been given back, nothing else could prove a number that has no event.
    fn await_idle_unless_covered(&self, number: u64) {
        if self.is_outlasting && self.progress().covered() < number {
            self.backend().await_idle_before_giving_back(self.stream());
        }
    }

    /// Whether a callback's drop is waiting for the stream's next call to record.
    #[inline]
    pub(crate) fn has_left_behind(&self) -> bool {
        let number = self.state.left_behind.load(Relaxed);
        number != 0 && number > self.progress().covered()
    }

    pub(crate) fn has_unpassed_marks(&self) -> bool {
        self.progress().passed() < self.progress().issued()
    }

    /// Records an event for every number so far, and keeps finished events from piling up.
    pub(crate) fn record_marks(&self) -> Result<(), Error> {
        self.flush().and_then(|()| self.state.poll_backlog())
    }
}

impl<B: Backend> Mark<B> {
    #[inline]
    pub(crate) fn at(follower: &Arc<Follower<B>>, number: u64) -> Self {
        Self { follower: Arc::clone(follower), number }
    }

    /// Whether it will be seen to pass with no further call on its stream.
    #[inline]
    pub(crate) fn has_event(&self) -> bool {
        self.follower.progress().covered() >= self.number
    }

    /// Marks the work that the stream holds as a block is dropped. `record_after` gives it an event.
    pub(crate) fn for_block(follower: &Arc<Follower<B>>) -> Self {
        if let Some(outlasting) = follower.outlasting() {
            let mark = Self::at_drop(&outlasting);
            outlasting.await_idle_unless_covered(mark.number);
            return mark;
        }
        // A lazy timeline's own batches shrink to one mark while the device is behind, as a server's
        // always is. That suits somebody who waits for the mark, and nobody waits for this one.
        if follower.is_lazy && !follower.has_lost_timeline() {
            Self::at(follower, follower.progress().issue())
        } else {
            Self::at_drop(follower)
        }
    }

    /// Counts `bytes` of memory that wait for this mark, and records once more than `allowance` may be
    /// waiting with no event on its stream. Gives `false` if that record could not be made.
    pub(crate) fn record_after(&self, bytes: u64, allowance: u64) -> bool {
        let (state, bytes) =
            (&*self.follower.state, bytes.max(BYTES_PER_RECORD / BLOCKS_PER_RECORD));
        if self.has_passed() {
            return true;
        }
        // Either the end of the timeline sees our number, or we see that no later call will record it.
        let (had_event, newest) = (self.has_event(), &self.follower.newest_for_block);
        let is_last_call = !had_event && newest.fetch_max(self.number, Relaxed) == DROPPED;
        let allowance = if is_last_call { 0 } else { allowance };
        let unrecorded = state.unrecorded_bytes.fetch_add(bytes, Relaxed) + bytes;
        if unrecorded <= allowance.min(BYTES_PER_RECORD) {
            return true;
        }
        // The poll lets the small blocks of the last record be used again. A large one causes a miss,
        // which polls for itself and reports any error.
        let poll_and_record = || {
            if bytes < BYTES_PER_RECORD {
                let _ = state.progress.release_finished_events();
            }
            self.follower.cover(self.number)
        };
        if ThreadRole::may_record() && poll_and_record().is_ok() {
            // If this mark already had an event, `cover` recorded nothing, and later marks may still lack one.
            if !had_event || state.progress.covered() >= state.progress.issued() {
                state.unrecorded_bytes.store(0, Relaxed);
            }
            return true;
        }
        state.left_behind.fetch_max(self.number, Relaxed);
        self.has_event() || unrecorded <= allowance
    }

    /// For a mark that got no event, and that no errand of its pool can see.
    pub(crate) fn see_out(&self) {
        self.follower.see_out_number(self.number);
    }

    /// Learns how far the stream has got, from its events alone unless `may_ask_stream`. That gives
    /// [`Error::Captured`] if a capture is in the way.
    pub(crate) fn poll_earlier(&self, may_ask_stream: bool) -> Result<(), Error> {
        let follower = &*self.follower;
        follower.progress().release_finished_events()?;
        if !may_ask_stream || self.has_event() || follower.info.is_per_thread {
            Ok(())
        } else if !follower.is_clear_of_captures()? {
            Err(Error::Captured)
        } else if follower.is_stand_in {
            follower.flush()
        } else {
            follower.is_idle().map(drop)
        }
    }
}

/// A fence for the work of several marks, each of which has an event.
pub(crate) struct AllOf<B: Backend>(Marks<B>);

impl<B: Backend> AllOf<B> {
    #[allow(dead_code, reason = "only some back ends have typed slices")]
    pub(crate) fn record(marks: Marks<B>) -> Result<Self, Error> {
        marks.iter().try_for_each(|mark| mark.follower.cover(mark.number)).map(|()| Self(marks))
    }

    /// All are asked, so that a pending one cannot hide another's fault.
    fn all(&self, mut ask: impl FnMut(&Mark<B>) -> Result<bool, Error>) -> Result<bool, Error> {
        self.0.iter().try_fold(true, |all, mark| Ok(ask(mark)? & all))
    }
}

impl<B: Backend> Fence for AllOf<B> {
    fn is_complete(&self) -> Result<bool, Error> {
        self.all(|mark| mark.follower.check(mark.number, Effort::AskEvent))
    }

    fn synchronize(&self) -> Result<(), Error> {
        self.0.iter().try_for_each(Mark::synchronize)
    }

    fn wait_timeout(&self, timeout: Duration) -> Result<bool, Error> {
        let began = Instant::now();
        self.all(|mark| mark.wait_timeout(timeout.saturating_sub(began.elapsed())))
    }
}

impl<B: Backend> Sealed for AllOf<B> {
    fn stream_position(&self, private: Private) -> Option<StreamPosition> {
        if let [only] = &*self.0 { only.stream_position(private) } else { None }
    }
}
