//! A bounded stack for one keeper, which any other thread can rob.
//!
//! Its keeper is the one thread that may push and pop at `bottom`. Thieves take from `top`. The hard
//! case is a keeper and a thief who go for the same item. A Chase-Lev deque settles that with a full
//! fence in every pop, and a compare-and-swap for the last item. Here thefts are rare and the last
//! item is the usual case, so the thief pays instead. The flags in `top` give three states:
//!
//! - **Private.** The keeper pops with plain loads and stores, and thieves may take nothing.
//! - **Warned.** A thief has set a flag. New pops see it and back off, but one may already be under
//!   way, with its store to `bottom` not yet visible to other cores. So the thief runs a heavy fence,
//!   which makes any such store visible.
//! - **Exposed.** Everyone, the keeper too, takes from `top` by compare-and-swap, so later thefts
//!   need no fence. After many takes the keeper makes the magazine private again.
//!
//! A push is the same in every state, because it touches only a cell that no thief can take yet.

mod keeper;

use std::ptr::{self, NonNull};

pub(super) use keeper::{Keeper, KeeperRef};

use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicPtr, AtomicU32, AtomicU64, MAGAZINE_CAPACITY};

/// An item's address, with its type erased. A magazine never dereferences one.
pub(super) type Token = NonNull<()>;

/// In `top`: the keeper must stop popping, but may not have noticed yet.
const WARNED: u64 = 1 << 63;
/// In `top`, with `WARNED`: `bottom` now shows every pop that missed the warning, so thieves may take.
const EXPOSED: u64 = 1 << 62;
const POSITION: u64 = EXPOSED - 1;
const CAPACITY: u64 = MAGAZINE_CAPACITY as u64;

/// What a thief found.
pub(super) enum Theft {
    Took(Token),
    /// Exposed and empty, with `top` at this position.
    Empty(u64),
    /// Not exposed, so nothing is known.
    Private,
}

// Two cache lines, because x86 fetches them in pairs.
#[repr(C, align(128))]
pub(crate) struct Magazine {
    /// One past the newest item's position. Only the keeper writes it.
    bottom: AtomicU64,
    /// The oldest item's position, and the flags. The position only grows, and flags are only
    /// cleared as it does, so no value ever returns and a stale compare-and-swap always fails.
    top: AtomicU64,
    /// The magazine below this one on a shelf.
    pub(super) below: AtomicU32,
    /// This magazine's place in the table.
    pub(super) index: u32,
    /// A ring: position `p` is at `p % CAPACITY`. Positions `top..bottom` hold items.
    cells: [AtomicPtr<()>; MAGAZINE_CAPACITY],
}

impl Magazine {
    fn new(index: u32) -> Self {
        Self {
            bottom: AtomicU64::new(0),
            top: AtomicU64::new(0),
            below: AtomicU32::new(0),
            index,
            cells: std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
        }
    }

    #[inline]
    fn cell(&self, position: u64) -> &AtomicPtr<()> {
        &self.cells[(position % CAPACITY) as usize]
    }

    /// The number of items: exact at rest, a hint otherwise.
    pub(super) fn len(&self) -> usize {
        let top = self.top.load(Relaxed) & POSITION;
        self.bottom.load(Relaxed).saturating_sub(top).min(CAPACITY) as usize
    }

    /// Takes the oldest item from an exposed magazine. Any thread may call this.
    pub(super) fn steal(&self) -> Theft {
        loop {
            // Acquire, with whoever set `EXPOSED`, so that we see every private pop in `bottom`.
            let top = self.top.load(Acquire);
            if top & EXPOSED == 0 {
                return Theft::Private;
            }
            match self.take_oldest(top, top + 1) {
                Ok(Some(token)) => return Theft::Took(token),
                Ok(None) => return Theft::Empty(top & POSITION),
                Err(Raced) => {}
            }
        }
    }

    /// Reads the oldest cell, and then claims it by moving `top`. The read comes first because the
    /// keeper may refill the cell as soon as `top` has moved.
    fn take_oldest(&self, top: u64, new_top: u64) -> Result<Option<Token>, Raced> {
        // Acquire, with the keeper's stores to `bottom`.
        if top & POSITION >= self.bottom.load(Acquire) {
            return Ok(None);
        }
        debug_assert_eq!(new_top & POSITION, (top & POSITION) + 1, "top only moves forward");
        let token = self.cell(top & POSITION).load(Relaxed);
        // Release, with the loads of `top` in `push` and `steal`.
        match self.top.compare_exchange(top, new_top, Release, Relaxed) {
            Ok(_) => Ok(NonNull::new(token)),
            Err(_) => Err(Raced),
        }
    }

    /// The first half of exposing. Returns what to pass to `expose` after a heavy fence.
    pub(super) fn warn(&self) -> Option<Warning> {
        (self.top.load(Relaxed) & EXPOSED == 0)
            .then(|| Warning(self.top.fetch_or(WARNED, Relaxed) | WARNED))
    }

    /// The second half. It does nothing if `top` has changed since the warning, because the keeper
    /// may have turned the magazine private again, and our fence does not cover its newer pops.
    pub(super) fn expose(&self, Warning(top): Warning) {
        // Release, with the load of `top` in `steal`: passes on what the heavy fence showed us.
        let _ = self.top.compare_exchange(top, top | EXPOSED, Release, Relaxed);
    }
}

/// The value of `top` that a warning left.
pub(super) struct Warning(u64);

struct Raced;
