//! A stream of our own that never has work, for freeing blocks whose work is over.
//!
//! A plain `cuMemFree` would do, but the driver then counts the block as used in its pool for good.

use std::sync::OnceLock;

use crate::driver::{self, Address, Handle, Status, is_ready, output};

/// It is made when it is first needed, and ends with its context. The caches' lock guards its use.
#[derive(Default)]
pub struct IdleStream(OnceLock<Handle>);

impl IdleStream {
    /// # Safety
    /// The stream's context is current, and no work uses the block any more.
    pub unsafe fn free(&self, address: Address) -> Result<(), Status> {
        const NON_BLOCKING: u32 = 1;
        // SAFETY: passed on from the caller, and the stream and the output are ours.
        unsafe {
            let create = || output(|stream| driver::cuStreamCreate(stream, NON_BLOCKING));
            match self.0.get().copied().map_or_else(create, Ok) {
                Ok(stream) => driver::cuMemFreeAsync(address, *self.0.get_or_init(|| stream)),
                // The device may be too full for a stream.
                Err(_) => driver::cuMemFree_v2(address),
            }
        }
    }

    /// Whether the driver has the blocks back.
    ///
    /// # Safety
    /// The stream's context is alive.
    pub unsafe fn has_finished(&self) -> Result<bool, Status> {
        let Some(&stream) = self.0.get() else { return Ok(true) };
        // SAFETY: the stream is ours. The wait returns at once, and makes the driver's pool notice.
        unsafe {
            Ok(is_ready(driver::cuStreamQuery(stream))?
                && driver::cuStreamSynchronize(stream).is_ok())
        }
    }
}
