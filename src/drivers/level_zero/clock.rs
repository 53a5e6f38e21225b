//! The device's timestamp counter.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    pub(super) ticks_per_second: u64,
    pub(super) valid_bits: u32,
}

impl Clock {
    /// The time between two readings. The counter wraps, so unless their order is known, more than
    /// half its range means that `end` came first.
    pub(super) fn between(self, start: u64, end: u64, is_ordered: bool) -> Option<Duration> {
        let mask = u64::MAX >> (64 - self.valid_bits.clamp(1, 64));
        let ticks = Some(end.wrapping_sub(start) & mask)
            .filter(|&ticks| is_ordered || ticks <= mask / 2)?;
        let rate = self.ticks_per_second.max(1);
        let nanoseconds = u128::from(ticks % rate) * 1_000_000_000 / u128::from(rate);
        Some(Duration::new(ticks / rate, nanoseconds as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCK: Clock = Clock { ticks_per_second: 19_200_000, valid_bits: 32 };

    #[test]
    fn an_interval_may_span_the_wrap() {
        assert_eq!(CLOCK.between((1 << 32) - 96, 96, false), Some(Duration::from_micros(10)));
    }

    #[test]
    fn only_a_known_order_allows_more_than_half_the_range() {
        assert_eq!(CLOCK.between(0, 200 * 19_200_000, true), Some(Duration::from_secs(200)));
        assert_eq!(CLOCK.between(0, 200 * 19_200_000, false), None);
    }
}
