//! A thread-local shortcut to the loaded magazine of each of the thread's caches. The warm paths
//! need nothing else.
//!
//! The one used last is found by comparison rather than by index. The CPU predicts that branch and
//! runs ahead, whereas an index read through the item would make each release wait for that load.

use std::cell::Cell;
use std::mem;
use std::ptr;

use super::depot::Shelves;
use super::magazine::{KeeperRef, Token};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AsymmetricBarrier, thread_local};

/// List ids are small and reused, so two lists share a shortcut only if more than this many were
/// alive at once. They then take the slow path when used in turn.
const SHORTCUTS: usize = 32;

/// The lifetimes are not really `'static`: a cache clears its shortcut before it changes or is
/// dropped. So a copy is used at once, and never leaves this file.
struct Shortcuts {
    recent: Cell<Option<ActiveMagazine<'static>>>,
    by_list: [Cell<Option<ActiveMagazine<'static>>>; SHORTCUTS],
}

thread_local! {
    /// It has no destructor and no borrow flag, so reading it takes no check.
    static ACTIVE: Shortcuts = const {
        Shortcuts { recent: Cell::new(None), by_list: [const { Cell::new(None) }; SHORTCUTS] }
    };
}

/// A cache's loaded magazine, with all else that a push or a pop needs.
#[derive(Clone, Copy)]
pub(super) struct ActiveMagazine<'a> {
    /// Also tells lists apart: the address cannot be reused while the cache holds it.
    pub(super) shelves: &'a Shelves,
    pub(super) keeper: KeeperRef<'a>,
    pub(super) barrier: AsymmetricBarrier,
}

pub(super) enum Push {
    Stored,
    NoRoom,
    /// Stored, but the list is closed and its closer may have missed the item.
    StoredAfterClose,
}

impl ActiveMagazine<'_> {
    /// Once this stores the item, the list may be freed at any moment. The cache still keeps the
    /// magazine and the shelves alive.
    #[inline(always)]
    pub(super) fn push(self, token: Token) -> Push {
        if !self.keeper.push(token) {
            return Push::NoRoom;
        }
        // With the heavy fence in `Depot::expose`: we see the close, or the closer sees the item.
        self.barrier.light();
        if self.shelves.closed.load(Relaxed) { Push::StoredAfterClose } else { Push::Stored }
    }

    pub(super) fn pop(self) -> Option<Token> {
        self.keeper.pop(self.barrier)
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

/// The warm acquire. Gives `None` if there is no shortcut, or its magazine is empty or flagged.
#[inline(always)]
pub(super) fn pop_private(
    shelves: *const Shelves,
    list_id: impl FnOnce() -> usize,
) -> Option<Token> {
    let active = select(shelves, list_id)?;
    active.keeper.pop_private(active.barrier)
}

/// The warm release. Gives `None` if the list with these shelves is not the one used last.
#[inline(always)]
pub(super) fn push_to_recent(shelves: *const Shelves, token: Token) -> Option<Push> {
    recent(shelves).map(|active| active.push(token))
}

/// Takes an item from the magazine used last, whatever its flags. The list may be gone.
pub(super) fn pop_from_recent(shelves: *const Shelves) -> Option<Token> {
    recent(shelves)?.pop()
}

/// Makes the list the one used last, and pushes to it. Gives `None` if it has no shortcut.
#[inline(always)]
pub(super) fn switch_and_push(
    shelves: *const Shelves,
    list_id: usize,
    token: Token,
) -> Option<Push> {
    select(shelves, || list_id).map(|active| active.push(token))
}

#[inline(always)]
fn recent(shelves: *const Shelves) -> Option<ActiveMagazine<'static>> {
    ACTIVE.try_with(|all| all.recent.get()).ok()?.filter(|active| ptr::eq(active.shelves, shelves))
}

/// The list's shortcut, which becomes the recent one. The id is read only if it was not that.
#[inline(always)]
fn select(
    wanted: *const Shelves,
    list_id: impl FnOnce() -> usize,
) -> Option<ActiveMagazine<'static>> {
    recent(wanted).or_else(|| {
        let found = ACTIVE.try_with(|all| all.by_list[list_id() % SHORTCUTS].get());
        // Field by field, because copying the whole would copy its padding too.
        let ActiveMagazine { shelves, keeper, barrier } =
            found.ok()?.filter(|active| ptr::eq(active.shelves, wanted))?;
        let _ = ACTIVE
            .try_with(|all| all.recent.set(Some(ActiveMagazine { shelves, keeper, barrier })));
        Some(ActiveMagazine { shelves, keeper, barrier })
    })
}

fn set(list_id: usize, active: Option<ActiveMagazine<'static>>) {
    let _ = ACTIVE.try_with(|all| {
        all.recent.set(active);
        all.by_list[list_id % SHORTCUTS].set(active);
    });
}
