//! The stream that an allocator serves, and who may record on it.

use std::sync::Arc;

use super::uses::Target;
use crate::backend::{Backend, StreamId};
use crate::completion::Follower;
use crate::deferred::ThreadRole;
use crate::error::Error;
use crate::pool::EventPool;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, thread_index};

pub(crate) struct OwnStream<B: Backend> {
    pub(super) follower: Arc<Follower<B>>,
    /// For a per-thread stream: its thread, and the stream that stands in for it on the others.
    per_thread: Option<(usize, Arc<Follower<B>>)>,
    /// A drop needed an event and could not record one, so the next allocation should. It is a hint.
    pub(super) owes_record: AtomicBool,
}

impl<B: Backend> OwnStream<B> {
    pub(super) fn new(events: &EventPool<B>, stream: &Arc<B::Stream>) -> Result<Self, Error> {
        let follower = Follower::for_allocator(events, stream)?;
        let stand_in = follower.info.is_per_thread.then(|| {
            let stream = events.backend().stream_after_all_threads(follower.stream())?;
            Ok::<_, Error>(Follower::standing_in(events, &stream))
        });
        let per_thread = stand_in.transpose()?.map(|stand_in| (thread_index(), stand_in));
        Ok(Self { follower, per_thread, owes_record: AtomicBool::new(false) })
    }

    #[inline]
    pub(crate) fn stream(&self) -> &Arc<B::Stream> {
        self.follower.stream()
    }

    #[inline]
    pub(crate) fn id(&self) -> StreamId {
        self.follower.info.id
    }

    #[allow(dead_code, reason = "only some back ends have typed slices")]
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.follower.origin().is_inherited()
    }

    pub(super) fn is_per_thread(&self) -> bool {
        self.per_thread.is_some()
    }

    /// Whether this thread can queue work on the stream. Only another thread's per-thread stream is
    /// out of reach, since its handle would name this thread's instead.
    #[inline]
    pub(crate) fn is_reachable(&self) -> bool {
        self.per_thread.as_ref().is_none_or(|(thread, _)| *thread == thread_index())
    }

    /// The capture that this thread would add to. A driver's callback may not ask.
    pub(super) fn capture_here(&self) -> Option<u64> {
        let may_ask = self.is_reachable() && ThreadRole::current() != ThreadRole::NoDriverCalls;
        may_ask.then(|| self.follower.capture().ok()?)?
    }

    /// A follower whose marks cover the stream's work, and which any thread may record.
    #[inline]
    fn for_any_thread(&self) -> &Arc<Follower<B>> {
        self.per_thread.as_ref().map_or(&self.follower, |(_, stand_in)| stand_in)
    }

    #[inline]
    pub(crate) fn target(&self, capture: Option<u64>) -> Target<'_, B> {
        let per_thread = self.per_thread.as_ref().map(|(thread, _)| (*thread, &self.follower));
        Target {
            per_thread,
            ..Target::new(&**self.stream(), self.id(), capture, Some(self.for_any_thread()))
        }
    }

    /// Like `for_any_thread`, for a mark that this thread is about to record. The stand-in orders every thread's
    /// stream, so we use it only when we must.
    pub(super) fn for_this_thread(&self) -> &Arc<Follower<B>> {
        let is_direct = || self.is_reachable() && ThreadRole::may_record();
        if self.is_per_thread() && is_direct() && self.capture_here().is_none() {
            &self.follower
        } else {
            self.for_any_thread()
        }
    }

    /// Makes the record that a drop in a callback or a capture could not. On a stream that is never idle,
    /// those blocks would otherwise pile up.
    #[inline]
    pub(crate) fn catch_up(&self) {
        let is_due = self.owes_record.load(Relaxed) || self.for_any_thread().has_left_behind();
        if is_due && self.is_reachable() {
            self.record();
        }
    }

    /// Like `record`, but an idle stream needs no event, and its marks have then passed at once.
    pub(super) fn settle(&self) {
        let is_direct = self.is_reachable() && ThreadRole::may_record();
        if is_direct && self.follower.has_unpassed_marks() {
            // If this fails, so does the record.
            let _ = self.follower.is_idle();
        }
        self.record();
    }

    /// Gives every mark so far an event, if this thread may. Gives `false` if one is still owed.
    pub(super) fn record(&self) -> bool {
        self.owes_record.store(false, Relaxed);
        let is_recorded = ThreadRole::may_record()
            && (!self.is_reachable() || self.follower.record_marks().is_ok())
            && self.per_thread.iter().all(|(_, stand_in)| {
                // A record there would invalidate a capture on our stream.
                self.capture_here().is_none() && stand_in.record_marks().is_ok()
            });
        if !is_recorded {
            self.owes_record.store(true, Relaxed);
        }
        is_recorded
    }
}
