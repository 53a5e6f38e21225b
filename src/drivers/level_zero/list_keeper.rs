//! What keeps a command list's handle valid.

use std::sync::Arc;

use super::device::{Device, Ownership};
use super::loader::Handle;
use super::queues::QueueShare;
use crate::Error;

/// Dropping it destroys the list, or lets its owner do so. Drop it only when the list is idle or lost.
pub(super) struct ListKeeper {
    pub(super) handle: Handle,
    pub(super) ownership: Ownership,
    _queue: Option<QueueShare>,
    /// Last, because the context must outlive the list.
    pub(super) device: Arc<Device>,
}

impl ListKeeper {
    /// Makes a list on the least used compute queue.
    pub(super) fn create(device: Arc<Device>) -> Result<Self, Error> {
        // SAFETY: a `Device` has a valid handle.
        let queue = unsafe { QueueShare::of_least_used(device.handle) }?;
        let handle = device.create_list(queue.0)?;
        Ok(Self { handle, ownership: Ownership::Ours, _queue: Some(queue), device })
    }

    /// # Safety
    /// `handle` is an in-order immediate list of `device`, kept alive as `ownership` says.
    pub(super) unsafe fn adopt(device: Arc<Device>, handle: Handle, ownership: Ownership) -> Self {
        device.hang.note_shared_list();
        Self { handle, ownership, _queue: None, device }
    }
}

impl Drop for ListKeeper {
    fn drop(&mut self) {
        if let Ownership::Ours = self.ownership {
            // SAFETY: the rule on this type. A drop has nobody to tell of a failure.
            let _ = unsafe { self.device.destroy_list(self.handle) };
        }
    }
}
