//! Released events that a stream may still refer to. They are reset by whoever next runs out.
//!
//! A pass asks about the oldest event of each stream. With many stuck streams that would cost more
//! than new events do, so below the cap a pass has a budget, which only gaining events refills.

use std::ops::ControlFlow;

use super::shared::EventSource;
use super::slot::ResetOutcome;
use crate::deferred::{Polled, StreamPosition, StreamQueues};
use crate::free_list::{Detached, FreeList, Lease, Reclaim, Thoroughness};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicUsize, Mutex, SegQueue, lock, try_lock};

/// While there are no more streams than this, every pass asks about them all.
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
    /// Further streams that may be asked in vain: one for each event reclaimed or created.
    credit: usize,
    /// The size of the pool at the last pass.
    last_total: usize,
    /// The last pass left some streams out.
    is_crowded: bool,
}

impl<S: EventSource> Parking<S> {
    pub(super) fn new() -> Self {
        Self {
            parked: AtomicUsize::new(0),
            retired: AtomicUsize::new(0),
            reclaimed: AtomicUsize::new(0),
            arrivals: SegQueue::new(),
            lot: Mutex::new(Lot {
                queues: StreamQueues::default(),
                credit: 0,
                last_total: 0,
                is_crowded: false,
            }),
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
        // SAFETY: passed on from the caller.
        unsafe { self.pass(list, &mut lot, thoroughness, |lease| _ = first.get_or_insert(lease)) };
        first.map_or(Reclaim::Nothing, Reclaim::Took)
    }

    /// Releases every parked event that is ready.
    ///
    /// # Safety
    /// As for `try_reclaim`.
    pub(super) unsafe fn reclaim_all(&self, list: &FreeList<S>) {
        // SAFETY: passed on from the caller.
        unsafe { self.pass(list, &mut lock(&self.lot), Thoroughness::Complete, drop) };
    }

    /// `receive` keeps each ready event for good, or releases it at once.
    ///
    /// # Safety
    /// As for `try_reclaim`.
    unsafe fn pass(
        &self,
        list: &FreeList<S>,
        lot: &mut Lot<S>,
        thoroughness: Thoroughness,
        mut receive: impl FnMut(Lease<S>),
    ) {
        // Bounded, so that steady parking cannot hold a reclaimer here.
        for (position, event) in
            std::iter::from_fn(|| self.arrivals.pop()).take(self.arrivals.len())
        {
            lot.queues.push(Some(position), event);
        }
        let total = list.total();
        lot.credit += total.saturating_sub(lot.last_total).min(list.block_size());
        lot.last_total = total;
        let free_streams = if lot.is_crowded { 1 } else { FREE_STREAMS };
        let most_streams = match thoroughness {
            Thoroughness::WhileItPays => free_streams + lot.credit,
            Thoroughness::Complete => usize::MAX,
        };
        let (mut gained, mut asked_in_vain) = (0, 0usize);
        let poll =
            |position, event: &mut Detached<S>| match event.try_reset(list.source().backend()) {
                ResetOutcome::Blocked(now) => {
                    asked_in_vain += 1;
                    Polled::waiting(position, Some(now))
                }
                reset => Polled::Done(reset),
            };
        lot.is_crowded = !lot.queues.sweep_likeliest(most_streams, poll, |event, reset| {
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
            ControlFlow::Continue(())
        });
        let spent = asked_in_vain.saturating_sub(free_streams);
        lot.credit = (lot.credit.saturating_sub(spent) + gained).min(total);
    }
}
