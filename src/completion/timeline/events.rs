//! A track's events, and what they have proved. Nothing here touches the stream.

use crossbeam_utils::CachePadded;

use super::points::Points;
use crate::backend::{Backend, ReuseRule};
use crate::deferred::drop_without_waiting;
use crate::error::Error;
use crate::pool::{EventHolder, PooledEvent, Searches};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Arc, AtomicU64, Mutex, Origin, lock};

pub(crate) struct TrackEvents<B: Backend> {
    /// Every number up to this one is complete. On its own line, because all marks read it.
    passed: CachePadded<AtomicU64>,
    /// Every number up to this one has passed or has an event. Written under the lock.
    covered: AtomicU64,
    points: Mutex<Points<B>>,
    /// On behalf of an exhausted pool.
    searches: Searches,
    resets: bool,
    pub(super) origin: Origin,
}

impl<B: Backend> TrackEvents<B> {
    pub(super) fn new(backend: &B) -> Self {
        Self {
            passed: CachePadded::new(AtomicU64::new(0)),
            covered: AtomicU64::new(0),
            points: Mutex::new(Points::new()),
            searches: Searches::new(),
            resets: backend.reuse_rule() == ReuseRule::ExplicitReset,
            origin: Origin::here(),
        }
    }

    #[inline]
    pub(crate) fn passed(&self) -> u64 {
        // Acquire, with `pass`: we see the finished work's writes as that thread did.
        self.passed.load(Acquire)
    }

    #[inline]
    pub(super) fn covered(&self) -> u64 {
        // Acquire, with the stores in `push` and `pass`: those records are queued before
        // what we do next.
        self.covered.load(Acquire)
    }

    /// Adds an event that was recorded after `number` was issued.
    #[inline]
    pub(super) fn push(&self, number: u64, event: PooledEvent<B>) {
        let mut points = lock(&self.points);
        let unneeded = points.push(number, event);
        points.failure = None;
        // Release, with `covered`.
        self.covered.store(points.covered(), Release);
        drop(points);
        drop(unneeded);
    }

    pub(super) fn note_failure(&self, error: Error) {
        lock(&self.points).failure = Some(Box::new(error));
    }

