//! Making a command list on the least used queue, and keeping a list's handle valid.

use std::collections::HashMap;
use std::sync::Arc;

use super::abi::*;
use super::device::{Device, Ownership};
use super::loader::{Handle, enumerate, loader};
use crate::Error;
use crate::sync::{Mutex, PerProcess, lock};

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

/// Lists on one queue run in turn, so a blocked one blocks the rest. All contexts of a process share
/// the queues, which is why the counts are process-wide.
static LISTS_ON_QUEUE: PerProcess<Mutex<HashMap<Queue, usize>>> = PerProcess::new();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Queue {
    device: Handle,
    pub(super) ordinal: u32,
    pub(super) index: u32,
}

/// Counts one list on a queue while it lives.
struct QueueShare(Queue);

impl QueueShare {
    /// Picks the compute queue that has the fewest of our lists.
    ///
    /// # Safety
    /// The device is valid.
    unsafe fn of_least_used(device: Handle) -> Result<Self, Error> {
        let blank = ze_command_queue_group_properties_t {
            stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES,
            ..Default::default()
        };
        // SAFETY: the device is valid, and `enumerate` passes a count and room for that many.
        let groups = enumerate(blank, |count, out| unsafe {
            loader().zeDeviceGetCommandQueueGroupProperties(device, count, out)
        })?;
        let mut lists = lock(LISTS_ON_QUEUE.get());
        let queue = (groups.iter().zip(0..))
            .filter(|(group, _)| group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0)
            .flat_map(|(group, ordinal)| {
                (0..group.numQueues).map(move |index| Queue { device, ordinal, index })
            })
            .min_by_key(|queue| lists.get(queue).copied().unwrap_or(0))
            .ok_or_else(|| {
                Error::unsupported("the device has no compute queue; adopt a command list")
            })?;
        *lists.entry(queue).or_default() += 1;
        Ok(Self(queue))
    }
}

impl Drop for QueueShare {
    fn drop(&mut self) {
        lock(LISTS_ON_QUEUE.get()).entry(self.0).and_modify(|lists| *lists -= 1);
    }
}
