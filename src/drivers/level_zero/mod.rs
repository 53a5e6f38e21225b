//! The Level Zero back end. It loads the system's loader at run time.
//!
//! **It has not run on hardware yet**, only through the real loader on a strict test driver.
//!
//! ```no_run
//! use gpu_event_pool::{EventPool, level_zero::LevelZero};
//!
//! let gpu = LevelZero::new(0)?;
//! let stream = gpu.stream()?;
//! let pool = EventPool::new(gpu)?;
//! pool.record(&stream)?.synchronize()?;
//! # Ok::<(), gpu_event_pool::Error>(())
//! ```

mod abi;
mod acks;
mod device;
mod event;
mod list;
mod loader;
mod stream;

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use device::Device;
use event::{Block, Event};
use list::{List, Ticket};
use loader::{Handle, LOADER, is_ready};
pub use stream::{Append, LevelZeroStream};

use crate::backend::{BlockSpec, ReuseRule, StreamInfo, WaitSpec};
use crate::{Backend, Error};

const COUNTER_BASED_EXTENSION: &str = "ZE_experimental_event_pool_counter_based";

/// The events of one device in one context. Each block is a host-visible `ze_event_pool`.
#[derive(Clone, Debug)]
pub struct LevelZero {
    device: Arc<Device>,
    pool_flags: u32,
    counter_based: bool,
}

impl LevelZero {
    /// Opens a GPU, counted from 0 across all drivers, in a new context. With no loader or no such
    /// device it gives [`Error::Unavailable`].
    pub fn new(ordinal: usize) -> Result<Self, Error> {
        Device::open(ordinal).map(Self::on)
    }

    /// Uses a runtime's own driver, device and context, and never destroys them.
    ///
    /// # Safety
    /// The handles are valid and belong together. They outlive the result and everything made from
    /// it, including a teardown that a host stream or the reactor has handed to another thread.
    pub unsafe fn adopt(
        driver: *mut c_void,
        device: *mut c_void,
        context: *mut c_void,
    ) -> Result<Self, Error> {
        // SAFETY: passed on from the caller.
        unsafe { Device::adopt(Handle(driver), Handle(device), Handle(context)) }.map(Self::on)
    }

    fn on(device: Device) -> Self {
        Self { device: Arc::new(device), pool_flags: 0, counter_based: false }
    }

    /// Whether there is a loader with a GPU.
    pub fn is_available() -> bool {
        device::gpus().is_ok()
    }

    /// Adds these `ze_event_pool_flags_t` to every block. The driver judges them when a pool is built.
    #[must_use]
    pub fn with_pool_flags(mut self, flags: u32) -> Self {
        self.pool_flags |= flags;
        self
    }

    /// Uses counter-based events, which are never reset or parked. A driver without them gives
    /// [`Error::Unsupported`].
    ///
    /// They still may not be destroyed in flight. Once an event has moved to another list, `trim`
    /// and teardown hold off until the old list is seen idle or past a later event or wait.
    pub fn with_counter_based_events(mut self) -> Result<Self, Error> {
        if !self.device.has_extension(COUNTER_BASED_EXTENSION)? {
            let reason = format!("the driver lacks {COUNTER_BASED_EXTENSION}; use ordinary events");
            return Err(Error::unsupported(reason));
        }
        self.counter_based = true;
        Ok(self)
    }

    /// Makes an in-order immediate command list on the device's compute queue.
    pub fn stream(&self) -> Result<Arc<LevelZeroStream>, Error> {
        Ok(self.wrap(self.device.create_list()?, true))
    }

    /// Uses a runtime's own command list, and never destroys it.
    ///
    /// # Safety
    /// `list` is an in-order immediate list of this device and context. It is adopted only once, and
    /// outlives the result's drop. Your own appends go through [`LevelZeroStream::append`], or never
    /// overlap with a record, wait or mark on the stream.
    pub unsafe fn adopt_stream(&self, list: *mut c_void) -> Arc<LevelZeroStream> {
        self.wrap(Handle(list), false)
    }

    fn wrap(&self, list: Handle, is_owned: bool) -> Arc<LevelZeroStream> {
        Arc::new(LevelZeroStream {
            list: Arc::new(List::new(Arc::clone(&self.device), list, is_owned)),
        })
    }

    /// The `ze_driver_handle_t`, borrowed.
    pub fn raw_driver(&self) -> *mut c_void {
        self.device.driver.0
    }

    /// The `ze_device_handle_t`, borrowed.
    pub fn raw_device(&self) -> *mut c_void {
        self.device.handle.0
    }

    /// The `ze_context_handle_t`, borrowed.
    pub fn raw_context(&self) -> *mut c_void {
        self.device.context.0
    }

    fn check_context(&self, stream: &LevelZeroStream) -> Result<(), Error> {
        self.device.is(&stream.list.device).then_some(()).ok_or(Error::WrongContext)
    }
}

// SAFETY: lists are in order, and events signal with host scope. A record or wait is one append, so
// it happens whole or not at all. A ticket passes only on the word of an event appended with or
// after it, or of an idle list. A lost device runs nothing more.
unsafe impl Backend for LevelZero {
    type Stream = LevelZeroStream;
    type Block = Block;
    type Event = Event;
    type Ticket = Ticket;
    /// A `ze_event_handle_t`.
    type Raw = *mut c_void;

