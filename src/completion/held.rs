//! A value that must outlive its fences.

use std::mem::ManuallyDrop;

use super::awaited::Awaited;
use super::fence::Effort;
use crate::deferred::{Cleanup, StreamPosition};
use crate::error::Error;

/// Dropping this leaks the value. It comes out only once every fence has completed.
pub(super) struct Held<T> {
    value: ManuallyDrop<T>,
    /// The value waits at this one's position. It is `None` only when `later` is empty too.
    next: Option<Awaited>,
    /// Most values have no others, and so need no allocation.
    later: Vec<Awaited>,
    /// See `Cleanup::must_finish_here`.
    pub(super) must_finish_here: bool,
}

impl<T> Held<T> {
    #[inline]
    pub(super) fn new(value: ManuallyDrop<T>) -> Self {
        Self { value, next: None, later: Vec::new(), must_finish_here: false }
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

    /// Moves fences to `spent` until one is pending, and gives whether none is left.
    pub(super) fn advance(&mut self, effort: Effort, spent: &mut Spent) -> Result<bool, Error> {
        while let Some(fence) = &self.next {
            if !fence.check(effort)? {
                return Ok(false);
            }
            spent.0.extend(std::mem::replace(&mut self.next, self.later.pop()));
        }
        Ok(true)
    }

    /// Moves to `spent` the finished events among the fences that `advance` has not reached.
    /// `pending` gathers positions that need not be asked about again.
    pub(super) fn release_later_events(
        &mut self,
        pending: &mut Vec<StreamPosition>,
        spent: &mut Spent,
    ) {
        let is_finished_event = |fence: &mut Awaited| {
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
        spent.0.extend(self.later.extract_if(.., is_finished_event));
    }

    /// Takes its fence, if that is a mark which has passed and there is no other.
    #[inline]
    pub(super) fn take_passed_mark(&mut self) -> Option<Awaited> {
        self.next.take_if(|fence| self.later.is_empty() && fence.is_passed_mark())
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

    fn must_finish_here(&self) -> bool {
        self.must_finish_here
    }

    fn poll(&mut self) -> Result<bool, Error> {
        self.advance(Effort::AskStream, &mut Spent::default())
    }

    fn wait(&mut self) -> Result<bool, Error> {
        self.advance(Effort::Wait, &mut Spent::default())
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        drop(self.into_value());
        Ok(())
    }
}

/// Completed fences. Drop this with no lock held.
#[derive(Default)]
pub(super) struct Spent(Vec<Awaited>);

impl Spent {
    pub(super) fn drop_events(&mut self) {
        self.0.extract_if(.., |fence| fence.pool_holders().is_some()).for_each(Awaited::discard);
    }
}

impl Drop for Spent {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Awaited::discard);
    }
}
