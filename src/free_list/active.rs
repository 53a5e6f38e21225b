//! A thread-local shortcut to the loaded magazine of each of the thread's caches. The warm paths
//! need nothing else.
//!
//! A thread could find its magazine by indexing a table with the list's id. But a release has only
//! the item, so it would load the list, the id and the table's entry, each waiting for the last. So
//! the magazine that was used last is kept apart, and a release only compares an address to see that
//! it is the right one. The CPU predicts that branch and runs ahead, which halves the time.

use std::cell::Cell;
use std::mem;
use std::ptr::{self, NonNull};

use super::depot::Shelves;
use super::magazine::{KeeperRef, Token};
use crate::sync::{AsymmetricBarrier, thread_local};

/// List ids are small and reused, so two lists share a shortcut only if more than this many were
/// alive at once. They then take the slow path when used in turn.
const SHORTCUTS: usize = 32;

/// The lifetimes are not really `'static`: a cache clears its shortcut before it changes or is
/// dropped. So a copy is used at once, and never leaves this file.
struct Shortcuts {
    /// The shelves of the list used last, or null. Set only if the barrier is asymmetric, so that
    /// one comparison tells the warm path all that it needs to know.
    recent_shelves: Cell<*const Shelves>,
    /// `None` exactly when `recent_shelves` is null.
    recent_keeper: Cell<Option<KeeperRef<'static>>>,
    by_list: [Cell<Option<ActiveMagazine<'static>>>; SHORTCUTS],
}

thread_local! {
    /// It has no destructor and no borrow flag, so reading it takes no check.
    static ACTIVE: Shortcuts = const {
        Shortcuts { recent_shelves: Cell::new(ptr::null()), recent_keeper: Cell::new(None), by_list: [const { Cell::new(None) }; SHORTCUTS] }
    };
}

/// A cache's loaded magazine, with all else that a push or a pop needs.
#[derive(Clone, Copy)]
pub(super) struct ActiveMagazine<'a> {
    /// Its address also identifies the list, since it cannot be reused while the cache holds it.
    pub(super) shelves: &'a Shelves,
    pub(super) keeper: KeeperRef<'a>,
    pub(super) barrier: AsymmetricBarrier,
}

pub(super) enum Push {
    Stored,
    NoRoom,
    /// Stored, but the list has raised an alert, so the caller must go on to `heed_alert`.
    StoredUnderAlert,
}

