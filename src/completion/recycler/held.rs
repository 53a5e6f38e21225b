//! A recycled value that must outlive its fences.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::Backend;
use crate::completion::fence::{Effort, Fence, Private, check};
use crate::completion::timeline::Follower;
use crate::deferred::{Cleanup, Disposable, StreamPosition};
use crate::error::Error;

/// A `Follower` of any back end, since a recycler names none. With a number it makes a mark that,
/// unlike a boxed one, takes no allocation.
pub(super) trait AnyFollower: Send + Sync {
    fn capture(&self) -> Result<Option<u64>, Error>;
    fn keep_in_capture(&self, value: Box<dyn Send>) -> Result<(), Error>;
    fn is_clear_of_captures(&self) -> Result<bool, Error>;
    fn may_have_lost_stream(&self) -> bool;
    fn issue_for_loan(&self) -> u64;
    fn position(&self, number: u64) -> StreamPosition;
    /// The newest numbers that have passed, and that have an event.
    fn passed_and_covered(&self) -> (u64, u64);
    fn check(&self, number: u64, effort: Effort) -> Result<bool, Error>;
}

impl<B: Backend> AnyFollower for Follower<B> {
    fn capture(&self) -> Result<Option<u64>, Error> {
        self.capture()
    }

    fn keep_in_capture(&self, value: Box<dyn Send>) -> Result<(), Error> {
        self.backend().keep_in_capture(self.stream(), value)
    }

    fn is_clear_of_captures(&self) -> Result<bool, Error> {
        self.is_clear_of_captures()
    }

    fn may_have_lost_stream(&self) -> bool {
        self.may_have_lost_stream()
    }

    fn issue_for_loan(&self) -> u64 {
        self.issue_for_loan()
    }

    fn position(&self, number: u64) -> StreamPosition {
        self.progress().position(number)
    }

    fn passed_and_covered(&self) -> (u64, u64) {
        (self.progress().passed(), self.progress().covered())
    }

    fn check(&self, number: u64, effort: Effort) -> Result<bool, Error> {
        self.check(number, effort)
    }
}

/// One thing that a value waits for. It may be the last owner of anything, so drop it with no lock
/// held. Only `check` calls a driver or a user's code.
#[derive(Clone)]
pub(super) enum Awaited {
    Fence(Disposable<Arc<dyn Fence>>),
    Mark(Arc<dyn AnyFollower>, u64),
}

impl Awaited {
    pub(super) fn position(&self) -> Option<StreamPosition> {
        match self {
            Self::Fence(fence) => fence.stream_position(Private),
            Self::Mark(follower, number) => Some(follower.position(*number)),
        }
    }

    pub(super) fn is_passed_mark(&self) -> bool {
        matches!(self, Self::Mark(follower, number) if follower.passed_and_covered().0 >= *number)
    }

    pub(super) fn needs_recording(&self) -> bool {
        match self {
            Self::Fence(fence) => fence.needs_recording(Private),
            Self::Mark(follower, number) => follower.passed_and_covered().1 < *number,
        }
    }

    /// Whether it holds one of the user's leases, which a pool at its cap may want back.
    pub(super) fn holds_lease(&self) -> bool {
        matches!(self, Self::Fence(fence) if fence.pool_holders(Private).is_some())
    }

    pub(super) fn check(&self, effort: Effort) -> Result<bool, Error> {
        match self {
            Self::Fence(fence) => check(&***fence, effort),
            Self::Mark(follower, number) => follower.check(*number, effort),
        }
    }
}

/// Dropping this leaks the value. It comes out only once every fence has completed.
pub(super) struct Held<T> {
    value: ManuallyDrop<T>,
    /// Those not known to be complete. The value waits at the position of the last.
    pub(super) fences: SmallVec<[Awaited; 1]>,
}

impl<T> Held<T> {
    pub(super) fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), fences: SmallVec::new() }
    }

    pub(super) fn position(&self) -> Option<StreamPosition> {
        self.fences.last()?.position()
    }

    pub(super) fn into_value(self) -> T {
        assert!(self.fences.is_empty(), "the device may still be using the value");
        ManuallyDrop::into_inner(self.value)
    }

    /// Records the marks that have no event. One that fails is tried again by whoever waits for it.
    pub(super) fn record_marks(&self) {
        let unrecorded = self.fences.iter().filter(|fence| fence.needs_recording());
        unrecorded.for_each(|fence| _ = fence.check(Effort::Record));
    }

    /// Whether the value may be dropped: its work has finished, and its streams, on which it may free
    /// memory, are not capturing.
    fn is_unused(&self, effort: Effort) -> Result<bool, Error> {
        for fence in self.fences.iter().rev() {
            if !fence.check(effort)? {
                return Ok(false);
            }
        }
        for fence in &self.fences {
            if let Awaited::Mark(follower, _) = fence
                && !follower.is_clear_of_captures()?
            {
                // The capture may be this very thread's, so waiting for its end could hang.
                return if effort == Effort::Wait { Err(Error::Captured) } else { Ok(false) };
            }
        }
        Ok(true)
    }
}

impl<T: Send + 'static> Cleanup for Held<T> {
    /// A value with several fences may be held up by any of them, so it answers for no other.
    fn position(&self) -> Option<StreamPosition> {
        self.position().filter(|_| self.fences.len() == 1)
    }

    fn prepare(&mut self) {
        self.record_marks();
    }

    fn poll(&mut self) -> Result<bool, Error> {
        self.is_unused(Effort::AskStream)
    }

    fn wait(&mut self) -> Result<bool, Error> {
        self.is_unused(Effort::Wait)
    }

    fn finish(mut self: Box<Self>) -> Result<(), Error> {
        let _fences = std::mem::take(&mut self.fences);
        Disposable::part(self.into_value()).dispose_here();
        Ok(())
    }
}
