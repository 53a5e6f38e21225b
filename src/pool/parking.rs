//! Released events that a stream may still refer to.

use super::shared::PoolShared;
use super::slot::ResetOutcome;
use crate::Backend;
use crate::deferred::StreamPosition;
use crate::deferred::{Progress, StreamQueues};
use crate::free_list::{Detached, FreeList, Lease, Reclaim};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicUsize, Mutex, SegQueue};
use crate::sync::{lock, try_lock};

type Parked<B> = Detached<PoolShared<B>>;

pub(super) struct Parking<B: Backend> {
    /// Raised before an event is parked, and lowered only once it is idle or retired.
    parked: AtomicUsize,
    retired: AtomicUsize,
    /// Raised before `parked` is lowered.
    reclaimed: AtomicUsize,
    /// New arrivals, so that a release never waits for a thread that is reclaiming.
    inbox: SegQueue<(StreamPosition, Parked<B>)>,
    /// Each event stands at the first operation that blocks it.
    queues: Mutex<StreamQueues<Parked<B>>>,
}

impl<B: Backend> Parking<B> {
    pub(super) fn new() -> Self {
        Self {
            parked: AtomicUsize::new(0),
            retired: AtomicUsize::new(0),
            reclaimed: AtomicUsize::new(0),
            inbox: SegQueue::new(),
            queues: Mutex::new(StreamQueues::default()),
        }
    }

    pub(super) fn parked(&self) -> usize {
        // Acquire, with the subtraction in `reclaim_locked`: at zero, we see those events idle.
        self.parked.load(Acquire)
    }

    pub(super) fn reclaimed(&self) -> usize {
        // Acquire, with the addition in `reclaim_locked`: we see those events idle.
        self.reclaimed.load(Acquire)
    }

    pub(super) fn retired(&self) -> usize {
        self.retired.load(Relaxed)
    }
}

/// Ends a lease by what resetting it achieved.
pub(super) fn dispose<B: Backend>(lease: Lease<PoolShared<B>>, reset: ResetOutcome) {
    let keep = |shared: &PoolShared<B>, event| match reset {
        ResetOutcome::Blocked(position) => {
            shared.parking.parked.fetch_add(1, Relaxed);
            shared.parking.inbox.push((position, event));
        }
        // A retired event needs no list: its block still owns it.
        _ => _ = shared.parking.retired.fetch_add(1, Relaxed),
    };
    match reset {
        ResetOutcome::Clean => drop(lease),
        // SAFETY: only `reclaim_locked` takes events out, for the same list, and it cannot run
        // during teardown.
        _ => unsafe { lease.detach(keep) },
    }
}

/// Releases every parked event that is ready, unless another thread is doing so.
pub(super) fn try_reclaim<B: Backend>(list: &FreeList<PoolShared<B>>) -> Reclaim {
    let parking = &list.source().parking;
    if parking.parked() == 0 {
        return Reclaim::Nothing;
    }
    try_lock(&parking.queues).map_or(Reclaim::Busy, |mut queues| reclaim_locked(list, &mut queues))
}

/// Releases every parked event that is ready.
pub(super) fn reclaim<B: Backend>(list: &FreeList<PoolShared<B>>) {
    reclaim_locked(list, &mut lock(&list.source().parking.queues));
}

fn reclaim_locked<B: Backend>(
    list: &FreeList<PoolShared<B>>,
    queues: &mut StreamQueues<Parked<B>>,
) -> Reclaim {
    let PoolShared { backend, parking, .. } = list.source();
    // Bounded, so that steady parking cannot hold a reclaimer here.
    for (position, event) in std::iter::from_fn(|| parking.inbox.pop()).take(parking.inbox.len()) {
        queues.push(Some(position), event);
    }
    let mut outcome = Reclaim::Nothing;
    let poll = |position, event: &mut Parked<B>| match event.try_reset(backend) {
        ResetOutcome::Blocked(now) => Progress::waiting(position, Some(now)),
        reset => Progress::Done(reset),
    };
    queues.sweep(poll, |event, reset| {
        if matches!(reset, ResetOutcome::Clean) {
            outcome = Reclaim::Released;
        }
        // SAFETY: it was parked on this list, and our caller reached the list through a claim.
        dispose(unsafe { list.reattach(event) }, reset);
        // Release, with `reclaimed`.
        parking.reclaimed.fetch_add(1, Release);
        // Release, with `parked`.
        parking.parked.fetch_sub(1, Release);
    });
    outcome
}
