//! Spreading command lists over a device's compute queues.
//!
//! Lists on one queue run in turn, so a blocked one blocks the rest. All contexts of a process share
//! the queues, which is why the counts are process-wide.

use std::collections::HashMap;

use super::abi::*;
use super::loader::{Handle, LOADER, enumerate};
use crate::Error;
use crate::sync::{Mutex, PerProcess, lock};

static LISTS_ON_QUEUE: PerProcess<Mutex<HashMap<Queue, usize>>> = PerProcess::new();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Queue {
    device: Handle,
    pub(super) ordinal: u32,
    pub(super) index: u32,
}

/// Counts one list on a queue while it lives.
pub(super) struct QueueShare(pub(super) Queue);

impl QueueShare {
    /// Picks the compute queue that has the fewest of our lists.
    ///
    /// # Safety
    /// The device is valid.
    pub(super) unsafe fn of_least_used(device: Handle) -> Result<Self, Error> {
        let blank = ze_command_queue_group_properties_t {
            stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES,
            ..Default::default()
        };
        // SAFETY: the device is valid, and `enumerate` passes a count and room for that many.
        let groups = enumerate(blank, |count, out| unsafe {
            LOADER.zeDeviceGetCommandQueueGroupProperties(device, count, out)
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
