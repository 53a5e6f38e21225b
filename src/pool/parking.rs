//! Released events that a stream may still refer to.

use super::slot::Scrub;
use super::source::Events;
use crate::Backend;
use crate::free_list::{Aside, FreeList, Lease, Reclaim};
use crate::lanes::Lanes;
use crate::place::Place;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicUsize, Mutex, SegQueue};
use crate::unpoisoned::{lock, try_lock};

type Parked<B> = Aside<Events<B>>;

pub(super) struct Parking<B: Backend> {
    /// Raised before an event is parked, and lowered only once it is idle or retired.
    parked: AtomicUsize,
    retired: AtomicUsize,
    /// Raised before `parked` is lowered.
    reclaimed: AtomicUsize,
    /// New arrivals, so that a release never waits for a thread that is reclaiming.
    inbox: SegQueue<(Place, Parked<B>)>,
    /// Each event stands at the first operation that blocks it.
    lanes: Mutex<Lanes<Parked<B>>>,
}

impl<B: Backend> Parking<B> {
    pub(super) fn new() -> Self {
        Self {
            parked: AtomicUsize::new(0),
            retired: AtomicUsize::new(0),
            reclaimed: AtomicUsize::new(0),
            inbox: SegQueue::new(),
            lanes: Mutex::new(Lanes::default()),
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

/// Ends a lease by what scrubbing it achieved.
pub(super) fn dispose<B: Backend>(lease: Lease<Events<B>>, scrub: Scrub) {
    let keep = |events: &Events<B>, event| match scrub {
        Scrub::Blocked(place) => {
            events.parking.parked.fetch_add(1, Relaxed);
            events.parking.inbox.push((place, event));
        }
        // A retired event needs no list: its block still owns it.
        _ => _ = events.parking.retired.fetch_add(1, Relaxed),
    };
    match scrub {
        Scrub::Clean => drop(lease),
        // SAFETY: only `reclaim_locked` takes events out, for the same list, and it cannot run
        // during teardown.
        _ => unsafe { lease.set_aside(keep) },
    }
}

/// Releases every parked event that is ready, unless another thread is doing so.
pub(super) fn try_reclaim<B: Backend>(list: &FreeList<Events<B>>) -> Reclaim {
    let parking = &list.source().parking;
    if parking.parked() == 0 {
        return Reclaim::Nothing;
    }
    try_lock(&parking.lanes).map_or(Reclaim::Busy, |mut lanes| reclaim_locked(list, &mut lanes))
}

/// Releases every parked event that is ready.
pub(super) fn reclaim<B: Backend>(list: &FreeList<Events<B>>) {
    reclaim_locked(list, &mut lock(&list.source().parking.lanes));
}

fn reclaim_locked<B: Backend>(list: &FreeList<Events<B>>, lanes: &mut Lanes<Parked<B>>) -> Reclaim {
    let Events { backend, parking, .. } = list.source();
    // Bounded, so that steady parking cannot hold a reclaimer here.
    for (place, event) in std::iter::from_fn(|| parking.inbox.pop()).take(parking.inbox.len()) {
        lanes.push(Some(place), event);
    }
    let mut outcome = Reclaim::Nothing;
    let poll = |place, event: &mut Parked<B>| match event.scrub(backend) {
        Scrub::Blocked(now) if Some(now) == place => None,
        scrub => Some(scrub),
    };
    lanes.advance(poll, |event, scrub| {
        match scrub {
            // Through the inbox, so that a back end that panics later in this pass loses none.
            Scrub::Blocked(place) => return parking.inbox.push((place, event)),
            Scrub::Clean => outcome = Reclaim::Released,
            Scrub::Broken => {}
        }
        // SAFETY: it was parked on this list, and our caller reached the list through a claim.
        dispose(unsafe { list.restore(event) }, scrub);
        // Release, with `reclaimed`.
        parking.reclaimed.fetch_add(1, Release);
        // Release, with `parked`.
        parking.parked.fetch_sub(1, Release);
    });
    outcome
}
