//! Marks for device memory, whose drop may run in a callback or after the timeline has gone.

use std::sync::Arc;

use super::shared::TimelineShared;
use super::{Mark, Timeline};
use crate::backend::Backend;
use crate::completion::awaited::AnyTimeline;
use crate::completion::fence::Effort;
use crate::deferred::ThreadRole;
use crate::error::Error;

/// A stream that uses some memory.
pub(crate) struct StreamUser<B: Backend>(Arc<TimelineShared<B>>);

impl<B: Backend> StreamUser<B> {
    pub(crate) fn of(timeline: &Timeline<B>) -> Self {
        Self(Arc::clone(timeline.shared()))
    }

    pub(crate) fn is(&self, timeline: &Timeline<B>) -> bool {
        Arc::ptr_eq(&self.0, timeline.shared())
    }

    pub(crate) fn stream(&self) -> &B::Stream {
        self.0.track.stream()
    }

    /// Whether work queued now may belong to a graph, whose replays no mark covers.
    pub(crate) fn may_be_capturing(&self) -> bool {
        self.0.may_be_capturing()
    }

    /// Marks the work that the stream holds now. Where no record can be made, a later one serves.
    pub(crate) fn mark(&self) -> Mark<B> {
        Mark::first_of(Arc::clone(&self.0), self.0.issue_mark())
    }
}

impl<B: Backend> Mark<B> {
    /// Whether an event shows that the work has finished. It leaves the stream alone.
    pub(crate) fn has_finished_event(&self) -> bool {
        matches!(self.shared.check(self.number, Effort::AskEvent), Ok(true))
    }

    /// Like `is_complete`, but never put off, and fit for the crate's own threads.
    pub(crate) fn has_finished(&self) -> Result<bool, Error> {
        let effort = if ThreadRole::may_record() { Effort::Record } else { Effort::AskStream };
        self.shared.check(self.number, effort)
    }
}
