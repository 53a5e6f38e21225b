//! What a timeline shares with its marks, and how a number without an event gets its answer.

use std::time::Duration;

use super::batching::{Advice, Batching, LONGEST_BATCH, POLL_BACKLOG, SLOW_WAIT};
use super::kept::Kept;
use super::track::{Track, uncaptured};
use crate::backend::{Backend, StreamId};
use crate::completion::fence::Effort;
use crate::deferred::StreamPosition;
use crate::error::Error;
use crate::pool::PooledEvent;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, Instant, Pace};

pub(crate) struct TimelineShared<B: Backend> {
    pub(crate) track: Track<B>,
    /// An eager timeline uses this too, for the drops of `Tracked` values.
    pub(super) batching: Batching,
    pub(super) kept: Kept,
    pub(super) is_lazy: bool,
    /// Numbers are ordered among themselves only, so as positions they get a stream of their own.
    order: StreamId,
    /// The number at which `poll_backlog` next has something to decide. It is only a hint.
    next_poll: AtomicU64,
}

impl<B: Backend> TimelineShared<B> {
    pub(super) fn new(track: Track<B>, is_lazy: bool) -> Self {
        Self {
            track,
            batching: Batching::new(),
            kept: Kept::new(),
            is_lazy,
            order: StreamId::unique(),
            next_poll: AtomicU64::new(0),
        }
    }

    pub(super) fn position(&self, number: u64) -> StreamPosition {
        StreamPosition { stream: self.order, generation: 0, earliest: number, latest: number }
    }

    pub(crate) fn shares_stream(&self, other: &Self) -> bool {
        self.track.info.id == other.track.info.id
    }

    /// Refuses a stream that is capturing, or that stayed in the parent process.
    #[inline]
    pub(crate) fn check_usable(&self) -> Result<(), Error> {
        self.track.origin.check("timeline")?;
        self.track.check_uncaptured()
    }

    /// Drops the kept values whose work is known to have finished.
    #[inline]
    pub(crate) fn free_values(&self) {
        self.kept.free_through(self.track.passed());
    }

    /// Retires finished events, for numbers that are recorded without `batching`.
    #[inline]
    pub(super) fn poll_backlog(&self, number: u64) -> Result<(), Error> {
        if number < self.next_poll.load(Relaxed) { Ok(()) } else { self.poll_if_backlogged(number) }
    }

    #[cold]
    fn poll_if_backlogged(&self, number: u64) -> Result<(), Error> {
        let due = self.track.passed() + POLL_BACKLOG + 1;
        self.next_poll.store(if number < due { due } else { number + POLL_BACKLOG }, Relaxed);
        if number < due { Ok(()) } else { self.track.retire_finished() }
    }

    pub(super) fn flush(&self) -> Result<(), Error> {
        let outcome = self.track.flush();
        self.batching.allow_queries(&self.track);
        outcome
    }

    /// Makes sure that `number` has passed or has an event.
    pub(super) fn cover(&self, number: u64) -> Result<(), Error> {
        if self.is_lazy && self.track.passed() < number {
            self.batching.note_wait(&self.track, number);
        }
        if self.track.covered() >= number {
            self.batching.allow_queries(&self.track);
            return Ok(());
        }
        self.track.origin.check("timeline")?;
        match self.flush() {
            // An idle stream proves it just as well.
            Err(Error::Exhausted { .. }) if self.track.is_idle()? => Ok(()),
            outcome => outcome,
        }
    }

    /// A caller's poll of a number that has not passed.
    #[inline]
    pub(super) fn poll(&self, number: u64) -> Result<bool, Error> {
        let advice =
            if self.is_lazy { self.batching.advise(&self.track, number) } else { Advice::Ask };
        if advice == Advice::NotYet { Ok(false) } else { self.poll_driver(number, advice) }
    }

    #[inline(never)]
    fn poll_driver(&self, number: u64, advice: Advice) -> Result<bool, Error> {
        if advice == Advice::NotYetUnlessCapturing {
            let is_covered = self.track.covered() >= number;
            return if is_covered {
                Ok(false)
            } else {
                self.track.check_uncaptured().map(|()| false)
            };
        }
        let is_complete = self.check(number, Effort::Record)?;
        if self.is_lazy && !is_complete {
            self.batching.note_pending(&self.track, self.track.oldest_pending());
        }
        Ok(is_complete)
    }

    pub(super) fn check(&self, number: u64, effort: Effort) -> Result<bool, Error> {
        let track = &self.track;
        if track.passed() >= number {
            return Ok(true);
        }
        if effort == Effort::Wait {
            return self.wait(number, None, true);
        }
        if let Some(answer) = track.ask(number, PooledEvent::is_complete) {
            return answer;
        }
        match effort {
            Effort::AskEvent => {
                track.check_uncaptured().and(track.check_last_record()).map(|()| false)
            }
            Effort::AskStream => match track.is_idle() {
                Err(Error::Captured) => Ok(false),
                answer => answer,
            },
            Effort::Record | Effort::Wait => match self.cover(number) {
                Ok(()) => track.ask(number, PooledEvent::is_complete).unwrap_or(Ok(false)),
                Err(Error::Exhausted { .. }) => Ok(false),
                Err(error) => Err(error),
            },
        }
    }

    /// Waits for `number`, and gives `false` only if the time ran out. While no event is to be had,
    /// it watches for an idle stream.
    pub(super) fn wait(
        &self,
        number: u64,
        timeout: Option<Duration>,
        outlasts_failed_records: bool,
    ) -> Result<bool, Error> {
        let mut pace = Pace::new();
        loop {
            match self.cover(number) {
                Ok(()) | Err(Error::Exhausted { .. }) => {}
                Err(_) if outlasts_failed_records => _ = self.track.is_idle()?,
                Err(error) => return Err(error),
            }
            let (began, covered) = (self.is_lazy.then(Instant::now), self.track.covered());
            let answer = self.track.ask(number, |event| match timeout {
                Some(timeout) => event.wait_timeout(timeout.saturating_sub(pace.waited())),
                None => event.synchronize().map(|()| true),
            });
            // Its event is no newer than the last, and no more than a batch newer than the mark.
            if began.is_some_and(|began| began.elapsed() >= SLOW_WAIT) {
                self.batching.note_pending(&self.track, Some(covered.min(number + LONGEST_BATCH)));
            }
            match answer {
                Some(answer) => return answer,
                None if pace.pause_within(timeout.unwrap_or(Duration::MAX)) => {}
                None => return Ok(false),
            }
        }
    }

    /// Makes later work on `stream` wait for `number`.
    pub(super) fn enqueue_wait(&self, number: u64, stream: &B::Stream) -> Result<(), Error> {
        let track = &self.track;
        if uncaptured(track.backend(), stream)?.id == track.info.id {
            return Ok(());
        }
        self.cover(number)?;
        let answer = track.ask(number, |event| event.enqueue_wait(stream).map(|()| false));
        answer.unwrap_or(Err(Error::NotRecorded)).map(drop)
    }
}
