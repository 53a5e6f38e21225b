//! Acquiring from the thread's own magazine without keeping the list alive.
//!
//! An item in a magazine has its own share of `ref_count`, so whoever pops one has a whole lease.

use std::ptr::NonNull;

use super::active;
use super::depot::Shelves;
use super::{FreeList, Lease, Source};

/// Names a list that may be gone.
#[derive(Clone, Copy)]
pub(crate) struct WeakList {
    /// Compared, never dereferenced.
    shelves: NonNull<Shelves>,
    list_id: usize,
}

impl WeakList {
    pub(crate) fn of<S: Source>(list: &FreeList<S>) -> Self {
        Self { shelves: list.depot.shelves_address(), list_id: list.depot.id.index() }
    }

    /// Gives `None` unless the thread's loaded magazine has an item.
    ///
    /// # Safety
    /// This names a `FreeList<S>`, and the thread has used no list made after that one was freed.
    #[inline(always)]
    pub(crate) unsafe fn try_acquire<S: Source>(self) -> Option<Lease<S>> {
        let switch = || active::switch_and_pop(self.shelves, self.list_id);
        match active::pop_from_recent(self.shelves).or_else(switch) {
            // SAFETY: the token came out of that list, with its reference.
            Some(token) => Some(unsafe { Lease::from_token(token) }),
            // SAFETY: passed on from the caller.
            None => unsafe { self.take_flagged() },
        }
    }

    /// A private pop that backs off can hide its item from the list's closer. Taking the item now
    /// means that it is released again, and that release sees the close.
    ///
    /// # Safety
    /// As for `try_acquire`.
    #[cold]
    #[inline(never)]
    unsafe fn take_flagged<S: Source>(self) -> Option<Lease<S>> {
        // SAFETY: as in `try_acquire`.
        let lease = unsafe { Lease::<S>::from_token(active::pop(self.shelves, self.list_id)?) };
        // The caller's full acquire will serve the waiters first.
        lease.list().waiters.is_empty().then_some(lease)
    }
}
