//! Which stream a handle means, and whether an operation on it can be left out.
//!
//! An operation on a blocking or per-thread stream waits for all earlier work on the legacy stream, and
//! one on the legacy stream waits for all of theirs. Even a free does that, and a later synchronize then
//! covers that work. So we cannot simply answer a free from a cache.
//!
//! But the order is only news if the other side has queued something since the stream's last operation.
//! So the two sides take numbered turns: a turn ends when the other side queues anything. Once the driver
//! has freed a block on a stream, we may leave out that stream's operations for the rest of the turn.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::context::{Context, MOST_DEVICES};
use crate::driver::{Handle, SUCCESS, Status};
use crate::table::{Entry, Table};

/// Odd in the legacy stream's turns. Non-blocking streams count as the other side, which spares each
/// launch a lookup, and at worst sends a call to the driver needlessly.
static TURN: AtomicU64 = AtomicU64::new(2);

/// Smaller numbers are free for other meanings.
pub const FIRST_SERIAL: u64 = 16;

/// The streams that the program has created in the contexts that we serve.
pub static CREATED: Table<Stream, 2048> = Table::new();

/// Its atomics are relaxed unless they say otherwise: the program orders a stream's creation before its use.
pub struct Stream {
    /// Unlike a handle, it is never reused, and means the same on every thread.
    serial: AtomicU64,
    context_id: AtomicU64,
    is_non_blocking: AtomicBool,
    /// The last turn in which the driver ordered it behind the other side.
    ordered_in: AtomicU64,
    /// For `streams`: which shelf it may go to, or that it is on one.
    pub fate: AtomicU64,
    /// For `memory::ordered`: how badly recycling has been doing here.
    pub misses: AtomicU32,
}

impl Entry for Stream {
    const BLANK: Self = Self {
        serial: AtomicU64::new(0),
        context_id: AtomicU64::new(0),
        is_non_blocking: AtomicBool::new(false),
        ordered_in: AtomicU64::new(0),
        fate: AtomicU64::new(0),
        misses: AtomicU32::new(0),
    };
}

impl Stream {
    /// Makes this the entry of a stream that we have not met before.
    #[cold]
    pub fn start(&self, context: &Context, is_non_blocking: bool) {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(FIRST_SERIAL);
        self.serial.store(NEXT_SERIAL.fetch_add(1, Relaxed), Relaxed);
        self.is_non_blocking.store(is_non_blocking, Relaxed);
        self.ordered_in.store(0, Relaxed);
        self.misses.store(0, Relaxed);
        // Release, with the load in `is_of`, since any thread may be the first on a legacy stream. If two
        // are, it changes its serial once. That only strands a few blocks, as no other stream gets the old one.
        self.context_id.store(context.id(), Release);
    }

    #[inline]
    pub fn serial(&self) -> u64 {
        self.serial.load(Relaxed)
    }

    #[inline]
    pub fn is_of(&self, context: &Context) -> bool {
        // Acquire, with the release in `start`.
        self.context_id.load(Acquire) == context.id() && self.serial() != 0
    }

    /// Whether one more operation would add nothing to the order among streams.
    #[inline]
    pub fn is_in_order(&self) -> bool {
        self.is_non_blocking.load(Relaxed) || self.ordered_in.load(Relaxed) == TURN.load(Relaxed)
    }

    /// Makes a real free on this stream, and notes that the stream is in order for the rest of the turn.
    #[inline]
    pub fn ordered_by(&self, handle: Handle, free: impl FnOnce() -> Status) -> Status {
        if self.is_non_blocking.load(Relaxed) {
            return free();
        }
        // Unlike other calls, take the turn before reaching the driver. Otherwise the other side could queue
        // work just after this free, and we would think that the free was behind it.
        let (turn, status) = (take_turn(handle), free());
        if status == SUCCESS {
            self.ordered_in.store(turn, Relaxed);
        }
        status
    }
}

/// Runs `work` on the stream that the handle means here, if it belongs to the current context.
#[inline(always)]
pub fn with_stream<R>(
    handle: Handle,
    current: &Context,
    work: impl FnOnce(&Stream) -> Option<R>,
) -> Option<R> {
    static LEGACY: [Stream; MOST_DEVICES] = [const { Stream::BLANK }; MOST_DEVICES];
    thread_local!(static PER_THREAD: Stream = const { Stream::BLANK });
    let stream = match handle {
        Handle::LEGACY_STREAM => &LEGACY[current.device],
        // SAFETY: it has no destructor, so it lasts as long as this thread, and `work` cannot keep it.
        Handle::PER_THREAD_STREAM => unsafe { &*PER_THREAD.with(std::ptr::from_ref) },
        _ => CREATED.get(handle).filter(|stream| stream.is_of(current))?,
    };
    if !stream.is_of(current) {
        stream.start(current, false);
    }
    work(stream)
}

/// Makes it the turn of this stream's side. It must follow every call that queues anything.
#[inline(always)]
pub fn take_turn(handle: Handle) -> u64 {
    let side = u64::from(handle == Handle::LEGACY_STREAM);
    let next = |turn| (turn % 2 != side).then_some(turn + 1);
    // Relaxed: where two calls are ordered at all, it is by the program or by the driver's own locks.
    TURN.fetch_update(Relaxed, Relaxed, next).map_or_else(|same| same, |ended| ended + 1)
}

/// Follows a call that queues something on every stream.
pub fn end_turn() {
    TURN.fetch_add(2, Relaxed);
}
