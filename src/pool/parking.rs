//! Released events that a stream may still refer to. They are reset by whoever next runs out.
//!
//! The stream that parked an event last is asked first, and in a launch loop that is enough. A full
//! pass asks about the oldest event of each stream, which with many stuck streams would cost more than
//! new events do. So below the cap, a pass that asked in vain more often than it gained an event is not
//! repeated until the pool has grown by the difference.

use super::shared::EventSource;
use super::slot::ResetOutcome;
use crate::deferred::{Polled, StreamPosition, StreamQueues};
use crate::free_list::{Detached, FreeList, Lease, Reclaim, Thoroughness};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicUsize, Mutex, SegQueue, lock, try_lock};

/// A pass may ask this many streams in vain, and owe nothing.
const FREE_STREAMS: usize = 4;

pub(super) struct Parking<S: EventSource> {
    /// Raised before an event is parked, and lowered only once it is leased, idle or retired.
    parked: AtomicUsize,
    retired: AtomicUsize,
    /// Raised before `parked` is lowered. It is only compared, and publishes nothing: a thread that
    /// reads it goes on to `try_reclaim`, which sees the same pass through `parked` or the lock.
    reclaimed: AtomicUsize,
    /// New arrivals, so that a release never waits for a thread that is reclaiming.
    arrivals: SegQueue<(StreamPosition, Detached<S>)>,
    lot: Mutex<Lot<S>>,
}

struct Lot<S: EventSource> {
    /// Each event stands at the first operation that blocks it.
    queues: StreamQueues<Detached<S>>,
    /// The size that the pool must reach before another pass is worth its queries.
    next_pass_at: usize,
}

impl<S: EventSource> Parking<S> {
    pub(super) fn new() -> Self {
        Self {
            parked: AtomicUsize::new(0),
            retired: AtomicUsize::new(0),
            reclaimed: AtomicUsize::new(0),
            arrivals: SegQueue::new(),
            lot: Mutex::new(Lot { queues: StreamQueues::default(), next_pass_at: 0 }),
        }
    }

    pub(super) fn parked(&self) -> usize {
        // Acquire, with the subtraction in `pass`: at zero, we see those events idle.
        self.parked.load(Acquire)
    }

    pub(super) fn reclaimed(&self) -> usize {
        self.reclaimed.load(Relaxed)
    }

    pub(super) fn retired(&self) -> usize {
        self.retired.load(Relaxed)
    }

    /// Keeps an event that is blocked, or retires one that is broken.
    pub(super) fn keep(&self, event: Detached<S>, reset: ResetOutcome) {
        debug_assert!(!matches!(reset, ResetOutcome::Clean), "a clean event becomes idle");
        if let ResetOutcome::Blocked(position) = reset {
            self.parked.fetch_add(1, Relaxed);
            self.arrivals.push((position, event));
        } else {
            // A retired event needs no list: its block still owns it.
            self.retired.fetch_add(1, Relaxed);
        }
    }

    /// Takes one parked event that is ready and releases the others, unless another thread is at it.
    ///
    /// # Safety
    /// `list` is the one that the events were detached from, and the caller keeps it alive.
    pub(super) unsafe fn try_reclaim(
        &self,
        list: &FreeList<S>,
        thoroughness: Thoroughness,
    ) -> Reclaim<S> {
        if self.parked() == 0 {
            return Reclaim::Nothing;
        }
        let Some(mut lot) = try_lock(&self.lot) else { return Reclaim::Busy };
        // The first event goes straight to the caller, so that thieves cannot leave it with none.
        let mut first = None;
        if let Some(stream) = self.take_in(&mut lot) {
            // SAFETY: passed on from the caller.
            unsafe { self.pass(list, &mut lot, Some(stream), |it| _ = first.get_or_insert(it)) };
        }
        let pays =
            matches!(thoroughness, Thoroughness::Complete) || list.total() >= lot.next_pass_at;
        if first.is_none() && pays {
            // SAFETY: passed on from the caller.
            unsafe { self.pass(list, &mut lot, None, |it| _ = first.get_or_insert(it)) };
        }
        first.map_or(Reclaim::Nothing, Reclaim::Took)
    }

    /// Releases every parked event that is ready.
    ///
    /// # Safety
    /// As for `try_reclaim`.
    pub(super) unsafe fn reclaim_all(&self, list: &FreeList<S>) {
        let mut lot = lock(&self.lot);
        self.take_in(&mut lot);
        // SAFETY: passed on from the caller.
        unsafe { self.pass(list, &mut lot, None, drop) };
    }

    /// Queues the new arrivals, and gives where the last of them stands.
    fn take_in(&self, lot: &mut Lot<S>) -> Option<StreamPosition> {
        // Bounded, so that steady parking cannot hold a reclaimer here.
        let arrivals = std::iter::from_fn(|| self.arrivals.pop()).take(self.arrivals.len());
        arrivals.fold(None, |_, (position, event)| lot.queues.push(Some(position), event).position)
    }

    /// Goes over one stream, or all. `receive` keeps each ready event for good, or releases it at once.
    ///
    /// # Safety
    /// As for `try_reclaim`.
    unsafe fn pass(
        &self,
        list: &FreeList<S>,
        lot: &mut Lot<S>,
        stream: Option<StreamPosition>,
        mut receive: impl FnMut(Lease<S>),
    ) {
        let (mut gained, mut asked_in_vain) = (0, 0usize);
        let poll = |key, event: &mut Detached<S>| match event.try_reset(list.source().backend()) {
            ResetOutcome::Blocked(now) => {
                asked_in_vain += 1;
                Polled::waiting(key, Some(now))
            }
            reset => Polled::Done(reset),
        };
        let finish = |event, reset| {
            if matches!(reset, ResetOutcome::Clean) {
                // SAFETY: passed on from the caller.
                receive(unsafe { list.reattach(event) });
                gained += 1;
            } else {
                self.keep(event, reset);
            }
            self.reclaimed.fetch_add(1, Relaxed);
            // Release, with `parked`.
            self.parked.fetch_sub(1, Release);
        };
        if let Some(stream) = stream {
            return lot.queues.sweep_stream(stream, poll, finish);
        }
        lot.queues.sweep(poll, finish);
        let owed = asked_in_vain.saturating_sub(FREE_STREAMS + gained);
        // With nothing owed, the next pass must not wait for a trimmed pool to grow back.
        lot.next_pass_at = if owed > 0 { list.total() + owed } else { 0 };
    }
}
