//! A value that must outlive its fences.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use smallvec::SmallVec;

use super::fence::{Effort, Fence, Private, check};
use crate::deferred::{
    Cleanup, StreamPosition, drop_or_defer, drop_without_waiting, sparing_captures,
};
use crate::error::Error;

/// Most values have one.
pub(super) type Fences = SmallVec<[Arc<dyn Fence>; 1]>;

/// Dropping this leaks the value. It comes out only once every fence has completed.
pub(super) struct Held<T> {
    value: ManuallyDrop<T>,
    /// Not known to be complete. The value waits at the position of the last.
    fences: Fences,
    /// See `Cleanup::must_finish_here`.
    pub(super) must_finish_here: bool,
}

impl<T> Held<T> {
    pub(super) fn new(value: ManuallyDrop<T>, fences: Fences) -> Self {
        Self { value, fences, must_finish_here: false }
    }

    pub(super) fn fences(&self) -> &[Arc<dyn Fence>] {
        &self.fences
    }

    pub(super) fn position(&self) -> Option<StreamPosition> {
        self.fences.last()?.stream_position(Private)
    }

    /// A lazy mark that gets no event here is still proved by a later one, or by an idle stream.
    pub(super) fn record_marks(&self) {
        self.fences.iter().for_each(|fence| _ = fence.record_for_hand_over(Private));
    }

    /// Moves fences to `spent` until one is pending, and gives whether none is left.
    pub(super) fn advance(&mut self, effort: Effort, spent: &mut Spent) -> Result<bool, Error> {
        while let Some(fence) = self.fences.last() {
            if !check(&**fence, effort)? {
                return Ok(false);
            }
            spent.0.extend(self.fences.pop());
        }
        Ok(true)
    }

    /// Moves to `spent` the complete ones of the fences that `advance` has not reached. `pending`
    /// gathers positions that need not be asked about again.
    pub(super) fn release_unreached(
        &mut self,
        pending: &mut Vec<StreamPosition>,
        spent: &mut Spent,
    ) {
        for index in (0..self.fences.len().saturating_sub(1)).rev() {
            let fence = &*self.fences[index];
            let position = fence.stream_position(Private);
            if fence.pool_holders(Private).is_none()
                || position.is_some_and(|at| pending.iter().any(|known| known.precedes(&at)))
            {
                continue;
            }
            match check(fence, Effort::AskEvent) {
                Ok(true) => spent.0.push(self.fences.remove(index)),
                _ => pending.extend(position),
            }
        }
    }

    /// Whether its one fence is a mark that has passed.
    #[inline]
    pub(super) fn is_past_its_mark(&self) -> bool {
        matches!(&*self.fences, [mark] if mark.is_passed_mark(Private))
    }

    /// Gives the value, and the mark for the caller to drop with no lock held.
    #[inline]
    pub(super) fn into_value_and_mark(self) -> (T, Fences) {
        assert!(self.is_past_its_mark(), "the device may still be using the value");
        (ManuallyDrop::into_inner(self.value), self.fences)
    }

    pub(super) fn into_value(self) -> T {
        assert!(self.fences.is_empty(), "the device may still be using the value");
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

/// Completed fences. Drop this with no lock held, since a fence may be the last owner of anything.
#[derive(Default)]
pub(super) struct Spent(Fences);

impl Drop for Spent {
    fn drop(&mut self) {
        while let Some(fence) = self.0.pop() {
            if fence.drops_user_values(Private) {
                sparing_captures(|| drop_or_defer(fence));
            } else {
                drop_without_waiting(fence);
            }
        }
    }
}
