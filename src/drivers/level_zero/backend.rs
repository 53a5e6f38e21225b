//! The pool's view of Level Zero.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use super::abi::{ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP, ze_kernel_timestamp_result_t};
use super::device::{self, Device};
use super::driver_event::DriverEvent;
use super::event::Event;
use super::gpu::LevelZero;
use super::hang;
use super::list::Ticket;
use super::loader::{Handle, loader};
use super::memory;
use super::stream::LevelZeroStream;
use crate::backend::{BlockSpec, MemoryKind, ReuseRule, StreamInfo};
use crate::{Backend, Error};

#[allow(unnameable_types, reason = "opaque; generic code names it through `Backend`")]
pub struct Block {
    /// A host-visible `ze_event_pool`, or `None` for counter-based events that need no pool.
    pool: Option<Handle>,
    /// If the block is leaked, its context must be too.
    _device: Arc<Device>,
}

// `wait` is left to poll. On Intel's driver, `zeEventHostSynchronize` can wait for later work, past
// its timeout, and it misses a hang unless one call lasts half a second.
//
// SAFETY: lists are in order, and every "finished" rests on an ordinary event of host scope or on an
// idle list, both of which make writes visible. A record or wait fails only if its first append does.
// A ticket passes only when an ack that was appended with or after it has fired, or the list is idle. An
// error counts as a fault only when the driver says that this very work is lost.
unsafe impl Backend for LevelZero {
    type Stream = LevelZeroStream;
    type Block = Block;
    type Event = Event;
    type Ticket = Ticket;
    /// A `ze_event_handle_t`.
    type Raw = *mut c_void;

    #[inline]
    fn reuse_rule(&self) -> ReuseRule {
        if self.counter_based.is_some() { ReuseRule::Immediate } else { ReuseRule::ExplicitReset }
    }

    fn shares_context(&self, other: &Self) -> bool {
        self.device.is(&other.device)
    }

    fn borrows_context(&self) -> bool {
        self.device.ownership.is_borrowed()
    }

    fn borrows_stream(&self, stream: &LevelZeroStream) -> bool {
        stream.is_borrowed()
    }

    fn outlasting_handle(&self, stream: &LevelZeroStream) -> Option<Arc<LevelZeroStream>> {
        stream.is_borrowed().then(|| stream.outlasting_handle())
    }

    fn await_idle_before_giving_back(&self, outlasting: &LevelZeroStream) {
        outlasting.await_idle_before_closing();
    }

    fn keeps_stream_alive(&self, stream: &LevelZeroStream) -> bool {
        !stream.is_borrowed()
    }

    fn is_fault(&self, error: &Error) -> bool {
        hang::is_fault(error)
    }

    #[inline]
    fn raw(&self, event: &Event) -> *mut c_void {
        event.driver_event.handle.0
    }

    #[inline]
    fn stream_info(&self, stream: &LevelZeroStream) -> Result<StreamInfo, Error> {
        let is_foreign = !self.device.is(&stream.list.device);
        Ok(StreamInfo { is_foreign, ..StreamInfo::new(stream.id()) })
    }

    fn is_idle(&self, stream: &LevelZeroStream) -> Result<bool, Error> {
        stream.is_idle()
    }

    fn create_block(&self, spec: &BlockSpec) -> Result<Block, Error> {
        let timing = if spec.timing { ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP } else { 0 };
        let pool = match self.counter_based {
            Some(support) if support.without_pool && self.pool_flags == 0 => None,
            Some(support) if !support.in_pool => {
                return Err(Error::unsupported(
                    "this driver's counter-based events have no pool; leave out with_pool_flags",
                ));
            }
            kind => {
                Some(self.device.create_pool(spec.len, self.pool_flags | timing, kind.is_some())?)
            }
        };
        Ok(Block { pool, _device: Arc::clone(&self.device) })
    }

