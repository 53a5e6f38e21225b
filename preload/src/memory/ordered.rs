//! Recycling stream-ordered blocks.
//!
//! A block that is freed on the stream that allocated it goes to that stream's shelves, and only that
//! stream gets it again, so stream order alone keeps its owners apart. `ledger` gives blocks back.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::books::{Block, Request, State};
use super::bound;
use super::ledger::{self, HAS_POOL_SLACK, LEDGER};
use crate::context::{self, Context};
use crate::driver::{self, Address, Handle, INVALID_VALUE, Output, SUCCESS, Status};
use crate::order::{self, Stream};
use crate::{capture, report, settings};

/// An allocation is a miss if we have no block for it, and listing blocks that are never reused only costs
/// time. So each stream keeps a score, in which a miss adds one and a hit takes off four. From this score on,
/// only one allocation in `RETRY_EVERY` is looked up and listed.
const TOO_MANY_MISSES: u32 = 256;
const RETRY_EVERY: u32 = 64;
/// A stream that has freed nothing for this many ticks loses its blocks when room is short.
const STALE_TICKS: u64 = 1024;

/// Goes up when a pool's handle, or the lack of one, may come to mean another pool. Relaxed: the program
/// orders such a change against the allocations that it should affect.
static POOL_AGE: AtomicUsize = AtomicUsize::new(0);

/// Relaxed: the program orders an allocation before its free, and before a later one that could have had its memory.
static IS_USED: AtomicBool = AtomicBool::new(false);

/// Whether the program has ever allocated from a pool.
pub(super) fn is_used() -> bool {
    IS_USED.load(Relaxed)
}

#[inline]
fn is_on() -> bool {
    settings::ORDERED_MEMORY.is_on() && driver::can_record_contexts()
}

/// Counts an allocation on this thread's own stream. A thread that serves one request never reuses a block,
/// and nobody else can, so its first few are left to the driver.
fn is_thread_young() -> bool {
    thread_local!(static YOUTH: Cell<u8> = const { Cell::new(8) });
    YOUTH.replace(YOUTH.get().saturating_sub(1)) != 0
}

/// Runs `work` on the stream, unless a capture has a say in its memory.
///
/// # Safety
/// The program has passed this stream to the call in progress.
#[inline(always)]
unsafe fn with_stream<R>(
    handle: Handle,
    context: Option<&Context>,
    work: impl FnOnce(&Stream) -> Option<R>,
) -> Option<R> {
    order::with_stream(handle, context?, |stream| {
        // SAFETY: passed on from the caller.
        if capture::is_any_strict() || unsafe { capture::includes(handle) } {
            None
        } else {
            work(stream)
        }
    })
}

/// `pool` is `None` for the device's current pool.
///
/// # Safety
/// `handle` is the stream of `call`.
#[inline]
pub unsafe fn allocate(
    address: Output<Address>,
    bytes: usize,
    pool: Option<Handle>,
    handle: Handle,
    call: impl FnOnce() -> Status,
) -> Status {
    let is_wanted = is_on() && (1..=settings::largest_block()).contains(&bytes);
    let context = is_wanted.then(context::current).flatten();
    let source = pool.map_or(usize::MAX, |pool| pool.0);
    let request = Request { bytes, source, pool_age: POOL_AGE.load(Relaxed) };
    let is_tried = |misses| misses < TOO_MANY_MISSES || misses % RETRY_EVERY == 0;
    let take = |stream: &Stream| {
        let misses = stream.misses.load(Relaxed);
        (is_tried(misses) && stream.is_in_order()).then_some(())?;
        let address = LEDGER.lock().books.lend(stream.serial(), &request)?;
        stream.misses.store(misses.min(TOO_MANY_MISSES).saturating_sub(4), Relaxed);
        Some(address)
    };
    let list = |stream: &Stream, address| {
        let (misses, device) = (stream.misses.load(Relaxed), context?.device);
        stream.misses.store(misses.wrapping_add(1), Relaxed);
        let block = Block::new(request, device, stream.serial());
        let is_too_soon = handle == Handle::PER_THREAD_STREAM && is_thread_young();
        (is_tried(misses) && !is_too_soon).then(|| LEDGER.lock().books.add(address, block))
    };
    // The driver mostly puts an allocation on a blocking stream behind the legacy stream's work, but not when
    // it fills a hole in the pool, and our blocks leave holes. A free is always put behind that work, so we
    // free one of ours first. An allocation on the legacy stream itself orders nothing.
    let catch_up = |stream: &Stream| {
        let is_behind = handle != Handle::LEGACY_STREAM && !stream.is_in_order();
        // SAFETY: passed on from the caller, and `with_stream` has ruled out a capture.
        is_behind.then(|| unsafe { ledger::free_shelved(stream.serial(), handle, 1) })
    };
    let really_allocate = || {
        if !IS_USED.load(Relaxed) {
            IS_USED.store(true, Relaxed);
        }
        // SAFETY: passed on from the caller.
        unsafe { with_stream(handle, context, catch_up) };
        let status = call();
        if let Some(address) = address.written(status) {
            // SAFETY: passed on from the caller.
            unsafe { with_stream(handle, context, |stream| list(stream, address)) };
        }
        status
    };
    // SAFETY: passed on from the caller.
    let taken = || address.answer(|| unsafe { with_stream(handle, context, take) });
    report::ORDERED_MEMORY.creates.serve(taken, really_allocate)
}

