//! Events that a graph records or waits on at every replay.

use std::ffi::c_void;
use std::sync::Arc;

use super::backend::CudaBackend;
use super::driver::{DRIVER, Handle};
use super::in_host_function;
use crate::error::Error;
use crate::pool::{GraphLease, PooledEvent};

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
        let Ok(Some(capture)) = core.capture() else { return self.record(stream) };
        let enqueue = |lease: &mut Self| {
            // SAFETY: the caller keeps the capture, and so its graph, alive and to itself.
            let event = unsafe { lease.lend_to(capture.graph) }?;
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
        let Ok(Some(capture)) = core.capture() else { return self.enqueue_wait(stream) };
        self.queued_at()?;
        // SAFETY: the caller keeps the capture, and so its graph, alive and to itself.
        let event = unsafe { self.lend_to(capture.graph) }?;
        // SAFETY: the event and the stream are alive, and the graph now holds the event.
        core.with_handle(|stream| unsafe { DRIVER.cuStreamWaitEvent(stream, event, WAIT_EXTERNAL) })
    }

    /// Makes the graph, and all that is made from it, keep this lease. Gives the event's handle.
    ///
    /// # Safety
    /// `graph` is alive, and no other thread is using it.
    unsafe fn lend_to(&mut self, graph: Handle) -> Result<Handle, Error> {
        let event = self.event().live_handle(self.backend().core_context())?;
        let data = Arc::into_raw(self.hold()).cast_mut().cast::<c_void>();
        let (mut object, flags) = (Handle::NULL, USER_OBJECT_NO_DESTRUCTOR_SYNC);
        // SAFETY: on success the driver calls `let_go` on `data`, once.
        unsafe { DRIVER.cuUserObjectCreate(&mut object, data, let_go::<B>, 1, flags) }
            // SAFETY: on failure it never does.
            .inspect_err(|_| unsafe { let_go::<B>(data) })?;
        // SAFETY: the graph is alive, and the object's one reference is ours to move.
        unsafe { DRIVER.cuGraphRetainUserObject(graph, object, 1, GRAPH_USER_OBJECT_MOVE) }
            // SAFETY: on failure it is still ours.
            .inspect_err(|_| _ = unsafe { DRIVER.cuUserObjectRelease(object, 1) })?;
        Ok(event)
    }
}

/// # Safety
/// `data` is from `lend_to`, and is given up by this call.
unsafe extern "system" fn let_go<B: CudaBackend>(data: *mut c_void) {
    // SAFETY: the caller's promise.
    in_host_function(|| drop(unsafe { Arc::from_raw(data.cast_const().cast::<GraphLease<B>>()) }));
}
