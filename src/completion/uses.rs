//! Which streams are using a value, and the waits that keep them out of each other's way.
//!
//! A use is noted before its launch is queued, so it cannot be given a number yet. It gets one when
//! the value next moves on. That is why a value that stays on one stream costs no event.

use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use super::timeline::Follower;
use crate::backend::Backend;
use crate::error::Error;

/// One stream's use of a value.
pub(crate) struct Use<B: Backend> {
    pub(crate) follower: Arc<Follower<B>>,
    /// Covers the use. Until it is issued, the launch may not be queued yet.
    pub(crate) number: Option<u64>,
}

impl<B: Backend> Use<B> {
    pub(crate) fn on(follower: &Arc<Follower<B>>) -> Self {
        Self { follower: Arc::clone(follower), number: None }
    }

    /// The number that covers it. The caller knows that the launch is queued.
    pub(crate) fn end(&mut self) -> Result<u64, Error> {
        match self.number {
            Some(number) => Ok(number),
            None => Ok(*self.number.insert(self.follower.issue()?)),
        }
    }

    /// Whether its stream has finished, and can be given no more work. We may ask about a stream only
    /// if every handle to it is ours, since anybody else might launch on it or begin a capture.
    pub(crate) fn is_over_for_good(&self) -> bool {
        self.follower.is_abandoned() && matches!(self.follower.is_idle(), Ok(true))
    }

    /// Makes later work on `then` wait for it.
    fn order_before(&mut self, then: &Follower<B>) -> Result<(), Error> {
        if self.follower.shares_stream(then) {
            return Ok(());
        }
        let number = self.end()?;
        self.follower.enqueue_wait(number, then.stream())
    }
}

/// The streams that a value has just left. Any of them may be the last hold on its stream, so this
/// must outlive the lock on the [`Uses`].
#[must_use]
pub(crate) struct Left<B: Backend>(SmallVec<[Arc<Follower<B>>; 2]>);

impl<B: Backend> Left<B> {
    /// The value's move may be the only call that those streams get, so it frees what they keep.
    #[inline]
    pub(crate) fn free_values(self) {
        self.0.iter().filter(|it| !it.has_lost_timeline()).for_each(|it| it.free_values());
    }
}

/// The streams that may still be using a value. Callers check that a new one is not capturing.
pub(crate) struct Uses<B: Backend> {
    /// `None` if the host was the last to write.
    write: Option<Use<B>>,
    /// The reads since, each of which is ordered after the write. Every live timeline has its own
    /// entry, because another handle to the same stream may be forgotten first.
    reads: SmallVec<[Use<B>; 2]>,
}

impl<B: Backend> Uses<B> {
    pub(crate) fn written_on(follower: &Arc<Follower<B>>) -> Self {
        Self { write: Some(Use::on(follower)), reads: SmallVec::new() }
    }

    pub(crate) fn written_by_host() -> Self {
        Self { write: None, reads: SmallVec::new() }
    }

    /// The uses that cover all the others.
    pub(crate) fn latest(&mut self) -> &mut [Use<B>] {
        if self.reads.is_empty() { self.write.as_mut_slice() } else { &mut self.reads }
    }

    /// Notes a read that is about to be queued, and has it wait for the last write.
    #[inline]
    pub(crate) fn read(&mut self, follower: &Arc<Follower<B>>) -> Result<Left<B>, Error> {
        let mut left = Left(SmallVec::new());
        if let Some(read) = self.reads.iter_mut().find(|it| Arc::ptr_eq(&it.follower, follower)) {
            read.number = None;
            return Ok(left);
        }
        if let Some(write) = &mut self.write {
            write.order_before(follower)?;
            left.0.push(Arc::clone(&write.follower));
        }
        // A stream that gets a new timeline for each read may never be idle, but needs only one entry.
        let is_replaced = |it: &&mut Use<B>| {
            it.follower.shares_stream(follower) && it.follower.has_lost_timeline()
        };
        if let Some(older) = self.reads.iter_mut().find(is_replaced) {
            left.0.push(mem::replace(older, Use::on(follower)).follower);
            return Ok(left);
        }
        if self.reads.len() == self.reads.capacity() && self.reads.spilled() {
            self.forget_finished_streams(&mut left);
        }
        self.reads.push(Use::on(follower));
        Ok(left)
    }

    /// A value that is read on one short-lived stream after another would otherwise keep them all.
    fn forget_finished_streams(&mut self, left: &mut Left<B>) {
        let (finished, mut rest): (Vec<_>, Vec<_>) =
            self.reads.drain(..).partition(Use::is_over_for_good);
        left.0.extend(finished.into_iter().map(|read| read.follower));
        // Room for as many again keeps the pruning linear overall.
        rest.reserve(rest.len());
        self.reads = rest.into();
    }

    /// Notes a write that is about to be queued, and has it wait for every earlier use.
    #[inline]
    pub(crate) fn write(&mut self, follower: &Arc<Follower<B>>) -> Result<Left<B>, Error> {
        if let Some(write) = &mut self.write
            && self.reads.is_empty()
            && Arc::ptr_eq(&write.follower, follower)
        {
            write.number = None;
            return Ok(Left(SmallVec::new()));
        }
        self.latest().iter_mut().try_for_each(|other| other.order_before(follower))?;
        let Self { write, reads } = mem::replace(self, Self::written_on(follower));
        Ok(Left(write.into_iter().chain(reads).map(|it| it.follower).collect()))
    }

    /// Records an event after each use. It frees kept values, so hold no lock.
    pub(crate) fn record(&mut self) -> Result<(), Error> {
        for each in self.write.iter_mut().chain(&mut self.reads) {
            let number = each.end()?;
            each.follower.cover(number)?;
            each.follower.free_values();
        }
        Ok(())
    }

    /// Waits until every use has finished. It frees kept values, so hold no lock.
    pub(crate) fn wait(&mut self) -> Result<(), Error> {
        for each in self.latest() {
            each.follower.check_usable()?;
            let number = each.end()?;
            each.follower.wait(number, None)?;
            each.follower.free_values();
        }
        *self = Self::written_by_host();
        Ok(())
    }
}
