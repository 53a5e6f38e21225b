//! How many lazy numbers share an event, and which polls are worth a driver call.
//!
//! Records and queries cost the host time, which matters only while the host is the bottleneck. So
//! batches are long while launches are quick and the device keeps up, and shrink to one otherwise.
//!
//! Take a loop that launches, marks, and polls its oldest mark. Most marks only compare their number with
//! `next_step`. Every few marks, `step` reads the clock, and records if the batch is long enough for the
//! caller's pace. A poll of a mark with no event, or with one too young to be complete, is told "not
//! yet" without a driver call. That is harmless only while new marks keep coming, since they bring the
//! next record. So a caller who polls twice with no mark in between gets a record and a real answer.
//!
//! Everything here is a hint. A stale value can delay a record or waste a query, but never completes
//! a mark, so the atomics are relaxed.

use std::time::Duration;

use super::progress::Progress;
use crate::backend::Backend;
use crate::error::Error;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, Instant, Mutex, try_lock};

/// In a launch loop a query costs about half a launch, and a batch needs one. Longer batches would
/// save little more, and learn of completion later.
pub(super) const LONGEST_BATCH: u64 = 32;
/// Batches shrink to last no longer than this.
const BATCH_TIME: Duration = Duration::from_millis(1);
/// A device that keeps up has passed an event within this many further numbers.
const LAG: u64 = 8;
/// The age, in numbers, at which an event is worth a query.
const QUERY_AGE: u64 = 5;
/// The most numbers between looks at the clock.
const STEP: u64 = 8;
/// After a caller has waited on a recent mark, batches stay short for this many numbers.
const WINDOW_MEMORY: u64 = 256;
/// While the caller's own polls keep releasing events, we ask the device ourselves only once in this
/// many numbers.
const LONGEST_TRUST: u64 = 512;

/// Numbers that may be unpassed before a call spends a query on them. It is above a usual launch
/// window, so a caller that waits on its own marks pays for no extra query.
pub(super) const POLL_BACKLOG: u64 = 128;

/// A wait this long was for the device, and not just for the driver's locks.
pub(super) const SLOW_WAIT: Duration = Duration::from_micros(100);

/// How to answer a poll.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Advice {
    /// Record if need be, and query.
    Ask,
    NotYet,
    NotYetUnlessCapturing,
}

pub(super) struct Batching {
    /// The number at which `step` next has something to decide.
    next_step: AtomicU64,
    /// Numbers up to this one have an event that may be asked about, whatever its age.
    askable: AtomicU64,
    /// The last poll that was put off: its number, and the newest number at the time.
    put_off: [AtomicU64; 2],
    /// Only ever tried, so nobody waits for a thread that is stuck in the driver.
    state: Mutex<State>,
}

/// A number, and when it was issued.
#[derive(Clone, Copy)]
struct Moment(u64, Instant);

struct State {
    last_step: Moment,
    /// When events were last seen to be released, by us or the caller, and `passed` at the time.
    last_advance: (Moment, u64),
    /// The number at which we last asked the device ourselves.
    last_check: u64,
    /// The newest number for which a record was tried.
    last_attempt: u64,
    is_device_behind: bool,
    /// The longest batch that does not stall a caller who waits for recent marks, and the number at which
    /// that limit lapses.
    window_limit: (u64, u64),
}

impl Batching {
    pub(super) fn new() -> Self {
        let start = Moment(0, Instant::now());
        let state = State {
            last_step: start,
            last_advance: (start, 0),
            last_check: 0,
            last_attempt: 0,
            is_device_behind: false,
            window_limit: (LONGEST_BATCH, 0),
        };
        Self {
            next_step: AtomicU64::new(1),
            askable: AtomicU64::new(0),
            put_off: [AtomicU64::new(0), AtomicU64::new(0)],
            state: Mutex::new(state),
        }
    }

    /// Calls `record` if the batch that `number` has joined is long enough.
    #[inline]
    pub(super) fn after_issue<B: Backend>(
        &self,
        progress: &Progress<B>,
        number: u64,
        record: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        if number < self.next_step.load(Relaxed) {
            Ok(())
        } else {
            self.step(progress, number, record)
        }
    }

