//! The stream-ordered blocks, and how they go back to the driver.
//!
//! A shelved block's work may be pending, and we may touch a stream only inside the program's own call on
//! it. There we free its blocks in order. Any other block is *leaving* until we learn that its work is over.
//! A clock ticks at each free, and a synchronize of the stream or the context vouches for all earlier
//! ticks. Where the program makes none, `checkpoints` does the same with an event.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::books::{Block, Books, State};
use super::{bound, checkpoints};
use crate::context::{self, Context, MOST_DEVICES};
use crate::driver::{
    self, Address, Handle, INVALID_CONTEXT, NOT_PERMITTED, SUCCESS, Status, relaxed,
};
use crate::map::{Map, new_map};
use crate::threads::Lock;
use crate::{capture, order};

/// The steps in which the driver's pools grow and shrink.
const PAGE_BYTES: usize = 32 << 20;

pub(super) static LEDGER: Lock<Ledger> = Lock::new(Ledger {
    books: Books::new(PAGE_BYTES, &bound::ORDERED),
    leaving: new_map(),
    late_free_at: [0; MOST_DEVICES],
});
/// Whether `leaving` has anything. Relaxed: whoever misses the news leaves the work to the next caller.
static IS_ANY_LEAVING: AtomicBool = AtomicBool::new(false);
/// Whether the driver has freed a block for the program since its last synchronize. A synchronize of ours
/// would then shrink a pool that the program may be about to use again. Relaxed: only a hint.
pub(super) static HAS_POOL_SLACK: AtomicBool = AtomicBool::new(false);
/// Relaxed, like the clock whose tick it is.
static LAST_CAPTURE_BEGAN_AT: AtomicU64 = AtomicU64::new(0);
/// It ticks under the ledger's lock. Relaxed: a reader that sees an older tick only vouches for less.
static CLOCK: AtomicU64 = AtomicU64::new(0);

pub(super) struct Ledger {
    pub books: Books,
    /// By their stream's serial.
    leaving: Map<u64, Leaving>,
    /// When we last queued frees on one of the program's streams, for each device. On the bare driver those
    /// blocks would be free already, so a call that is short of memory waits until these frees have run.
    late_free_at: [u64; MOST_DEVICES],
}

/// Withdrawn blocks of one stream, which has no more use for them once it has passed `freed_at`.
struct Leaving {
    device: usize,
    freed_at: u64,
    blocks: Vec<Address>,
}

impl Ledger {
    #[inline]
    pub fn tick(&mut self) -> u64 {
        let now = CLOCK.load(Relaxed) + 1;
        CLOCK.store(now, Relaxed);
        now
    }

    fn add_leaving(&mut self, stream: u64, Leaving { device, freed_at, blocks }: Leaving) {
        let all =
            self.leaving.entry(stream).or_insert(Leaving { device, freed_at, blocks: Vec::new() });
        all.freed_at = all.freed_at.max(freed_at);
        all.blocks.extend(blocks);
        IS_ANY_LEAVING.store(true, Relaxed);
    }

    /// Sends off one withdrawn block.
    pub fn send_off_block(
        &mut self,
        address: Address,
        Block { owner, device, freed_at, .. }: Block,
    ) {
        self.add_leaving(owner, Leaving { device, freed_at, blocks: vec![address] });
    }

    pub fn send_off(&mut self, stream: u64) {
        let blocks = self.books.withdraw_shelved(stream, usize::MAX);
        if let Some(owner) = self.books.owner(stream).filter(|_| !blocks.is_empty()) {
            let (device, freed_at) = (owner.device, owner.freed_at);
            self.add_leaving(stream, Leaving { device, freed_at, blocks });
        }
    }

    /// Sends off the shelves of each stream whose last free was at or before that moment.
    pub fn send_off_up_to(&mut self, moment: u64) {
        let owners = self.books.owners().filter(|(_, owner)| owner.freed_at <= moment);
        let streams: Vec<_> = owners.map(|(stream, _)| stream).collect();
        streams.into_iter().for_each(|stream| self.send_off(stream));
    }

    pub fn has_finished(&mut self, stream: u64, device: usize, freed_at: u64) -> bool {
        let by_stream = self.books.owner(stream).map_or(0, |owner| owner.finished_at);
        freed_at <= by_stream.max(checkpoints::finished_at(device))
    }
}

/// Frees up to `most` of a stream's shelved blocks in its order, and with them those that are leaving.
///
/// # Safety
/// The program has passed this stream to the call in progress, and it is not capturing.
pub(super) unsafe fn free_shelved(stream: u64, handle: Handle, most: usize) {
    let mut ledger = LEDGER.lock();
    let mut withdrawn = ledger.books.withdraw_shelved(stream, most);
    withdrawn.extend(ledger.leaving.remove(&stream).into_iter().flat_map(|leaving| leaving.blocks));
    IS_ANY_LEAVING.store(!ledger.leaving.is_empty(), Relaxed);
    let blocks = ledger.books.remove_all(withdrawn);
    let Some(&(_, Block { device, .. })) = blocks.first() else { return };
    let _errand = bound::Errand::begin();
    drop(ledger);
    // SAFETY: passed on from the caller, and the blocks' work is on this stream.
    unsafe { release(blocks, handle) };
    let mut ledger = LEDGER.lock();
    ledger.late_free_at[device] = ledger.tick();
}

