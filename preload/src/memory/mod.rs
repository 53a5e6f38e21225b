//! Recycling stream-ordered allocations.
//!
//! A block that is freed on the stream that allocated it goes to that stream's cache, and only that
//! stream gets it again, so stream order alone keeps its owners apart. Any other block is left to the
//! driver. Each stream has a `MemoryPool` of its own, so that no pool touches another stream unasked.

mod budget;
mod emptying;
mod fence;
mod idle_stream;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use budget::LentBytes;
pub use emptying::{retrying, sweep_closed_streams, with_caches_locked, with_empty_caches};
pub use fence::Fence;
use fence::RecordNumber;
use gpu_event_pool::{Allocation, Allocator, MemoryPool};
pub use idle_stream::IdleStream;

use crate::backend::Cuda;
use crate::context::{self, ContextKey};
use crate::driver::{
    self, Address, Handle, INVALID_VALUE, NOT_READY, SUCCESS, Status, output, relaxed,
};
use crate::report::MEMORY_CALLS;
use crate::settings;
use crate::stream::{self, Stream, StreamCore};
use crate::{Table, new_table};

/// Every block that our pools have from the driver.
static BLOCKS: LazyLock<Table<Address, Block>> = LazyLock::new(new_table);

struct Block {
    id: BufferId,
    /// `None` while it is cached.
    loan: Option<Loan>,
    /// Which record of its stream's fence is behind its earlier owners.
    last_free: RecordNumber,
}

/// Tells a block from a later one at its address, after a free and an allocation that we did not see.
/// The driver never uses an id twice.
#[derive(Clone, Copy)]
struct BufferId(Option<u64>);

impl BufferId {
    #[inline]
    fn at(address: Address) -> Self {
        const BUFFER_ID: u32 = 7;
        // SAFETY: the output is ours and has the attribute's type. Any address may be asked about.
        let ask = || output(|id| unsafe { driver::cuPointerGetAttribute(id, BUFFER_ID, address) });
        Self(relaxed(ask).ok())
    }

    /// False if the driver would not say, then or now.
    #[inline]
    fn is_still_at(self, address: Address) -> bool {
        self.0.is_some() && Self::at(address).0 == self.0
    }
}

struct Loan {
    block: Allocation<Cuda>,
    bytes: LentBytes,
}

impl Loan {
    #[inline]
    fn stream(&self) -> &StreamCore {
        self.block.allocator().stream()
    }

    /// Leaves the block to the driver and the program.
    #[cold]
    fn give_up(self) {
        self.bytes.give_up();
        let _the_program_has_it = self.block.into_raw();
    }
}

/// Without a context's record, an older driver could not tell us when a cache may be emptied.
#[inline]
fn is_on() -> bool {
    settings::MEMORY.is_on() && driver::can_record_contexts()
}

/// Whether a device's allocations come from its default pool, which is the only one that we cache.
pub struct DefaultPool {
    device: c_int,
    /// Relaxed: the program orders a change of pool against the allocations that it should affect.
    is_current: AtomicBool,
}

impl DefaultPool {
    pub fn of(device: c_int) -> Self {
        let pool = Self { device, is_current: AtomicBool::new(false) };
        pool.refresh();
        pool
    }