    #[inline(never)]
    fn step<B: Backend>(
        &self,
        progress: &Progress<B>,
        number: u64,
        record: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(mut state) = try_lock(&self.state) else { return Ok(()) };
        self.allow_queries(progress);
        let now = Moment(number, Instant::now());
        // The gap between looks at the clock at most doubles. If it jumped to its longest after one quick
        // mark, the slow marks that follow would wait a long time for their event.
        let step = (2 * number.saturating_sub(state.last_step.0)).clamp(1, STEP);
        let usual_batch = state.usual_batch(now);
        // This comes before the choice to record, because other calls may be making all the records.
        let mut outcome = Ok(());
        if state.is_check_due(now, progress.passed()) {
            outcome = progress.release_finished_events();
            (state.last_check, state.last_advance) = (number, (now, progress.passed()));
            state.is_device_behind =
                progress.oldest_pending().is_some_and(|old| old + LAG <= number);
        }
        let unrecorded = number.saturating_sub(progress.covered().max(state.last_attempt));
        if unrecorded < usual_batch && !state.is_device_behind {
            self.next_step.store(number + step.min(usual_batch - unrecorded), Relaxed);
            return outcome;
        }
        let batch = if state.is_device_behind { 1 } else { usual_batch };
        self.next_step.store(number + step.min(batch), Relaxed);
        state.last_attempt = number;
        record()?;
        if batch < QUERY_AGE {
            self.allow_queries(progress);
        }
        outcome
    }

    /// Lets polls ask about every event so far.
    pub(super) fn allow_queries<B: Backend>(&self, progress: &Progress<B>) {
        let covered = progress.covered();
        if self.askable.load(Relaxed) < covered {
            self.askable.fetch_max(covered, Relaxed);
        }
    }

    /// Decides whether a poll gets a real answer. A caller who spins always does. So does one whose mark
    /// is old, in case the new marks are another thread's.
    #[inline]
    pub(super) fn advise<B: Backend>(&self, progress: &Progress<B>, number: u64) -> Advice {
        if number <= self.askable.load(Relaxed) {
            return Advice::Ask;
        }
        let ([last_number, last_issued], issued) = (&self.put_off, progress.issued());
        let has_ripe_event =
            (number..=issued.saturating_sub(QUERY_AGE)).contains(&progress.covered());
        if has_ripe_event || number + LONGEST_BATCH + LAG <= issued {
            return Advice::Ask;
        }
        let issued_before = last_issued.load(Relaxed);
        // With no new mark since the last poll, the caller is spinning, unless it asks about a later mark
        // than before. Then it is just going once through its queue.
        if issued_before == issued && number <= last_number.load(Relaxed) {
            return Advice::Ask;
        }
        last_number.store(number, Relaxed);
        last_issued.store(issued, Relaxed);
        // In a loop that polls after each mark, that mark has just checked for a capture.
        let is_in_loop = issued_before > 0 && issued_before + 1 == issued;
        if is_in_loop { Advice::NotYet } else { Advice::NotYetUnlessCapturing }
    }

    /// Learns from a caller who has found the `oldest` event pending, at no cost in queries.
    pub(super) fn note_pending<B: Backend>(&self, progress: &Progress<B>, oldest: Option<u64>) {
        let issued = progress.issued();
        // Twice the usual lag, so that one hiccup does not cost a run of records and queries.
        if oldest.is_some_and(|oldest| oldest + 2 * LAG <= issued)
            && let Some(mut state) = try_lock(&self.state)
        {
            state.is_device_behind = true;
            self.next_step.store(0, Relaxed);
        }
    }

    /// Learns from a caller who needs `number` now. If its event also covered the newest work, that
    /// wait would drain the stream.
    pub(super) fn note_wait<B: Backend>(&self, progress: &Progress<B>, number: u64) {
        let issued = progress.issued();
        let window = issued.saturating_sub(number);
        let limit = window - QUERY_AGE.min(window / 2);
        if (1..LONGEST_BATCH).contains(&limit)
            && let Some(mut state) = try_lock(&self.state)
            && limit <= state.window_limit.0
        {
            state.window_limit = (limit, issued + WINDOW_MEMORY);
            if limit < STEP {
                self.next_step.fetch_min(issued + limit, Relaxed);
            }
        }
    }
}

impl State {
    /// Whether to spend a query of our own, to release events and learn whether the device is behind.
    fn is_check_due(&mut self, now: Moment, passed: u64) -> bool {
        if passed != self.last_advance.1 && !self.is_device_behind {
            self.last_advance = (now, passed);
        }
        let (Moment(number, time), Moment(then, then_time)) = (now, self.last_advance.0);
        let patience = if self.is_device_behind { 2 * LAG } else { LONGEST_BATCH + LAG };
        number >= then + patience
            || time - then_time >= BATCH_TIME
            || number >= self.last_check + LONGEST_TRUST
            || (number >= passed + POLL_BACKLOG && !self.is_device_behind)
    }

    /// The batch that suits the caller's pace since the last step.
    fn usual_batch(&mut self, now: Moment) -> u64 {
        let Moment(number, time) = std::mem::replace(&mut self.last_step, now);
        if now.0 >= self.window_limit.1 {
            self.window_limit.0 = LONGEST_BATCH;
        }
        let elapsed = u64::try_from((now.1 - time).as_nanos()).unwrap_or(u64::MAX);
        let numbers = now.0.saturating_sub(number).max(1);
        let within_time = (BATCH_TIME.as_nanos() as u64).saturating_mul(numbers) / elapsed.max(1);
        within_time.clamp(1, self.window_limit.0)
    }
}
