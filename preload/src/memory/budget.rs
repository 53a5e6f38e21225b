//! The bound on the memory that we hold beyond what the program has asked for.
//!
//! That is cached blocks, and the padding of blocks that are larger than their request. Padding cannot
//! be given back until the program frees its block, so it has a bound of its own.
//!
//! The counts order nothing, so they are relaxed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::report;
use crate::settings::SETTINGS;

/// Cached blocks and padding.
static HELD: AtomicUsize = AtomicUsize::new(0);
static PADDING: AtomicUsize = AtomicUsize::new(0);

/// Larger requests go straight to the driver.
#[inline]
pub fn largest_request() -> usize {
    SETTINGS.cache_bytes / 4
}

/// With padding bounded by the other half, a lone stream never finds the cache full. It loses its
/// oldest blocks instead.
pub fn most_cached_per_stream() -> usize {
    SETTINGS.cache_bytes / 2
}

/// A block has come from the driver.
pub fn add_block(bytes: usize) {
    HELD.fetch_add(bytes, Relaxed);
}

/// A block has gone back to the driver.
pub fn remove_block(bytes: usize) {
    HELD.fetch_sub(bytes, Relaxed);
}

pub fn note_peak() {
    report::note_bytes_held(|| HELD.load(Relaxed));
}

/// The share of a block that the program has, and the share that it has not asked for.
pub struct Split {
    requested: usize,
    padding: usize,
}

impl Split {
    /// Counts a block as lent, and says whether that is within the bounds.
    ///
    /// One block may take an eighth of the room that is left for padding. So a model's weights, which
    /// are large and stay, leave room for the small blocks that come and go.
    #[inline]
    pub fn lend(requested: usize, block: usize) -> (Self, bool) {
        let padding = block - requested;
        let held = HELD.fetch_sub(requested, Relaxed) - requested;
        let fits = padding == 0 || {
            let room =
                (SETTINGS.cache_bytes / 2).saturating_sub(PADDING.fetch_add(padding, Relaxed));
            padding <= room / 8 && held <= SETTINGS.cache_bytes
        };
        (Self { requested, padding }, fits)
    }

    /// Counts the block as cached, or gives `self` back if there is no room.
    #[inline]
    pub fn cache(self) -> Result<(), Self> {
        let add = |held| Some(held + self.requested).filter(|&held| held <= SETTINGS.cache_bytes);
        if HELD.fetch_update(Relaxed, Relaxed, add).is_err() {
            return Err(self);
        }
        if self.padding != 0 {
            PADDING.fetch_sub(self.padding, Relaxed);
        }
        Ok(())
    }

    /// The block is no longer ours.
    pub fn give_up(self) {
        HELD.fetch_sub(self.padding, Relaxed);
        PADDING.fetch_sub(self.padding, Relaxed);
    }
}
