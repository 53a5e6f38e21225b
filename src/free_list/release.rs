//! The release path. Once an item is pushed, its list may be freed at any moment.

use std::ptr::NonNull;

use super::cache::Cache;
use super::depot::{Depot, Shelves};
use super::hand::{Hand, Push};
use super::magazine::Token;
use super::{FreeList, Node, Source};

/// # Safety
/// `token` is a lease on a `FreeList<S>`, given up by this call. `hand` is the recent one, and
/// serves that list.
#[inline(always)]
pub(super) unsafe fn release_to<S: Source>(hand: Hand, token: Token) {
    // SAFETY: the recent hand is valid. The lease goes either to the magazine or to `release_slow`.
    unsafe {
        match hand.push(token) {
            Push::Stored => {}
            Push::NoRoom => release_slow::<S>(token),
            Push::StoredAfterClose => release_closed::<S>(hand.shelves.as_ptr()),
        }
    }
}

/// A pointer rather than a reference, because a release may outlive the list.
///
/// # Safety
/// `token` is a lease on a `FreeList<S>`.
#[inline]
unsafe fn depot_of<S: Source>(token: Token) -> NonNull<Depot> {
    // SAFETY: the lease keeps its node and list alive.
    unsafe {
        let list = (*token.cast::<Node<S>>().as_ptr()).list.as_ptr();
        NonNull::new_unchecked(&raw mut (*list).depot)
    }
}

/// Serves a thread that uses several lists in turn.
///
/// # Safety
/// `token` is a lease on a `FreeList<S>`, given up by this call.
#[inline(never)]
pub(super) unsafe fn release_after_switch<S: Source>(token: Token) {
    // SAFETY: the reference ends before the push, and `of` makes the hand the recent one.
    unsafe {
        match Hand::of(depot_of::<S>(token).as_ref()) {
            Some(hand) => release_to::<S>(hand, token),
            None => release_slow::<S>(token),
        }
    }
}

/// # Safety
/// `token` is a lease on a `FreeList<S>`, given up by this call.
#[cold]
#[inline(never)]
unsafe fn release_slow<S: Source>(token: Token) {
    // SAFETY: the caller's promise.
    let depot = unsafe { depot_of::<S>(token) };
    // SAFETY: the lease keeps the depot alive until the push.
    let last = unsafe { Cache::with(depot, |cache| store::<S>(cache, depot, token)) };
    if let Some(list) = last {
        S::tear_down(list);
    }
}

/// # Safety
/// These are the shelves of a closed `FreeList<S>`, which may already be gone.
#[cold]
#[inline(never)]
unsafe fn release_closed<S: Source>(shelves: *const Shelves) {
    // SAFETY: the recent hand is valid, and serves that list.
    let last = Hand::recent(shelves).and_then(|hand| unsafe { FreeList::return_cached(hand) });
    if let Some(list) = last {
        S::tear_down(list);
    }
}

/// Releases `token` into `cache`. Returns the list if that was its last claim.
///
/// # Safety
/// `token` is a lease on the `FreeList<S>` of `depot` and `cache`, given up by this call.
pub(super) unsafe fn store<S: Source>(
    cache: &mut Cache,
    depot: NonNull<Depot>,
    token: Token,
) -> Option<Box<FreeList<S>>> {
    loop {
        // SAFETY: until the push, the lease keeps the depot alive.
        let hand = cache.make_room(unsafe { depot.as_ref() });
        // SAFETY: the cache is not used again while we use its hand.
        match unsafe { hand.push(token) } {
            Push::Stored => return None,
            Push::NoRoom => {}
            // SAFETY: as above, and it serves a `FreeList<S>`.
            Push::StoredAfterClose => return unsafe { FreeList::return_cached(hand) },
        }
    }
}