/// # Safety
/// The blocks were ours, and the stream is alive, not capturing, and behind their work.
unsafe fn release(blocks: Vec<(Address, Block)>, stream: Handle) {
    for (address, block) in blocks {
        // SAFETY: passed on from the caller.
        let freed = relaxed(|| unsafe { driver::cuMemFreeAsync(address, stream) });
        // The thread is in a host function, or has no context. Any other error means a broken context.
        if matches!(freed, Err(NOT_PERMITTED | INVALID_CONTEXT)) {
            let mut ledger = LEDGER.lock();
            ledger.books.add(address, block);
            ledger.send_off_block(address, block);
        }
    }
}

/// What a synchronize of the program's has waited for.
pub enum Waited {
    Stream(Handle),
    /// Null means the current one.
    Context(Handle),
    Event,
}

/// A synchronize tells us which work is over. The driver's pools shrink then, and the program may look at the
/// free memory next, so we also give back what was waiting for that work.
#[inline]
pub fn synchronize(waited: Waited, call: impl FnOnce() -> Status) -> Status {
    if HAS_POOL_SLACK.load(Relaxed) {
        HAS_POOL_SLACK.store(false, Relaxed);
    }
    let (before, status) = (CLOCK.load(Relaxed), call());
    if before != 0 && status == SUCCESS {
        note_finished(waited, before);
        give_back_unasked();
    }
    status
}

fn note_finished(waited: Waited, moment: u64) -> Option<()> {
    let current = context::current_even_if_aside;
    match waited {
        Waited::Stream(handle) => {
            let stream = order::with_stream(handle, current()?, |stream| Some(stream.serial()))?;
            let mut ledger = LEDGER.lock();
            let owner = ledger.books.owner(stream)?;
            owner.finished_at = owner.finished_at.max(moment);
        }
        Waited::Context(Handle::NULL) => checkpoints::note(current()?.device, moment),
        Waited::Context(handle) => checkpoints::note(context::with_handle(handle)?.device, moment),
        Waited::Event => {}
    }
    Some(())
}

/// Gives back what is leaving and has finished. It does not wait.
#[inline]
pub(super) fn give_back_unasked() {
    if IS_ANY_LEAVING.load(Relaxed) {
        collect();
    }
}

#[cold]
fn collect() {
    let mut devices: Vec<_> =
        LEDGER.lock().leaving.values().map(|leaving| leaving.device).collect();
    devices.sort_unstable();
    devices.dedup();
    devices.retain(|&device| context::of_device(device).is_open());
    for device in devices {
        checkpoints::poll(device);
        let mut ledger = LEDGER.lock();
        let (finished, waiting): (Map<_, _>, _) =
            std::mem::take(&mut ledger.leaving).into_iter().partition(|(stream, it)| {
                it.device == device && ledger.has_finished(*stream, device, it.freed_at)
            });
        let is_any_waiting = waiting.values().any(|leaving| leaving.device == device);
        IS_ANY_LEAVING.store(!waiting.is_empty(), Relaxed);
        ledger.leaving = waiting;
        let blocks =
            ledger.books.remove_all(finished.into_values().flat_map(|it| it.blocks).collect());
        let _errand = (!blocks.is_empty()).then(bound::Errand::begin);
        drop(ledger);
        if is_any_waiting {
            checkpoints::start(device, CLOCK.load(Relaxed));
        }
        if !blocks.is_empty() {
            let context = context::of_device(device);
            // SAFETY: their work is over, and the context has been entered.
            let _ = context.enter(|| unsafe {
                release(blocks, context.idle_stream());
                context.finish_idle_stream()?;
                // It returns at once, but only a synchronize makes a pool hand memory back to the device.
                driver::cuStreamSynchronize(context.idle_stream())
            });
        }
    }
}

/// Sends off every shelved block, and gives a moment that is later than all frees so far.
pub(super) fn withdraw_all() -> u64 {
    let mut ledger = LEDGER.lock();
    let now = ledger.tick();
    ledger.send_off_up_to(now);
    now
}

/// Says whether the driver has had all that was freed up to that moment.
pub(super) fn give_back_finished(moment: u64) -> bool {
    collect();
    let ledger = LEDGER.lock();
    let is_due = |it: &Leaving| it.freed_at <= moment && context::of_device(it.device).is_open();
    let is_any_left = ledger.leaving.values().any(is_due);
    let late_free_at = ledger.late_free_at;
    drop(ledger);
    let has_passed = |(device, freed_at)| checkpoints::reach(device, freed_at, moment);
    late_free_at.into_iter().enumerate().all(has_passed) && !is_any_left
}

/// Gives back every block whose work is over, or ends within `patience`. The rest go on leaving.
pub fn give_back_all(patience: Duration) {
    let (start, moment) = (Instant::now(), withdraw_all());
    while !give_back_finished(moment) && start.elapsed() < patience {
        thread::yield_now();
    }
}

/// No checkpoint can be recorded during a capture, so one that may be needed then is recorded now.
pub fn before_capture() {
    if let Some(context) = context::current_even_if_aside()
        .filter(|_| bound::held() != (0, 0) && !capture::is_any_open())
    {
        let now = LEDGER.lock().tick();
        LAST_CAPTURE_BEGAN_AT.store(now, Relaxed);
        checkpoints::start_afresh(context.device, now);
    }
}

pub(super) fn last_capture_began_at() -> u64 {
    LAST_CAPTURE_BEGAN_AT.load(Relaxed)
}

/// The context's work is over. Any blocks that we still hold will leave once the device has a context again.
pub(super) fn forget_context(context: &Context) {
    let mut ledger = LEDGER.lock();
    let now = ledger.tick();
    checkpoints::forget(context.device, now);
    ledger.books.remove_where(|block| block.device == context.device && block.state == State::Lent);
    ledger.send_off_up_to(now);
}
