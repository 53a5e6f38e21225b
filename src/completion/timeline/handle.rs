//! A timeline as recycled and tracked values hold it: of any back end, and perhaps already dropped.

use std::sync::Arc;

use super::kept::KeptValue;
use super::mark::Mark;
use super::shared::TimelineShared;
use crate::backend::Backend;
use crate::completion::awaited::{AnyMark, AnyTimeline, Awaited};
use crate::completion::fence::Effort;
use crate::completion::held::Held;
use crate::deferred::{StreamPosition, ThreadRole, finish_or_defer};
use crate::error::Error;

impl<B: Backend> AnyTimeline for TimelineShared<B> {
    fn may_be_capturing(&self) -> bool {
        ThreadRole::current() != ThreadRole::NoDriverCalls && self.track.may_be_capturing()
    }

    fn issue_mark(&self) -> u64 {
        let number = self.track.issue();
        if ThreadRole::may_record() {
            // Whoever waits on the mark tries again, and hears of a failure.
            let _ = if self.is_lazy {
                self.batching.after_issue(&self.track, number, || self.track.flush())
            } else {
                self.poll_backlog(number).and(self.track.flush())
            };
        }
        number
    }

    fn position(&self, number: u64) -> StreamPosition {
        self.position(number)
    }

    fn has_passed(&self, number: u64) -> bool {
        self.track.passed() >= number
    }

    fn needs_recording(&self, number: u64) -> bool {
        self.track.covered() < number
    }

    fn cover(&self, number: u64) -> Result<(), Error> {
        self.cover(number)
    }

    fn check(&self, number: u64, effort: Effort) -> Result<bool, Error> {
        self.check(number, effort)
    }

    fn count_marks(&self, number: u64, change: isize) {
        self.track.count_marks(number, change);
    }
}

impl<B: Backend> TimelineShared<B> {
    /// A mark that is recorded only when it is waited for.
    pub(crate) fn unrecorded_mark(self: &Arc<Self>) -> Result<Mark<B>, Error> {
        self.track.check_uncaptured()?;
        let mark = Mark::first_of(Arc::clone(self), self.track.issue());
        self.poll_backlog(mark.number).map(|()| mark)
    }

    /// Whether the last clone of the `Timeline` has been dropped.
    pub(crate) fn is_gone(&self) -> bool {
        self.kept.is_closed()
    }

    /// Whether the stream has finished and this handle can give it no more work, so that it can be
    /// forgotten.
    pub(crate) fn is_over(&self) -> bool {
        self.is_gone()
            && Arc::strong_count(self.track.stream()) == 1
            && matches!(self.track.is_idle(), Ok(true))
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
                let _ = self.batching.after_issue(&self.track, number, || self.track.flush());
                self.free_values();
            }
            Err(value) => ThreadRole::NoWaiting.run(|| self.drop_after(number, value)),
        }
    }

    /// Drops `value` after a newly issued or kept `number`, with no timeline left to keep it.
    pub(super) fn drop_after(self: &Arc<Self>, number: u64, value: KeptValue) {
        let mut held = Held::new(value);
        held.add(Awaited::Mark(AnyMark::first_of(Arc::clone(self) as _, number)));
        held.must_finish_here = self.track.borrows_handles() && !ThreadRole::is_service_thread();
        // Dropping a value reports nothing.
        let _ = finish_or_defer(self.track.origin, held);
    }
}