impl ActiveMagazine<'_> {
    /// Once this stores the item, the list may be freed at any moment. The cache still keeps the
    /// magazine and the shelves alive.
    #[inline(always)]
    pub(super) fn push(self, token: Token) -> Push {
        if !self.keeper.push(token) {
            return Push::NoRoom;
        }
        // With the heavy fence in `Depot::expose`. If another thread is closing the list, either we
        // see its alert or it sees our item, so the item is never left behind.
        self.barrier.light();
        if self.shelves.has_alert() { Push::StoredUnderAlert } else { Push::Stored }
    }

    /// Finishes a push that saw an alert. Gives `true` if the list is closed. Its closer may then
    /// have missed the item, so the caller must empty the magazine.
    pub(super) fn heed_alert(self) -> bool {
        if self.shelves.is_fence_lost() {
            self.keeper.expose();
            // With the refused heavy fence in `Depot::expose`, in place of the light one in `push`.
            self.barrier.full();
        }
        self.shelves.is_closed()
    }

    pub(super) fn pop(self) -> Option<Token> {
        self.keeper.pop(self.barrier, || !self.shelves.is_fence_lost())
    }

    /// Makes this the thread's shortcut for the list with that id.
    ///
    /// # Safety
    /// The keeper stays on this thread, and it and the shelves stay alive, until `clear(list_id)`.
    pub(super) unsafe fn install(self, list_id: usize) {
        // SAFETY: the caller's promise covers every use that `Shortcuts` allows.
        set(list_id, Some(unsafe { mem::transmute::<Self, ActiveMagazine<'static>>(self) }));
    }
}

pub(super) fn clear(list_id: usize) {
    set(list_id, None);
}

/// The warm acquire. Gives `None` if the list with these shelves is not the one used last, or its
/// magazine is empty or flagged.
#[inline(always)]
pub(super) fn pop_from_recent(shelves: NonNull<Shelves>) -> Option<Token> {
    recent(shelves).and_then(|active| active.keeper.pop_private(active.barrier))
}

/// Makes the list the one used last, and pops from it as `pop_from_recent` does.
#[inline(always)]
pub(super) fn switch_and_pop(shelves: NonNull<Shelves>, list_id: usize) -> Option<Token> {
    switch(shelves, list_id).and_then(|active| active.keeper.pop_private(active.barrier))
}

/// The warm path of a batch. It fills all of `tokens`, or gives `false`.
#[inline(always)]
pub(super) fn pop_private_many(
    shelves: NonNull<Shelves>,
    list_id: usize,
    tokens: &mut [Token],
) -> bool {
    select(shelves, list_id).is_some_and(|it| it.keeper.pop_private_many(it.barrier, tokens))
}

/// The warm release. Gives `None` if the list with these shelves is not the one used last.
#[inline(always)]
pub(super) fn push_to_recent(shelves: NonNull<Shelves>, token: Token) -> Option<Push> {
    recent(shelves).map(|active| active.push(token))
}

/// Calls [`ActiveMagazine::heed_alert`] on the list's loaded magazine. The list may be gone.
pub(super) fn heed_alert(shelves: NonNull<Shelves>, list_id: usize) -> bool {
    select(shelves, list_id).is_some_and(ActiveMagazine::heed_alert)
}

/// Takes an item from the list's loaded magazine, whatever its flags. The list may be gone.
pub(super) fn pop(shelves: NonNull<Shelves>, list_id: usize) -> Option<Token> {
    select(shelves, list_id)?.pop()
}

/// Makes the list the one used last, and pushes to it. Gives `None` if it has no shortcut.
#[inline(always)]
pub(super) fn switch_and_push(
    shelves: NonNull<Shelves>,
    list_id: usize,
    token: Token,
) -> Option<Push> {
    switch(shelves, list_id).map(|active| active.push(token))
}

#[inline(always)]
fn recent(shelves: NonNull<Shelves>) -> Option<ActiveMagazine<'static>> {
    let if_recent = |all: &Shortcuts| {
        // SAFETY: `recent_shelves` is not null, so `make_recent` set both fields from a shortcut
        // that is still installed, and whose barrier is asymmetric.
        (all.recent_shelves.get() == shelves.as_ptr()).then(|| unsafe {
            ActiveMagazine {
                shelves: &*all.recent_shelves.get(),
                keeper: all.recent_keeper.get().unwrap_unchecked(),
                barrier: AsymmetricBarrier::assume_asymmetric(),
            }
        })
    };
    ACTIVE.try_with(if_recent).ok()?
}

/// The list's shortcut, which becomes the recent one.
#[inline(always)]
fn select(shelves: NonNull<Shelves>, list_id: usize) -> Option<ActiveMagazine<'static>> {
    recent(shelves).or_else(|| switch(shelves, list_id))
}

#[inline(always)]
fn switch(shelves: NonNull<Shelves>, list_id: usize) -> Option<ActiveMagazine<'static>> {
    let found = ACTIVE.try_with(|all| all.by_list[list_id % SHORTCUTS].get()).ok()?;
    found.filter(|active| NonNull::from(active.shelves) == shelves).inspect(make_recent)
}

#[inline(always)]
fn make_recent(active: &ActiveMagazine<'static>) {
    if active.barrier.is_asymmetric() {
        let _ = ACTIVE.try_with(|all| {
            all.recent_shelves.set(active.shelves);
            all.recent_keeper.set(Some(active.keeper));
        });
    }
}

fn set(list_id: usize, active: Option<ActiveMagazine<'static>>) {
    let _ = ACTIVE.try_with(|all| {
        all.recent_shelves.set(ptr::null());
        // Nobody would follow this again, but even to overwrite a dangling reference is undefined.
        all.recent_keeper.set(None);
        all.by_list[list_id % SHORTCUTS].set(active);
    });
    active.inspect(make_recent);
}
