//! What the loop needs from a back end.

use std::sync::Arc;

use gpu_event_pool::Backend;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Each launch adds its number to every one of this many sums.
pub const SUMS: usize = 256;

/// The calls on events that are the same for every back end.
pub struct Calls {
    pub creates: u64,
    pub records: u64,
    pub waits: u64,
}

pub trait Device {
    type Worker: Worker;

    fn name(&self) -> Result<String>;
    fn backend(&self) -> <Self::Worker as Worker>::Backend;
    fn worker(&self) -> Result<Self::Worker>;
    /// The calls since this was last asked, from a device that counts them in place of timing them.
    fn take_calls(&self) -> Option<Calls>;
}

/// One thread's stream and the sums that it works on.
pub trait Worker: Send {
    type Backend: Backend;
    type FreshEvent;

    fn stream(&self) -> &Arc<<Self::Backend as Backend>::Stream>;
    fn launch(&mut self, number: u64) -> Result<()>;
    fn synchronize(&self) -> Result<()>;
    /// Creates and records an event, as a program with no pool would.
    fn record_fresh(&self) -> Result<Self::FreshEvent>;
    fn synchronize_fresh(event: &Self::FreshEvent) -> Result<()>;
    fn sums(&self) -> Result<Vec<u64>>;
}
