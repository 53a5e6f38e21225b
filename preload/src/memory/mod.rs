//! Recycling memory.
//!
//! A block is always a whole allocation of the driver's, of exactly the size that was asked for, so every
//! other call treats it as the driver's own. `ordered` serves the stream-ordered allocator, and `plain`
//! serves `cuMemAlloc` and pinned memory. Each keeps its blocks in `books`. This file has the calls that
//! concern them all.

mod books;
mod bound;
mod checkpoints;
mod crowds;
pub mod ledger;
pub mod ordered;
pub mod plain;
pub mod shortage;

use plain::{DEVICE, PINNED};

use crate::context;
use crate::driver::{Address, Handle, Status};

/// `cuMemFree`, which also takes stream-ordered blocks.
pub fn free(address: Address, call: impl Fn() -> Status) -> Status {
    // A pool may have mapped a crowd's page before its last block was counted out, so `ordered` always looks.
    let really_free = || ordered::free_now(address, &call);
    DEVICE.free(address, really_free).unwrap_or_else(really_free)
}

/// `cuMemFreeHost`.
pub fn free_pinned(address: Address, call: impl Fn() -> Status) -> Status {
    PINNED.free(address, &call).unwrap_or_else(call)
}

/// `cuMemFreeAsync`, which also takes plain blocks.
///
/// # Safety
/// `stream` is the argument of `call`.
#[inline]
pub unsafe fn free_async(address: Address, stream: Handle, call: impl Fn() -> Status) -> Status {
    // SAFETY: passed on from the caller.
    let really_free = || unsafe { DEVICE.free_async(address, stream, &call) };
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
