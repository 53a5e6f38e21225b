//! Numbers on one stream, and the events that prove them.
//!
//! A number stands for the work that the stream held when it was issued. Any record that begins
//! afterwards covers it, and so does an idle stream. That holds in whatever order threads reach the
//! driver, so no lock is held across a driver call, and one event can serve many numbers.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::points::Points;
use crate::backend::{Backend, ReuseRule, StreamInfo};
use crate::deferred::{SlowToDrop, drop_without_waiting};
use crate::error::Error;
use crate::pool::{EventPool, PooledEvent, WeakPool};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, Mutex, Origin, lock};

pub(crate) struct Track<B: Backend> {
    /// Every number up to this one is complete. On its own line, because all marks read it.
    passed: CachePadded<AtomicU64>,
    /// The last number given out. They start at 1.
    issued: AtomicU64,
    /// Every number up to this one has passed or has an event. Written under the lock.
    covered: AtomicU64,
    points: Mutex<Points<B>>,
    /// Weak, so that marks which have passed do not keep the pool alive.
    pool: WeakPool<B>,
    /// Either may be the last owner of a context.
    device: SlowToDrop<(Arc<B::Stream>, B)>,
    /// The stream outside any capture.
    pub(super) info: StreamInfo,
    pub(super) origin: Origin,
}

impl<B: Backend> Track<B> {
    pub(super) fn new(pool: &EventPool<B>, stream: Arc<B::Stream>, info: StreamInfo) -> Self {
        let is_borrowed = borrows_handles(pool.backend(), &stream);
        Self {
            passed: CachePadded::new(AtomicU64::new(0)),
            issued: AtomicU64::new(0),
            covered: AtomicU64::new(0),
            points: Mutex::new(Points::new()),
            pool: pool.downgrade(),
            device: SlowToDrop::unless(is_borrowed, (stream, pool.backend().clone())),
            info,
            origin: Origin::here(),
        }
    }

    #[inline]
    pub(super) fn stream(&self) -> &Arc<B::Stream> {
        &self.device.0
    }

    #[inline]
    pub(super) fn backend(&self) -> &B {
        &self.device.1
    }

    pub(super) fn borrows_handles(&self) -> bool {
        borrows_handles(self.backend(), self.stream())
    }

    #[inline]
    pub(crate) fn passed(&self) -> u64 {
        // Acquire, with `pass`: we see the finished work's writes as that thread did.
        self.passed.load(Acquire)
    }

    #[inline]
    pub(super) fn issued(&self) -> u64 {
        // Acquire, with `issue`: the work of these numbers is queued before what we do next.
        self.issued.load(Acquire)
    }

    #[inline]
    pub(super) fn covered(&self) -> u64 {
        // Acquire, with the stores in `record_through` and `pass`: those records are queued before
        // what we do next.
        self.covered.load(Acquire)
    }

    /// Numbers the work that the stream holds now.
    #[inline]
    pub(super) fn issue(&self) -> u64 {
        // AcqRel, with itself and `issued`: whoever covers a number comes after the work of that one
        // and of all before it.
        self.issued.fetch_add(1, AcqRel) + 1
    }

    /// Refuses a call while our stream is capturing.
    #[inline]
    pub(super) fn check_uncaptured(&self) -> Result<(), Error> {
        self.backend().capture(self.stream())?.map_or(Ok(()), |_| Err(Error::Captured))
    }

    /// Whether work queued now may belong to a graph, whose replays no event covers.
    pub(super) fn may_be_capturing(&self) -> bool {
        let capture = || self.backend().capture(self.stream());
        // `Captured` means that a capture elsewhere, or one that has failed, bars the stream from
        // taking work. A wrong yes leaks a value, so any other failure gets a second try.
        match capture().or_else(|_| capture()) {
            Ok(capture) => capture.is_some(),
            Err(Error::Captured) => false,
            // Nothing is replayed after a fault.
            Err(error) => !self.backend().is_fault(&error),
        }
    }

