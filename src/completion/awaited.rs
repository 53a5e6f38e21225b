//! One thing that a held value waits for.

use std::sync::Arc;

use super::fence::{Effort, Fence, Private, check};
use crate::deferred::{StreamPosition, drop_or_defer, drop_without_waiting, sparing_captures};
use crate::error::Error;
use crate::pool::Holders;

/// A timeline of any back end, which may already have been dropped.
pub(crate) trait AnyTimeline: Send + Sync {
    /// Whether work queued now may belong to a graph, whose replays no fence covers.
    fn may_be_capturing(&self) -> bool;

    /// Numbers the work that the stream holds now, and counts one mark for it. It cannot fail: with
    /// no event to be had, the number is recorded later.
    fn issue_mark(&self) -> u64;

    fn position(&self, number: u64) -> StreamPosition;

    fn has_passed(&self, number: u64) -> bool;

    fn needs_recording(&self, number: u64) -> bool;

    fn cover(&self, number: u64) -> Result<(), Error>;

    fn check(&self, number: u64, effort: Effort) -> Result<bool, Error>;

    fn count_marks(&self, number: u64, change: isize);
}

/// A `Mark` with its back end erased. Unlike a boxed one, it takes no allocation.
pub(super) struct AnyMark {
    timeline: Arc<dyn AnyTimeline>,
    number: u64,
}

impl AnyMark {
    /// Takes over the one count that a newly issued number has.
    #[inline]
    pub(super) fn first_of(timeline: Arc<dyn AnyTimeline>, number: u64) -> Self {
        Self { timeline, number }
    }
}

impl Clone for AnyMark {
    fn clone(&self) -> Self {
        self.timeline.count_marks(self.number, 1);
        Self { timeline: Arc::clone(&self.timeline), number: self.number }
    }
}

impl Drop for AnyMark {
    #[inline]
    fn drop(&mut self) {
        self.timeline.count_marks(self.number, -1);
    }
}

#[derive(Clone)]
pub(super) enum Awaited {
    Fence(Arc<dyn Fence>),
    Mark(AnyMark),
}

impl Awaited {
    pub(super) fn fence(fence: impl Fence) -> Self {
        Self::Fence(Arc::new(fence))
    }

    #[inline]
    pub(super) fn position(&self) -> Option<StreamPosition> {
        match self {
            Self::Fence(fence) => fence.stream_position(Private),
            Self::Mark(mark) => Some(mark.timeline.position(mark.number)),
        }
    }

    /// Whether it is a mark that has passed, which takes no driver call to tell.
    #[inline]
    pub(super) fn is_passed_mark(&self) -> bool {
        matches!(self, Self::Mark(mark) if mark.timeline.has_passed(mark.number))
    }

    pub(super) fn check(&self, effort: Effort) -> Result<bool, Error> {
        match self {
            Self::Fence(fence) => check(&**fence, effort),
            Self::Mark(mark) => mark.timeline.check(mark.number, effort),
        }
    }

    pub(super) fn needs_recording(&self) -> bool {
        match self {
            Self::Fence(fence) => fence.needs_recording(Private),
            Self::Mark(mark) => mark.timeline.needs_recording(mark.number),
        }
    }

    pub(super) fn record(&self) -> Result<(), Error> {
        match self {
            Self::Fence(fence) => fence.record_for_hand_over(Private),
            Self::Mark(mark) => mark.timeline.cover(mark.number),
        }
    }

    /// The pool whose events it leases. A mark's are its timeline's to give back.
    #[inline]
    pub(super) fn pool_holders(&self) -> Option<&Holders> {
        match self {
            Self::Fence(fence) => fence.pool_holders(Private),
            Self::Mark(_) => None,
        }
    }

    /// Drops it without waiting. The caller holds no lock, since it may be the last owner of anything.
    pub(super) fn discard(self) {
        match self {
            Self::Fence(fence) if fence.drops_user_values(Private) => {
                sparing_captures(|| drop_or_defer(fence));
            }
            other => drop_without_waiting(other),
        }
    }
}
