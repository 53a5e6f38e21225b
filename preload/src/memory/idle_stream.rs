//! A stream of our own that never has work, for freeing blocks whose work is over.
//!
//! A plain `cuMemFree` would do, but the driver then counts the block as used in its pool for good.

use std::sync::OnceLock;

use super::Fence;
use crate::context::ContextKey;
use crate::driver::{self, Address, Handle, Status, output};

/// It is made when it is first needed, and ends with its context. The caches' lock guards its use.
#[derive(Default)]
pub struct IdleStream(OnceLock<(Handle, Fence)>);

impl IdleStream {
    /// # Safety
    /// The stream's context is current, and no work uses the block any more.
    pub unsafe fn free(&self, context: ContextKey, address: Address) -> Result<(), Status> {
        // SAFETY: passed on from the caller, and the stream is ours.
        unsafe {
            match self.get_or_create(context) {
                Ok((stream, fence)) => {
                    driver::cuMemFreeAsync(address, *stream).map(|()| fence.record(*stream))
                }
                // The device may be too full for a stream.
                Err(_) => driver::cuMemFree_v2(address),
            }
        }
    }

    /// Whether the driver has yet to get some block back.
    pub fn is_freeing(&self) -> bool {
        self.0.get().is_some_and(|(_, fence)| fence.has_finished() == Ok(false))
    }

    fn get_or_create(&self, context: ContextKey) -> Result<&(Handle, Fence), Status> {
        const NON_BLOCKING: u32 = 1;
        if let Some(existing) = self.0.get() {
            return Ok(existing);
        }
        let fence = Fence::new(context)?;
        // SAFETY: the output is ours.
        let stream = output(|stream| unsafe { driver::cuStreamCreate(stream, NON_BLOCKING) });
        let stream = stream.inspect_err(|_| fence.retire())?;
        Ok(self.0.get_or_init(|| (stream, fence)))
    }
}
