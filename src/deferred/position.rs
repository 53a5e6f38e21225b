//! Where an operation stands in its stream, found without a lock around the driver call.
//!
//! Two threads may record on one stream at once, and only the driver knows which went first. A lock
//! around the call would tell us, but a thread that is stuck behind a full launch queue would then hold up
//! all others. So each call reads a counter before it and raises that after it. One call is known to precede
//! another only if it had raised the counter before the other read it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::backend::{StreamId, StreamInfo};

/// Streams share `2^CLOCK_BITS` clocks, by hash. Sharing one costs a cache miss, never accuracy.
const CLOCK_BITS: u32 = 8;

static CLOCKS: [CachePadded<AtomicU64>; 1 << CLOCK_BITS] =
    [const { CachePadded::new(AtomicU64::new(0)) }; 1 << CLOCK_BITS];

/// The stream's clock just before and just after an operation was queued.
#[allow(unnameable_types, reason = "the sealed side of `Fence` names it")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamPosition {
    pub(crate) stream: StreamId,
    pub(crate) generation: u32,
    pub(crate) earliest: u64,
    /// No other operation on the stream has the same value.
    pub(crate) latest: u64,
}

impl StreamPosition {
    /// Runs `enqueue`, which adds one operation to the stream, and says where that went.
    ///
    /// Relaxed is enough: whatever orders two calls inside the driver also orders these accesses.
    #[inline]
    pub(crate) fn of<R>(info: &StreamInfo, enqueue: impl FnOnce() -> R) -> (Self, R) {
        let StreamInfo { id: stream, generation, .. } = *info;
        let hash = stream.bits().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - CLOCK_BITS);
        let clock = &CLOCKS[hash as usize];
        let earliest = clock.load(Relaxed);
        let result = enqueue();
        (Self { stream, generation, earliest, latest: clock.fetch_add(1, Relaxed) }, result)
    }

    /// A position that neither precedes nor follows any other.
    #[inline]
    pub(crate) fn anywhere(info: &StreamInfo) -> Self {
        Self { stream: info.id, generation: info.generation, earliest: 0, latest: u64::MAX }
    }

    pub(crate) fn shares_stream(&self, other: &Self) -> bool {
        (self.stream, self.generation) == (other.stream, other.generation)
    }

    /// Whether this operation is certain to run before `other`.
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        self.shares_stream(other) && self.latest < other.earliest
    }
}
