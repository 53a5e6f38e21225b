//! A pool's counts.

/// A pool's counts. At rest, `total == idle + leased + parked + retired`; while other threads use
/// the pool they are estimates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Events that exist now.
    pub total: usize,
    /// Events ready to be acquired.
    pub idle: usize,
    /// Events held by handles, raw tokens or graphs.
    pub leased: usize,
    /// Released events that await their reset, because a stream may still refer to them.
    pub parked: usize,
    /// Events whose reset failed. They are never reissued.
    pub retired: usize,
    /// Blocks that exist now.
    pub blocks: usize,
    /// Events created so far.
    pub created: usize,
    /// Events destroyed so far, whether or not the driver reported success.
    pub destroyed: usize,
    /// Threads that are waiting in [`acquire_timeout`](crate::EventPool::acquire_timeout).
    pub waiting: usize,
}
