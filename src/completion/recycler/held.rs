//! A recycled value that must outlive its fences.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::completion::fence::{Effort, Fence, Private, check, disposable};
use crate::completion::timeline::AnyFollower;
use crate::deferred::{Cleanup, Disposable, StreamPosition};
use crate::error::Error;
use crate::pool::Holders;

/// One thing that a value waits for. It may be the last owner of anything, so drop it with no lock
/// held.
#[derive(Clone)]
pub(super) enum Awaited {
    Fence(Disposable<Arc<dyn Fence>>),
    Mark(Arc<dyn AnyFollower>, u64),
}

impl Awaited {
    pub(super) fn fence(fence: impl Fence) -> Self {
        Self::Fence(disposable(Arc::new(fence) as Arc<dyn Fence>))
    }

    #[inline]
    fn position(&self) -> Option<StreamPosition> {
        match self {
            Self::Fence(fence) => fence.stream_position(Private),
            Self::Mark(follower, number) => Some(follower.position(*number)),
        }
    }

    pub(super) fn check(&self, effort: Effort) -> Result<bool, Error> {
        match self {
            Self::Fence(fence) => check(&***fence, effort),
            Self::Mark(follower, number) => follower.check(*number, effort),
        }
    }

    pub(super) fn needs_recording(&self) -> bool {
        match self {
            Self::Fence(fence) => fence.needs_recording(Private),
            Self::Mark(follower, number) => follower.needs_recording(*number),
        }
    }

    fn record(&self) -> Result<(), Error> {
        match self {
            Self::Fence(fence) => fence.record_for_hand_over(Private),
            Self::Mark(follower, number) => follower.cover(*number),
        }
    }

    /// The pool whose events it leases. A mark's events belong to its stream, which the pool knows.
    #[inline]
    pub(super) fn pool_holders(&self) -> Option<&Holders> {
        match self {
            Self::Fence(fence) => fence.pool_holders(Private),
            Self::Mark(..) => None,
        }
    }
}

/// Dropping this leaks the value. It comes out only once every fence has completed.
pub(super) struct Held<T> {
    value: ManuallyDrop<T>,
    /// The value waits at this one's position. It is `None` only when `later` is empty too.
    next: Option<Awaited>,
    /// Most values have no others, and so need no allocation.
    later: Vec<Awaited>,
}

impl<T> Held<T> {
    #[inline]
    pub(super) fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), next: None, later: Vec::new() }
    }

    #[inline]
    pub(super) fn add(&mut self, fence: Awaited) {
        if let Some(earlier) = self.next.replace(fence) {
            self.later.push(earlier);
        }
    }

    /// Those not known to be complete.
    pub(super) fn fences(&self) -> impl Iterator<Item = &Awaited> {
        self.next.iter().chain(&self.later)
    }

    #[inline]
    pub(super) fn is_free(&self) -> bool {
        self.next.is_none()
    }

    #[inline]
    pub(super) fn position(&self) -> Option<StreamPosition> {
        self.next.as_ref()?.position()
    }

    /// A lazy mark that gets no event here is still proved by a later one, or by an idle stream.
    pub(super) fn record_marks(&self) {
        self.fences().for_each(|fence| _ = fence.record());
    }

    /// Moves fences to `completed` until one is pending, and gives whether none is left.
    pub(super) fn advance(
        &mut self,
        effort: Effort,
        completed: &mut Vec<Awaited>,
    ) -> Result<bool, Error> {
        while let Some(fence) = &self.next {
            if !fence.check(effort)? {
                return Ok(false);
            }
            completed.extend(std::mem::replace(&mut self.next, self.later.pop()));
        }
        Ok(true)
    }

    /// Moves to `completed` every finished event of a pool, and asks no other kind of fence.
    /// `pending` gathers unfinished positions, so that each stuck stream costs one query.
    pub(super) fn release_events(
        &mut self,
        pending: &mut Vec<StreamPosition>,
        completed: &mut Vec<Awaited>,
    ) {
        let mut is_finished_event = |fence: &mut Awaited| {
            let position = fence.position();
            if fence.pool_holders().is_none()
                || position.is_some_and(|at| pending.iter().any(|known| known.precedes(&at)))
            {
                return false;
            }
            let is_finished = matches!(fence.check(Effort::AskEvent), Ok(true));
            pending.extend(position.filter(|_| !is_finished));
            is_finished
        };
        completed.extend(self.later.extract_if(.., &mut is_finished_event));
        if self.next.as_mut().is_some_and(is_finished_event) {
            completed.extend(std::mem::replace(&mut self.next, self.later.pop()));
        }
    }

    /// Takes its one fence, if that is a mark which has passed. That takes no driver call to tell.
    #[inline]
    pub(super) fn take_passed_mark(&mut self) -> Option<Awaited> {
        self.next.take_if(|fence| {
            self.later.is_empty() && matches!(fence, Awaited::Mark(it, n) if it.has_passed(*n))
        })
    }

    #[inline]
    pub(super) fn into_value(self) -> T {
        assert!(self.is_free(), "the device may still be using the value");
        ManuallyDrop::into_inner(self.value)
    }
}

impl<T: Send + 'static> Cleanup for Held<T> {
    fn position(&self) -> Option<StreamPosition> {
        self.position()
    }

    fn prepare(&mut self) {
        self.record_marks();
    }

    fn poll(&mut self) -> Result<bool, Error> {
        self.advance(Effort::AskStream, &mut Vec::new())
    }

    fn wait(&mut self) -> Result<bool, Error> {
        self.advance(Effort::Wait, &mut Vec::new())
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        Disposable::part(self.into_value()).dispose_here();
        Ok(())
    }
}
