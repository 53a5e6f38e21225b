//! Pages with too many plain blocks for any of them to be kept.
//!
//! The driver serves such small blocks so fast that listing each would slow the program down. So they leave
//! the books and are only counted, with no lock, until their page is empty.
//!
//! No listed block may start in such a page, since its free would pass the books by. So a page becomes a crowd
//! only under the books' lock, and whoever lists a block asks again under that lock.
//!
//! The slots are relaxed. That lock orders a crowd's start, and the program orders each block's allocation
//! before its free. A race can still end a crowd early or late. Its page's blocks are then not kept, or not zeroed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::context::MOST_DEVICES;
use crate::driver::Address;

const COUNT_BITS: u32 = 20;
const PAGE_SHIFT: u32 = COUNT_BITS + MOST_DEVICES.ilog2();

/// Each slot holds a page's number, its device and its count of blocks. A count of zero means a free slot.
pub struct Crowds<const PAGE_BYTES: usize>([AtomicU64; 256]);

fn count_in(slot: u64) -> u64 {
    slot & ((1 << COUNT_BITS) - 1)
}

impl<const PAGE_BYTES: usize> Crowds<PAGE_BYTES> {
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; 256])
    }

    /// The slot that this address's page would have, and a test of whether a value there is its own.
    #[inline]
    fn slot(&self, address: Address) -> (&AtomicU64, impl Fn(u64) -> bool) {
        let page = address / PAGE_BYTES;
        let is_its_own = move |slot| slot >> PAGE_SHIFT == page as u64 && count_in(slot) != 0;
        (&self.0[page % self.0.len()], is_its_own)
    }

    #[inline]
    pub fn has(&self, address: Address) -> bool {
        let (slot, is_its_own) = self.slot(address);
        is_its_own(slot.load(Relaxed))
    }

    /// Adds to the count of this address's page, and says whether that is a crowd.
    #[inline]
    pub fn count(&self, address: Address, change: i64) -> bool {
        let (slot, is_its_own) = self.slot(address);
        let changed = |old: u64| is_its_own(old).then(|| old.wrapping_add_signed(change));
        slot.fetch_update(Relaxed, Relaxed, changed).is_ok()
    }

    /// Pages share slots, so another crowd may be in the way of this address's page.
    pub fn has_room_for(&self, address: Address) -> bool {
        count_in(self.slot(address).0.load(Relaxed)) == 0
    }

    /// Call it under the books' lock, after `has_room_for`.
    pub fn begin(&self, address: Address, device: usize, blocks: usize) {
        let page = (address / PAGE_BYTES) << PAGE_SHIFT;
        self.slot(address).0.store((page | device << COUNT_BITS | blocks) as u64, Relaxed);
    }

    pub fn forget_device(&self, device: usize) {
        let is_its = |slot: u64| (slot >> COUNT_BITS) as usize % MOST_DEVICES == device;
        for slot in &self.0 {
            let _ = slot.fetch_update(Relaxed, Relaxed, |old| is_its(old).then_some(0));
        }
    }
}
