//! What a driver must offer to be pooled. Only authors of back ends need this module.

mod stream_id;
mod virtual_memory;

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

pub use stream_id::StreamId;
#[doc(hidden)]
pub use virtual_memory::{MemoryKind, VirtualMemory};

use crate::Error;
use crate::sync::Pace;

/// Every block of device memory has an address and a size that are multiples of this.
pub const MEMORY_ALIGNMENT: usize = 256;

/// When a released event may serve its next lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReuseRule {
    /// At once. Events are never reset, and may be recorded again in flight. Streams that already
    /// wait keep the old meaning.
    Immediate,
    /// After a reset, which is safe once the signal has landed and every wait has been passed.
    ExplicitReset,
}

/// What the events of a block must be like.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BlockSpec {
    /// The number of events, above zero.
    pub len: usize,
    /// Whether they keep timestamps.
    pub timing: bool,
    /// Whether host waits on them should sleep rather than spin.
    pub blocking_sync: bool,
}

/// How the host should wait for an event.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WaitSpec {
    /// How long to wait at most. `None` is for ever.
    pub timeout: Option<Duration>,
    /// Whether to sleep rather than spin.
    pub blocking_sync: bool,
}

impl WaitSpec {
    /// Waits by calling `query` until it gives `true`, fails, or the time is up.
    ///
    /// # Errors
    /// The first error of `query`.
    pub fn poll(&self, mut query: impl FnMut() -> Result<bool, Error>) -> Result<bool, Error> {
        let mut pace =
            if self.blocking_sync { Pace::spinning_for(Duration::ZERO) } else { Pace::new() };
        while !query()? {
            if !pace.pause_within(self.timeout.unwrap_or(Duration::MAX)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A stream as the calling thread sees it now.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StreamInfo {
    /// The stream's name.
    pub id: StreamId,
    /// Tells this stream from a destroyed one that had the same id and may still have work. Work
    /// under one id and generation runs in order.
    pub generation: u32,
    /// The stream belongs to another context, so this back end's events cannot be recorded on it.
    pub is_foreign: bool,
    /// The same handle means another stream on another thread.
    pub is_per_thread: bool,
    /// The graph capture that the stream is in. Only [`ReuseRule::Immediate`] events are recorded
    /// there.
    pub capture: Option<u64>,
    /// Waiting on a captured event would add the stream to that capture.
    pub can_join_capture: bool,
}

impl StreamInfo {
    /// Describes an ordinary stream of the back end's own context.
    pub fn new(id: StreamId) -> Self {
        Self {
            id,
            generation: 0,
            is_foreign: false,
            is_per_thread: false,
            capture: None,
            can_join_capture: false,
        }
    }
}

/// A driver's events and streams.
///
/// The pool decides when each call is safe, and a back end only makes it. So every `unsafe` method
/// may assume that its blocks, events and tickets came from this back end or a clone of it, and that
/// the [`ReuseRule`] is kept: under `ExplicitReset` an event is recorded only when new or reset, and
/// is reset or destroyed only when no stream refers to it. Under `Immediate` it is destroyed only
/// once [`may_destroy`](Self::may_destroy) agrees.
///
/// The defaults suit a simple driver, whose events may be recorded again in flight and keep no time,
/// and which has no graphs and no device memory.
///
/// # Errors
///
/// Each method reports a failed driver call as [`Error::driver`], and none should panic.
///
/// # Safety
///
/// Callers free memory that the device was using on the strength of these answers. A back end
/// guarantees that:
///
/// - Work on a stream runs in order, and [`query`](Self::query), [`wait`](Self::wait) and
///   [`is_idle`](Self::is_idle) give `true` only when the work concerned has finished and its
///   writes are visible to the caller.
/// - A `record` or `enqueue_wait` that succeeds orders work as its documentation says. One that
///   fails or panics leaves nothing on the stream.
/// - [`has_passed`](Self::has_passed) and [`is_fault`](Self::is_fault) give `true` only when the
///   stream no longer refers to the event for that operation.
/// - [`StreamInfo`] is true, and one id and generation name one stream. A live stream that is not
///   per-thread keeps its id. Its generation may change, which only claims less order.
/// - [`may_destroy`](Self::may_destroy) and [`shares_context`](Self::shares_context) give `true`
///   only when that is so.
/// - A block from [`allocate_memory`](Self::allocate_memory) is aligned and large enough, and no
///   other use of its bytes overlaps with the stream's later work. A pinned one has no other use at
///   all. A free that fails leaves the block allocated.
/// - The hidden memory methods tell the truth, and keep the promises of `VirtualMemory`.
/// - The reuse rule never changes, and every method may be called from any thread.
#[allow(clippy::missing_errors_doc, reason = "the trait states one rule for all")]
pub unsafe trait Backend: Clone + Send + Sync + 'static {
    /// An in-order queue of work.
    type Stream: Send + Sync + 'static;
    /// What a block's events are made from, or `()`.
    type Block: Send + 'static;
    /// One event.
    type Event: Send + Sync + 'static;
    /// Finds out whether a stream has passed a wait. `()` will do under [`ReuseRule::Immediate`].
    type Ticket: Send + 'static;
    /// The driver's handle for an event.
    type Raw: Copy + Eq + Hash + Debug;

    /// When a released event may be used again.
    fn reuse_rule(&self) -> ReuseRule {
        ReuseRule::Immediate
    }

    /// Whether the two back ends' events can be timed against each other.
    fn shares_context(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }

    /// Whether this error, from a query or a ticket, means that the device has given up that work.
    /// After any other error the pool assumes that the work may still be running.
    fn is_fault(&self, _error: &Error) -> bool {
        false
    }

    /// Whether the context was lent with no owner, and may be destroyed as soon as our last handle
    /// to it is dropped. A teardown that starts on the caller's thread then ends there.
    #[doc(hidden)]
    fn borrows_context(&self) -> bool {
        false
    }

    /// The same, for a stream.
    #[doc(hidden)]
    fn borrows_stream(&self, _stream: &Self::Stream) -> bool {
        false
    }

    /// For a lent stream, a handle that is safe to use after the stream has been given back. From then
    /// on it refuses work.
    #[doc(hidden)]
    fn outlasting_handle(&self, _stream: &Self::Stream) -> Option<Arc<Self::Stream>> {
        None
    }

    /// Has the stream of such a handle go idle before it is given back, so that the handle can say so later.
    #[doc(hidden)]
    fn await_idle_before_giving_back(&self, _outlasting: &Self::Stream) {}

    /// Whether holding this handle keeps its stream from being destroyed.
    #[doc(hidden)]
    fn keeps_stream_alive(&self, _stream: &Self::Stream) -> bool {
        true
    }

    /// The driver's handle for an event.
    fn raw(&self, event: &Self::Event) -> Self::Raw;

    /// Describes a stream. It is called for each record and wait, so it should be cheap.
    fn stream_info(&self, stream: &Self::Stream) -> Result<StreamInfo, Error>;

    /// [`StreamInfo::capture`] alone. Override this where it is cheaper than the whole.
    fn capture(&self, stream: &Self::Stream) -> Result<Option<u64>, Error> {
        self.stream_info(stream).map(|info| info.capture)
    }

    /// Whether the stream is in a capture. This one must be safe while another thread begins or ends
    /// that capture, so override it where [`capture`](Self::capture) is not.
    fn is_capturing(&self, stream: &Self::Stream) -> Result<bool, Error> {
        self.capture(stream).map(|capture| capture.is_some())
    }

    /// Gives `value` to the graph that the stream is capturing, which drops it once the graph, its
    /// executables and their replays have all gone. After an error it must be leaked, because a
    /// replay may still use it. Only a thread that is adding work to the capture calls this.
    fn keep_in_capture(&self, _stream: &Self::Stream, value: Box<dyn Send>) -> Result<(), Error> {
        std::mem::forget(value);
        Err(Error::Captured)
    }

    /// Whether all work on the stream has finished. It does not wait.
    fn is_idle(&self, stream: &Self::Stream) -> Result<bool, Error>;

    /// Prepares to make the events of one block.
    fn create_block(&self, spec: &BlockSpec) -> Result<Self::Block, Error>;

    /// Makes one event.
    ///
    /// # Safety
    /// `spec` is the block's own, and each `index` below its `len` is used once.
    unsafe fn create_event(
        &self,
        block: &mut Self::Block,
        spec: &BlockSpec,
        index: usize,
    ) -> Result<Self::Event, Error>;

    /// Whether an idle event may be destroyed now. Override this where events may be reused in
    /// flight, but not destroyed.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn may_destroy(&self, _event: &Self::Event) -> Result<bool, Error> {
        Ok(true)
    }

    /// Destroys an event. It is not tried again after an error. The default only drops it.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn destroy_event(&self, _event: Self::Event) -> Result<(), Error> {
        Ok(())
    }

    /// Destroys a block. The default only drops it.
    ///
    /// # Safety
    /// All its events have been through `destroy_event`.
    unsafe fn destroy_block(&self, _block: Self::Block) -> Result<(), Error> {
        Ok(())
    }

    /// Makes an event unsignalled. Only [`ReuseRule::ExplicitReset`] calls for this.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn reset(&self, _event: &Self::Event) -> Result<(), Error> {
        Err(not_implemented("reset"))
    }

