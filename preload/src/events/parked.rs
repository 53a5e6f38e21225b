//! Events that the program has destroyed, but whose last record may not have finished.
//!
//! Asking about each would cost more than recycling saves. But a stream runs in order, so one finished
//! record answers for all that were made before it.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Lease;
use crate::lock;

/// How many events are parked between two rounds of queries.
const BATCH: usize = 64;
/// A stream that is further behind than this has its events destroyed, as on the bare driver.
const MOST_PARKED: usize = 4096;

/// Where a record stands in its stream: how many had been made when its call began, and when it ended.
/// Two calls that overlap prove nothing about each other, as only the driver knows which went first.
#[derive(Clone, Copy)]
pub struct Position {
    pub start: u64,
    pub end: u64,
}

/// One stream's parked events.
#[derive(Default)]
pub struct Parked {
    records: AtomicU64,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    events: Vec<(Position, Lease)>,
    /// Every record whose `end` is at most this has finished.
    finished: u64,
    /// How many events the last round of queries left.
    left_over: usize,
    is_closed: bool,
}

impl Parked {
    /// Makes a record on this stream.
    #[inline]
    pub fn record<R>(&self, call: impl FnOnce() -> R) -> (Position, R) {
        // Acquire and release, with each other: the records that `start` counts have been queued.
        let start = self.records.load(Acquire);
        let result = call();
        (Position { start, end: self.records.fetch_add(1, Release) + 1 }, result)
    }

    /// Returns the event to its pool once the record at `position` has finished.
    pub(super) fn park(&self, position: Position, event: Lease) {
        let mut waiting = lock(&self.waiting);
        if position.end <= waiting.finished {
            return drop(event);
        }
        if waiting.is_closed {
            return event.destroy();
        }
        waiting.events.push((position, event));
        if waiting.events.len() >= waiting.left_over + BATCH {
            waiting.release_finished();
            waiting.destroy_beyond(MOST_PARKED);
        }
    }

    /// The stream is going, so nothing would look at its events again.
    pub fn close(&self) {
        let mut waiting = lock(&self.waiting);
        waiting.is_closed = true;
        waiting.release_finished();
        waiting.destroy_beyond(0);
    }
}

impl Waiting {
    /// The newest records are seldom finished, so it starts an eighth of the way back, then halves.
    fn release_finished(&mut self) {
        self.events.sort_unstable_by_key(|(position, _)| position.end);
        let mut count = self.events.len() - self.events.len() / 8;
        while count > 0 && !self.events[count - 1].1.is_finished() {
            count /= 2;
        }
        if count > 0 {
            self.finished = self.finished.max(self.events.remove(count - 1).0.start);
            self.events.retain(|(position, _)| position.end > self.finished);
        }
    }

    fn destroy_beyond(&mut self, most: usize) {
        self.left_over = self.events.len().min(most);
        self.events.drain(self.left_over..).for_each(|(_, event)| event.destroy());
    }
}
