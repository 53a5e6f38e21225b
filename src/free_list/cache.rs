//! One thread's magazines for one list.

use std::cell::RefCell;
use std::mem;
use std::ptr::NonNull;

use super::depot::{Depot, Shelves};
use super::hand::Hand;
use super::magazine::{Magazine, Token};
use crate::sync::Ordering::Relaxed;
use crate::sync::{Arc, AsymmetricBarrier, MAGAZINE_CAPACITY, thread_local};

thread_local! {
    /// Indexed by seat. A dead list's cache stays until a new list takes its seat.
    static CACHES: RefCell<Vec<Option<Cache>>> = const { RefCell::new(Vec::new()) };
}

/// The keeper of up to two magazines. With only one, a thread that worked across a magazine's edge
/// would trade on every call.
///
/// It owns all the memory that it touches without being handed a `Depot`.
pub(super) struct Cache {
    seat: usize,
    shelves: Arc<Shelves>,
    barrier: AsymmetricBarrier,
    loaded: Option<Arc<Magazine>>,
    spare: Option<Arc<Magazine>>,
}

impl Cache {
    pub(super) fn new(depot: &Depot) -> Self {
        depot.shelves.caches.fetch_add(1, Relaxed);
        depot.add_spares();
        Self {
            seat: depot.seat.index(),
            shelves: Arc::clone(&depot.shelves),
            barrier: depot.barrier,
            loaded: None,
            spare: None,
        }
    }

    /// Runs `action` on this thread's cache, making it if need be. A thread whose thread-locals are
    /// gone gets one for the length of the call.
    ///
    /// # Safety
    /// `depot` is alive at the call. `action` may end that, which is why it is no reference.
    pub(super) unsafe fn with<R>(
        depot: NonNull<Depot>,
        mut action: impl FnMut(&mut Cache) -> R,
    ) -> R {
        let result = CACHES.try_with(|caches| {
            let mut caches = caches.try_borrow_mut().ok()?;
            // SAFETY: the caller's promise. The reference is last used before `action`.
            let depot = unsafe { depot.as_ref() };
            let seat = depot.seat.index();
            Hand::set(seat, None);
            if caches.len() <= seat {
                caches.resize_with(seat + 1, || None);
            }
            caches[seat].take_if(|cache| !Arc::ptr_eq(&cache.shelves, &depot.shelves));
            let cache = caches[seat].get_or_insert_with(|| Self::new(depot));
            let result = action(cache);
            Hand::set(seat, cache.hand());
            Some(result)
        });
        // SAFETY: the caller's promise, and `action` has not run.
        result.ok().flatten().unwrap_or_else(|| action(&mut Self::new(unsafe { depot.as_ref() })))
    }

    fn hand(&self) -> Option<Hand> {
        let magazine = NonNull::from(&**self.loaded.as_ref()?);
        Some(Hand { shelves: NonNull::from(&*self.shelves), magazine, barrier: self.barrier })
    }

    /// Takes an item from either magazine, or else from one on the shelves.
    pub(super) fn pop(&mut self, depot: &Depot) -> Option<Token> {
        // SAFETY: the hand is used at once.
        let pop_loaded = |cache: &Self| unsafe { cache.hand()?.pop() };
        pop_loaded(self).or_else(|| {
            mem::swap(&mut self.loaded, &mut self.spare);
            loop {
                if let Some(token) = pop_loaded(self) {
                    return Some(token);
                }
                self.load(depot.take_stocked()?);
            }
        })
    }

    /// Loads a magazine that has room.
    pub(super) fn make_room(&mut self, depot: &Depot) -> Hand {
        let has_room = |magazine: &Option<Arc<Magazine>>| {
            magazine.as_ref().is_some_and(|magazine| magazine.len() < MAGAZINE_CAPACITY)
        };
        if !has_room(&self.loaded) {
            mem::swap(&mut self.loaded, &mut self.spare);
        }
        loop {
            match self.hand().filter(|_| has_room(&self.loaded)) {
                Some(hand) => return hand,
                None => self.load(depot.take_roomy()),
            }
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
        Hand::set(self.seat, None);
        for magazine in [self.loaded.take(), self.spare.take()] {
            self.shelve(magazine);
        }
        self.shelves.caches.fetch_sub(1, Relaxed);
    }
}
