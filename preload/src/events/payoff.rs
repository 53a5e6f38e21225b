//! Whether recycling pays on this thread.
//!
//! Threads fight over the driver's creates, so among several it always does. A lone thread saves
//! 200 ns for each event, but loses 115 ns whenever it waits on one that it has not recorded, since the
//! driver looks into the last owner's record. cudarc does that before most launches. So a lone thread
//! that waits much more often than it creates gets the driver's own events.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The creates between two decisions.
const ROUND: u32 = 256;
const MOST_WAITS_PER_CREATE: u64 = 2;
/// After this many rounds with no other thread's in between, a thread counts as alone.
const ROUNDS_UNTIL_ALONE: u32 = 32;

/// The thread that last finished a round. Only a hint, so it is relaxed.
static LAST_THREAD: AtomicUsize = AtomicUsize::new(0);

struct Tally {
    creates: Cell<u32>,
    waits: Cell<u64>,
    rounds_alone: Cell<u32>,
    pays: Cell<bool>,
}

thread_local! {
    static TALLY: Tally = const {
        Tally { creates: Cell::new(0), waits: Cell::new(0), rounds_alone: Cell::new(0), pays: Cell::new(true) }
    };
}

#[inline]
pub fn count_wait() {
    TALLY.with(|tally| tally.waits.update(|waits| waits + 1));
}

/// Counts a create, and says whether to recycle.
#[inline]
pub fn count_create() -> bool {
    TALLY.with(|tally| {
        tally.creates.update(|creates| creates + 1);
        if tally.creates.get() == ROUND {
            tally.end_round();
        }
        tally.pays.get()
    })
}

impl Tally {
    #[cold]
    fn end_round(&self) {
        let thread = ptr::from_ref(self).addr();
        let is_alone = LAST_THREAD.swap(thread, Relaxed) == thread;
        self.rounds_alone.update(|rounds| if is_alone { rounds.saturating_add(1) } else { 0 });
        let mostly_waits =
            self.waits.take() > MOST_WAITS_PER_CREATE * u64::from(self.creates.take());
        self.pays.set(!mostly_waits || self.rounds_alone.get() < ROUNDS_UNTIL_ALONE);
    }
}
