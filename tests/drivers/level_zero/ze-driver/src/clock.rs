//! The device's tick counter.

use std::time::Instant;

use crate::abi::TickSpan;

pub const NANOSECONDS_PER_TICK: u64 = 50;
pub const TIMESTAMP_VALID_BITS: u32 = 36;
pub const KERNEL_TIMESTAMP_VALID_BITS: u32 = 32;

pub struct Clock {
    set_at: Instant,
    ticks_when_set: u64,
}

impl Clock {
    pub fn starting_at(ticks: u64) -> Self {
        Self { set_at: Instant::now(), ticks_when_set: ticks }
    }

    pub fn kernel_timestamp(&self) -> u64 {
        let elapsed = self.set_at.elapsed().as_nanos() as u64 / NANOSECONDS_PER_TICK;
        self.ticks_when_set.wrapping_add(elapsed) % (1 << KERNEL_TIMESTAMP_VALID_BITS)
    }

    /// The span of a command that ends now. Only a kernel has a start; the rest get garbage.
    pub fn span_since(&self, kernel_start: Option<u64>) -> TickSpan {
        let end = self.kernel_timestamp();
        // Scrambled, because a constant offset would cancel when two starts are subtracted.
        let garbage = (end ^ 0x5bd1_e995).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            >> (u64::BITS - KERNEL_TIMESTAMP_VALID_BITS);
        TickSpan { start: kernel_start.unwrap_or(garbage), end }
    }
}
