//! Names for streams.

use std::ffi::c_void;
use std::num::NonZeroU64;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

/// Names a stream. Two live streams never share one.
// Counted ids are odd and handles are even, so the two kinds cannot meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(NonZeroU64);

impl StreamId {
    /// An id that no other call in this process gives.
    pub fn unique() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(NonZeroU64::MIN | ISSUED.fetch_add(1, Ordering::Relaxed) << 1)
    }

    /// The id of a stream whose handle is the address of a driver object. If the driver reuses the
    /// address, also set [`StreamInfo::generation`](super::StreamInfo::generation).
    pub fn from_handle(handle: NonNull<c_void>) -> Self {
        let address = handle.addr().get() as u64;
        Self(NonZeroU64::new(address << 1).unwrap_or(NonZeroU64::MAX))
    }

    pub(crate) fn bits(self) -> u64 {
        self.0.get()
    }
}
