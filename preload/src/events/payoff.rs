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
const MOST_WAITS_PER_ROUND: u32 = 2 * ROUND;
/// After this many rounds with no other thread's in between, a thread counts as alone.
const ROUNDS_UNTIL_ALONE: u32 = 32;

/// The thread that last finished a round. Only a hint, so it is relaxed.
static LAST_THREAD: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
struct Tally {
    creates: u32,
    waits: u32,
    rounds_alone: u32,
    pays: bool,
}

thread_local! {
    static TALLY: Cell<Tally> =
        const { Cell::new(Tally { creates: 0, waits: 0, rounds_alone: 0, pays: true }) };
}

#[inline]
pub fn count_wait() {
    TALLY.with(|cell| cell.update(|tally| Tally { waits: tally.waits.saturating_add(1), ..tally }));
}

/// Counts a create, and says whether to recycle.
#[inline]
pub fn count_create() -> bool {
    TALLY.with(|cell| {
        let mut tally = cell.get();
        tally.creates += 1;
        if tally.creates == ROUND {
            let thread = ptr::from_ref(cell).addr();
            let is_alone = LAST_THREAD.swap(thread, Relaxed) == thread;
            let rounds_alone = if is_alone { tally.rounds_alone.saturating_add(1) } else { 0 };
            let pays = rounds_alone < ROUNDS_UNTIL_ALONE || tally.waits <= MOST_WAITS_PER_ROUND;
            tally = Tally { creates: 0, waits: 0, rounds_alone, pays };
        }
        cell.set(tally);
        tally.pays
    })
}
