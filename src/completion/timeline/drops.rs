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

use super::follower::Follower;
use super::kept::{KeptValue, LastValues};
use crate::backend::Backend;
use crate::deferred::{ThreadRole, finish_or_defer, is_disposing, retry_cleanup_thread};
use crate::error::Error;
use crate::sync::Ordering::{Acquire, Relaxed, Release};

/// Stands in `newest_kept` once the timeline has been dropped.
const DROPPED: u64 = u64::MAX;

impl<B: Backend> Follower<B> {
    /// Numbers the work that the stream holds as a loan ends.
    pub(crate) fn issue_for_loan(&self) -> u64 {
        let number = self.progress.issue();
        self.record_for_drop(number, ThreadRole::may_record(), self.is_lazy);
        number
    }

    /// Drops `value` after `number`, or else after all that the stream holds now. It never waits.
    pub(crate) fn drop_after(self: &Arc<Self>, number: Option<u64>, value: KeptValue) {
        if self.progress.origin.is_inherited() {
            return;
        }
        let number = number.unwrap_or_else(|| self.progress.issue());
        let has_timeline = self.keep(number, value);
        // A value that another value owned may be one link of a long chain. An event for each link
        // would stop a poll from freeing them all, since a new event is seldom complete at once.
        let is_nested = is_disposing();
        if is_nested {
            self.progress.has_nested_values.store(true, Relaxed);
        }
        let may_record = ThreadRole::may_record() && !is_nested;
        if self.progress.covered() < number {
            self.record_for_drop(number, may_record, true);
        }
        if !has_timeline {
            let last = LastValues::new(self, number, None);
            let _ = ThreadRole::NoWaiting.run(|| finish_or_defer(self.progress.origin, last));
        } else if may_record {
            self.free_values();
        }
    }

    /// Keeps `value` until `number` has passed, and gives whether the timeline is still there.
    pub(super) fn keep(&self, number: u64, value: KeptValue) -> bool {
        self.progress.kept.push(self.progress.position(number), value);
        // Release, with `end_timeline`: either it sees our value, or we see that it has run.
        self.newest_kept.fetch_max(number, Release) != DROPPED
    }

    fn record_for_drop(&self, number: u64, may_record: bool, is_batched: bool) {
        let progress = &*self.progress;
        if !may_record {
            progress.left_behind.fetch_max(number, Relaxed);
        } else if is_batched && !self.has_lost_timeline() {
            let _ = progress.batching.after_issue(self, number, || self.record_all());
        } else {
            let _ = progress.poll_backlog().and(self.flush());
        }
    }

    /// For a call that makes no mark of its own, but must still keep the stream moving.
    #[inline]
    pub(crate) fn catch_up(&self) {
        let progress = &*self.progress;
        if ThreadRole::may_record() && !progress.origin.is_inherited() {
            let _ = progress.poll_backlog();
            self.end_call();
        }
    }

    /// Takes up what callbacks have left behind, and frees the values whose work has finished.
    #[inline]
    pub(super) fn end_call(&self) {
        if self.progress.left_behind.load(Relaxed) != 0 {
            self.record_left_behind();
        }
        self.free_values();
        retry_cleanup_thread();
    }

    /// Drops the kept values whose work is known to have finished. Not in a capture, since a value may
    /// free memory on this very stream.
    #[inline]
    pub(crate) fn free_values(&self) {
        let (kept, passed) = (&self.progress.kept, self.progress.passed());
        if kept.has_any_through(passed) && !self.may_be_capturing() {
            kept.free_through(passed);
        }
    }

    #[cold]
    fn record_left_behind(&self) {
        let progress = &*self.progress;
        if !ThreadRole::may_record() || progress.recorders.load(Relaxed) > 0 {
            return;
        }
        let number = progress.left_behind.swap(0, Relaxed);
        match if progress.covered() < number { self.flush() } else { Ok(()) } {
            Ok(()) => {}
            // The first call after the capture records it.
            Err(Error::Captured) => _ = progress.left_behind.fetch_max(number, Relaxed),
            // Trying at every call would be slow. If values pile up, `poll_backlog` asks us again.
            Err(_) => {
                progress.pause_polling();
                let _ = self.is_idle();
            }
        }
    }

    /// The drop of the `Timeline`, which waits for the values kept through it if the thread may.
    pub(super) fn end_timeline(self: &Arc<Self>, undropped_values: Arc<()>) {
        let progress = &*self.progress;
        // Acquire, with `keep`.
        let newest = self.newest_kept.swap(DROPPED, Acquire);
        progress.timelines.fetch_sub(1, Relaxed);
        let has_values = newest > progress.passed();
        if has_values || Arc::strong_count(self) > 1 {
            self.record_for_drop(progress.issued(), ThreadRole::may_record(), false);
        }
        // Marks that outlive us should not hold finished events.
        if ThreadRole::current() != ThreadRole::NoDriverCalls {
            let _ = progress.release_finished_events();
        }
        if newest > 0 {
            let _ = finish_or_defer(
                progress.origin,
                LastValues::new(self, newest, Some(undropped_values)),
            );
        }
    }

    pub(crate) fn has_lost_timeline(&self) -> bool {
        self.newest_kept.load(Relaxed) == DROPPED
    }

    /// How many handles to the stream this pool holds for marks and values, if no timeline is left.
    pub(crate) fn leftover_handles(&self) -> usize {
        let has_timelines = self.progress.timelines.load(Relaxed) > 0;
        if has_timelines { 0 } else { Arc::strong_count(&self.progress) }
    }
}
