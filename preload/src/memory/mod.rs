//! Recycling stream-ordered allocations.
//!
//! A block that is freed on the stream that allocated it goes to that stream's cache, and only that
//! stream gets it again, so stream order alone keeps its owners apart. Any other block is left to the
//! driver. Each stream has a `MemoryPool` of its own, so that no pool touches another stream unasked.

pub mod budget;
mod emptying;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use budget::Split;
pub use emptying::{retrying, with_caches_locked, with_empty_caches};
use gpu_event_pool::{Allocation, Allocator, MemoryPool};

use crate::backend::Cuda;
use crate::context::{self, Life};
use crate::driver::{self, Address, Handle, SUCCESS, Status, output};
use crate::queue::Queue;
use crate::report::MEMORY_CALLS;
use crate::settings;
use crate::stream::{self, Stream};
use crate::{Table, new_table};

/// Every block that we have lent to the program. It has no loan while it is cached.
static BLOCKS: LazyLock<Table<Address, Option<Loan>>> = LazyLock::new(new_table);

struct Loan {
    block: Allocation<Cuda>,
    split: Split,
}

impl Loan {
    #[inline]
    fn queue(&self) -> &Arc<Queue> {
        self.block.allocator().stream()
    }

    /// Returns the block to its stream's cache, or gives `self` back if there is no room.
    #[inline]
    fn cache(self) -> Result<(), Self> {
        let Self { block, split } = self;
        if let Err(split) = split.cache() {
            emptying::relieve_full_cache();
            return Err(Self { block, split });
        }
        drop(block);
        budget::note_peak();
        Ok(())
    }

    /// Leaves the block to the driver and the program.
    #[cold]
    fn give_up(self) -> Address {
        self.split.give_up();
        self.block.into_raw()
    }
}

/// Whether a device's allocations come from its default pool, which is the only one that we cache.
pub struct DefaultPool {
    device: c_int,
    /// Relaxed: the program orders a change of pool against the allocations that it should affect.
    is_current: AtomicBool,
}

impl DefaultPool {
    pub fn of_current() -> Option<Self> {
        // SAFETY: the output is ours.
        let device = output(|device| unsafe { driver::cuCtxGetDevice(device) }).ok()?;
        let pool = Self { device, is_current: AtomicBool::new(false) };
        pool.refresh();
        Some(pool)
    }

    fn refresh(&self) {
        // SAFETY: the outputs are ours.
        let (current, default) = unsafe {
            (
                output(|pool| driver::cuDeviceGetMemPool(pool, self.device)),
                output(|pool| driver::cuDeviceGetDefaultMemPool(pool, self.device)),
            )
        };
        self.is_current.store(current.is_ok() && current == default, Relaxed);
    }
}

pub fn new_allocator(queue: &Arc<Queue>) -> Option<Allocator<Cuda>> {
    let pool = MemoryPool::builder(&queue.context.events.spinning)
        .max_cached_per_stream(budget::most_cached_per_stream());
    pool.build().ok()?.allocator(Arc::clone(queue)).ok()
}

/// # Safety
/// `address`, `bytes` and `stream` are the arguments of `call`.
#[inline]
pub unsafe fn allocate(
    address: *mut Address,
    bytes: usize,
    stream: Handle,
    call: impl Fn() -> Status,
) -> Status {
    MEMORY_CALLS.count_seen();
    // SAFETY: passed on from the caller, whose output `address` is.
    unsafe {
        if settings::MEMORY.is_on()
            && (1..=budget::largest_request()).contains(&bytes)
            && !address.is_null()
            && emptying::may_cache()
            && let Some(Some(lent)) = stream::with_handle(stream, |stream| lend(bytes, stream))
        {
            address.write(lent);
            return SUCCESS;
        }
        allocated_by_driver(MEMORY_CALLS.count_made(retrying(call)), address)
    }
}

