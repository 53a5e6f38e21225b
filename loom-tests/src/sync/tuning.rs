//! The free list's sizes, as small as they can be.

use std::time::Duration;

/// The least that has empty, partial and full magazines.
pub(crate) const MAGAZINE_CAPACITY: usize = 2;

/// Each magazine multiplies the schedules of a sweep. Growth still makes some ahead of time.
pub(crate) const SPARES_PER_CACHE: usize = 0;

/// The least at which a keeper's take can leave a magazine either exposed or private.
pub(crate) const EXPOSED_TAKES: u64 = 2;

/// Low enough for one full cache to exceed.
pub(crate) const GROWTH_ALLOWANCE: usize = 1;

/// Only a model that sets out to has more caches than this.
pub(crate) const INSTANT_RESIDENTS: usize = 4;

/// The least at which a visitor both acquires and releases.
pub(crate) const VISITS_BEFORE_RESIDENCE: u32 = 2;

pub(crate) const OFFER_TRIES: usize = 1;

/// Never, so that a lost wake-up is a deadlock, which loom reports.
pub(crate) const LOOK_AROUND_EVERY: Option<Duration> = None;
