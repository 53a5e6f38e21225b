//! The pools' back end. The crate's own would reach the driver through our exports.

use std::ffi::c_uint;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use gpu_event_pool::backend::{BlockSpec, ReuseRule, StreamInfo};
use gpu_event_pool::{Backend, Error, StreamId};

use crate::context::ContextKey;
use crate::driver::{
    self, EVENT_BLOCKING_SYNC, EVENT_DISABLE_TIMING, Handle, OUT_OF_MEMORY, Status, output,
};
use crate::events::give_way;
use crate::memory;
use crate::report::{EVENT_CALLS, MEMORY_CALLS};
use crate::stream::StreamCore;

#[derive(Clone)]
pub struct Cuda(pub ContextKey);

/// A pool's place for one event. An event that cannot be reissued is taken out, and the next lease
/// finds the place empty and fills it.
pub struct Slot {
    pub context: ContextKey,
    /// Relaxed, because only the holder of the lease uses it, and the pool orders one after another.
    handle: AtomicUsize,
}

impl Slot {
    #[inline]
    pub fn handle(&self) -> Handle {
        Handle(self.handle.load(Relaxed))
    }

    pub fn take(&self) -> Handle {
        Handle(self.handle.swap(Handle::NULL.0, Relaxed))
    }

    /// Gives the event, which is created if there is none.
    #[inline]
    pub fn fill(&self, flags: c_uint) -> Result<Handle, Status> {
        match self.handle() {
            Handle::NULL => self.create(flags),
            event => Ok(event),
        }
    }

    #[cold]
    #[inline(never)]
    fn create(&self, flags: c_uint) -> Result<Handle, Status> {
        // SAFETY: the output is ours.
        let create = || output(|event| unsafe { driver::cuEventCreate(event, flags) });
        let event =
            EVENT_CALLS.count_made(self.context.enter(|| give_way::while_creating(create)))?;
        self.handle.store(event.0, Relaxed);
        Ok(event)
    }
}

// SAFETY: the pools only store events, and every method that would order work gives an error. Memory is
// allocated in stream order, and `memory::free_block` frees it only behind the work that used it.
unsafe impl Backend for Cuda {
    type Stream = StreamCore;
    type Block = ();
    type Event = Slot;
    type Ticket = ();
    type Raw = *const Slot;

    fn reuse_rule(&self) -> ReuseRule {
        ReuseRule::Immediate
    }

    fn shares_context(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn is_fault(&self, _: &Error) -> bool {
        false
    }

    #[inline]
    fn raw(&self, slot: &Slot) -> *const Slot {
        slot
    }

    /// Each pool has one stream, and asks once. A per-thread stream needs no special care from it,
    /// because `memory::free_block` works on any thread.
    fn stream_info(&self, _: &StreamCore) -> Result<StreamInfo, Error> {
        Ok(StreamInfo::new(StreamId::unique()))
    }

    /// A call on a capturing stream goes to the driver before it gets to a pool.
    #[inline]
    fn capture(&self, _: &StreamCore) -> Result<Option<u64>, Error> {
        Ok(None)
    }

    fn is_idle(&self, _: &StreamCore) -> Result<bool, Error> {
        Err(unused())
    }

    fn create_block(&self, _: &BlockSpec) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn create_event(&self, (): &mut (), spec: &BlockSpec, _: usize) -> Result<Slot, Error> {
        let slot = Slot { context: self.0, handle: AtomicUsize::new(Handle::NULL.0) };
        let blocking = if spec.blocking_sync { EVENT_BLOCKING_SYNC } else { 0 };
        slot.fill(EVENT_DISABLE_TIMING | blocking).map_err(error)?;
        Ok(slot)
    }

    /// A pool is dropped only when its context ends, which destroys the events.
    unsafe fn destroy_event(&self, _: Slot) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn destroy_block(&self, (): ()) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn reset(&self, _: &Slot) -> Result<(), Error> {
        Err(unused())
    }

    unsafe fn record(&self, _: &Slot, _: &StreamCore) -> Result<(), Error> {
        Err(unused())
    }

    unsafe fn enqueue_wait(&self, _: &Slot, _: &StreamCore) -> Result<(), Error> {
        Err(unused())
    }

    unsafe fn has_passed(&self, (): &()) -> Result<bool, Error> {
        Err(unused())
    }

    unsafe fn query(&self, _: &Slot) -> Result<bool, Error> {
        Err(unused())
    }

    unsafe fn elapsed(&self, _: &Slot, _: &Slot) -> Result<Option<Duration>, Error> {
        Err(unused())
    }

    unsafe fn allocate_memory(
        &self,
        bytes: usize,
        stream: &StreamCore,
    ) -> Result<Option<u64>, Error> {
        // SAFETY: a pool allocates only inside the program's call on the stream. The output is ours.
        let address = output(|out| unsafe { driver::cuMemAllocAsync(out, bytes, stream.handle) });
        match MEMORY_CALLS.count_made(address) {
            Ok(address) => {
                memory::add_block(address, bytes);
                Ok(Some(address))
            }
            Err(OUT_OF_MEMORY) => Ok(None),
            Err(status) => Err(error(status)),
        }
    }

    unsafe fn free_memory(
        &self,
        address: u64,
        bytes: usize,
        stream: &StreamCore,
    ) -> Result<(), Error> {
        // SAFETY: the caller gives up the block. After an error the pool keeps it cached.
        unsafe { memory::free_block(address, bytes, stream) }.map_err(error)
    }

    fn frees_in_stream_order(&self) -> bool {
        true
    }
}

/// Wraps a status for the pools. The program never sees it: it gets the answer to its own call.
fn error(status: Status) -> Error {
    Error::driver("the CUDA driver", status.into(), "CUDA_ERROR")
}

fn unused() -> Error {
    Error::unsupported("the program makes its own records, waits and queries")
}
