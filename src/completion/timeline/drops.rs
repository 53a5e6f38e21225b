//! What drops do on a stream, and the calls that take up what they leave behind.
//!
//! Say that a reactor's callback drops a `Tracked`. The value must outlive the work that the stream
//! holds, so the drop issues a number. It cannot record an event for it, because a record that races
//! with the start of a capture crashes the driver, and the application does not know that our thread
//! is running. So it notes the number in `left_behind`. The next call that an application thread makes
//! on the stream, through any timeline, sees that and records. If no call ever comes, an idle stream
//! proves the number instead.
//!
//! Nothing here has anybody to tell of an error. A number that gets no event is tried again by
//! whoever waits for it.

use std::sync::Arc;

use super::follower::{DROPPED, Follower};
use super::keeper::{LastValues, StreamKeeper};
use super::kept::KeptValue;
use super::stream_state::StreamState;
use crate::backend::Backend;
use crate::deferred::{
    Disposable, ThreadRole, finish_or_defer, is_disposing, retry_cleanup_thread,
};
use crate::error::Error;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Mutex, lock};

/// Values that wait for no work are kept at this number, which has always passed.
const NO_WORK: u64 = 0;

/// A value that several streams or graphs keep. The last of them drops this, and cannot tell whether the
/// value's own stream is capturing just then.
struct Shared<B: Backend> {
    /// The mutex only makes it `Sync`.
    value: Mutex<Option<KeptValue>>,
    home: Arc<Follower<B>>,
}

impl<B: Backend> Drop for Shared<B> {
    fn drop(&mut self) {
        let Some(value) = lock(&self.value).take() else { return };
        if self.home.may_have_lost_stream() && !self.home.origin().is_inherited() {
            drop(Disposable::new(value.into_inner()));
        } else {
            self.home.drop_outside_capture(value);
        }
    }
}

/// A graph's hold on a value, and the number at which the stream keeps its own. The driver drops this,
/// at any time after the graph's end.
struct GraphShare<B: Backend>(Option<Arc<Shared<B>>>, u64);

impl<B: Backend> Drop for GraphShare<B> {
    fn drop(&mut self) {
        let Some(shared) = self.0.take().filter(|it| !it.home.origin().is_inherited()) else {
            return;
        };
        let home = Arc::clone(&shared.home);
        // A graph is often destroyed to make way for the next capture, so visitors must pause.
        home.state.note_capture();
        if Arc::into_inner(shared).is_none() {
            // The stream still has its share, and may never get another call.
            home.see_out(self.1, true);
        }
    }
}

impl<B: Backend> Follower<B> {
    /// Numbers the work that the stream holds as a loan ends.
    pub(crate) fn issue_for_loan(&self) -> u64 {
        let number = self.progress().issue();
        self.record_for_drop(number, ThreadRole::may_record(), self.is_lazy);
        number
    }

    /// Drops `value` after `number`, or else after all that the stream holds now. It never waits.
    pub(crate) fn drop_after(self: &Arc<Self>, number: Option<u64>, value: KeptValue) {
        if self.origin().is_inherited() {
            return;
        }
        let number = number.unwrap_or_else(|| self.progress().issue());
        let has_timeline = self.keep(number, value);
        // A value that another value owned may be one link of a long chain. An event for each link
        // would stop a poll from freeing them all, since a new event is seldom complete at once.
        let is_nested = is_disposing();
        if is_nested {
            self.state.has_nested_values.store(true, Relaxed);
        }
        let may_record = ThreadRole::may_record() && !is_nested;
        if self.progress().covered() < number {
            self.record_for_drop(number, may_record, true);
        }
        if !has_timeline {
            self.see_out(number, false);
        } else if may_record {
            self.free_values();
        }
    }

    /// Drops a value that the device has finished with, but that may free memory on this stream.
    pub(crate) fn drop_outside_capture(self: &Arc<Self>, value: KeptValue) {
        if self.origin().is_inherited() {
            return;
        }
        let may_drop = ThreadRole::current() < ThreadRole::NoTeardown;
        if may_drop && matches!(self.is_clear_of_captures(), Ok(true)) {
            drop(Disposable::new(value.into_inner()));
        } else {
            let has_timeline = self.keep(NO_WORK, value);
            self.see_out(NO_WORK, has_timeline);
        }
    }

    /// Splits `value` into shares, of which the last to be dropped brings it back to this stream.
    pub(crate) fn share(self: &Arc<Self>, value: KeptValue, shares: usize) -> Vec<KeptValue> {
        let kind = value.kind;
        // A lent stream may be destroyed before the other streams finish, so the shares must not hold
        // it. Such a stream has no captures to wait for.
        let shared: Arc<dyn Send + Sync> = match self.borrows_handles {
            true => Arc::new(Mutex::new(value.into_inner())),
            false => Arc::new(Shared { value: Mutex::new(Some(value)), home: Arc::clone(self) }),
        };
        std::iter::repeat_n(shared, shares).map(|it| KeptValue::standing_for(kind, it)).collect()
    }

    /// Gives `value` to the graph that the stream is capturing. The stream keeps it too, because work
    /// from before the capture may be using it.
    pub(super) fn keep_in_graph(self: &Arc<Self>, value: KeptValue) -> Result<(), Error> {
        let (kind, number) = (value.kind, self.progress().issue());
        let shared = Arc::new(Shared { value: Mutex::new(Some(value)), home: Arc::clone(self) });
        let graphs = Box::new(GraphShare(Some(Arc::clone(&shared)), number));
        self.keep(number, KeptValue::standing_for(kind, shared));
        self.state.left_behind.fetch_max(number, Relaxed);
        self.backend().keep_in_capture(self.stream(), graphs)
    }

