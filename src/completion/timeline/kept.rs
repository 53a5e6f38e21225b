//! Values that a stream keeps until a number has passed.
//!
//! Any call on the stream frees them. When a timeline is dropped, no such call may come again, so a
//! [`LastValues`] watches over those that came through it.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::follower::Follower;
use crate::backend::Backend;
use crate::completion::fence::Effort;
use crate::deferred::{Cleanup, Disposable, Polled, StreamPosition, StreamQueues, ThreadRole};
use crate::error::Error;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, Mutex, lock};

/// Leaked unless it is taken out on purpose.
pub(crate) type KeptValue = ManuallyDrop<Box<dyn Send>>;

pub(super) struct Kept {
    values: Mutex<StreamQueues<(u64, KeptValue)>>,
    /// The lowest number there. Written under the lock; it only saves callers from taking that.
    oldest: AtomicU64,
}

impl Kept {
    pub(super) fn new() -> Self {
        Self { values: Mutex::new(StreamQueues::default()), oldest: AtomicU64::new(u64::MAX) }
    }

    pub(super) fn push(&self, position: StreamPosition, value: KeptValue) {
        let mut values = lock(&self.values);
        values.push(Some(position), (position.latest, value));
        self.oldest.store(position.latest.min(self.oldest.load(Relaxed)), Relaxed);
    }

    #[inline]
    pub(super) fn has_any_through(&self, passed: u64) -> bool {
        self.oldest.load(Relaxed) <= passed
    }

    /// Drops the values up to `passed`.
    #[inline(never)]
    pub(super) fn free_through(&self, passed: u64) {
        let (mut finished, mut oldest) = (Vec::new(), u64::MAX);
        let poll = |_, (number, _): &mut (u64, KeptValue)| {
            if *number <= passed {
                return Polled::Done(());
            }
            oldest = *number;
            Polled::Pending
        };
        let mut values = lock(&self.values);
        values.sweep(poll, |(_, value), ()| finished.push(ManuallyDrop::into_inner(value)));
        self.oldest.store(oldest, Relaxed);
        drop(values);
        Disposable::new(finished).dispose_here();
    }
}

/// Stands in for a dropped timeline, until the values up to `newest` are freed.
pub(super) struct LastValues<B: Backend> {
    follower: Arc<Follower<B>>,
    newest: u64,
    /// The timeline's count of values. Another timeline's call may be running their destructors.
    undropped: Option<Arc<()>>,
    /// A destructor's panic, which must not cost the later values their turn.
    panic: Option<Box<dyn Any + Send>>,
}

impl<B: Backend> LastValues<B> {
    pub(super) fn new(
        follower: &Arc<Follower<B>>,
        newest: u64,
        undropped: Option<Arc<()>>,
    ) -> Self {
        Self { follower: Arc::clone(follower), newest, undropped, panic: None }
    }

    /// Goes from the oldest value on, so that a stuck or faulted stream holds only those behind it.
    fn free(&mut self, effort: Effort) -> Result<bool, Error> {
        let progress = &self.follower.progress;
        loop {
            let oldest = progress.kept.oldest.load(Relaxed);
            if oldest > self.newest || !self.follower.check(oldest, effort)? {
                return Ok(oldest > self.newest);
            }
            let panic =
                catch_unwind(AssertUnwindSafe(|| progress.kept.free_through(progress.passed())))
                    .err();
            self.panic = self.panic.take().or(panic);
        }
    }
}

impl<B: Backend> Cleanup for LastValues<B> {
    fn position(&self) -> Option<StreamPosition> {
        Some(self.follower.progress.position(self.newest))
    }

    fn must_finish_here(&self) -> bool {
        self.follower.borrows_handles && !ThreadRole::is_service_thread()
    }

    fn poll(&mut self) -> Result<bool, Error> {
        self.free(Effort::AskStream)
    }

    fn wait(&mut self) -> Result<bool, Error> {
        // In any other role, this very thread may be the one that is dropping them.
        let undropped =
            self.undropped.as_mut().filter(|_| ThreadRole::current() == ThreadRole::Caller);
        let has_dropped_all = undropped.is_none_or(|count| Arc::get_mut(count).is_some());
        Ok(self.free(Effort::Wait)? && has_dropped_all)
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        self.panic.map_or(Ok(()), |panic| resume_unwind(panic))
    }
}
