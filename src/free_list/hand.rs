//! The magazine that a thread used last. The fast paths need nothing else.
//!
//! It is found by comparison rather than by index. A branch is predicted, whereas an index read
//! through the item would chain each release to the load that acquired it.

use std::cell::Cell;
use std::ptr::NonNull;

use super::depot::Shelves;
use super::magazine::{Magazine, Token};
use crate::sync::Ordering::Relaxed;
use crate::sync::{Fences, thread_local};

thread_local! {
    /// Mirrors one of this thread's caches, which clears it before changing or being dropped. It has
    /// no destructor, so reading it takes no check.
    static RECENT: Cell<Option<Hand>> = const { Cell::new(None) };
}

/// A cache's loaded magazine, borrowed. It is valid on that thread until the cache is next used.
#[derive(Clone, Copy)]
pub(super) struct Hand {
    /// Also tells lists apart: the address cannot be reused while the cache holds it.
    pub(super) shelves: NonNull<Shelves>,
    pub(super) magazine: NonNull<Magazine>,
    pub(super) fences: Fences,
}

pub(super) enum Push {
    Stored,
    NoRoom,
    /// Stored, but the list is closed and its closer may have missed the item.
    StoredAfterClose,
}

impl Hand {
    #[inline(always)]
    pub(super) fn recent(shelves: *const Shelves) -> Option<Self> {
        RECENT
            .try_with(Cell::get)
            .ok()?
            .filter(|hand| hand.shelves.as_ptr().cast_const() == shelves)
    }

    #[inline]
    pub(super) fn set_recent(hand: Option<Self>) {
        let _ = RECENT.try_with(|recent| recent.set(hand));
    }

    /// # Safety
    /// The hand is valid, which makes this thread the magazine's keeper.
    #[inline(always)]
    pub(super) unsafe fn pop_private(self) -> Option<Token> {
        // SAFETY: the caller's promise.
        unsafe { self.magazine.as_ref().pop_private(self.fences) }
    }

    /// # Safety
    /// As for `pop_private`.
    pub(super) unsafe fn pop(self) -> Option<Token> {
        // SAFETY: the caller's promise.
        unsafe { self.magazine.as_ref().pop(self.fences) }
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
        self.fences.light();
        // SAFETY: the caller's promise.
        let is_closed = unsafe { self.shelves.as_ref() }.closed.load(Relaxed);
        if is_closed { Push::StoredAfterClose } else { Push::Stored }
    }
}
