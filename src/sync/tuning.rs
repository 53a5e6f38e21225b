//! The free list's sizes. The loom models use smaller ones.

/// Items in a magazine. Threads trade whole magazines, so this sets how rarely they share a write.
pub(crate) const MAGAZINE_CAPACITY: usize = 128;

/// Magazines made ahead for each cache: the two that it keeps, and a third while it trades.
pub(crate) const SPARES_PER_CACHE: usize = 3;

/// Takes that an exposed magazine serves before it turns private again. At about 10 ns each, they
/// cost as much as the heavy fence that would expose it once more.
pub(crate) const EXPOSED_TAKES: u64 = 1024;
