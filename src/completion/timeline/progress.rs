//! How far one stream has got. All of a pool's timelines on that stream share this.
//!
//! A number stands for the work that the stream held when it was issued. Any record that begins
//! afterwards covers it, whichever timeline makes that record, and so does an idle stream. That holds
//! in whatever order threads reach the driver, so no lock is held across a driver call.
//!
//! ```text
//!     finished     has an event     has none yet
//!   ─────────────┼────────────────┼──────────────┤
//!              passed          covered         issued
//! ```
//!
//! Nothing here touches the stream or keeps it alive, so an exhausted pool may ask from any thread.

use std::collections::VecDeque;

use crossbeam_utils::CachePadded;

use super::batching::Batching;
use super::kept::Kept;
use crate::backend::{Backend, ReuseRule, StreamId};
use crate::deferred::{Disposable, StreamPosition};
use crate::error::Error;
use crate::pool::{EventHolder, PooledEvent};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{Arc, AtomicBool, AtomicU64, AtomicUsize, Mutex, Origin, lock};

/// Numbers that may be unpassed before a call spends a query on them. It is above a usual launch
/// window, so a caller that waits on its own marks pays for no extra query.
pub(super) const POLL_BACKLOG: u64 = 128;

pub(crate) struct Progress<B: Backend> {
    /// Every number up to this one is complete. On its own line, because all marks read it.
    passed: CachePadded<AtomicU64>,
    /// Every number up to this one has passed or has an event. Written under the lock.
    covered: AtomicU64,
    /// The last number given out. They start at 1.
    issued: AtomicU64,
    unfinished: Mutex<Unfinished<B>>,
    pub(super) kept: Kept,
    pub(super) batching: Batching,

    // These are hints. A stale one can delay a record or a query, but completes nothing.
    /// A number from a drop that could not record, or else 0. The next call that can, records it.
    pub(super) left_behind: AtomicU64,
    /// The threads that are in the driver with a record. If the launch queue is full they are stuck
    /// there, and so would be any other call on the stream.
    pub(super) recorders: AtomicUsize,
    /// The drop of a kept value has added another, which that one owned.
    pub(super) has_nested_values: AtomicBool,
    /// After a try that could not clear the backlog: the calls and the number until the next.
    pause: (AtomicU64, AtomicU64),

    /// The `Timeline`s that have not been dropped.
    pub(super) timelines: AtomicUsize,
    /// A made-up stream id for our numbers' positions, since they cannot be compared with the positions
    /// of plain events on the real stream.
    order: StreamId,
    resets: bool,
    pub(super) origin: Origin,
}

struct Unfinished<B: Backend> {
    /// In rising order of number.
    events: VecDeque<NumberedEvent<B>>,
    /// Why the last record failed, unless one has succeeded since.
    failure: Option<Box<Error>>,
}

/// It may be the pool's last lease.
type Event<B> = Disposable<PooledEvent<B>>;

/// An event, and the newest number that it covers.
struct NumberedEvent<B: Backend> {
    number: u64,
    // Exactly one is set. Most events are never asked about, so they are spared the allocation.
    owned: Option<Event<B>>,
    shared: Option<Arc<Event<B>>>,
}

impl<B: Backend> NumberedEvent<B> {
    /// The event, in a form that can be asked with no lock held.
    fn share(&mut self) -> Option<(u64, Arc<Event<B>>)> {
        if let Some(event) = self.owned.take() {
            self.shared = Some(Arc::new(event));
        }
        Some((self.number, self.shared.clone()?))
    }
}

impl<B: Backend> Unfinished<B> {
    /// How many events are too old to cover `number`.
    fn count_before(&self, number: u64) -> usize {
        self.events.partition_point(|event| event.number < number)
    }
}

impl<B: Backend> Progress<B> {
    pub(super) fn new(backend: &B) -> Self {
        Self {
            passed: CachePadded::new(AtomicU64::new(0)),
            covered: AtomicU64::new(0),
            issued: AtomicU64::new(0),
            unfinished: Mutex::new(Unfinished { events: VecDeque::new(), failure: None }),
            kept: Kept::new(),
            batching: Batching::new(),
            left_behind: AtomicU64::new(0),
            recorders: AtomicUsize::new(0),
            has_nested_values: AtomicBool::new(false),
            pause: (AtomicU64::new(0), AtomicU64::new(0)),
            timelines: AtomicUsize::new(0),
            order: StreamId::unique(),
            resets: backend.reuse_rule() == ReuseRule::ExplicitReset,
            origin: Origin::here(),
        }
    }

    /// Numbers the work that the stream holds now.
    #[inline]
    pub(crate) fn issue(&self) -> u64 {
        // AcqRel, with itself and `issued`: whoever covers a number comes after the work of that one
        // and of all before it.
        self.issued.fetch_add(1, AcqRel) + 1
    }

    #[inline]
    pub(super) fn issued(&self) -> u64 {
        // Acquire, with `issue`: the work of these numbers is queued before what we do next.
        self.issued.load(Acquire)
    }

    #[inline]
    pub(super) fn covered(&self) -> u64 {
        // Acquire, with the stores in `push` and `pass`: those records are queued before what we do
        // next.
        self.covered.load(Acquire)
    }

    #[inline]
    pub(crate) fn passed(&self) -> u64 {
        // Acquire, with `pass`: we see the finished work's writes as that thread did.
        self.passed.load(Acquire)
    }

    pub(super) fn position(&self, number: u64) -> StreamPosition {
        StreamPosition { stream: self.order, generation: 0, earliest: number, latest: number }
    }