#[inline]
fn lend(bytes: usize, stream: &Stream) -> Option<Address> {
    stream.queue.context.default_pool.is_current.load(Relaxed).then_some(())?;
    let block = stream.allocator.alloc(bytes).ok()?;
    let (address, (split, fits)) = (block.address(), Split::lend(bytes, block.len()));
    let loan = Loan { block, split };
    if !fits {
        loan.cache().unwrap_or_else(discard);
        return None;
    }
    budget::note_peak();
    // An earlier block with this address may have been freed behind our back.
    let stale = match BLOCKS.get_mut(&address) {
        Some(mut known) => known.replace(loan),
        None => add_block(address, loan),
    };
    stale.map(Loan::give_up);
    Some(address)
}

#[cold]
#[inline(never)]
fn add_block(address: Address, loan: Loan) -> Option<Loan> {
    BLOCKS.insert(address, Some(loan)).flatten()
}

/// If the new block has the address of one of ours, that one was freed behind our back.
///
/// # Safety
/// `address` is the output of a call that gave `status`.
pub unsafe fn allocated_by_driver(status: Status, address: *mut Address) -> Status {
    if status == SUCCESS {
        // SAFETY: the driver has just written there.
        unsafe { address.as_ref() }
            .and_then(|address| BLOCKS.remove(address)?.1)
            .map(Loan::give_up);
    }
    status
}

/// Takes back the program's block, if it is one of ours.
#[inline]
fn end_loan(address: Address) -> Option<Loan> {
    let loan = BLOCKS.get_mut(&address)?.take();
    if loan.is_none() {
        // A second free. Once the driver has had the first, it gives its own error for this one.
        with_empty_caches(|| ());
    }
    loan
}

/// # Safety
/// `address` and `stream` are the arguments of `call`.
#[inline]
pub unsafe fn free(address: Address, stream: Handle, call: impl FnOnce() -> Status) -> Status {
    MEMORY_CALLS.count_seen();
    if let Some(loan) = end_loan(address) {
        let queue = loan.queue();
        let is_wanted = emptying::may_cache()
            && queue.is_open()
            && queue.context.default_pool.is_current.load(Relaxed)
            // SAFETY: passed on from the caller.
            && unsafe { stream::id_of(stream) } == Some(queue.id);
        let Err(loan) = (if is_wanted { loan.cache() } else { Err(loan) }) else { return SUCCESS };
        forget_block(loan.give_up());
    }
    MEMORY_CALLS.count_made(call())
}

/// A plain `cuMemFree`.
pub fn free_now(address: Address, call: impl FnOnce() -> Status) -> Status {
    if let Some(loan) = end_loan(address) {
        forget_block(loan.give_up());
    }
    call()
}

/// Frees a block that the program has not had, inside its call on the block's stream.
#[cold]
fn discard(loan: Loan) {
    let (queue, address) = (Arc::clone(loan.queue()), loan.give_up());
    forget_block(address);
    // SAFETY: nobody has the block, and `reach` gives a stream that is behind all work on it.
    let freed = queue.reach(|stream| unsafe { driver::cuMemFreeAsync(address, stream) });
    // The program's own call will report whatever is wrong.
    let _ = MEMORY_CALLS.count_made(freed);
}

/// The block is about to go back to the driver.
pub fn forget_block(address: Address) {
    BLOCKS.remove(&address);
}

/// A call that may change which pool a device's allocations come from.
pub fn change_pool(call: impl FnOnce() -> Status) -> Status {
    with_empty_caches(|| {
        let status = call();
        context::all().iter().for_each(|context| context.default_pool.refresh());
        status
    })
}

pub fn forget_context(life: Life) {
    let is_its =
        |loan: &Option<Loan>| loan.as_ref().is_some_and(|loan| loan.queue().context.life == life);
    let blocks: Vec<_> =
        BLOCKS.iter().filter(|entry| is_its(entry)).map(|entry| *entry.key()).collect();
    for address in blocks {
        BLOCKS
            .remove_if(&address, |_, loan| is_its(loan))
            .and_then(|(_, loan)| loan)
            .map(Loan::give_up);
    }
}
