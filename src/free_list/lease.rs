//! Sole ownership of one item, and the release path.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::cache::Cache;
use super::depot::{Depot, Shelves};
use super::hand::{Hand, Push};
use super::magazine::Token;
use super::{FreeList, Node, Source};
use crate::sync::Arc;
use crate::sync::Ordering::Relaxed;

/// The only way to an item that is in no magazine. Its claim keeps the list alive.
pub(crate) struct Lease<S: Source>(NonNull<Node<S>>);

// SAFETY: a lease is a `Box` of an item that is `Send + Sync`, and a reference to a `Sync` list.
// Release works on any thread.
unsafe impl<S: Source> Send for Lease<S> {}
// SAFETY: as for `Send`; `&Lease` gives only shared references to those two.
unsafe impl<S: Source> Sync for Lease<S> {}

impl<S: Source> Lease<S> {
    /// # Safety
    /// `token` is a node of a `FreeList<S>`, and the caller holds its claim and sole use of it.
    #[inline]
    pub(crate) unsafe fn from_token(token: Token) -> Self {
        Self(token.cast())
    }

    #[inline]
    pub(crate) fn into_token(self) -> Token {
        ManuallyDrop::new(self).0.cast()
    }

    #[inline]
    fn home(&self) -> NonNull<FreeList<S>> {
        // SAFETY: a block is freed only when the caller holds all its items, or at teardown.
        unsafe { (*self.0.as_ptr()).list }
    }

    #[inline]
    pub(crate) fn list(&self) -> &FreeList<S> {
        // SAFETY: our claim keeps the list alive.
        unsafe { self.home().as_ref() }
    }

    #[inline]
    pub(crate) fn source_and_item(&mut self) -> (&S, &mut S::Item) {
        // SAFETY: as in `list` and `deref_mut`. The item is no part of the source.
        unsafe { (&self.home().as_ref().source, &mut (*self.0.as_ptr()).item) }
    }

    /// Gives the item to the source instead of the magazines. It no longer keeps the list alive.
    ///
    /// # Safety
    /// `keep` stores the `Aside` in the source, and it leaves only by `restore` on the same list.
    /// It is not dereferenced once the list's last claim is gone.
    pub(crate) unsafe fn set_aside(self, keep: impl FnOnce(&S, Aside<S>)) {
        let home = self.home();
        // SAFETY: the claim is still ours, although another thread may restore the item at once.
        keep(unsafe { &home.as_ref().source }, Aside(ManuallyDrop::new(self)));
        // SAFETY: this gives up the lease's claim, once.
        if let Some(list) = unsafe { FreeList::drop_claim(home) } {
            S::tear_down(list);
        }
    }
}

impl<S: Source> Deref for Lease<S> {
    type Target = S::Item;

    #[inline]
    fn deref(&self) -> &S::Item {
        // SAFETY: the node is alive, as in `home`, and only this lease reaches its item.
        unsafe { &(*self.0.as_ptr()).item }
    }
}

impl<S: Source> DerefMut for Lease<S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut S::Item {
        // SAFETY: as in `deref`.
        unsafe { &mut (*self.0.as_ptr()).item }
    }
}

impl<S: Source> Drop for Lease<S> {
    #[inline(always)]
    fn drop(&mut self) {
        let token = self.0.cast();
        let Some(hand) = Hand::recent(Arc::as_ptr(&self.list().depot.shelves)) else {
            // SAFETY: we give up the lease.
            return unsafe { release_slow::<S>(token) };
        };
        // SAFETY: the recent hand is valid, and serves our list. We give up the lease once.
        unsafe {
            match hand.push(token) {
                Push::Stored => {}
                Push::NoRoom => release_slow::<S>(token),
                Push::StoredAfterClose => release_closed::<S>(hand.shelves.as_ptr()),
            }
        }
    }
}

/// # Safety
/// `token` is a lease on a `FreeList<S>`, given up by this call.
#[cold]
#[inline(never)]
unsafe fn release_slow<S: Source>(token: Token) {
    // SAFETY: the lease keeps its node and list alive until the push. No reference is made, because
    // the list may be freed before this function returns.
    let depot = unsafe { (*token.cast::<Node<S>>().as_ptr()).list.as_ptr() };
    // SAFETY: as above.
    let depot = unsafe { NonNull::new_unchecked(&raw mut (*depot).depot) };
    // SAFETY: as above.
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

/// An item in its source's keeping. Dropping this does nothing; teardown destroys the item.
pub(crate) struct Aside<S: Source>(ManuallyDrop<Lease<S>>);

impl<S: Source> Deref for Aside<S> {
    type Target = S::Item;

    fn deref(&self) -> &S::Item {
        &self.0
    }
}

impl<S: Source> DerefMut for Aside<S> {
    fn deref_mut(&mut self) -> &mut S::Item {
        &mut self.0
    }
}

impl<S: Source> FreeList<S> {
    /// # Safety
    /// The item is this list's, and the caller holds another claim on it.
    pub(crate) unsafe fn restore(&self, aside: Aside<S>) -> Lease<S> {
        self.claims.fetch_add(1, Relaxed);
        ManuallyDrop::into_inner(aside.0)
    }
}