    /// Fails if the last record did, for a reason other than a full pool.
    pub(super) fn check_last_record(&self) -> Result<(), Error> {
        lock(&self.points).failure.as_deref().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Puts `question` to the event that covers `number`. `None` means that there is no such event.
    pub(super) fn ask(
        &self,
        number: u64,
        question: impl FnOnce(&PooledEvent<B>) -> Result<bool, Error>,
    ) -> Option<Result<bool, Error>> {
        let mut points = lock(&self.points);
        if self.passed() >= number {
            return Some(Ok(true));
        }
        let found = points.covering(number)?;
        drop(points);
        Some(self.ask_event(found, question))
    }

    /// `question` gives `true` only if the event is complete.
    fn ask_event(
        &self,
        (number, event): (u64, Arc<PooledEvent<B>>),
        question: impl FnOnce(&PooledEvent<B>) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let answer = question(&event);
        if let (Ok(true), Some(proof)) = (&answer, event.ordered_position()) {
            let is_before = |_, other: &PooledEvent<B>| {
                other.ordered_position().is_some_and(|position| position.precedes(&proof))
            };
            // SAFETY: the event covers `number` and is complete, as are those that precede it.
            unsafe { self.pass(number, is_before) };
        }
        drop_without_waiting(event);
        answer
    }

    /// Asks about the event that `choose` picks, among those numbered below `end`.
    fn probe(&self, end: u64, choose: fn(usize) -> usize) -> Option<(u64, Result<bool, Error>)> {
        let found = lock(&self.points).pick(end, choose)?;
        Some((found.0, self.ask_event(found, PooledEvent::is_complete)))
    }

    pub(super) fn ask_newest(&self) -> Result<bool, Error> {
        self.probe(u64::MAX, |count| count - 1).map_or(Ok(true), |(_, answer)| answer)
    }

    pub(super) fn ask_oldest(&self) -> Result<bool, Error> {
        self.probe(u64::MAX, |_| 0).map_or(Ok(true), |(_, answer)| answer)
    }

    /// Finds the newest complete event. A stuck stream costs one query, and a finished one two.
    pub(super) fn retire_finished(&self) -> Result<(), Error> {
        // Fixed now, so that other threads' marks cannot keep us here.
        let mut end = self.covered() + 1;
        let first_choices: [fn(usize) -> usize; 2] = [|_| 0, |count| count - 1];
        let (mut choices, mut outcome) = (first_choices.into_iter(), Ok(()));
        while let Some((number, answer)) =
            self.probe(end, choices.next().unwrap_or(|count| count / 2))
        {
            // Marks before a fault are still retired.
            if !matches!(answer, Ok(true)) {
                end = number;
            }
            outcome = outcome.and(answer.map(drop));
        }
        outcome
    }

    /// The number of the oldest event that is not known to be complete.
    pub(super) fn oldest_pending(&self) -> Option<u64> {
        lock(&self.points).oldest()
    }

    /// Notes that everything up to `number` has finished, and releases those events. A racing
    /// thread's event may be later in the stream than its number, so `is_complete` judges each.
    ///
    /// # Safety
    /// The back end has shown both `number` and the events that `is_complete` accepts to be finished.
    pub(super) unsafe fn pass(
        &self,
        number: u64,
        is_complete: impl Fn(u64, &PooledEvent<B>) -> bool,
    ) {
        let mut points = lock(&self.points);
        let done: Vec<_> = points.pass(number).collect();
        // Release, with `covered`. The lock makes us the only writer of both.
        self.covered.store(points.covered(), Release);
        // Release, with `passed`.
        self.passed.store(number.max(self.passed.load(Relaxed)), Release);
        let ticket = points.releases.begin();
        drop(points);
        let _release = ReleaseUnderWay { points: &self.points, ticket };
        // Only a reset needs the event's state, and would otherwise ask the driver for it.
        for point in done.iter().take_while(|_| self.resets) {
            if let Some(event) = point.event().filter(|event| is_complete(point.number, event)) {
                // SAFETY: passed on from the caller.
                unsafe { event.assume_complete() };
            }
        }
        drop_without_waiting(done);
    }

    /// Notes that a mark was cloned or dropped. A passed one has no event to keep, and takes no lock.
    #[inline]
    pub(super) fn count_marks(&self, number: u64, change: isize) {
        if self.passed() < number {
            self.count_pending_marks(number, change);
        }
    }

    #[inline(never)]
    fn count_pending_marks(&self, number: u64, change: isize) {
        if !self.origin.is_inherited() {
            let unneeded = lock(&self.points).count_marks(number, change);
            drop(unneeded);
        }
    }

    /// Whether a mark or a kept value is waiting for the next record.
    pub(super) fn has_uncovered_marks(&self, issued: u64) -> bool {
        let points = lock(&self.points);
        (points.covered() + 1..=issued).any(|number| points.has_mark(number))
    }

    /// From now on an event is released as soon as no mark needs it.
    pub(super) fn orphan(&self) {
        let unneeded = lock(&self.points).orphan();
        drop(unneeded);
    }
}

/// Ends a release, even if the back end panics.
struct ReleaseUnderWay<'a, B: Backend> {
    points: &'a Mutex<Points<B>>,
    ticket: u64,
}

impl<B: Backend> Drop for ReleaseUnderWay<'_, B> {
    fn drop(&mut self) {
        lock(self.points).releases.end(self.ticket);
    }
}

impl<B: Backend> EventHolder for TrackEvents<B> {
    fn release_finished(&self, keep_waiting: &mut dyn FnMut() -> bool) {
        // Whoever waits on a failing mark hears of it.
        self.searches.run_or_await(keep_waiting, || _ = self.retire_finished());
        // Other threads' polls may have the events in hand. Later ones cannot keep us here.
        let newest = lock(&self.points).releases.newest();
        while !lock(&self.points).releases.have_ended_up_to(newest) && keep_waiting() {}
    }
}