    /// Hands the pool's unused memory to the device, for any kind of allocation.
    fn trim(&self) -> Result<(), Status> {
        // SAFETY: the output is ours, and a default pool is never destroyed.
        relaxed(|| unsafe {
            let pool = output(|pool| driver::cuDeviceGetDefaultMemPool(pool, self.device))?;
            driver::cuMemPoolTrimTo(pool, 0)
        })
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

pub fn new_allocator(stream: &Arc<StreamCore>) -> Option<Allocator<Cuda>> {
    let pool = MemoryPool::builder(&stream.context.events.spinning)
        .max_cached_per_stream(budget::most_cached_per_stream());
    pool.build().ok()?.allocator(Arc::clone(stream)).ok()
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
        if is_on()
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

/// # Safety
/// The program has passed the stream to the call in progress, and it is not capturing.
#[inline]
unsafe fn lend(bytes: usize, stream: &Stream) -> Option<Address> {
    stream.core.is_non_blocking.then_some(())?;
    stream.core.context.default_pool.is_current.load(Relaxed).then_some(())?;
    let block = stream.allocator.alloc(bytes).ok()?;
    let (address, (bytes, fits)) = (block.address(), LentBytes::lend(bytes, block.len()));
    BLOCKS.get_mut(&address).expect("`add_block` has listed it").loan = Some(Loan { block, bytes });
    if !fits {
        // SAFETY: passed on from the caller.
        unsafe { take_back(address, &stream.core) };
        return None;
    }
    budget::note_peak();
    Some(address)
}

/// Frees a block that the program has not had, as the program would have.
///
/// # Safety
/// As for `lend`.
#[cold]
#[inline(never)]
unsafe fn take_back(address: Address, stream: &StreamCore) {
    // SAFETY: passed on from the caller. The program's own call will report whatever is wrong.
    unsafe {
        if cache(address, stream.handle).is_none() {
            let _ = MEMORY_CALLS.count_made(free_in_order(address, stream));
        }
    }
}

/// A pool has a new block from the driver.
pub fn add_block(address: Address, bytes: usize) {
    forget_block(address);
    let block = Block { id: BufferId::at(address), loan: None, last_free: RecordNumber::default() };
    BLOCKS.insert(address, block);
    budget::add_block(bytes);
}

/// If the new block has the address of one of ours, that one was freed behind our back.
///
/// # Safety
/// `address` is the output of a call that gave `status`.
pub unsafe fn allocated_by_driver(status: Status, address: *mut Address) -> Status {
    if status == SUCCESS
        // SAFETY: the driver has just written there.
        && let Some(&address) = unsafe { address.as_ref() }
    {
        forget_block(address);
    }
    status
}

/// # Safety
/// `address` and `stream` are the arguments of `call`.
#[inline]
pub unsafe fn free(address: Address, stream: Handle, call: impl FnOnce() -> Status) -> Status {
    MEMORY_CALLS.count_seen();
    // SAFETY: passed on from the caller.
    unsafe { cache(address, stream) }.unwrap_or_else(|| MEMORY_CALLS.count_made(call()))
}

/// Gives the answer to a free on `handle`, or `None` if the driver must free the block.
///
/// # Safety
/// The program has passed this stream to the call in progress.
#[inline(always)]
unsafe fn cache(address: Address, handle: Handle) -> Option<Status> {
    let mut known = BLOCKS.get_mut(&address)?;
    // A second free must not reach a block that we mean to reissue.
    let Some(Loan { block, bytes }) = known.loan.take() else { return Some(INVALID_VALUE) };
    let stream = block.allocator().stream();
    // Now, to lock the table only once. If the driver gets the block, the next record is just early.
    known.last_free = stream.fence.note_free(block.len());
    let id = known.id;
    drop(known);
    let is_wanted = emptying::may_cache()
        && stream.is_open()
        && stream.context.default_pool.is_current.load(Relaxed)
        // SAFETY: passed on from the caller.
        && unsafe { stream::id_of(handle) } == Some(stream.id)
        && id.is_still_at(address);
    if let Err(bytes) = if is_wanted { bytes.cache() } else { Err(bytes) } {
        forget_block(address);
        Loan { block, bytes }.give_up();
        if is_wanted {
            emptying::relieve_full_cache();
        }
        return None;
    }
    if stream.fence.is_due() {
        // SAFETY: it has the id of the fence's stream, so it is that stream and is not capturing.
        unsafe { stream.fence.record(handle) };
    }
    drop(block);
    budget::note_peak();
    Some(SUCCESS)
}

/// A plain `cuMemFree`. The program vouches for its own use of the block, but it knows nothing of an
/// earlier owner's. If that may be pending, the block returns to the cache, where it keeps its order.
pub fn free_now(address: Address, call: impl FnOnce() -> Status) -> Status {
    let end_loan =
        || BLOCKS.get_mut(&address).map(|mut known| (known.loan.take(), known.id, known.last_free));
    let Some((loan, id, last_free)) = end_loan() else { return call() };
    let Some(loan) = loan else { return INVALID_VALUE };
    let is_cached = with_caches_locked(|| {
        let StreamCore { fence, context, .. } = loan.stream();
        // This call may come with any context current, or none.
        let is_ours = || context.key.enter(|| Ok(id.is_still_at(address))) == Ok(true);
        let must_stay = !fence.has_passed(last_free) && is_ours();
        if must_stay {
            loan.bytes.cache_regardless();
            drop(loan.block);
            budget::note_peak();
        } else {
            forget_block(address);
            loan.give_up();
        }
        must_stay
    });
    if is_cached { SUCCESS } else { call() }
}

/// Gives a cached block back to the driver, or gives `NOT_READY` if it must stay for now.
///
/// # Safety
/// The block is from this stream's cache, which gives it up.
pub unsafe fn free_block(
    address: Address,
    bytes: usize,
    stream: &StreamCore,
) -> Result<(), Status> {
    let is_in_programs_call = stream.is_open() && !emptying::has_caches_locked();
    let Some(last_free) = BLOCKS.get(&address).map(|known| known.last_free) else {
        // The driver has given the address to somebody else, so the block has gone already.
        budget::remove_block(bytes);
        return Ok(());
    };
    if !is_in_programs_call && !stream.fence.has_passed(last_free) {
        return Err(NOT_READY);
    }
    // First, because the driver may give the address to another thread at once.
    forget_block(address);
    budget::remove_block(bytes);
    let context = &stream.context;
    // SAFETY: the program's call vouches for the handle, and otherwise the block's work is over.
    let freed = unsafe {
        if is_in_programs_call {
            free_in_order(address, stream)
        } else if context.key.is_alive() {
            context.key.enter(|| relaxed(|| context.idle_stream.free(context.key, address)))
        } else {
            relaxed(|| driver::cuMemFree_v2(address))
        }
    };
    // Only a broken context refuses. A second try might hit somebody else's block at that address.
    let _ = MEMORY_CALLS.count_made(freed);
    Ok(())
}

/// This free may be behind work that the program's was not, so the fence follows it for `retrying`.
///
/// # Safety
/// As for `lend`, and nobody has the block.
unsafe fn free_in_order(address: Address, stream: &StreamCore) -> Result<(), Status> {
    // SAFETY: passed on from the caller.
    unsafe {
        driver::cuMemFreeAsync(address, stream.handle).map(|()| stream.fence.record(stream.handle))
    }
}

/// Whatever is at this address is no longer ours.
#[inline(never)]
fn forget_block(address: Address) {
    if let Some((_, Block { loan: Some(loan), .. })) = BLOCKS.remove(&address) {
        loan.give_up();
    }
}

/// A call that may change which pool a device's allocations come from.
pub fn change_pool(call: impl FnOnce() -> Status) -> Status {
    with_empty_caches(|| {
        let status = call();
        context::all().iter().for_each(|context| context.default_pool.refresh());
        status
    })
}

pub fn forget_context(context: ContextKey) {
    let is_its = |known: &Block| {
        known.loan.as_ref().is_some_and(|loan| loan.stream().context.key == context)
    };
    let blocks: Vec<_> =
        BLOCKS.iter().filter(|known| is_its(known)).map(|known| *known.key()).collect();
    for address in blocks {
        if let Some((_, Block { loan: Some(loan), .. })) =
            BLOCKS.remove_if(&address, |_, known| is_its(known))
        {
            loan.give_up();
        }
    }
}
