//! The end of a list: finding its last user without counting leases while it is open.
//!
//! If each lease held an `Arc` of its list, every acquire and release would write one shared counter.
//! Instead `ref_count` has a reference for each item that is leased or in a magazine, so moving an
//! item between those two changes nothing.
//!
//! Closing takes every item out of the magazines, and gives up its reference. A release that comes
//! later sees that the list is closed, and does the same for its own magazine. What remains of the
//! count is then exactly the number of leases, and whoever brings it to zero tears the list down.
//!
//! The items that were taken out wait on the `returned` stack, because a lease can outlive the close
//! and still need another item, as when an event in flight is recorded again.
//!
//! If the heavy fence is refused, closing can miss the items in another thread's cache. Their
//! references then stay, so the list is leaked rather than freed under that thread.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;

use super::magazine::Token;
use super::resize::Resizing;
use super::{FreeList, Node, Source};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// The reference that keeps a list open. There is one for each list.
pub(crate) struct OpenList<S: Source>(NonNull<FreeList<S>>);

// SAFETY: this is a counted reference to a list that is `Send + Sync`.
unsafe impl<S: Source> Send for OpenList<S> {}
// SAFETY: as for `Send`.
unsafe impl<S: Source> Sync for OpenList<S> {}

impl<S: Source> OpenList<S> {
    /// Both sizes are above zero.
    pub(crate) fn new(source: S, block_size: usize, max_items: usize) -> Self {
        debug_assert!(block_size > 0 && max_items > 0);
        Self(FreeList::allocate(source, block_size, max_items))
    }

    /// Grows, by whole blocks, to at least `items` or to the cap.
    pub(crate) fn prewarm(&self, items: usize) -> Result<(), S::Error> {
        (**self).prewarm(items)
    }

    /// Destroys the blocks whose items are all idle, and returns how many items that was.
    pub(crate) fn trim(&self) -> Result<usize, S::Error> {
        (**self).trim()
    }

    /// Returns the list if no lease is left. Otherwise the last lease tears it down.
    pub(crate) fn close(self) -> Option<Box<FreeList<S>>> {
        // SAFETY: `self` is not used or dropped again.
        unsafe { ManuallyDrop::new(self).leave() }
    }

    /// # Safety
    /// This is the `OpenList`'s last use.
    unsafe fn leave(&mut self) -> Option<Box<FreeList<S>>> {
        if self.source.check_process().is_err() {
            return None;
        }
        let resizing = self.resizing();
        // The heavy fence in `drain` orders this against `ActiveMagazine::push`.
        self.depot.shelves.close();
        for token in self.drain() {
            // SAFETY: `drain` made the item ours. It cannot have the last reference, as we keep one.
            unsafe { FreeList::<S>::return_item(token) };
        }
        drop(resizing);
        // SAFETY: this gives up the `OpenList`'s reference, once.
        unsafe { FreeList::drop_reference(self.0) }
    }
}

impl<S: Source> Deref for OpenList<S> {
    type Target = FreeList<S>;

    #[inline]
    fn deref(&self) -> &FreeList<S> {
        // SAFETY: our reference keeps the list alive.
        unsafe { self.0.as_ref() }
    }
}

impl<S: Source> Drop for OpenList<S> {
    fn drop(&mut self) {
        // SAFETY: nothing follows a drop.
        if let Some(list) = unsafe { self.leave() } {
            S::tear_down(list);
        }
    }
}

impl<S: Source> FreeList<S> {
    /// Returns the list if this was its last reference.
    ///
    /// # Safety
    /// The caller holds a reference, and does not use it again.
    pub(super) unsafe fn drop_reference(address: NonNull<Self>) -> Option<Box<Self>> {
        // SAFETY: the reference keeps the list alive up to the subtraction.
        let ref_count = unsafe { &*(*address.as_ptr()).ref_count };
        // AcqRel, with itself, as in `Arc`: all use of the list happens before its teardown.
        let before = ref_count.fetch_sub(1, AcqRel);
        debug_assert!(before > 0, "a reference was given up twice");
        // SAFETY: `address` is the list's box, and nobody else has a reference to it.
        (before == 1).then(|| unsafe { Box::from_raw(address.as_ptr()) })
    }

    /// Empties the magazine that a release has just pushed to on a closed list.
    ///
    /// # Safety
    /// `pop` takes items from a magazine of a closed `FreeList<S>`, which may already be gone.
    pub(super) unsafe fn return_all(pop: impl FnMut() -> Option<Token>) -> Option<Box<Self>> {
        // SAFETY: an item that we can still pop has its reference, so its list is alive.
        std::iter::from_fn(pop).find_map(|token| unsafe { Self::return_item(token) })
    }

    /// # Safety
    /// `token` is a lease on a closed `FreeList<S>`, given up by this call.
    unsafe fn return_item(token: Token) -> Option<Box<Self>> {
        let node = token.cast::<Node<S>>().as_ptr();
        // SAFETY: the lease's reference keeps both alive until `drop_reference`.
        let (address, next) = unsafe { ((*node).list, &(*node).next) };
        // SAFETY: as above.
        let returned = unsafe { &address.as_ref().returned };
        let mut head = returned.load(Relaxed);
        loop {
            next.store(head, Relaxed);
            // Release, with the load in `take_returned`: hands over the item and its link.
            match returned.compare_exchange(head, node, Release, Relaxed) {
                // SAFETY: this gives up the lease's reference, once.
                Ok(_) => return unsafe { Self::drop_reference(address) },
                Err(current) => head = current,
            }
        }
    }

    /// Pops the `returned` stack. The lock makes us its only taker, so between our load and our swap
    /// the head cannot be popped and pushed again with another node beneath it.
    pub(super) fn take_returned(&self, _lock: &Resizing<'_, S>) -> Option<Token> {
        loop {
            // Acquire, with the swap in `return_item`.
            let head = NonNull::new(self.returned.load(Acquire))?;
            // SAFETY: a closed list frees no node before teardown, and our caller has a reference.
            let next = unsafe { (*head.as_ptr()).next.load(Relaxed) };
            if self.returned.compare_exchange(head.as_ptr(), next, Relaxed, Relaxed).is_ok() {
                self.ref_count.fetch_add(1, Relaxed);
                return Some(head.cast());
            }
        }
    }
}