/// # Safety
/// `handle` is the stream of `call`.
#[inline]
pub(super) unsafe fn free(address: Address, handle: Handle, call: impl Fn() -> Status) -> Status {
    let context = context::current();
    // This saves a block that is not ours a second trip to the books.
    let may_be_listed = Cell::new(is_on());
    let keep = |stream: &Stream| {
        (may_be_listed.get() && stream.is_in_order()).then_some(())?;
        let mut ledger = LEDGER.lock();
        let block = ledger.books.get(address);
        may_be_listed.set(block.is_some());
        let Block { request, owner, state, is_unique, .. } = *block?;
        // A checkpoint does not wait for a copy between contexts, so it could not vouch for the block.
        let is_reusable =
            !is_unique && request.pool_age == POOL_AGE.load(Relaxed) && context::is_only_one();
        let has_room = !bound::is_paused() && !bound::is_passed_on_devices();
        (state == State::Lent && owner == stream.serial() && is_reusable && has_room)
            .then_some(())?;
        let now = ledger.tick();
        ledger.books.shelve(address, now).map(|()| SUCCESS)
    };
    let really_free = || {
        if may_be_listed.get() {
            let books = &mut LEDGER.lock().books;
            if books.get(address).is_some_and(|block| block.state != State::Lent) {
                return INVALID_VALUE;
            }
            books.remove(address);
        }
        // A free of null does nothing, so it orders nothing.
        let ordering = |stream: &Stream| (address != 0).then(|| stream.ordered_by(handle, &call));
        // SAFETY: passed on from the caller.
        let status = unsafe { with_stream(handle, context, ordering) }.unwrap_or_else(&call);
        if status == SUCCESS && address != 0 && !HAS_POOL_SLACK.load(Relaxed) {
            HAS_POOL_SLACK.store(true, Relaxed);
        }
        status
    };
    // SAFETY: passed on from the caller.
    let kept = || unsafe { with_stream(handle, context, keep) };
    let status = report::ORDERED_MEMORY.destroys.serve(kept, really_free);
    // Even a real free can pass the bound, by leaving only our blocks in a page.
    if may_be_listed.get() && bound::is_passed_on_devices() {
        // SAFETY: passed on from the caller.
        unsafe { make_room(handle, status == SUCCESS) };
    }
    bound::note_peak();
    status
}

/// Starts this stream's shelves afresh, which also rids us of sizes that it has stopped using. Other
/// streams keep theirs if they are busy and that was enough.
///
/// # Safety
/// The program has passed this stream to the call in progress.
#[cold]
unsafe fn make_room(handle: Handle, has_freed: bool) {
    // After a free of the program's, more frees add nothing to the stream's order.
    if has_freed {
        // SAFETY: passed on from the caller.
        unsafe { free_all_of(handle, true) };
    }
    if bound::held().0 > settings::cache_bytes() / 2 {
        let is_over = bound::is_passed_on_devices();
        let mut ledger = LEDGER.lock();
        let now = ledger.tick();
        ledger.send_off_up_to(if is_over { now } else { now.saturating_sub(STALE_TICKS) });
        drop(ledger);
        ledger::give_back_unasked();
    }
}

/// Frees all our blocks of this stream, on that stream. On the legacy stream a free also makes blocking streams
/// wait, which the program may not have asked for. So there we free only just after its own free, or if that
/// order already holds.
///
/// # Safety
/// The program has passed this stream to the call in progress.
pub(super) unsafe fn free_all_of(handle: Handle, follows_free: bool) {
    let serial = |stream: &Stream| {
        let keeps_order = follows_free || handle != Handle::LEGACY_STREAM || stream.is_in_order();
        keeps_order.then(|| stream.serial())
    };
    // SAFETY: passed on from the caller, and `with_stream` has ruled out a capture.
    unsafe {
        if let Some(stream) = with_stream(handle, context::current(), serial) {
            ledger::free_shelved(stream, handle, usize::MAX);
        }
    }
}

/// A `cuMemFree`. The program vouches for its own use of the block, but knows nothing of an earlier owner's.
pub(super) fn free_now(address: Address, call: impl FnOnce() -> Status) -> Status {
    if !is_used() {
        return call();
    }
    let mut ledger = LEDGER.lock();
    match ledger.books.get(address).copied() {
        Some(block) if block.state != State::Lent => return INVALID_VALUE,
        Some(block) if !ledger.has_finished(block.owner, block.device, block.freed_at) => {
            ledger.books.withdraw(address);
            ledger.send_off_block(address, block);
            drop(ledger);
            ledger::give_back_unasked();
            return SUCCESS;
        }
        _ => ledger.books.remove(address),
    };
    drop(ledger);
    let status = call();
    if bound::is_passed_on_devices() {
        ledger::give_back_all(Duration::ZERO);
    }
    status
}

/// # Safety
/// The program is destroying this stream.
pub unsafe fn end_stream(stream: u64, handle: Handle) {
    // SAFETY: passed on from the caller.
    unsafe {
        if capture::includes(handle) {
            LEDGER.lock().send_off(stream)
        } else {
            ledger::free_shelved(stream, handle, usize::MAX)
        }
    }
}

/// Makes a call after which requests may mean other pools.
pub fn change_pools(call: impl FnOnce() -> Status) -> Status {
    // Before and after, so that an allocation which races with the change matches no later request.
    POOL_AGE.fetch_add(1, Relaxed);
    ledger::give_back_all(Duration::ZERO);
    let status = call();
    POOL_AGE.fetch_add(1, Relaxed);
    status
}

pub(super) fn is_freed(address: Address) -> bool {
    bound::ORDERED.load(Relaxed) != 0 && LEDGER.lock().books.is_freed(address)
}

pub(super) fn make_unique(address: Address) {
    LEDGER.lock().books.make_unique(address);
}

pub(super) fn forget_lent() {
    LEDGER.lock().books.remove_where(|block| block.state == State::Lent);
}