    fn reuse_rule(&self) -> ReuseRule {
        if self.counter_based { ReuseRule::Immediate } else { ReuseRule::ExplicitReset }
    }

    fn shares_context(&self, other: &Self) -> bool {
        self.device.is(&other.device)
    }

    fn is_fault(&self, error: &Error) -> bool {
        loader::is_fault(error)
    }

    fn raw(&self, event: &Event) -> *mut c_void {
        event.handle.0
    }

    fn stream_info(&self, stream: &LevelZeroStream) -> Result<StreamInfo, Error> {
        let is_foreign = self.check_context(stream).is_err();
        Ok(StreamInfo { is_foreign, ..StreamInfo::new(stream.id()) })
    }

    fn is_idle(&self, stream: &LevelZeroStream) -> Result<bool, Error> {
        // SAFETY: only the stream's drop closes its list.
        unsafe { stream.list.wait(0) }
    }

    fn create_block(&self, spec: &BlockSpec) -> Result<Block, Error> {
        let timing = if spec.timing { abi::ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP } else { 0 };
        let handle =
            self.device.create_pool(spec.len, self.pool_flags | timing, self.counter_based)?;
        Ok(Block { handle, _device: Arc::clone(&self.device) })
    }

    unsafe fn create_event(
        &self,
        block: &mut Block,
        _: &BlockSpec,
        index: usize,
    ) -> Result<Event, Error> {
        // SAFETY: the caller vouches for the index, and `&mut` keeps other threads out.
        let handle = unsafe { device::create_event(block.handle, index) }?;
        Ok(Event::new(handle, block.handle, self.counter_based))
    }

    unsafe fn may_destroy(&self, event: &Event) -> Result<bool, Error> {
        // SAFETY: an event that has uses has been recorded.
        event.is_unused(|| unsafe { self.query(event) })
    }

    unsafe fn destroy_event(&self, event: Event) -> Result<(), Error> {
        // SAFETY: no list refers to it, and this consumes it.
        unsafe { self.device.destroy_event(event.handle, event.pool) }
    }

    unsafe fn destroy_block(&self, block: Block) -> Result<(), Error> {
        // SAFETY: its events have been through `destroy_event`, and this consumes it.
        unsafe { self.device.destroy_pool(block.handle) }
    }

    unsafe fn reset(&self, event: &Event) -> Result<(), Error> {
        // SAFETY: no list refers to it, and under this rule it is not counter-based.
        unsafe { LOADER.zeEventHostReset(event.handle) }
    }

    unsafe fn record(&self, event: &Event, stream: &LevelZeroStream) -> Result<(), Error> {
        // A barrier rather than a bare signal, because only that has a defined timestamp.
        // SAFETY: we are inside `append`, and the caller vouches for the event.
        let ticket = stream.list.append(|| unsafe { stream.list.barrier(event.handle, None) })?;
        event.note_signal(ticket);
        Ok(())
    }

    unsafe fn enqueue_wait(
        &self,
        event: &Event,
        stream: &LevelZeroStream,
    ) -> Result<Ticket, Error> {
        self.check_context(stream)?;
        // SAFETY: we are inside `append_wait`, with its event and a live one of the same context.
        let wait = |ack| unsafe { stream.list.barrier(ack, Some(event.handle)) }.map(|()| true);
        stream.list.append_wait(wait).inspect(|ticket| event.note_use(ticket))
    }

    unsafe fn has_passed(&self, ticket: &Ticket) -> Result<bool, Error> {
        ticket.has_passed()
    }

    unsafe fn query(&self, event: &Event) -> Result<bool, Error> {
        // SAFETY: the event is alive and host-visible.
        is_ready(unsafe { LOADER.zeEventQueryStatus(event.handle) })
            .map(|done| event.note_answer(done))
    }

    unsafe fn wait(&self, event: &Event, spec: &WaitSpec) -> Result<bool, Error> {
        // The API leaves it to the driver whether its wait spins, so sleeping means polling.
        if spec.blocking_sync {
            // SAFETY: passed on from the caller.
            return spec.poll(|| unsafe { self.query(event) });
        }
        let nanoseconds =
            spec.timeout.and_then(|limit| limit.as_nanos().try_into().ok()).unwrap_or(u64::MAX);
        loop {
            // SAFETY: the event is alive and host-visible.
            let done =
                is_ready(unsafe { LOADER.zeEventHostSynchronize(event.handle, nanoseconds) })?;
            if done || spec.timeout.is_some() {
                return Ok(event.note_answer(done));
            }
        }
    }

    unsafe fn elapsed(&self, start: &Event, end: &Event) -> Result<Option<Duration>, Error> {
        let ticks = |event: &Event| {
            let mut result = abi::ze_kernel_timestamp_result_t::default();
            // SAFETY: it is a complete timing event, and `result` is ours.
            unsafe { LOADER.zeEventQueryKernelTimestamp(event.handle, &mut result) }
                .map(|()| result.global.kernelEnd)
        };
        Ok(self.device.clock.between(ticks(start)?, ticks(end)?, start.is_signalled_before(end)))
    }
}
