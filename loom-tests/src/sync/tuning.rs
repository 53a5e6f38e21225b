//! The free list's sizes, as small as they can be.

/// The least that has empty, partial and full magazines.
pub(crate) const MAGAZINE_CAPACITY: usize = 2;

/// Each magazine multiplies the schedules of a sweep. Growth still makes some ahead of time.
pub(crate) const SPARES_PER_CACHE: usize = 0;

/// The least at which a keeper's take can leave a magazine either exposed or private.
pub(crate) const EXPOSED_TAKES: u64 = 2;
