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
//! Nothing here touches the stream or keeps it alive, so any thread may ask at any moment.

use std::collections::VecDeque;

use crossbeam_utils::CachePadded;

use crate::backend::{Backend, ReuseRule, StreamId};
use crate::deferred::{Disposable, StreamPosition};
use crate::error::Error;
use crate::pool::{OwnEvents, PooledEvent};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{Arc, AtomicU64, Mutex, lock};

pub(crate) struct Progress<B: Backend> {
    /// Every number up to this one is complete. On its own line, because all marks read it.
    passed: CachePadded<AtomicU64>,
    /// Every number up to this one has passed or has an event. Written under the lock.
    covered: AtomicU64,
    /// The last number given out. They start at 1.
    issued: AtomicU64,
    /// In rising order of number.
    unfinished: Mutex<VecDeque<NumberedEvent<B>>>,
    /// Dropped after `unfinished`, so that none of those is ever the last lease of its list. Dropping
    /// one then never waits, and needs no care.
    pub(super) events: Disposable<OwnEvents<B>>,
    /// A made-up stream id for our numbers' positions, since they cannot be compared with the positions
    /// of plain events on the real stream.
    order: StreamId,
    resets: bool,
}

/// An event, and the newest number that it covers.
struct NumberedEvent<B: Backend> {
    number: u64,
    // Exactly one is set. Most events are never asked about, so they are spared the allocation.
    owned: Option<PooledEvent<B>>,
    shared: Option<Arc<PooledEvent<B>>>,
}

impl<B: Backend> NumberedEvent<B> {
    /// The event, in a form that can be asked with no lock held.
    fn share(&mut self) -> Option<(u64, Arc<PooledEvent<B>>)> {
        if let Some(event) = self.owned.take() {
            self.shared = Some(Arc::new(event));
        }
        Some((self.number, self.shared.clone()?))
    }
}

/// How many events are too old to cover `number`.
fn count_before<B: Backend>(events: &VecDeque<NumberedEvent<B>>, number: u64) -> usize {
    events.partition_point(|event| event.number < number)
}

impl<B: Backend> Progress<B> {
    pub(super) fn new(backend: &B, events: OwnEvents<B>) -> Self {
        Self {
            passed: CachePadded::new(AtomicU64::new(0)),
            covered: AtomicU64::new(0),
            issued: AtomicU64::new(0),
            unfinished: Mutex::new(VecDeque::new()),
            events: Disposable::handle(events),
            order: StreamId::unique(),
            resets: backend.reuse_rule() == ReuseRule::ExplicitReset,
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
    pub(crate) fn covered(&self) -> u64 {
        // Acquire, with the stores in `push` and `pass`: those records are queued before what we do
        // next.
        self.covered.load(Acquire)
    }

    #[inline]
    pub(crate) fn passed(&self) -> u64 {
        // Acquire, with `pass`: we see the finished work's writes as that thread did.
        self.passed.load(Acquire)
    }

    pub(crate) fn position(&self, number: u64) -> StreamPosition {
        StreamPosition { stream: self.order, generation: 0, earliest: number, latest: number }
    }

    /// Adds an event that was recorded after `number` was issued.
    #[inline]
    pub(super) fn push(&self, number: u64, event: PooledEvent<B>) {
        let mut unfinished = lock(&self.unfinished);
        // If another thread's event already covers the number, ours goes back to the pool, once the
        // lock is free. It may be behind later work, so it must not serve in that one's place.
        if number > self.covered.load(Relaxed) {
            unfinished.push_back(NumberedEvent { number, owned: Some(event), shared: None });
            // Release, with `covered`.
            self.covered.store(number, Release);
        }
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
        let index = count_before(&unfinished, number);
        let (number, event) = unfinished.get_mut(index)?.share()?;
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
            let number = match (count_before(&unfinished, end), round) {
                (0, _) => break,
                (_, 0) => unfinished[0].number,
                (count, 1) => unfinished[count - 1].number,
                (count, _) => unfinished[count / 2].number,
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

    /// The number of the oldest event that is not known to be complete.
    pub(super) fn oldest_pending(&self) -> Option<u64> {
        lock(&self.unfinished).front().map(|event| event.number)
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
        let count = count_before(&unfinished, number + 1);
        let finished: Vec<_> = unfinished.drain(..count).collect();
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
