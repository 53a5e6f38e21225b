//! One thread's magazines for one list.

use std::cell::RefCell;
use std::mem;
use std::ptr::NonNull;

use super::depot::{Depot, Shelves};
use super::magazine::{Magazine, Token};
use crate::sync::Ordering::Relaxed;
use crate::sync::{Arc, Fences, MAGAZINE_CAPACITY, thread_local};

thread_local! {
    /// Indexed by seat. A dead list's cache stays until a new list takes its seat.
    static CACHES: RefCell<Vec<Option<Cache>>> = const { RefCell::new(Vec::new()) };
}

/// The keeper of up to two magazines. With only one, a thread that worked across a magazine's edge
/// would trade on every call.
///
/// It owns all the memory that it touches without being handed a `Depot`.
pub(super) struct Cache {
    /// Also tells lists apart: the address cannot be reused while we hold it.
    shelves: Arc<Shelves>,
    fences: Fences,
    loaded: Option<Arc<Magazine>>,
    spare: Option<Arc<Magazine>>,
}

pub(super) enum Push {
    Stored,
    NoRoom,
    /// Stored, but the list is closed and its closer may have missed the item.
    StoredAfterClose,
}

impl Cache {
    pub(super) fn new(depot: &Depot) -> Self {
        depot.shelves.caches.fetch_add(1, Relaxed);
        depot.add_spares();
        Self {
            shelves: Arc::clone(&depot.shelves),
            fences: depot.fences,
            loaded: None,
            spare: None,
        }
    }

    /// Runs `action` on this thread's cache, if it has one for the list.
    ///
    /// # Safety
    /// `depot` is alive at the call. `action` may end that, which is why it is no reference.
    #[inline]
    pub(super) unsafe fn with_existing<R>(
        depot: NonNull<Depot>,
        action: impl FnOnce(&mut Cache) -> R,
    ) -> Option<R> {
        // SAFETY: the caller's promise. The reference is last used before `action`.
        let depot = unsafe { depot.as_ref() };
        let (seat, shelves) = (depot.seat.index(), Arc::as_ptr(&depot.shelves));
        let found = CACHES.try_with(|caches| {
            let mut caches = caches.try_borrow_mut().ok()?;
            let cache = caches.get_mut(seat)?.as_mut()?;
            (Arc::as_ptr(&cache.shelves) == shelves).then(|| action(cache))
        });
        found.ok().flatten()
    }

    /// Runs `action` on this thread's cache, making it if need be. A thread whose thread-locals are
    /// gone gets one for the length of the call.
    ///
    /// # Safety
    /// As for `with_existing`.
    pub(super) unsafe fn with<R>(
        depot: NonNull<Depot>,
        mut action: impl FnMut(&mut Cache) -> R,
    ) -> R {
        // SAFETY: passed on from the caller.
        if let Some(result) = unsafe { Self::with_existing(depot, &mut action) } {
            return result;
        }
        // SAFETY: the caller's promise, and `action` has not run.
        let (seat, mut cache) = unsafe { (depot.as_ref().seat.index(), Self::new(depot.as_ref())) };
        let result = action(&mut cache);
        let _ = CACHES.try_with(|caches| {
            if let Ok(mut caches) = caches.try_borrow_mut() {
                let len = caches.len().max(seat + 1);
                caches.resize_with(len, || None);
                caches[seat] = Some(cache);
            }
        });
        result
    }

    #[inline]
    pub(super) fn pop_private(&mut self) -> Option<Token> {
        // SAFETY: we are the keeper.
        unsafe { self.loaded.as_ref()?.pop_private(self.fences) }
    }

    pub(super) fn pop_loaded(&mut self) -> Option<Token> {
        // SAFETY: we are the keeper.
        unsafe { self.loaded.as_ref()?.pop(self.fences) }
    }

    /// Takes an item from either magazine, or else from one on the shelves.
    pub(super) fn pop(&mut self, depot: &Depot) -> Option<Token> {
        self.pop_loaded().or_else(|| {
            mem::swap(&mut self.loaded, &mut self.spare);
            loop {
                if let Some(token) = self.pop_loaded() {
                    return Some(token);
                }
                self.load(depot.take_stocked()?);
            }
        })
    }

    /// Once this stores the item, the list may be freed at any moment.
    #[inline]
    pub(super) fn push(&mut self, token: Token) -> Push {
        // SAFETY: we are the keeper.
        if !self.loaded.as_ref().is_some_and(|loaded| unsafe { loaded.push(token) }) {
            return Push::NoRoom;
        }
        // With the heavy fence in `Depot::expose`: we see the close, or the closer sees the item.
        self.fences.light();
        if self.shelves.closed.load(Relaxed) { Push::StoredAfterClose } else { Push::Stored }
    }

    /// Makes sure that the next `push` finds room.
    pub(super) fn make_room(&mut self, depot: &Depot) {
        let has_room = |magazine: &Option<Arc<Magazine>>| {
            magazine.as_ref().is_some_and(|magazine| magazine.len() < MAGAZINE_CAPACITY)
        };
        if !has_room(&self.loaded) {
            mem::swap(&mut self.loaded, &mut self.spare);
        }
        if !has_room(&self.loaded) {
            self.load(depot.take_roomy());
        }
    }

    fn load(&mut self, magazine: Arc<Magazine>) {
        let old = self.loaded.replace(magazine);
        self.shelve(old);
    }

    fn shelve(&self, magazine: Option<Arc<Magazine>>) {
        if let Some(magazine) = magazine {
            // SAFETY: it was in one of our fields, so we were its keeper, for this list.
            unsafe { self.shelves.put(magazine) };
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        for magazine in [self.loaded.take(), self.spare.take()] {
            self.shelve(magazine);
        }
        self.shelves.caches.fetch_sub(1, Relaxed);
    }
}