    /// Records an event for every number so far, unless they all have one.
    pub(super) fn flush(&self) -> Result<(), Error> {
        let number = self.issued();
        if self.covered() >= number {
            return Ok(());
        }
        self.check_uncaptured()?;
        let Some(pool) = self.pool.upgrade() else {
            return Err(Error::Exhausted { max_events: 0 });
        };
        let outcome = self.record_through(number, &pool);
        drop_without_waiting(pool);
        outcome
    }

    /// Records an event for the numbers up to `number`. The stream is not capturing.
    #[inline]
    pub(super) fn record_through(&self, number: u64, pool: &EventPool<B>) -> Result<(), Error> {
        let recorded = pool.acquire().and_then(|mut event| {
            event.record_unordered(self.stream(), &self.info).map(|()| event)
        });
        let event = recorded.map_err(|error| self.explain_failure(error))?;
        let mut points = lock(&self.points);
        let unneeded = points.push(number, event);
        points.failure = None;
        // Release, with `covered`.
        self.covered.store(points.covered(), Release);
        drop(points);
        drop(unneeded);
        Ok(())
    }

    #[cold]
    fn explain_failure(&self, error: Error) -> Error {
        let error = match error {
            // Events behind a fault never come back, and the fault is the better thing to report.
            Error::Exhausted { .. } => match self.ask_oldest() {
                Err(fault) if self.backend().is_fault(&fault) => fault,
                _ => return error,
            },
            error => error,
        };
        lock(&self.points).failure = Some(Box::new(error.clone()));
        error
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
        (number, event): (u64, crate::sync::Arc<PooledEvent<B>>),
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

    fn ask_oldest(&self) -> Result<bool, Error> {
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

    /// Whether all work on the stream has finished.
    pub(super) fn is_idle(&self) -> Result<bool, Error> {
        self.check_uncaptured()?;
        // The driver's own query of a stream blocks while any thread waits on a full launch queue.
        if !self.probe(u64::MAX, |count| count - 1).map_or(Ok(true), |(_, answer)| answer)? {
            return Ok(false);
        }
        let (covered, issued) = (self.covered(), self.issued());
        let is_idle = self.backend().is_idle(self.stream())?;
        if is_idle {
            // SAFETY: that work and those events were queued before the stream was seen idle.
            unsafe { self.pass(issued, |number, _| number <= covered) };
        }
        Ok(is_idle)
    }

    /// Notes that everything up to `number` has finished, and releases those events. A racing
    /// thread's event may be later in the stream than its number, so `is_complete` judges each.
    ///
    /// # Safety
    /// The back end has shown both `number` and the events that `is_complete` accepts to be finished.
    unsafe fn pass(&self, number: u64, is_complete: impl Fn(u64, &PooledEvent<B>) -> bool) {
        let mut points = lock(&self.points);
        let done: Vec<_> = points.pass(number).collect();
        // Release, with `covered`. The lock makes us the only writer of both.
        self.covered.store(points.covered(), Release);
        // Release, with `passed`.
        self.passed.store(number.max(self.passed.load(Relaxed)), Release);
        drop(points);
        // Only a reset needs the event's state, and would otherwise ask the driver for it.
        let resets = self.backend().reuse_rule() == ReuseRule::ExplicitReset;
        for point in done.iter().take_while(|_| resets) {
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
    pub(super) fn has_uncovered_marks(&self) -> bool {
        let points = lock(&self.points);
        (points.covered() + 1..=self.issued()).any(|number| points.has_mark(number))
    }

    /// From now on an event is released as soon as no mark needs it.
    pub(super) fn orphan(&self) {
        let unneeded = lock(&self.points).orphan();
        drop(unneeded);
    }
}

fn borrows_handles<B: Backend>(backend: &B, stream: &B::Stream) -> bool {
    backend.borrows_context() || backend.borrows_stream(stream)
}

/// Describes a stream that is about to be used outside any capture.
pub(super) fn uncaptured<B: Backend>(backend: &B, stream: &B::Stream) -> Result<StreamInfo, Error> {
    let info = backend.stream_info(stream)?;
    info.capture.map_or(Ok(info), |_| Err(Error::Captured))
}
