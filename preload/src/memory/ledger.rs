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
use crate::order;
use crate::threads::Lock;

/// The steps in which the driver's pools grow and shrink.
const PAGE_BYTES: usize = 32 << 20;

pub(super) static LEDGER: Lock<Ledger> = Lock::new(Ledger {
    books: Books::new(PAGE_BYTES, &bound::ORDERED),
    leaving: Vec::new(),
    late_free_at: [0; MOST_DEVICES],
});
/// Whether `leaving` has anything. Relaxed: whoever misses the news leaves the work to the next caller.
static IS_ANY_LEAVING: AtomicBool = AtomicBool::new(false);
/// It ticks under the ledger's lock. Relaxed: a reader that sees an older tick only vouches for less.
static CLOCK: AtomicU64 = AtomicU64::new(0);

pub(super) struct Ledger {
    pub books: Books,
    leaving: Vec<Leaving>,
    /// When we last freed blocks in stream order, on each device. The program's own frees of them came
    /// earlier, so it must not be refused for want of them.
    late_free_at: [u64; MOST_DEVICES],
}

/// Withdrawn blocks of one stream, which has no more use for them once it has passed `freed_at`.
struct Leaving {
    stream: u64,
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

    fn add_leaving(&mut self, leaving: Leaving) {
        self.leaving.push(leaving);
        IS_ANY_LEAVING.store(true, Relaxed);
    }

    /// Sends off one withdrawn block.
    pub fn send_off_block(
        &mut self,
        address: Address,
        Block { owner, device, freed_at, .. }: Block,
    ) {
        self.add_leaving(Leaving { stream: owner, device, freed_at, blocks: vec![address] });
    }

    pub fn send_off(&mut self, stream: u64) {
        let blocks = self.books.withdraw_shelved(stream, usize::MAX);
        if let Some(owner) = self.books.owner(stream).filter(|_| !blocks.is_empty()) {
            let (device, freed_at) = (owner.device, owner.freed_at);
            self.add_leaving(Leaving { stream, device, freed_at, blocks });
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

/// Frees up to `most` of a stream's shelved blocks in its order.
///
/// # Safety
/// The program has passed this stream to the call in progress, and it is not capturing.
pub(super) unsafe fn free_shelved(stream: u64, handle: Handle, most: usize) {
    let mut ledger = LEDGER.lock();
    let withdrawn = ledger.books.withdraw_shelved(stream, most);
    let blocks = ledger.books.remove_all(withdrawn);
    drop(ledger);
    let Some(&(_, Block { device, .. })) = blocks.first() else { return };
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

/// A synchronize tells us which work is over. It is also when the driver's pools shrink, so what is
/// leaving should have left by its end.
#[inline]
pub fn synchronize(waited: Waited, call: impl FnOnce() -> Status) -> Status {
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
    let mut devices: Vec<_> = LEDGER.lock().leaving.iter().map(|leaving| leaving.device).collect();
    devices.sort_unstable();
    devices.dedup();
    devices.retain(|&device| context::of_device(device).is_open());
    for device in devices {
        checkpoints::poll(device);
        let mut ledger = LEDGER.lock();
        let (finished, waiting): (Vec<_>, _) =
            std::mem::take(&mut ledger.leaving).into_iter().partition(|it| {
                it.device == device && ledger.has_finished(it.stream, device, it.freed_at)
            });
        let is_any_waiting = waiting.iter().any(|leaving| leaving.device == device);
        IS_ANY_LEAVING.store(!waiting.is_empty(), Relaxed);
        ledger.leaving = waiting;
        let blocks =
            ledger.books.remove_all(finished.into_iter().flat_map(|it| it.blocks).collect());
        drop(ledger);
        if is_any_waiting {
            checkpoints::start(device, CLOCK.load(Relaxed));
        }
        if !blocks.is_empty() {
            let context = context::of_device(device);
            // SAFETY: their work is over, and the context has been entered.
            let _ = context.enter(|| unsafe {
                release(blocks, context.idle_stream());
                context.finish_idle_stream()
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
    let is_any_left = ledger.leaving.iter().any(is_due);
    let late_free_at = ledger.late_free_at;
    drop(ledger);
    let has_passed = |(device, freed_at)| checkpoints::reach(device, freed_at, moment);
    late_free_at.into_iter().enumerate().all(has_passed) && !is_any_left
}

/// For a call that trims or destroys a pool.
pub fn give_back_all(patience: Duration) {
    let (start, moment) = (Instant::now(), withdraw_all());
    while !give_back_finished(moment) && start.elapsed() < patience {
        thread::yield_now();
    }
}

/// No checkpoint can be recorded during a capture, so one that may be needed then is recorded now.
pub fn before_capture() {
    if let Some(context) = context::current().filter(|_| bound::ORDERED.load(Relaxed) != 0) {
        checkpoints::poll(context.device);
        checkpoints::start(context.device, CLOCK.load(Relaxed));
    }
}

/// The context's work is over. Any blocks that we still hold will leave once the device has a context again.
pub(super) fn forget_context(context: &Context) {
    let mut ledger = LEDGER.lock();
    let now = ledger.tick();
    checkpoints::forget(context.device, now);
    ledger.books.remove_where(|block| block.device == context.device && block.state == State::Lent);
    ledger.send_off_up_to(now);
}
