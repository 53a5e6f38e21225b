//! A thread's loaded magazine for each list. The fast paths need nothing else.
//!
//! The one used last is found by comparison rather than by index. A branch is predicted, whereas an
//! index read through the item would chain each release to the load that acquired it.

use std::cell::Cell;
use std::ptr::NonNull;

use super::depot::{Depot, Shelves};
use super::magazine::{Magazine, Token};
use crate::sync::Ordering::Relaxed;
use crate::sync::{Arc, AsymmetricBarrier, thread_local};

/// Seats are small and reused, so two lists share a way only if more than this many were alive at
/// once. They then take the slow path when used in turn.
const WAYS: usize = 32;

/// Mirrors this thread's caches. Each clears its hand before changing or being dropped.
struct Hands {
    recent: Cell<Option<Hand>>,
    by_seat: [Cell<Option<Hand>>; WAYS],
}

thread_local! {
    /// It has no destructor and no borrow flag, so reading it takes no check.
    static HANDS: Hands = const {
        Hands { recent: Cell::new(None), by_seat: [const { Cell::new(None) }; WAYS] }
    };
}

/// A cache's loaded magazine, borrowed. It is valid on that thread until the cache is next used.
#[derive(Clone, Copy)]
pub(super) struct Hand {
    /// Also tells lists apart: the address cannot be reused while the cache holds it.
    pub(super) shelves: NonNull<Shelves>,
    pub(super) magazine: NonNull<Magazine>,
    pub(super) barrier: AsymmetricBarrier,
}

pub(super) enum Push {
    Stored,
    NoRoom,
    /// Stored, but the list is closed and its closer may have missed the item.
    StoredAfterClose,
}

impl Hand {
    /// The hand that this thread used last, if it serves that list. A hand from here is valid.
    #[inline(always)]
    pub(super) fn recent(shelves: *const Shelves) -> Option<Self> {
        HANDS.try_with(|hands| hands.recent.get()).ok()?.filter(|hand| hand.serves(shelves))
    }

    /// This thread's hand for the list, which becomes the recent one.
    #[inline(always)]
    pub(super) fn of(depot: &Depot) -> Option<Self> {
        let shelves = Arc::as_ptr(&depot.shelves);
        Self::recent(shelves).or_else(|| {
            let seated = HANDS.try_with(|hands| hands.by_seat[depot.seat.index() % WAYS].get());
            // Field by field, because copying the whole would copy its padding too.
            let Self { shelves, magazine, barrier } =
                seated.ok()?.filter(|hand| hand.serves(shelves))?;
            let _ =
                HANDS.try_with(|hands| hands.recent.set(Some(Self { shelves, magazine, barrier })));
            Some(Self { shelves, magazine, barrier })
        })
    }

    pub(super) fn set(seat: usize, hand: Option<Self>) {
        let _ = HANDS.try_with(|hands| {
            hands.recent.set(hand);
            hands.by_seat[seat % WAYS].set(hand);
        });
    }

    #[inline(always)]
    fn serves(&self, shelves: *const Shelves) -> bool {
        self.shelves.as_ptr().cast_const() == shelves
    }

    /// # Safety
    /// The hand is valid, which makes this thread the magazine's keeper.
    #[inline(always)]
    pub(super) unsafe fn pop_private(self) -> Option<Token> {
        // SAFETY: the caller's promise.
        unsafe { self.magazine.as_ref().pop_private(self.barrier) }
    }

    /// # Safety
    /// As for `pop_private`.
    pub(super) unsafe fn pop(self) -> Option<Token> {
        // SAFETY: the caller's promise.
        unsafe { self.magazine.as_ref().pop(self.barrier) }
    }

    /// Once this stores the item, the list may be freed at any moment. The cache still keeps the
    /// magazine and the shelves alive.
    ///
    /// # Safety
    /// As for `pop_private`.
    #[inline(always)]
    pub(super) unsafe fn push(self, token: Token) -> Push {
        // SAFETY: the caller's promise.
        if !unsafe { self.magazine.as_ref().push(token) } {
            return Push::NoRoom;
        }
        // With the heavy fence in `Depot::expose`: we see the close, or the closer sees the item.
        self.barrier.light();
        // SAFETY: the caller's promise.
        let is_closed = unsafe { self.shelves.as_ref() }.closed.load(Relaxed);
        if is_closed { Push::StoredAfterClose } else { Push::Stored }
    }
}
