//! One stream's memory, and the driver calls that move it along: records, polls and waits.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::own_stream::OwnStream;
use super::pending::{Serial, WaitingBlock, newest_of_each_stream};
use super::state::State;
use crate::backend::Backend;
use crate::completion::Mark;
use crate::error::Error;
use crate::sync::{Mutex, MutexGuard, lock};

/// With this many blocks and bytes waiting for other streams, ours waits for the oldest rather than
/// grow. Never waiting takes memory without bound, and always waiting loses the overlap.
const MOST_WAITING_BLOCKS: usize = 8;
const MOST_WAITING_BYTES: u64 = 16 << 20;
/// It waits for one in this many of them at a time.
const FOLLOWED_SHARE: usize = 32;

pub(super) struct Arena<B: Backend> {
    /// Never held across a driver call.
    state: CachePadded<Mutex<State<B>>>,
    /// `None` for pinned memory.
    pub(super) own: Option<Arc<OwnStream<B>>>,
    /// The capture that it was made for.
    pub(super) capture: Option<u64>,
}

impl<B: Backend> Arena<B> {
    pub(super) fn new(
        state: State<B>,
        own: Option<Arc<OwnStream<B>>>,
        capture: Option<u64>,
    ) -> Self {
        Self { state: CachePadded::new(Mutex::new(state)), own, capture }
    }

    #[inline]
    pub(super) fn state(&self) -> MutexGuard<'_, State<B>> {
        lock(&self.state)
    }

    pub(super) fn stream(&self) -> Option<&B::Stream> {
        self.own.as_ref().map(|own| &**own.stream())
    }

    /// Records an event for the busy pages. Gives `false` if it could not, and they then wait for the
    /// stream's next one.
    pub(super) fn record(&self) -> bool {
        self.own.iter().all(|own| self.mark_busy_pages(own).record())
    }

    /// Like `record`, for a caller that has the lock and must let it go through `unlock`.
    #[inline]
    pub(super) fn record_locked<'a>(
        &'a self,
        mut state: MutexGuard<'a, State<B>>,
        unlock: impl FnOnce(MutexGuard<'a, State<B>>),
    ) -> bool {
        match &self.own {
            // Choosing a per-thread stream's follower takes a driver call.
            Some(own) if !own.is_per_thread() => {
                state.put_last_dropped();
                state.pending.mark_busy_pages(&own.follower);
                unlock(state);
                own.record()
            }
            _ => {
                unlock(state);
                self.record()
            }
        }
    }

    /// Like `record`, for a caller that wants the pages at once if the stream is idle.
    pub(super) fn settle(&self) {
        self.own.iter().for_each(|own| self.mark_busy_pages(own).settle());
    }

    fn mark_busy_pages<'a>(&self, own: &'a OwnStream<B>) -> &'a OwnStream<B> {
        let (follower, mut state) = (own.for_this_thread(), self.state());
        state.put_last_dropped();
        state.pending.mark_busy_pages(follower);
        own
    }

    /// Asks the events of all that is held back, and makes holes of the blocks that have finished waiting.
    pub(super) fn poll(&self, may_ask_streams: bool) -> Result<(), Error> {
        let marks = newest_of_each_stream(self.state().pending.marks_before(Serial::MAX))
            .cloned()
            .collect();
        self.poll_these(marks, may_ask_streams)
    }

    /// Like `poll`, for the waiting blocks alone.
    pub(super) fn poll_waiting(&self) -> Result<(), Error> {
        let marks: Vec<_> =
            newest_of_each_stream(self.state().pending.waiting_marks()).cloned().collect();
        if marks.is_empty() { Ok(()) } else { self.poll_these(marks, false) }
    }

    fn poll_these(&self, marks: Vec<Mark<B>>, may_ask_streams: bool) -> Result<(), Error> {
        let polls = marks.iter().map(|mark| mark.poll_earlier(may_ask_streams));
        let outcome = polls.fold(Ok(()), Result::and);
        self.end_waits(WaitingBlock::is_over);
        outcome
    }

    /// Holds nothing back any more, once the device is known to run nothing more.
    pub(super) fn abandon_work(&self) {
        self.end_waits(|_| true);
        let mut state = self.state();
        state.put_last_dropped();
        state.pending.forget_busy_pages();
    }

    fn end_waits(&self, is_over: impl Fn(&WaitingBlock<B>) -> bool) {
        let mut state = self.state();
        let over = state.pending.take_waiting_where(is_over);
        let _spent = Vec::from_iter(over.into_iter().map(|it| state.end_wait(it)));
        drop(state);
    }

    /// Has our stream wait for the oldest waiting blocks, which are then holes. It does so only if much
    /// is waiting or memory is short, and gives whether it did.
    pub(super) fn follow_oldest(&self, is_short: bool) -> Result<bool, Error> {
        let Some(stream) = self.stream().filter(|_| self.capture.is_none()) else {
            return Ok(false);
        };
        let state = self.state();
        let (waiting, bytes) = (state.pending.waiting(), state.pending.waiting_bytes());
        let is_due =
            is_short || (waiting.len() >= MOST_WAITING_BLOCKS && bytes >= MOST_WAITING_BYTES);
        // Each miss looks at every waiting block, so freeing only one for each miss would take quadratic time.
        let wanted = if is_due { (waiting.len() / FOLLOWED_SHARE).max(1) } else { 0 };
        drop(state);
        let mut followed = 0;
        while followed < wanted && self.follow_one(stream)? {
            followed += 1;
        }
        Ok(followed > 0)
    }

    fn follow_one(&self, stream: &B::Stream) -> Result<bool, Error> {
        let state = self.state();
        // A wait for a mark that has no event would record on a stream that is not ours.
        let has_events = |it: &&WaitingBlock<B>| it.until.iter().all(Mark::has_event);
        let oldest = state.pending.waiting().iter().find(has_events);
        let Some((marks, serial)) = oldest.map(|it| (it.until.clone(), it.serial)) else {
            return Ok(false);
        };
        drop(state);
        marks.iter().try_for_each(|mark| mark.enqueue_wait(stream))?;
        let mut state = self.state();
        // Another thread may have been quicker.
        let index = state.pending.waiting().binary_search_by_key(&serial, |it| it.serial);
        if let Some(it) = index.ok().and_then(|index| state.pending.take_waiting(index)) {
            // The waits come after our stream's last event, so the pages need a new one before they may leave.
            state.make_busy(it.block.span);
            // This drop is under the lock, but `marks` has clones, so it cannot destroy a stream.
            drop(state.end_wait(it));
        }
        Ok(true)
    }
}
