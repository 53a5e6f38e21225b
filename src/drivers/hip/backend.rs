//! `Backend` for HIP.

use std::ffi::c_void;
use std::time::Duration;

use super::event::Event;
use super::gpu::{Hip, HipStream};
use super::{graph, memory, runtime};
use crate::backend::{Backend, BlockSpec, MemoryKind, StreamInfo};
use crate::error::Error;

// SAFETY: streams are in order, and each method reports what the runtime says. It lets an event be
// recorded again or destroyed in flight. `Stream::info` says why a reused address is harmless.
unsafe impl Backend for Hip {
    type Stream = HipStream;
    type Block = ();
    type Event = Event;
    type Ticket = ();
    type Raw = *mut c_void;

    fn shares_context(&self, other: &Self) -> bool {
        self.device == other.device
    }

    fn keeps_stream_alive(&self, stream: &HipStream) -> bool {
        stream.owner.is_some() || !stream.core.is_created()
    }

    fn is_fault(&self, error: &Error) -> bool {
        runtime::is_fault(error)
    }

    fn raw(&self, event: &Event) -> *mut c_void {
        event.raw()
    }

    fn stream_info(&self, stream: &HipStream) -> Result<StreamInfo, Error> {
        stream.core.info(self.device)
    }

    fn capture(&self, stream: &HipStream) -> Result<Option<u64>, Error> {
        stream.core.capture()
    }

    fn keep_in_capture(&self, stream: &HipStream, value: Box<dyn Send>) -> Result<(), Error> {
        graph::keep_in_capture(&stream.core, value)
    }

    fn is_idle(&self, stream: &HipStream) -> Result<bool, Error> {
        stream.core.is_idle()
    }

    fn create_block(&self, _: &BlockSpec) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn create_event(&self, (): &mut (), _: &BlockSpec, _: usize) -> Result<Event, Error> {
        Event::create(self.device)
    }

    unsafe fn destroy_event(&self, event: Event) -> Result<(), Error> {
        event.destroy()
    }

    unsafe fn record(&self, event: &Event, stream: &HipStream) -> Result<(), Error> {
        event.record(&stream.core)
    }

    unsafe fn enqueue_wait(&self, event: &Event, stream: &HipStream) -> Result<(), Error> {
        event.enqueue_wait(&stream.core)
    }

    unsafe fn query(&self, event: &Event) -> Result<bool, Error> {
        event.is_complete()
    }

    unsafe fn elapsed(&self, start: &Event, end: &Event) -> Result<Option<Duration>, Error> {
        end.elapsed_since(start)
    }

    unsafe fn allocate_memory(&self, bytes: usize, _: &HipStream) -> Result<Option<u64>, Error> {
        memory::allocate(self.device, bytes)
    }

    unsafe fn free_memory(&self, address: u64, _: usize, _: &HipStream) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { memory::free(self.device, address) }
    }

    unsafe fn allocate_pinned(&self, bytes: usize) -> Result<Option<u64>, Error> {
        memory::allocate_pinned(self.device, bytes)
    }

    unsafe fn free_pinned(&self, address: u64, _: usize) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { memory::free_pinned(self.device, address) }
    }

    fn available_memory(&self, kind: MemoryKind) -> Option<usize> {
        (kind == MemoryKind::Device).then(|| memory::available(self.device).ok())?
    }
}
