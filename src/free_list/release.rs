//! The release path.
//!
//! As soon as an item is pushed, a thread that is closing the list can take it, find that no lease
//! is left, and free the list. So these functions pass pointers around, and none holds a reference
//! to the list across a push. Afterwards they touch only the magazine and the shelves, which this
//! thread's cache keeps alive.

use std::ptr::NonNull;

use super::active::{self, Push};
use super::cache::Cache;
use super::depot::{Depot, Shelves};
use super::magazine::Token;
use super::{FreeList, Node, Source};

/// # Safety
/// `token` is a lease on a `FreeList<S>`, given up by this call.
#[inline(always)]
pub(super) unsafe fn release<S: Source>(token: Token) {
    // SAFETY: the lease keeps its list alive until it is stored, and goes to just one place.
    unsafe {
        let shelves = depot_of::<S>(token).as_ref().shelves_address();
        match active::push_to_recent(shelves, token) {
            Some(Push::Stored) => {}
            Some(Push::StoredUnderAlert) => finish_under_alert::<S>(shelves),
            // These two share a call, which keeps this small enough to be inlined into every drop.
            Some(Push::NoRoom) | None => release_after_switch::<S>(token),
        }
    }
}

/// Serves a thread that uses several lists in turn.
///
/// # Safety
/// As for `release`.
#[inline(never)]
unsafe fn release_after_switch<S: Source>(token: Token) {
    // SAFETY: as in `release`.
    unsafe {
        let depot = depot_of::<S>(token).as_ref();
        let (shelves, list_id) = (depot.shelves_address(), depot.id.index());
        match active::switch_and_push(shelves, list_id, token) {
            Some(Push::Stored) => {}
            Some(Push::StoredUnderAlert) => finish_under_alert::<S>(shelves),
            Some(Push::NoRoom) | None => release_slow::<S>(token),
        }
    }
}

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

/// # Safety
/// As for `release`.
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
/// These are the shelves of a `FreeList<S>`, which may already be gone. This thread's cache holds
/// them.
#[cold]
#[inline(never)]
unsafe fn finish_under_alert<S: Source>(shelves: NonNull<Shelves>) {
    // SAFETY: the caller's promise.
    let list_id = unsafe { shelves.as_ref() }.list_id;
    if !active::heed_alert(shelves, list_id) {
        return;
    }
    // SAFETY: the items come from a magazine of that list, which is closed.
    if let Some(list) = unsafe { FreeList::return_all(|| active::pop(shelves, list_id)) } {
        S::tear_down(list);
    }
}

/// Releases `token` into `cache`. Returns the list if that was its last reference.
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
        let active = cache.make_room(unsafe { depot.as_ref() });
        match active.push(token) {
            Push::Stored => return None,
            Push::NoRoom => {}
            Push::StoredUnderAlert if !active.heed_alert() => return None,
            // SAFETY: the items come from a magazine of that list, which is closed.
            Push::StoredUnderAlert => return unsafe { FreeList::return_all(|| active.pop()) },
        }
    }
}
