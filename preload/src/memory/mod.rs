//! Recycling memory.
//!
//! A block is always a whole allocation of the driver's, of exactly the size that was asked for, so every
//! other call treats it as the driver's own. `ordered` serves the stream-ordered allocator, and `plain`
//! serves `cuMemAlloc` and pinned memory. Each keeps its blocks in `books`. This file has the calls that
//! concern them all.

mod books;
mod bound;
mod checkpoints;
pub mod ledger;
pub mod ordered;
pub mod plain;

use std::thread;
use std::time::{Duration, Instant};

use plain::{DEVICE, PINNED};

use crate::driver::{Address, Handle, INVALID_VALUE, OUT_OF_MEMORY, Status};
use crate::{capture, context};

/// `cuMemFree`, which also takes stream-ordered blocks.
pub fn free(address: Address, call: impl FnOnce() -> Status) -> Status {
    if DEVICE.knows(address) {
        DEVICE.free(address, call)
    } else {
        ordered::free_now(address, call)
    }
}

/// `cuMemFreeAsync`, which also takes plain blocks.
///
/// # Safety
/// `stream` is the argument of `call`.
#[inline]
pub unsafe fn free_async(address: Address, stream: Handle, call: impl Fn() -> Status) -> Status {
    let really_free = || if DEVICE.leave_to_driver(address) { call() } else { INVALID_VALUE };
    // SAFETY: passed on from the caller.
    unsafe { ordered::free(address, stream, really_free) }
}

/// The address to ask the driver about in this one's place. A block that the program has freed must look
/// like no allocation at all.
pub fn or_nowhere(address: Address) -> Address {
    const NOWHERE: Address = 256;
    let is_freed =
        ordered::is_freed(address) || DEVICE.is_freed(address) || PINNED.is_freed(address);
    if is_freed { NOWHERE } else { address }
}

/// The program is about to change the block at this address, export it, or learn its id. A later owner
/// could tell, so it will really be freed.
pub fn make_unique(address: Address) {
    ordered::make_unique(address);
    DEVICE.make_unique(address);
    PINNED.make_unique(address);
}

/// Repeats a call that has run out of memory, as ours goes back to the driver.
#[cold]
#[inline(never)]
pub fn retry(call: &dyn Fn() -> Status) -> Status {
    const PATIENCE: Duration = Duration::from_secs(10);
    let mut status = OUT_OF_MEMORY;
    give_back(PATIENCE, || {
        status = call();
        status != OUT_OF_MEMORY
    });
    status
}

/// Gives back all that we hold, until `is_enough`. Some of it must wait for the device, and we never wait
/// blindly, since a kernel may be waiting for this thread.
pub fn give_back(patience: Duration, mut is_enough: impl FnMut() -> bool) {
    let (_pause, start) = (bound::Pause::begin(), Instant::now());
    let moment = ledger::withdraw_all();
    let mut held_before = None;
    loop {
        let is_ordered_back = ledger::give_back_finished(moment);
        // A plain free waits for the whole device. During a capture we cannot ask if that would be long.
        let is_safe = |device| capture::is_any_open() || checkpoints::reach(device, moment, moment);
        let is_plain_back = DEVICE.give_back_if(is_safe) & PINNED.give_back_if(is_safe);
        // The capture may be this thread's own, and then no checkpoint will ever come.
        let is_stuck = capture::is_any_open() && !checkpoints::is_any_pending();
        let patience = if is_stuck { patience / 100 } else { patience };
        let is_over = is_ordered_back && is_plain_back || start.elapsed() >= patience;
        let held = Some(bound::held());
        let is_worth_asking = is_over || held != held_before;
        let has_enough = is_worth_asking && is_enough();
        if has_enough || is_over {
            return;
        }
        held_before = held;
        thread::sleep(Duration::from_micros(100));
    }
}

/// From now on a block might be freed without our seeing, so only those that we hold stay in the books.
pub fn forget_lent() {
    ordered::forget_lent();
    DEVICE.forget_lent();
    PINNED.forget_lent();
}

pub fn forget_context(context: &context::Context) {
    ledger::forget_context(context);
    DEVICE.forget_context(context);
    PINNED.forget_context(context);
}