    /// Keeps `value` until `number` has passed, and gives whether the timeline is still there.
    pub(super) fn keep(&self, number: u64, value: KeptValue) -> bool {
        self.state.kept.push(number, value);
        // Release, with `end_timeline`: either it sees our value, or we see that it has run.
        self.newest_kept.fetch_max(number, Release) != DROPPED
    }

    /// Has the cleanup thread free the values up to `newest`, unless a call on the stream comes first.
    fn see_out(self: &Arc<Self>, newest: u64, has_timeline: bool) {
        let keeper = (!has_timeline).then(|| StreamKeeper::enlist(self));
        let (follower, newest) = (Arc::clone(self), Some(newest));
        let last = LastValues { follower, newest, keeper, undropped: None, panic: None };
        let _ = ThreadRole::NoWaiting.run(|| finish_or_defer(self.origin(), last));
    }

    /// Follows the last record of a timeline or an allocator. If that could not be made, as in a callback,
    /// dropped blocks would wait for good. Keeping a value has the cleanup thread ask the stream.
    pub(super) fn see_out_blocks(self: &Arc<Self>) {
        let newest = self.newest_for_block.swap(DROPPED, Relaxed);
        if newest != DROPPED && self.progress().covered() < newest {
            self.drop_after(Some(newest), KeptValue::holding::<()>(()));
        }
    }

    /// Has the cleanup thread ask the stream until `number` has passed.
    pub(super) fn see_out_number(self: &Arc<Self>, number: u64) {
        if !self.is_stand_in {
            self.state.kept.push(number, KeptValue::holding::<()>(()));
            self.see_out(number, true);
        }
    }

    fn record_for_drop(&self, number: u64, may_record: bool, is_batched: bool) {
        let state = &*self.state;
        let record = || match is_batched && !self.has_lost_timeline() {
            true => state.batching.after_issue(&state.progress, number, || self.record_all()),
            false => state.poll_backlog().and(self.flush()),
        };
        if !may_record || record().is_err() {
            state.left_behind.fetch_max(number, Relaxed);
        }
    }

    /// For a call that makes no mark of its own, but must still keep the stream moving.
    #[inline]
    pub(crate) fn catch_up(&self) {
        if ThreadRole::may_record() && !self.origin().is_inherited() {
            let _ = self.state.poll_backlog();
            self.end_call();
        }
    }

    /// Takes up what callbacks have left behind, and frees the values whose work has finished.
    #[inline]
    pub(super) fn end_call(&self) {
        self.record_if_left_behind();
        self.free_values();
        retry_cleanup_thread();
    }

    #[inline]
    pub(crate) fn record_if_left_behind(&self) {
        if self.state.left_behind.load(Relaxed) != 0 {
            self.record_left_behind();
        }
    }

    /// Drops the kept values whose work is known to have finished. Not in a capture, since a value may
    /// free memory on this very stream.
    #[inline]
    pub(crate) fn free_values(&self) {
        if self.state.kept.oldest() <= self.progress().passed() {
            self.free_finished_values();
        }
    }

    #[inline(never)]
    fn free_finished_values(&self) {
        let StreamState { progress, kept, .. } = &*self.state;
        if matches!(self.is_clear_of_captures(), Ok(true)) {
            Disposable::new(kept.take_through(progress.passed())).dispose_here();
        }
    }

    #[cold]
    fn record_left_behind(&self) {
        let state = &*self.state;
        if !ThreadRole::may_record() || state.is_recording() {
            return;
        }
        let number = state.left_behind.swap(0, Relaxed);
        match if state.progress.covered() < number { self.flush() } else { Ok(()) } {
            Ok(()) => {}
            // The first call after the capture records it.
            Err(Error::Captured) => _ = state.left_behind.fetch_max(number, Relaxed),
            // Trying at every call would be slow. If values pile up, `poll_backlog` asks us again.
            Err(_) => state.pause_polling(),
        }
    }

    /// The drop of the `Timeline`, which waits for the values kept through it if the thread may.
    pub(super) fn end_timeline(
        self: &Arc<Self>,
        keeper: Option<Arc<StreamKeeper<B>>>,
        undropped: Arc<()>,
    ) {
        let progress = self.progress();
        // Acquire, with `keep`.
        let newest = Some(self.newest_kept.swap(DROPPED, Acquire)).filter(|&it| it != NO_WORK);
        // With no values to wait for, there is nothing for a visitor to collect.
        let keeper = match newest {
            None => keeper.and_then(|keeper| Arc::try_unwrap(keeper).err()),
            Some(_) => keeper,
        };
        // The timeline holds us, and so does its keeper. Any other hold is a mark, a loan or a value.
        let has_marks = Arc::strong_count(self) > 1 + usize::from(keeper.is_some());
        if has_marks || newest > Some(progress.passed()) {
            self.record_for_drop(progress.issued(), ThreadRole::may_record(), false);
        }
        self.see_out_blocks();
        // Marks that outlive us should not hold finished events.
        if ThreadRole::current() != ThreadRole::NoDriverCalls {
            let _ = progress.release_finished_events();
        }
        if keeper.is_some() {
            let (follower, undropped) = (Arc::clone(self), Some(undropped));
            let last = LastValues { follower, newest, keeper, undropped, panic: None };
            let _ = finish_or_defer(self.origin(), last);
        }
    }
}
