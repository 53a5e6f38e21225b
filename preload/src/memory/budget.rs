//! The bound on the memory that we hold beyond what the program has asked for.
//!
//! That is cached blocks, and the padding of blocks that are larger than their request. Padding cannot
//! be given back until the program frees its block, so it has a bound of its own.
//!
//! The counts order nothing, so they are relaxed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpu_event_pool::backend::MEMORY_ALIGNMENT;

use crate::{report, settings};

/// Two counts, so that one operation changes both: everything held in the high half, and padding in
/// the low half. Each is in units of `MEMORY_ALIGNMENT`, so it has room for four times the largest bound.
static COUNTS: Counts = Counts(AtomicU64::new(0));

/// Every thread writes it, so it has its cache lines to itself.
#[repr(align(128))]
struct Counts(AtomicU64);

#[inline]
fn as_held(bytes: usize) -> u64 {
    as_padding(bytes) << 32
}

#[inline]
fn as_padding(bytes: usize) -> u64 {
    (bytes / MEMORY_ALIGNMENT) as u64
}

#[inline]
fn held_in(counts: u64) -> usize {
    (counts >> 32) as usize * MEMORY_ALIGNMENT
}

#[inline]
fn padding_in(counts: u64) -> usize {
    counts as u32 as usize * MEMORY_ALIGNMENT
}

/// Larger requests go straight to the driver.
#[inline]
pub fn largest_request() -> usize {
    settings::cache_bytes() / 4
}

/// Half of the bound, since padding may take the other half. So a program with one stream never
/// reaches the bound, where caching would stop. Its stream frees its oldest blocks instead.
pub fn most_cached_per_stream() -> usize {
    settings::cache_bytes() / 2
}

/// A block has come from the driver.
pub fn add_block(bytes: usize) {
    COUNTS.0.fetch_add(as_held(bytes), Relaxed);
}

/// A block has gone back to the driver.
pub fn remove_block(bytes: usize) {
    COUNTS.0.fetch_sub(as_held(bytes), Relaxed);
}

#[inline]
pub fn note_peak() {
    report::note_bytes_held(|| held_in(COUNTS.0.load(Relaxed)));
}

/// How a lent block is counted: the bytes that the program asked for, and the rest.
pub struct LentBytes {
    requested: usize,
    padding: usize,
}

impl LentBytes {
    /// Counts a block as lent, and says whether that is within the bounds.
    ///
    /// One block may take an eighth of the room that is left for padding. So a model's weights, which
    /// are large and stay, leave room for the small blocks that come and go.
    #[inline]
    pub fn lend(requested: usize, block: usize) -> (Self, bool) {
        let requested = requested.next_multiple_of(MEMORY_ALIGNMENT);
        let lent = Self { requested, padding: block - requested };
        let before = COUNTS.0.fetch_sub(lent.change_when_cached(), Relaxed);
        let bound = settings::cache_bytes();
        let fits = lent.padding <= (bound / 2).saturating_sub(padding_in(before)) / 8
            && (lent.padding == 0 || held_in(before) - requested <= bound);
        (lent, fits)
    }

    /// Counts the block as cached, or gives `self` back if there is no room.
    #[inline]
    pub fn cache(self) -> Result<(), Self> {
        let add = |counts: u64| {
            let has_room = held_in(counts) + self.requested <= settings::cache_bytes();
            has_room.then(|| counts.wrapping_add(self.change_when_cached()))
        };
        COUNTS.0.fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|_| self)
    }

    /// Counts the block as cached, even beyond the bound.
    pub fn cache_regardless(self) {
        COUNTS.0.fetch_add(self.change_when_cached(), Relaxed);
    }

    /// The block is no longer ours.
    pub fn give_up(self) {
        COUNTS.0.fetch_sub(as_held(self.padding) + as_padding(self.padding), Relaxed);
    }

    /// What caching the block adds to `COUNTS`. The padding was held already, so "held" rises only by
    /// the requested bytes. A cached block has no padding, so that count falls.
    #[inline]
    fn change_when_cached(&self) -> u64 {
        as_held(self.requested) - as_padding(self.padding)
    }
}