    /// Has the stream signal the event after the work that it holds now.
    ///
    /// # Safety
    /// See the trait. The stream is not foreign.
    unsafe fn record(&self, event: &Self::Event, stream: &Self::Stream) -> Result<(), Error>;

    /// Has later work on the stream wait for the event. The stream may be foreign.
    ///
    /// # Safety
    /// See the trait. The event is recorded.
    unsafe fn enqueue_wait(
        &self,
        event: &Self::Event,
        stream: &Self::Stream,
    ) -> Result<Self::Ticket, Error>;

    /// Whether the stream has passed that wait. Only [`ReuseRule::ExplicitReset`] calls for this.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn has_passed(&self, _ticket: &Self::Ticket) -> Result<bool, Error> {
        Err(not_implemented("has_passed"))
    }

    /// Whether the event has been signalled. It does not wait, and a device fault is an error.
    ///
    /// # Safety
    /// See the trait. The event is recorded, outside any capture.
    unsafe fn query(&self, event: &Self::Event) -> Result<bool, Error>;

    /// Waits for the event, and gives `false` only if the time ran out. The default polls.
    ///
    /// # Safety
    /// As for [`query`](Self::query).
    unsafe fn wait(&self, event: &Self::Event, spec: &WaitSpec) -> Result<bool, Error> {
        // SAFETY: passed on from the caller.
        spec.poll(|| unsafe { self.query(event) })
    }

    /// The time between two signals, or `None` if `end` came first.
    ///
    /// # Safety
    /// Both are complete timing events, from back ends that share a context.
    unsafe fn elapsed(
        &self,
        _start: &Self::Event,
        _end: &Self::Event,
    ) -> Result<Option<Duration>, Error> {
        Err(not_implemented("elapsed"))
    }

    /// Allocates device memory for the stream's later work, which a [`MemoryPool`](crate::MemoryPool)
    /// cuts into blocks. Gives its address, or `None` if the device has no room. It must invalidate no
    /// capture. The default is `Unsupported`.
    ///
    /// # Safety
    /// `bytes` is a multiple of [`MEMORY_ALIGNMENT`] above zero. The stream is not foreign.
    unsafe fn allocate_memory(
        &self,
        _bytes: usize,
        _stream: &Self::Stream,
    ) -> Result<Option<u64>, Error> {
        Err(no_memory())
    }

    /// Frees a block. It may be tried again after an error. The stream is any one of this context, for a
    /// driver whose free needs one, and another thread may be using it.
    ///
    /// # Safety
    /// The block came from [`allocate_memory`](Self::allocate_memory) with this size, and is freed
    /// once. All work that used it has finished.
    unsafe fn free_memory(
        &self,
        _address: u64,
        _bytes: usize,
        _stream: &Self::Stream,
    ) -> Result<(), Error> {
        Err(no_memory())
    }

    /// Like [`allocate_memory`](Self::allocate_memory), for pinned host memory.
    ///
    /// # Safety
    /// `bytes` is a multiple of [`MEMORY_ALIGNMENT`] above zero.
    unsafe fn allocate_pinned(&self, _bytes: usize) -> Result<Option<u64>, Error> {
        Err(not_implemented("allocate_pinned"))
    }

    /// Like [`free_memory`](Self::free_memory), for pinned host memory.
    ///
    /// # Safety
    /// As for `free_memory`, with a block from [`allocate_pinned`](Self::allocate_pinned).
    unsafe fn free_pinned(&self, _address: u64, _bytes: usize) -> Result<(), Error> {
        Err(not_implemented("free_pinned"))
    }

    /// The most that could be allocated now, if that is known. It spares a hopeless request a wait.
    #[doc(hidden)]
    fn available_memory(&self, _kind: MemoryKind) -> Option<usize> {
        None
    }

    /// What a memory pool uses in the place of plain allocations, if the driver has it.
    #[doc(hidden)]
    fn virtual_memory(&self, _kind: MemoryKind) -> Option<Box<dyn VirtualMemory>> {
        None
    }

    /// Given a per-thread stream, a stream that any thread may use, and whose work always comes after
    /// the earlier work of that one. Other threads record there in its place.
    fn stream_after_all_threads(&self, _stream: &Self::Stream) -> Result<Arc<Self::Stream>, Error> {
        Err(Error::unsupported(
            "this back end has no memory for per-thread streams; create a stream",
        ))
    }
}

fn not_implemented(method: &str) -> Error {
    Error::unsupported(format!("this back end does not implement Backend::{method}"))
}

fn no_memory() -> Error {
    Error::unsupported("this back end has no device memory; implement Backend::allocate_memory")
}
