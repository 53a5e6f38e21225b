//! A back end that runs on the CPU and needs no driver.
//!
//! Streams are worker threads, and a panic in their work is a device fault. Events follow
//! [`ReuseRule::ExplicitReset`], as Level Zero's do. To test a scheduler, count calls with
//! [`Host::calls`] and make one fail with [`Host::fail_nth`].

mod calls;
mod event;
mod memory;
mod stream;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use calls::Call;
use calls::Calls;
use event::HostEvent;
pub use stream::HostStream;
use stream::HostTicket;

use crate::backend::{BlockSpec, ReuseRule, StreamInfo, WaitSpec};
use crate::{Backend, Error};

const FAULT_CODE: i64 = 1;
const FAULT_NAME: &str = "HOST_WORK_PANICKED";

fn fault(call: Call) -> Error {
    Error::driver(call.name(), FAULT_CODE, FAULT_NAME)
}

/// A CPU device. Each [`Host::new`] is a context of its own, which its clones share.
#[derive(Clone, Default)]
pub struct Host {
    calls: Arc<Calls>,
}

impl Host {
    /// Makes a context. It starts no thread.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a stream on a thread of its own.
    ///
    /// # Errors
    /// [`Error::Unavailable`] if the system refuses a thread.
    pub fn stream(&self) -> Result<Arc<HostStream>, Error> {
        HostStream::spawn(self.clone()).map(Arc::new)
    }

    /// How many such calls have been made, failed ones included.
    pub fn calls(&self, call: Call) -> u64 {
        self.calls.count(call)
    }

    /// Makes the `n`th such call from now fail with [`Error::Driver`], once. The next call is 1.
    /// This replaces a failure that is still to come, and 0 cancels it.
    ///
    /// ```
    /// use gpu_event_pool::{Error, EventPool, host::{Call, Host}};
    ///
    /// let host = Host::new();
    /// host.fail_nth(Call::Create, 3);
    /// assert!(matches!(EventPool::new(host.clone()), Err(Error::Driver { .. })));
    /// assert_eq!(host.calls(Call::Destroy), 2);
    /// ```
    pub fn fail_nth(&self, call: Call, n: u64) {
        self.calls.fail_nth(call, n);
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Host").finish_non_exhaustive()
    }
}

// SAFETY: each stream is one thread that runs its queue in order, and reports through mutexes. Calls
// fail before they queue anything, and an event shows a fault only once its stream has reached it.
unsafe impl Backend for Host {
    type Stream = HostStream;
    type Block = ();
    type Event = HostEvent;
    type Ticket = HostTicket;
    /// The event's address.
    type Raw = usize;

    fn reuse_rule(&self) -> ReuseRule {
        ReuseRule::ExplicitReset
    }

    fn shares_context(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.calls, &other.calls)
    }

    fn is_fault(&self, error: &Error) -> bool {
        matches!(error, Error::Driver { code: FAULT_CODE, .. })
    }

    fn raw(&self, event: &HostEvent) -> usize {
        event.address()
    }

    fn stream_info(&self, stream: &HostStream) -> Result<StreamInfo, Error> {
        let is_foreign = !self.shares_context(stream.host());
        Ok(StreamInfo { is_foreign, ..StreamInfo::new(stream.id()) })
    }

    fn is_idle(&self, stream: &HostStream) -> Result<bool, Error> {
        self.calls.make(Call::Query)?;
        stream.is_idle()
    }

    fn create_block(&self, _: &BlockSpec) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn create_event(
        &self,
        _: &mut (),
        spec: &BlockSpec,
        _: usize,
    ) -> Result<HostEvent, Error> {
        self.calls.make(Call::Create).map(|()| HostEvent::new(spec.timing))
    }

    unsafe fn destroy_event(&self, _: HostEvent) -> Result<(), Error> {
        self.calls.make(Call::Destroy)
    }

    unsafe fn reset(&self, event: &HostEvent) -> Result<(), Error> {
        self.calls.make(Call::Reset).map(|()| event.reset())
    }

    unsafe fn record(&self, event: &HostEvent, stream: &HostStream) -> Result<(), Error> {
        self.calls.make(Call::Record)?;
        stream.signal(event)
    }

    unsafe fn enqueue_wait(
        &self,
        event: &HostEvent,
        stream: &HostStream,
    ) -> Result<HostTicket, Error> {
        self.calls.make(Call::EnqueueWait)?;
        stream.wait_for(event)
    }

    unsafe fn has_passed(&self, ticket: &HostTicket) -> Result<bool, Error> {
        Ok(ticket.has_passed())
    }

    unsafe fn query(&self, event: &HostEvent) -> Result<bool, Error> {
        self.calls.make(Call::Query)?;
        event.state().is_complete(Call::Query)
    }

    unsafe fn wait(&self, event: &HostEvent, spec: &WaitSpec) -> Result<bool, Error> {
        /// How long a wait that may spin does so, before it sleeps like any other.
        const SPIN_TIME: Duration = Duration::from_micros(100);
        self.calls.make(Call::Synchronize)?;
        let limit = spec.timeout.unwrap_or(Duration::MAX);
        let spin = if spec.blocking_sync { Duration::ZERO } else { SPIN_TIME.min(limit) };
        let spinning = WaitSpec { timeout: Some(spin), ..*spec };
        Ok(spinning.poll(|| event.state().is_complete(Call::Synchronize))?
            || event
                .sleep(spec.timeout.map(|limit| limit - spin))
                .is_complete(Call::Synchronize)?)
    }

    unsafe fn elapsed(
        &self,
        start: &HostEvent,
        end: &HostEvent,
    ) -> Result<Option<Duration>, Error> {
        let (start, end) =
            start.state().time().zip(end.state().time()).ok_or(Error::NotRecorded)?;
        Ok(end.checked_duration_since(start))
    }

    unsafe fn allocate_memory(&self, bytes: usize, _: &HostStream) -> Result<Option<u64>, Error> {
        self.calls.make(Call::Allocate).map(|()| memory::allocate(bytes))
    }

    unsafe fn free_memory(&self, address: u64, bytes: usize, _: &HostStream) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.free_pinned(address, bytes) }
    }

    unsafe fn allocate_pinned(&self, bytes: usize) -> Result<Option<u64>, Error> {
        self.calls.make(Call::Allocate).map(|()| memory::allocate(bytes))
    }

    unsafe fn free_pinned(&self, address: u64, bytes: usize) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        self.calls.make(Call::Free).map(|()| unsafe { memory::free(address, bytes) })
    }

    #[cfg(all(unix, target_pointer_width = "64", not(miri)))]
    fn virtual_memory(
        &self,
        _: crate::backend::MemoryKind,
    ) -> Option<Box<dyn crate::backend::VirtualMemory>> {
        Some(Box::new(memory::mapped::Pages(Arc::clone(&self.calls))))
    }
}
