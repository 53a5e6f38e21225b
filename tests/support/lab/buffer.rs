//! A value that knows whether it was let go early.

use std::sync::Arc;

use gpu_event_pool::host::HostStream;

use super::ledger::{Ledger, Uses};

#[derive(Debug)]
pub struct Buffer {
    pub contents: u64,
    uses: Uses,
    ledger: Arc<Ledger>,
}

impl Buffer {
    pub fn new(ledger: &Arc<Ledger>) -> Self {
        ledger.buffers.raise();
        Self { contents: 0, uses: Uses::default(), ledger: Arc::clone(ledger) }
    }

    /// Queues work that uses the buffer.
    pub fn use_on(&self, stream: &HostStream) {
        self.uses.add(stream, || Ok(())).unwrap();
    }

    pub fn is_in_use(&self) -> bool {
        self.uses.are_pending()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.ledger.forbid(self.is_in_use(), "a buffer was dropped before its work ended");
        self.ledger.buffers.lower();
    }
}