    unsafe fn create_event(
        &self,
        block: &mut Block,
        spec: &BlockSpec,
        index: usize,
    ) -> Result<Event, Error> {
        let handle = match block.pool {
            // SAFETY: the caller vouches for the index, and `&mut` keeps other threads out.
            Some(pool) => unsafe { device::create_event(pool, index) },
            None => self.device.create_counter_based_event(spec.timing),
        }?;
        // SAFETY: it was made just now, and nobody else has it.
        let driver_event = unsafe { DriverEvent::new(handle, block.pool) };
        Ok(Event::new(driver_event, self.counter_based.is_some()))
    }

    unsafe fn may_destroy(&self, event: &Event) -> Result<bool, Error> {
        event.is_unused()
    }

    unsafe fn destroy_event(&self, event: Event) -> Result<(), Error> {
        // SAFETY: no list refers to it, and this consumes it.
        unsafe { event.driver_event.destroy(&self.device) }
    }

    unsafe fn destroy_block(&self, block: Block) -> Result<(), Error> {
        // SAFETY: its events have been through `destroy_event`, and this consumes it.
        block.pool.map_or(Ok(()), |pool| unsafe { self.device.destroy_pool(pool) })
    }

    #[inline]
    unsafe fn reset(&self, event: &Event) -> Result<(), Error> {
        // SAFETY: no list refers to it, and under this rule it is not counter-based.
        unsafe { event.driver_event.reset() }
    }

    #[inline]
    unsafe fn record(&self, event: &Event, stream: &LevelZeroStream) -> Result<(), Error> {
        let (list, handle, _open) = (&stream.list, event.driver_event.handle, stream.keep_open()?);
        // A barrier rather than a bare signal, because only that has a defined timestamp.
        // SAFETY: `signal_by` locks other appends out, and the caller vouches for the event.
        event.signal_by(list, || unsafe { list.barrier(handle, None) })
    }

    unsafe fn enqueue_wait(
        &self,
        event: &Event,
        stream: &LevelZeroStream,
    ) -> Result<Ticket, Error> {
        self.check_context(stream)?;
        let _open = stream.keep_open()?;
        // SAFETY: the context is the same, and the pool or `note_wait` keeps the event for the ticket.
        unsafe { stream.list.append_wait(event.driver_event.handle) }
            .inspect(|ticket| event.note_wait(ticket))
    }

    unsafe fn has_passed(&self, ticket: &Ticket) -> Result<bool, Error> {
        ticket.has_passed()
    }

    #[inline]
    unsafe fn query(&self, event: &Event) -> Result<bool, Error> {
        event.query(&self.device)
    }

    unsafe fn elapsed(&self, start: &Event, end: &Event) -> Result<Option<Duration>, Error> {
        let ticks = |event: &Event| {
            // Reading an event's time makes the driver write to the list that signalled it, unless the
            // event has been queried. The pool may have learnt from a later event that this one is
            // complete, so we query it here, under the lock that keeps that list alive.
            event.driver_event.query(&self.device)?;
            let mut result = ze_kernel_timestamp_result_t::default();
            // SAFETY: it is a complete timing event, linked to no list, and `result` is ours.
            unsafe { loader().zeEventQueryKernelTimestamp(event.driver_event.handle, &mut result) }
                .map(|()| result.global.kernelEnd)
        };
        Ok(self.device.clock.between(ticks(start)?, ticks(end)?, start.is_signalled_before(end)))
    }

    unsafe fn allocate_memory(
        &self,
        bytes: usize,
        _: &LevelZeroStream,
    ) -> Result<Option<u64>, Error> {
        memory::allocate(&self.device, bytes)
    }

    unsafe fn free_memory(
        &self,
        address: u64,
        bytes: usize,
        _: &LevelZeroStream,
    ) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { memory::free(&self.device, address, bytes) }
    }

    unsafe fn allocate_pinned(&self, bytes: usize) -> Result<Option<u64>, Error> {
        memory::allocate_pinned(&self.device, bytes)
    }

    unsafe fn free_pinned(&self, address: u64, _: usize) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { memory::free_block(&self.device, address) }
    }

    fn available_memory(&self, kind: MemoryKind) -> Option<usize> {
        (kind == MemoryKind::Device)
            .then(|| memory::available(&self.device).ok()?.try_into().ok())?
    }
}
