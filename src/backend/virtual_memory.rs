//! A driver's virtual memory, over which a memory pool's arenas grow in place.

use crate::Error;

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// On the device.
    Device,
    /// On the host, where the device can copy it without the host's help.
    Pinned,
}

/// Addresses and pages of one kind of memory. No call may wait for the device or touch a stream.
///
/// # Safety
/// Reservations do not overlap. What `map` has accepted, every stream may use until it is unmapped. A
/// call that fails changes nothing.
#[allow(clippy::missing_errors_doc, reason = "each reports a failed driver call")]
pub unsafe trait VirtualMemory: Send + 'static {
    /// The least that can be mapped, a power of two. Every address and size here is a multiple of it.
    fn granule(&self) -> u64;

    /// How many addresses to reserve at a time.
    fn usual_reservation(&self) -> u64;

    /// Reserves addresses above zero. `None` means that there are not that many.
    fn reserve(&self, bytes: u64) -> Result<Option<u64>, Error>;

    /// Puts memory behind addresses, and gives `false` if there is not that much.
    ///
    /// # Safety
    /// They are in one reservation, and none is mapped.
    unsafe fn map(&self, address: u64, bytes: u64) -> Result<bool, Error>;

    /// Frees the memory behind addresses, which need not have been mapped by one call.
    ///
    /// # Safety
    /// They are mapped, and all work that used them has finished.
    unsafe fn unmap(&self, address: u64, bytes: u64) -> Result<(), Error>;

    /// Ends a reservation.
    ///
    /// # Safety
    /// It is a whole one, with nothing mapped.
    unsafe fn release(&self, address: u64, bytes: u64) -> Result<(), Error>;

    /// Whether this error, from an event, means that no stream will run anything more.
    fn ends_all_work(&self, _error: &Error) -> bool {
        false
    }
}
