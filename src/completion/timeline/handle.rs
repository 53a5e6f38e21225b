//! A timeline as recycled and tracked values hold it: of any back end, and perhaps already dropped.

use std::sync::Arc;

use super::kept::KeptValue;
use super::mark::Mark;
use super::shared::TimelineShared;
use crate::backend::Backend;
use crate::completion::fence::Fence;
use crate::deferred::ThreadRole;
use crate::error::Error;

pub(crate) trait AnyTimeline: Send + Sync {
    /// Whether work queued now may belong to a graph, whose replays no fence covers.
    fn may_be_capturing(&self) -> bool;

    /// A fence for the work that the stream holds now. It cannot fail: with no event to be had, it
    /// is recorded later.
    fn into_fence(self: Arc<Self>) -> Arc<dyn Fence>;
}

impl<B: Backend> AnyTimeline for TimelineShared<B> {
    fn may_be_capturing(&self) -> bool {
        ThreadRole::current() != ThreadRole::NoDriverCalls && self.track.may_be_capturing()
    }

    fn into_fence(self: Arc<Self>) -> Arc<dyn Fence> {
        let number = self.track.issue();
        let mark = Mark::first_of(self, number);
        if ThreadRole::may_record() {
            // Whoever waits on the mark tries again, and hears of a failure.
            let _ = match &*mark.shared {
                shared if shared.is_lazy => shared.batching.after_issue(&shared.track, number),
                shared => shared.track.flush(),
            };
        }
        Arc::new(mark)
    }
}

impl<B: Backend> TimelineShared<B> {
    /// A mark that is recorded only when it is waited for.
    pub(crate) fn unrecorded_mark(self: &Arc<Self>) -> Result<Mark<B>, Error> {
        self.track.check_uncaptured()?;
        Ok(Mark::first_of(Arc::clone(self), self.track.issue()))
    }

    /// Drops `value` after the work that the stream holds now. It never waits, and seldom records.
    pub(crate) fn drop_when_done(self: &Arc<Self>, value: KeptValue) {
        if self.track.origin.is_inherited() {
            return;
        }
        let number = self.track.issue();
        match self.kept.push(self.position(number), value) {
            Ok(()) if !ThreadRole::may_record() => {}
            Ok(()) => {
                // A later call on the timeline tries again, and reports a failure.
                let _ = self.batching.after_issue(&self.track, number);
                self.free_values();
            }
            Err(value) => {
                let mark = Mark::first_of(Arc::clone(self), number);
                ThreadRole::NoWaiting.run(|| mark.drop_after(value));
            }
        }
    }
}
