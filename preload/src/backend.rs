//! The pools' back end. The crate's own would reach the driver through our exports.

use std::ffi::c_uint;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use gpu_event_pool::backend::{BlockSpec, ReuseRule, StreamInfo};
use gpu_event_pool::{Backend, Error};

use crate::context::Life;
use crate::driver::{
    self, EVENT_BLOCKING_SYNC, EVENT_DISABLE_TIMING, Handle, OUT_OF_MEMORY, Status, error,
    is_ready, output, relaxed,
};
use crate::events::give_way;
use crate::memory;
use crate::queue::Queue;
use crate::report::{EVENT_CALLS, MEMORY_CALLS};

#[derive(Clone)]
pub struct Cuda(pub Life);

/// A pool's place for one event. An event that cannot be reissued is taken out, and the next lease
/// finds the place empty and fills it.
pub struct Slot {
    pub life: Life,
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
        let event = EVENT_CALLS.count_made(self.life.enter(|| give_way::while_creating(create)))?;
        self.handle.store(event.0, Relaxed);
        Ok(event)
    }
}

// SAFETY: streams are in order, `Queue::reach` gives a stream that is behind all of the queue's work,
// and each method reports what the driver says. No error counts as a fault, which claims nothing.
unsafe impl Backend for Cuda {
    type Stream = Queue;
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

    fn stream_info(&self, queue: &Queue) -> Result<StreamInfo, Error> {
        let mut info = StreamInfo::new(queue.id_for_pools);
        info.is_per_thread = queue.handle == Handle::PER_THREAD_STREAM;
        Ok(info)
    }

    /// A call on a capturing stream goes to the driver before it gets to a pool.
    #[inline]
    fn capture(&self, _: &Queue) -> Result<Option<u64>, Error> {
        Ok(None)
    }

    fn is_idle(&self, queue: &Queue) -> Result<bool, Error> {
        // SAFETY: `reach` gives a live stream.
        queue.reach(|stream| is_ready(unsafe { driver::cuStreamQuery(stream) })).map_err(error)
    }

    fn create_block(&self, _: &BlockSpec) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn create_event(&self, (): &mut (), spec: &BlockSpec, _: usize) -> Result<Slot, Error> {
        let slot = Slot { life: self.0, handle: AtomicUsize::new(Handle::NULL.0) };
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

    unsafe fn record(&self, _: &Slot, _: &Queue) -> Result<(), Error> {
        Err(unused())
    }

    unsafe fn enqueue_wait(&self, _: &Slot, _: &Queue) -> Result<(), Error> {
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

    unsafe fn allocate_memory(&self, bytes: usize, queue: &Queue) -> Result<Option<u64>, Error> {
        // SAFETY: `reach` gives a live stream, and the output is ours.
        let allocate =
            |stream| output(|out| unsafe { driver::cuMemAllocAsync(out, bytes, stream) });
        match MEMORY_CALLS.count_made(queue.reach(allocate)) {
            Ok(address) => {
                memory::budget::add_block(bytes);
                Ok(Some(address))
            }
            Err(OUT_OF_MEMORY) => Ok(None),
            Err(status) => Err(error(status)),
        }
    }

    unsafe fn free_memory(&self, address: u64, bytes: usize, queue: &Queue) -> Result<(), Error> {
        // First, because the driver may give the address to another thread at once.
        memory::forget_block(address);
        // SAFETY: the caller gives up the block. A context's work ends with it, but not its blocks.
        let freed = unsafe {
            if self.0.is_alive() {
                queue.reach(|stream| driver::cuMemFreeAsync(address, stream))
            } else {
                relaxed(|| driver::cuMemFree_v2(address))
            }
        };
        // If that failed, the block is lost. A later try could find the context's handle dangling.
        let _ = MEMORY_CALLS.count_made(freed);
        memory::budget::remove_block(bytes);
        Ok(())
    }

    fn frees_in_stream_order(&self) -> bool {
        true
    }

    /// `Queue::reach` finds such a stream by itself.
    fn stream_after_all_threads(&self, queue: &Queue) -> Result<Arc<Queue>, Error> {
        Ok(Arc::new(queue.clone()))
    }
}

fn unused() -> Error {
    Error::unsupported("the program makes its own records, waits and queries")
}
