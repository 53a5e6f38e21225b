//! The device's memory: which blocks exist, and the work that has used each.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::device::Work;

/// Shuttle does not see this lock. It fails the model if a block is left when the device goes.
#[derive(Default)]
pub(crate) struct Heap(Mutex<Blocks>);

#[derive(Default)]
struct Blocks {
    uses_by_address: BTreeMap<u64, Vec<Work>>,
    /// Addresses are never reused, so a stale one is always noticed.
    bytes_given_out: u64,
}

impl Heap {
    pub(super) fn allocate(&self, bytes: usize) -> Option<u64> {
        let mut blocks = self.0.lock().unwrap();
        blocks.bytes_given_out += bytes as u64;
        let address = blocks.bytes_given_out;
        blocks.uses_by_address.insert(address, Vec::new());
        Some(address)
    }

    /// Gives the work that must come before the free.
    pub(super) fn free(&self, address: u64) -> Vec<Work> {
        self.0.lock().unwrap().uses_by_address.remove(&address).expect("a block was freed twice")
    }

    /// The work that any new use of the block must follow.
    pub(crate) fn uses(&self, address: u64) -> Vec<Work> {
        self.0.lock().unwrap().uses_by_address[&address].clone()
    }

    pub(crate) fn note_use(&self, address: u64, work: Work) {
        self.0.lock().unwrap().uses_by_address.get_mut(&address).unwrap().push(work);
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        assert!(self.0.lock().unwrap().uses_by_address.is_empty(), "memory was never freed");
    }
}
