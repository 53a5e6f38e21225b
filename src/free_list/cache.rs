//! One thread's magazines for one list.
//!
//! A magazine takes over a kilobyte and lasts as long as its list. So once a list has several
//! *resident* caches, a new one starts as a *visitor*, which borrows a magazine from the shelves for
//! each call. It becomes resident when its thread has shown that it uses the list in earnest.

use std::cell::RefCell;
use std::mem;
use std::ptr::NonNull;

use super::active::{self, ActiveMagazine};
use super::depot::{Depot, Shelves};
use super::magazine::{Keeper, Token};
use crate::sync::Ordering::Relaxed;
use crate::sync::{
    Arc, AsymmetricBarrier, INSTANT_RESIDENTS, MAGAZINE_CAPACITY, VISITS_BEFORE_RESIDENCE,
    thread_local,
};

thread_local! {
    /// Indexed by list id. A dead list's cache stays until a new list takes its id.
    static CACHES: RefCell<Vec<Option<Cache>>> = const { RefCell::new(Vec::new()) };
}

/// The keeper of up to two magazines. With only one, a thread that worked across a magazine's edge
/// would trade on every call.
///
/// A cache can outlive its list, so it touches the list only in methods that are given a `Depot`.
pub(super) struct Cache {
    list_id: usize,
    shelves: Arc<Shelves>,
    barrier: AsymmetricBarrier,
    loaded: Option<Keeper>,
    spare: Option<Keeper>,
    /// `None` once the cache is resident.
    visits_left: Option<u32>,
}

impl Cache {
    pub(super) fn visitor(depot: &Depot) -> Self {
        Self {
            list_id: depot.id.index(),
            shelves: Arc::clone(&depot.shelves),
            barrier: depot.barrier,
            loaded: None,
            spare: None,
            visits_left: Some(VISITS_BEFORE_RESIDENCE),
        }
    }

    /// Makes the cache resident if the list has few residents, or this visitor has come often enough.
    fn count_visit(&mut self, depot: &Depot) {
        let Some(left) = self.visits_left else { return };
        self.visits_left = left.checked_sub(1).filter(|_| depot.residents() >= INSTANT_RESIDENTS);
        if self.visits_left.is_none() {
            self.shelves.residents.fetch_add(1, Relaxed);
            depot.add_spares();
            // Programs often start their threads after their sandbox. Finding out now, before this
            // cache holds anything, means that none of its items is ever out of reach.
            if self.barrier.is_forbidden() {
                self.shelves.note_fence_lost();
            }
        }
    }

    /// Runs `action` on this thread's cache, making it if need be. A thread whose thread-locals are
    /// gone gets one for the length of the call.
    ///
    /// # Safety
    /// `depot` is alive at the call. It is a pointer because `action` may push an item, after
    /// which another thread can free the list.
    pub(super) unsafe fn with<R>(
        depot: NonNull<Depot>,
        mut action: impl FnMut(&mut Cache) -> R,
    ) -> R {
        let result = CACHES.try_with(|caches| {
            let mut caches = caches.try_borrow_mut().ok()?;
            // SAFETY: the caller's promise. The reference is last used before `action`.
            let depot = unsafe { depot.as_ref() };
            let id = depot.id.index();
            active::clear(id);
            if caches.len() <= id {
                caches.resize_with(id + 1, || None);
            }
            // The cache in this place may be left over from a dead list that had the same id.
            caches[id].take_if(|cache| !Arc::ptr_eq(&cache.shelves, &depot.shelves));
            let cache = caches[id].get_or_insert_with(|| Self::visitor(depot));
            cache.count_visit(depot);
            let result = action(cache);
            if cache.shelves.is_fence_lost() {
                cache.loaded.iter().chain(&cache.spare).for_each(|it| it.borrow().expose());
            }
            if cache.visits_left.is_some() {
                cache.shelve_both();
            }
            if let Some(active) = cache.active() {
                // SAFETY: the cache is this thread's. Only this function and its drop change it,
                // and both clear the shortcut first.
                unsafe { active.install(id) };
            }
            Some(result)
        });
        // SAFETY: the caller's promise, and `action` has not run.
        result
            .ok()
            .flatten()
            .unwrap_or_else(|| action(&mut Self::visitor(unsafe { depot.as_ref() })))
    }

    fn active(&self) -> Option<ActiveMagazine<'_>> {
        let keeper = self.loaded.as_ref()?.borrow();
        Some(ActiveMagazine { shelves: &self.shelves, keeper, barrier: self.barrier })
    }

    /// Takes an item from either magazine, or else from one on the shelves.
    pub(super) fn pop(&mut self, depot: &Depot) -> Option<Token> {
        let pop_loaded = |cache: &Self| cache.active()?.pop();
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
    pub(super) fn make_room(&mut self, depot: &Depot) -> ActiveMagazine<'_> {
        let has_room = |keeper: &Keeper| keeper.magazine().len() < MAGAZINE_CAPACITY;
        if !self.loaded.as_ref().is_some_and(has_room) {
            mem::swap(&mut self.loaded, &mut self.spare);
        }
        while !self.loaded.as_ref().is_some_and(has_room) {
            self.load(depot.take_roomy());
        }
        self.active().expect("a magazine has just been loaded")
    }

    fn load(&mut self, keeper: Keeper) {
        let old = self.loaded.replace(keeper);
        self.shelve(old);
    }

    fn shelve_both(&mut self) {
        for keeper in [self.loaded.take(), self.spare.take()] {
            self.shelve(keeper);
        }
    }

    fn shelve(&self, keeper: Option<Keeper>) {
        if let Some(keeper) = keeper {
            // SAFETY: a cache takes magazines only from its own list's depot.
            unsafe { self.shelves.put(keeper) };
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        active::clear(self.list_id);
        self.shelve_both();
        if self.visits_left.is_none() {
            self.shelves.residents.fetch_sub(1, Relaxed);
        }
    }
}
