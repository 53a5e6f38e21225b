//! What a graph keeps: values that its work uses, and events that it records or waits on at every
//! replay.

use std::ffi::c_void;

use super::backend::CudaBackend;
use super::driver::{DRIVER, Handle};
use super::host_function::in_host_function;
use super::stream::Stream;
use crate::deferred::catch_panic;
use crate::error::Error;
use crate::pool::PooledEvent;

const RECORD_EXTERNAL: u32 = 1;
const WAIT_EXTERNAL: u32 = 1;
const USER_OBJECT_NO_DESTRUCTOR_SYNC: u32 = 1;
const GRAPH_USER_OBJECT_MOVE: u32 = 1;

/// For the two CUDA back ends.
impl<B: CudaBackend> PooledEvent<B> {
    /// Has every replay of the graph that `stream` is capturing record this event. Outside a
    /// capture it is [`record`](Self::record).
    ///
    /// The lease then stands for the latest replay, and its status is never cached. Before the first
    /// replay it is complete but has no time. The first call changes [`raw`](Self::raw).
    ///
    /// The graph keeps the event leased, even after this handle is dropped, until the graph, its
    /// executables and their replays are gone. Until then a replay overrides any `record` of yours.
    ///
    /// CUDA allows no event in the body of a conditional node. This call succeeds there, and
    /// instantiating the graph fails.
    ///
    /// # Errors
    /// As for `record`. The lease is then unrecorded.
    ///
    /// # Safety
    /// No other thread ends the capture or adds to it during the call. This changes the graph
    /// itself, which the driver does not guard.
    pub unsafe fn record_external(&mut self, stream: &B::Stream) -> Result<(), Error> {
        let core = B::core_stream(stream);
        let Ok(Some(graph)) = core.captured_graph() else { return self.record(stream) };
        let enqueue = |lease: &mut Self| {
            // SAFETY: the caller keeps the capture, and so its graph, alive and to itself.
            let event = unsafe { lease.lend_to(graph) }?;
            // SAFETY: the event and the stream are alive, and the graph now holds the event.
            core.with_handle(|stream| unsafe {
                DRIVER.cuEventRecordWithFlags(event, stream, RECORD_EXTERNAL)
            })
        };
        // SAFETY: CUDA events stand alone, and may be destroyed in flight.
        unsafe { self.record_in_replays(stream, enqueue) }
    }

    /// Has every replay of the graph that `stream` is capturing wait for this event, as it was last
    /// recorded before that replay. Outside a capture it is [`enqueue_wait`](Self::enqueue_wait).
    ///
    /// The graph keeps the lease as for [`record_external`](Self::record_external).
    ///
    /// # Errors
    /// The lease must already be recorded, outside the capture or externally. Otherwise this gives
    /// [`Error::NotRecorded`] or [`Error::Captured`]. A failed call gives [`Error::Driver`].
    ///
    /// # Safety
    /// As for `record_external`.
    pub unsafe fn enqueue_wait_external(&mut self, stream: &B::Stream) -> Result<(), Error> {
        let core = B::core_stream(stream);
        let Ok(Some(graph)) = core.captured_graph() else { return self.enqueue_wait(stream) };
        self.queued_at()?;
        // SAFETY: the caller keeps the capture, and so its graph, alive and to itself.
        let event = unsafe { self.lend_to(graph) }?;
        // SAFETY: the event and the stream are alive, and the graph now holds the event.
        core.with_handle(|stream| unsafe { DRIVER.cuStreamWaitEvent(stream, event, WAIT_EXTERNAL) })
    }

    /// Makes the graph, and all that is made from it, keep this lease. Gives the event's handle.
    ///
    /// # Safety
    /// `graph` is alive, and no other thread is using it.
    unsafe fn lend_to(&mut self, graph: Handle) -> Result<Handle, Error> {
        let event = self.event().live_handle(self.backend().core_context())?;
        // SAFETY: passed on from the caller.
        unsafe { give_to_graph(graph, Box::new(self.hold())) }.map(|()| event)
    }
}

/// `Backend::keep_in_capture` for CUDA.
pub(super) fn keep_in_capture(stream: Stream<'_>, value: Box<dyn Send>) -> Result<(), Error> {
    let value = std::mem::ManuallyDrop::new(value);
    let graph = stream.captured_graph()?.ok_or(Error::Captured)?;
    // SAFETY: the caller is adding to the capture, so no other thread may end it or add to it now.
    unsafe { give_to_graph(graph, std::mem::ManuallyDrop::into_inner(value)) }
}

/// Has the driver drop `value` once the graph, its executables and their replays are gone. After an
/// error it is leaked, since the graph may still come to use it.
///
/// # Safety
/// `graph` is alive, and no other thread is using it.
unsafe fn give_to_graph(graph: Handle, value: Box<dyn Send>) -> Result<(), Error> {
    unsafe extern "system" fn let_go(data: *mut c_void) {
        // SAFETY: `data` is the box made below, and the driver calls this once.
        let value = unsafe { Box::from_raw(data.cast::<Box<dyn Send>>()) };
        in_host_function(|| catch_panic(|| drop(value)));
    }
    let (data, mut object) = (Box::into_raw(Box::new(value)).cast(), Handle::NULL);
    // SAFETY: `object` is ours, and so is its one reference, which moves to a graph that is alive.
    unsafe {
        DRIVER.cuUserObjectCreate(&mut object, data, let_go, 1, USER_OBJECT_NO_DESTRUCTOR_SYNC)?;
        DRIVER.cuGraphRetainUserObject(graph, object, 1, GRAPH_USER_OBJECT_MOVE)
    }
}
