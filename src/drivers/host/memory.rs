//! Device memory on the heap. A free is work on a stream, so it comes in stream order.

use std::alloc::{self, Layout};
use std::ptr;

use super::HostStream;
use crate::Error;
use crate::backend::MEMORY_ALIGNMENT;

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes, MEMORY_ALIGNMENT).ok().filter(|_| bytes > 0)
}

pub(super) fn allocate(bytes: usize) -> Option<u64> {
    // SAFETY: the layout is not empty.
    let block = unsafe { alloc::alloc(layout(bytes)?) };
    (!block.is_null()).then(|| block.expose_provenance() as u64)
}

/// A stream that has faulted skips its waits, so it must skip this too, and leaks the block.
///
/// # Safety
/// The block came from `allocate(bytes)`, and nothing uses it after the stream's work so far.
pub(super) unsafe fn free(address: u64, bytes: usize, stream: &HostStream) -> Result<(), Error> {
    stream.launch(move || {
        let block = ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: passed on from the caller, and `allocate` has accepted this layout.
        unsafe { alloc::dealloc(block, Layout::from_size_align_unchecked(bytes, MEMORY_ALIGNMENT)) }
    })
}
