//! The device's memory: which bytes exist, and the work that has used each unit of them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::device::Work;
use crate::backend::MEMORY_ALIGNMENT;

/// Shuttle does not see this lock. It fails the model if a block is left when the device goes.
#[derive(Default)]
pub(crate) struct Heap(Mutex<Blocks>);

#[derive(Default)]
struct Blocks {
    uses_by_address: BTreeMap<u64, Vec<Work>>,
    /// Addresses are never reused, so a stale one is always noticed.
    bytes_given_out: u64,
}

fn units(address: u64, bytes: usize) -> impl Iterator<Item = u64> {
    (address..address + bytes as u64).step_by(MEMORY_ALIGNMENT)
}

impl Heap {
    pub(super) fn allocate(&self, bytes: usize) -> Option<u64> {
        let mut blocks = self.0.lock().unwrap();
        let address = MEMORY_ALIGNMENT as u64 + blocks.bytes_given_out;
        blocks.bytes_given_out += bytes as u64;
        blocks.uses_by_address.extend(units(address, bytes).map(|unit| (unit, Vec::new())));
        Some(address)
    }

    pub(super) fn free(&self, address: u64, bytes: usize) {
        for unit in units(address, bytes) {
            let uses = self.0.lock().unwrap().uses_by_address.remove(&unit).expect("freed twice");
            assert!(uses.iter().all(Work::is_finished), "memory was freed while in use");
        }
    }

    /// The work that any new use of these bytes must follow.
    pub(crate) fn uses(&self, address: u64, bytes: usize) -> Vec<Work> {
        let blocks = self.0.lock().unwrap();
        units(address, bytes).flat_map(|unit| blocks.uses_by_address[&unit].clone()).collect()
    }

    pub(crate) fn note_use(&self, address: u64, bytes: usize, work: &Work) {
        let mut blocks = self.0.lock().unwrap();
        for unit in units(address, bytes) {
            blocks.uses_by_address.get_mut(&unit).unwrap().push(work.clone());
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        assert!(self.0.lock().unwrap().uses_by_address.is_empty(), "memory was never freed");
    }
}
