//! The free list's sizes. The loom models use smaller ones.

use std::time::Duration;

/// Items in a magazine. Threads trade whole magazines, so this sets how rarely they share a write.
/// With 64, a hand-off would trade twice as often.
pub(crate) const MAGAZINE_CAPACITY: usize = 128;

/// Magazines made ahead for each cache: the two that it keeps, and a third while it trades.
pub(crate) const SPARES_PER_CACHE: usize = 3;

/// Takes that an exposed magazine serves before it turns private again. At about 10 ns each, they
/// cost as much as the heavy fence that would expose it once more.
pub(crate) const EXPOSED_TAKES: u64 = 1024;

/// A list with idle items grows only to this many for each one in use at its peak, and for each
/// resident cache.
pub(crate) const GROWTH_ALLOWANCE: usize = 6;

/// While a list has fewer resident caches than this, a new cache is resident from its first call.
pub(crate) const INSTANT_RESIDENTS: usize = 8;

/// Acquires and releases that any other cache makes as a visitor. One large batch should fit.
pub(crate) const VISITS_BEFORE_RESIDENCE: u32 = 512;

/// Tries at the waiters' lock before an acquire goes ahead of them. They outlast its holder's few
/// steps, unless that thread is preempted.
pub(crate) const OFFER_TRIES: usize = 256;

/// How often a thread in a line looks for idle items, in case the first in that line is stuck.
pub(crate) const LOOK_AROUND_EVERY: Option<Duration> = Some(Duration::from_millis(10));
