//! The host's memory, of both kinds: mapped pages where the system has them, and otherwise the heap.
//!
//! An unmapped page faults when touched, as on a GPU. So a test on this back end notices memory that
//! was freed too early.

use std::alloc::{self, Layout};
use std::ptr;

use crate::backend::MEMORY_ALIGNMENT;

pub(super) fn allocate(bytes: usize) -> Option<u64> {
    let layout = Layout::from_size_align(bytes, MEMORY_ALIGNMENT).ok().filter(|_| bytes > 0)?;
    // SAFETY: the layout is not empty.
    let block = unsafe { alloc::alloc(layout) };
    (!block.is_null()).then(|| block.expose_provenance() as u64)
}

/// # Safety
/// The block came from `allocate(bytes)`, and nothing uses it any more.
pub(super) unsafe fn free(address: u64, bytes: usize) {
    let block = ptr::with_exposed_provenance_mut(address as usize);
    // SAFETY: passed on from the caller, and `allocate` has accepted this layout.
    unsafe { alloc::dealloc(block, Layout::from_size_align_unchecked(bytes, MEMORY_ALIGNMENT)) }
}

#[cfg(all(unix, target_pointer_width = "64", not(miri)))]
pub(super) mod mapped {
    use std::ffi::{c_int, c_void};
    use std::sync::Arc;
    use std::{io, ptr};

    use super::super::calls::{Call, Calls};
    use crate::Error;
    use crate::backend::VirtualMemory;

    pub(in super::super) struct Pages(pub(in super::super) Arc<Calls>);

    fn pointer(address: u64) -> *mut c_void {
        ptr::with_exposed_provenance_mut(address as usize)
    }

    fn failure(call: &'static str) -> Error {
        let code = io::Error::last_os_error().raw_os_error().unwrap_or(0);
        Error::driver(call, code.into(), "HOST_SYSTEM_CALL_FAILED")
    }

    /// Makes addresses that have no memory behind them.
    ///
    /// # Safety
    /// With `MAP_FIXED`, they are ours and unused.
    unsafe fn map_nothing(address: u64, bytes: u64, flags: c_int) -> Option<u64> {
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: passed on from the caller.
        let start =
            unsafe { libc::mmap(pointer(address), bytes as usize, libc::PROT_NONE, flags, -1, 0) };
        (start != libc::MAP_FAILED).then(|| start.expose_provenance() as u64)
    }

    // SAFETY: the system's mappings do not overlap, and every thread can reach them.
    unsafe impl VirtualMemory for Pages {
        /// A multiple of every system's own page.
        fn granule(&self) -> u64 {
            64 << 10
        }

        fn usual_reservation(&self) -> u64 {
            16 << 30
        }

        fn reserve(&self, bytes: u64) -> Result<Option<u64>, Error> {
            // SAFETY: the system chooses the addresses.
            Ok(unsafe { map_nothing(0, bytes, 0) })
        }

        unsafe fn map(&self, address: u64, bytes: u64) -> Result<bool, Error> {
            self.0.make(Call::Allocate)?;
            let access = libc::PROT_READ | libc::PROT_WRITE;
            // SAFETY: passed on from the caller. With valid arguments, only a lack of memory can fail.
            Ok(unsafe { libc::mprotect(pointer(address), bytes as usize, access) } == 0)
        }

        unsafe fn unmap(&self, address: u64, bytes: u64) -> Result<(), Error> {
            self.0.make(Call::Free)?;
            // SAFETY: passed on from the caller.
            unsafe { map_nothing(address, bytes, libc::MAP_FIXED) }
                .map(drop)
                .ok_or_else(|| failure("mmap"))
        }

        unsafe fn release(&self, address: u64, bytes: u64) -> Result<(), Error> {
            // SAFETY: passed on from the caller.
            let code = unsafe { libc::munmap(pointer(address), bytes as usize) };
            if code == 0 { Ok(()) } else { Err(failure("munmap")) }
        }
    }
}