    /// Adds an event that was recorded after `number` was issued.
    #[inline]
    pub(super) fn push(&self, number: u64, event: PooledEvent<B>) {
        let event = Disposable::handle(event);
        let mut unfinished = lock(&self.unfinished);
        unfinished.failure = None;
        // If another thread's event already covers the number, ours goes back to the pool, once the
        // lock is free. It may be behind later work, so it must not serve in that one's place.
        if number > self.covered.load(Relaxed) {
            unfinished.events.push_back(NumberedEvent { number, owned: Some(event), shared: None });
            // Release, with `covered`.
            self.covered.store(number, Release);
        }
    }

    pub(super) fn note_failed_record(&self, error: Error) {
        lock(&self.unfinished).failure = Some(Box::new(error));
    }

    /// Fails if the last record did, for a reason other than a full pool.
    pub(super) fn check_last_record(&self) -> Result<(), Error> {
        lock(&self.unfinished).failure.as_deref().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Puts `question` to the oldest event that covers `number`. `None` means that there is none.
    /// `question` gives `true` only if the event is complete.
    pub(super) fn ask(
        &self,
        number: u64,
        question: impl FnOnce(&PooledEvent<B>) -> Result<bool, Error>,
    ) -> Option<Result<bool, Error>> {
        let mut unfinished = lock(&self.unfinished);
        if self.passed() >= number {
            return Some(Ok(true));
        }
        let index = unfinished.count_before(number);
        let (number, event) = unfinished.events.get_mut(index)?.share()?;
        drop(unfinished);
        let answer = question(&event);
        if let (Ok(true), Some(proof)) = (&answer, event.ordered_position()) {
            let is_before = |_, other: &PooledEvent<B>| {
                other.ordered_position().is_some_and(|position| position.precedes(&proof))
            };
            // SAFETY: the event covers `number` and is complete, as are those that precede it.
            unsafe { self.pass(number, is_before) };
        }
        Some(answer)
    }

    /// Whether the event that covers `number` is complete, or there is no such event.
    pub(super) fn query(&self, number: u64) -> Result<bool, Error> {
        self.ask(number, PooledEvent::is_complete).unwrap_or(Ok(true))
    }

    /// Finds the newest complete event by bisection, and so releases all finished ones. The oldest
    /// and the newest are asked first, so a stuck stream costs one query, and a finished one two.
    pub(super) fn release_finished_events(&self) -> Result<(), Error> {
        // Fixed now, so that other threads' marks cannot keep us here.
        let (mut end, mut outcome) = (self.covered() + 1, Ok(()));
        for round in 0.. {
            let unfinished = lock(&self.unfinished);
            let number = match (unfinished.count_before(end), round) {
                (0, _) => break,
                (_, 0) => unfinished.events[0].number,
                (count, 1) => unfinished.events[count - 1].number,
                (count, _) => unfinished.events[count / 2].number,
            };
            drop(unfinished);
            let answer = self.query(number);
            // After an error we go on, so that the work before a fault still passes.
            if !matches!(answer, Ok(true)) {
                end = number;
            }
            outcome = outcome.and(answer.map(drop));
        }
        outcome
    }

    /// Keeps a stream that nobody polls from piling up finished events and values.
    #[inline]
    pub(crate) fn poll_backlog(&self) -> Result<(), Error> {
        if self.has_backlog() { self.poll_now_and_then() } else { Ok(()) }
    }

    #[inline]
    fn has_backlog(&self) -> bool {
        self.issued.load(Relaxed) > self.passed.load(Relaxed) + POLL_BACKLOG
    }

    #[cold]
    fn poll_now_and_then(&self) -> Result<(), Error> {
        let (calls_left, until_number) = (self.pause.0.load(Relaxed), self.pause.1.load(Relaxed));
        if calls_left > 0 && self.issued() < until_number {
            self.pause.0.store(calls_left - 1, Relaxed);
            return Ok(());
        }
        let outcome = self.release_finished_events();
        if self.has_backlog() {
            // Either the device is behind, or these numbers have no event and so can never pass.
            match self.oldest_pending() {
                Some(_) => self.pause_polling(),
                None => self.left_behind.store(self.issued(), Relaxed),
            }
        }
        outcome
    }

    pub(super) fn pause_polling(&self) {
        self.pause.0.store(POLL_BACKLOG - 1, Relaxed);
        self.pause.1.store(self.issued() + POLL_BACKLOG, Relaxed);
    }

    /// The number of the oldest event that is not known to be complete.
    pub(super) fn oldest_pending(&self) -> Option<u64> {
        lock(&self.unfinished).events.front().map(|event| event.number)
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
        let mut unfinished = lock(&self.unfinished);
        let count = unfinished.count_before(number + 1);
        let finished: Vec<_> = unfinished.events.drain(..count).collect();
        // Release, with `covered`. The lock makes us the only writer of both.
        self.covered.store(number.max(self.covered.load(Relaxed)), Release);
        // Release, with `passed`.
        self.passed.store(number.max(self.passed.load(Relaxed)), Release);
        drop(unfinished);
        // Only a reset needs the event's state, and would otherwise ask the driver for it.
        for NumberedEvent { number, owned, shared } in finished.iter().take_while(|_| self.resets) {
            let event = owned.as_ref().or(shared.as_deref());
            if let Some(event) = event.filter(|event| is_complete(*number, event)) {
                // SAFETY: passed on from the caller.
                unsafe { event.assume_complete() };
            }
        }
    }
}

impl<B: Backend> EventHolder for Progress<B> {
    fn release_finished(&self) -> bool {
        let before = self.passed();
        // Whoever waits on a failing mark hears of it.
        let _ = self.release_finished_events();
        self.passed() > before
    }
}
