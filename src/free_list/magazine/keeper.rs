//! The end of a magazine that only one thread may use.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::NonNull;

use super::{CAPACITY, EXPOSED, Magazine, POSITION, Token, WARNED};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Arc, AsymmetricBarrier, EXPOSED_TAKES};

/// The right to push to and pop from a magazine. Each magazine has at most one: it cannot be cloned,
/// and it is not `Sync`.
pub(crate) struct Keeper {
    magazine: Arc<Magazine>,
    _not_sync: PhantomData<Cell<()>>,
}

impl Keeper {
    /// Makes an empty magazine.
    pub(crate) fn new(index: u32) -> Self {
        Self { magazine: Arc::new(Magazine::new(index)), _not_sync: PhantomData }
    }

    /// # Safety
    /// The magazine has no keeper, and all that its last one did happens before this call.
    pub(crate) unsafe fn take_over(magazine: Arc<Magazine>) -> Self {
        Self { magazine, _not_sync: PhantomData }
    }

    /// The side that any thread may use.
    pub(crate) fn magazine(&self) -> &Arc<Magazine> {
        &self.magazine
    }

    pub(crate) fn borrow(&self) -> KeeperRef<'_> {
        KeeperRef { magazine: &self.magazine, _not_send: PhantomData }
    }
}

/// A `&Keeper` that points straight at the magazine, which saves the warm path a load.
#[derive(Clone, Copy)]
pub(crate) struct KeeperRef<'a> {
    magazine: &'a Magazine,
    _not_send: PhantomData<&'a Keeper>,
}

impl KeeperRef<'_> {
    /// Adds an item, unless the magazine is full.
    #[inline]
    pub(crate) fn push(self, token: Token) -> bool {
        let magazine = self.magazine;
        let bottom = magazine.bottom.load(Relaxed);
        // Acquire, with the swap in `take_oldest`: a thief has read a cell before we overwrite it.
        let top = magazine.top.load(Acquire);
        // The flags are in the high bits of `top`, so the cast to 32 bits drops them.
        let len = u64::from(bottom.wrapping_sub(top) as u32);
        debug_assert!(len <= CAPACITY, "a ring holds 0 to CAPACITY items");
        if len >= CAPACITY {
            return false;
        }
        magazine.cell(bottom).store(token.as_ptr(), Relaxed);
        // Release, with `take_oldest`'s load of `bottom`: publishes the cell and what it points to.
        magazine.bottom.store(bottom + 1, Release);
        true
    }

    /// Takes the newest item. Gives `None` if the magazine is empty or flagged.
    #[inline]
    pub(crate) fn pop_private(self, barrier: AsymmetricBarrier) -> Option<Token> {
        let mut token = [Token::dangling()];
        self.pop_private_many(barrier, &mut token).then_some(token[0])
    }

    /// Fills `tokens` with the newest items, in one step. Gives `false` if the magazine has too few
    /// or is flagged.
    ///
    /// It claims the items first, by lowering `bottom`, and only then checks for a thief's warning.
    /// In the other order, a thief could warn, fence and take an item between the check and the claim.
    #[inline(always)]
    pub(crate) fn pop_private_many(self, barrier: AsymmetricBarrier, tokens: &mut [Token]) -> bool {
        let (magazine, count) = (self.magazine, tokens.len() as u64);
        let Some(others) = count.checked_sub(1) else { return true };
        let bottom = magazine.bottom.load(Relaxed);
        // A flag makes `top` larger than any position, so one comparison finds either a flag or
        // too few items.
        let must_back_off = || magazine.top.load(Relaxed) + others >= bottom;
        if must_back_off() {
            return false;
        }
        // Release, as in `push`: a thief may learn of the older items from this store.
        magazine.bottom.store(bottom - count, Release);
        // With the heavy fence in `Depot::expose`. Either the check below sees the thief's warning,
        // or the thief sees the lower `bottom` and leaves these items alone.
        barrier.light();
        if must_back_off() {
            // A thief is coming, so give up the claim. Release, as in `push`.
            magazine.bottom.store(bottom, Release);
            return false;
        }
        for (token, depth) in tokens.iter_mut().zip(1..) {
            let cell = magazine.cell(bottom - depth).load(Relaxed);
            debug_assert!(!cell.is_null(), "every cell in top..bottom holds a token");
            // SAFETY: the position was in `top..bottom`, so `push` stored a token there.
            *token = unsafe { NonNull::new_unchecked(cell) };
        }
        true
    }

    /// Takes an item, whatever the flags. Gives `None` only if the magazine is empty.
    ///
    /// From a flagged magazine the keeper takes as a thief does, and the same swap sets the flags.
    /// Now and then it clears them, if `may_turn_private` agrees, so that one theft does not slow
    /// this thread for ever.
    pub(crate) fn pop(
        self,
        barrier: AsymmetricBarrier,
        may_turn_private: impl Fn() -> bool,
    ) -> Option<Token> {
        if let Some(token) = self.pop_private(barrier) {
            return Some(token);
        }
        loop {
            let top = self.magazine.top.load(Relaxed);
            let next = (top & POSITION) + 1;
            let turns_private = next.is_multiple_of(EXPOSED_TAKES) && may_turn_private();
            let flags = if turns_private { 0 } else { WARNED | EXPOSED };
            if let Ok(taken) = self.magazine.take_oldest(top, next | flags) {
                return taken;
            }
        }
    }

    /// Opens the magazine to thieves. The keeper needs no fence for this, because it knows that it
    /// is not in the middle of a pop, and its next pop will see its own flags.
    pub(crate) fn expose(self) {
        if self.magazine.top.load(Relaxed) & EXPOSED == 0 {
            // Release, with the load of `top` in `steal`: a thief sees our earlier pops.
            self.magazine.top.fetch_or(WARNED | EXPOSED, Release);
        }
    }
}
