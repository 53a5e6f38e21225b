//! Sole ownership of one item.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::magazine::Token;
use super::release::release;
use super::{FreeList, Node, Source};
use crate::sync::Ordering::Relaxed;

/// The only way to an item that is in no magazine. Its reference keeps the list alive.
pub(crate) struct Lease<S: Source>(NonNull<Node<S>>);

// SAFETY: a lease is a `Box` of an item that is `Send + Sync`, and a reference to a `Sync` list.
// Release works on any thread.
unsafe impl<S: Source> Send for Lease<S> {}
// SAFETY: as for `Send`; `&Lease` gives only shared references to those two.
unsafe impl<S: Source> Sync for Lease<S> {}

impl<S: Source> Lease<S> {
    /// # Safety
    /// `token` is a node of a `FreeList<S>`, and the caller holds its reference and sole use of it.
    #[inline]
    pub(crate) unsafe fn from_token(token: Token) -> Self {
        Self(token.cast())
    }

    #[inline]
    pub(crate) fn into_token(self) -> Token {
        ManuallyDrop::new(self).0.cast()
    }

    #[inline]
    fn address(&self) -> NonNull<FreeList<S>> {
        // SAFETY: the node is alive. A trim frees a block only if it holds all of its items, and
        // teardown waits for the last lease.
        unsafe { (*self.0.as_ptr()).list }
    }

    #[inline]
    pub(crate) fn list(&self) -> &FreeList<S> {
        // SAFETY: our reference keeps the list alive.
        unsafe { self.address().as_ref() }
    }

    #[inline]
    pub(crate) fn source_and_item(&mut self) -> (&S, &mut S::Item) {
        // SAFETY: as in `list` and `deref_mut`. The item is no part of the source.
        unsafe { (&self.address().as_ref().source, &mut (*self.0.as_ptr()).item) }
    }

    /// Gives the item to the source instead of the magazines. It no longer keeps the list alive.
    ///
    /// # Safety
    /// `keep` stores the `Detached` in the source, and it leaves only by `reattach` on the same list.
    /// It is not dereferenced once the list's last reference is gone.
    pub(crate) unsafe fn detach(self, keep: impl FnOnce(&S, Detached<S>)) {
        let address = self.address();
        // SAFETY: another thread may reattach the item at once, but our reference is still counted.
        keep(unsafe { &address.as_ref().source }, Detached(ManuallyDrop::new(self)));
        // SAFETY: this gives up the lease's reference, once.
        if let Some(list) = unsafe { FreeList::drop_reference(address) } {
            S::tear_down(list);
        }
    }
}

impl<S: Source> Deref for Lease<S> {
    type Target = S::Item;

    #[inline]
    fn deref(&self) -> &S::Item {
        // SAFETY: the node is alive, as in `address`, and only this lease reaches its item.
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
        // SAFETY: we give up the lease.
        unsafe { release::<S>(self.0.cast()) };
    }
}

/// An item in its source's keeping. Dropping this does nothing; teardown destroys the item.
pub(crate) struct Detached<S: Source>(ManuallyDrop<Lease<S>>);

impl<S: Source> Deref for Detached<S> {
    type Target = S::Item;

    fn deref(&self) -> &S::Item {
        &self.0
    }
}

impl<S: Source> DerefMut for Detached<S> {
    fn deref_mut(&mut self) -> &mut S::Item {
        &mut self.0
    }
}

impl<S: Source> FreeList<S> {
    /// # Safety
    /// The item is this list's, and the caller holds another reference to it.
    pub(crate) unsafe fn reattach(&self, detached: Detached<S>) -> Lease<S> {
        self.ref_count.fetch_add(1, Relaxed);
        ManuallyDrop::into_inner(detached.0)
    }
}
