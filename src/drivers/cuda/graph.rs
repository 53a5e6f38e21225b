//! Events that a graph records or waits on at every replay.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUgraph;

use super::Cuda;
use super::driver::DRIVER;
use super::stream::{capture, with_handle};
use crate::deferred::ThreadRole;
use crate::pool::GraphLease;
use crate::{Error, PooledEvent};

const RECORD_EXTERNAL: u32 = 1;
const WAIT_EXTERNAL: u32 = 1;
const USER_OBJECT_NO_DESTRUCTOR_SYNC: u32 = 1;
const GRAPH_USER_OBJECT_MOVE: u32 = 1;

impl PooledEvent<Cuda> {
    /// Has every replay of the graph that `stream` is capturing record this event. Outside a
    /// capture it is [`record`](Self::record).
    ///
    /// The lease then stands for the latest replay, and its status is never cached. Before the first
    /// replay it is complete but has no time. The first call changes [`raw`](Self::raw).
    ///
    /// The graph keeps the event leased, even after this handle is dropped, until the graph, its
    /// executables and their replays are gone. Until then a replay overrides any `record` of yours.
    ///
    /// # Safety
    /// No other thread ends the capture or adds to it during the call. This changes the graph
    /// itself, which the driver does not guard.
    pub unsafe fn record_external(&mut self, stream: &CudaStream) -> Result<(), Error> {
        let Ok(Some(capture)) = capture(stream) else { return self.record(stream) };
        let enqueue = |event: &mut Self| {
            // SAFETY: the caller keeps the capture, and so its graph, alive and to itself.
            unsafe { attach(event.hold(), capture.graph) }?;
            // SAFETY: the event and the stream are alive, and the graph now holds the event.
            with_handle(stream, |handle| unsafe {
                DRIVER.cuEventRecordWithFlags(event.raw(), handle, RECORD_EXTERNAL)
            })
        };
        // SAFETY: CUDA events stand alone, and may be destroyed in flight.
        unsafe { self.record_in_replays(stream, enqueue) }
    }

    /// Has every replay of the graph that `stream` is capturing wait for this event, as it was last
    /// recorded before that replay. Outside a capture it is [`enqueue_wait`](Self::enqueue_wait).
    ///
    /// The lease must already be recorded, outside the capture or externally. The graph keeps it as
    /// for [`record_external`](Self::record_external).
    ///
    /// # Safety
    /// As for `record_external`.
    pub unsafe fn enqueue_wait_external(&mut self, stream: &CudaStream) -> Result<(), Error> {
        let Ok(Some(capture)) = capture(stream) else { return self.enqueue_wait(stream) };
        self.queued_at()?;
        // SAFETY: the caller keeps the capture, and so its graph, alive and to itself.
        unsafe { attach(self.hold(), capture.graph) }?;
        // SAFETY: the event and the stream are alive, and the graph now holds the event.
        with_handle(stream, |handle| unsafe {
            DRIVER.cuStreamWaitEvent(handle, self.raw(), WAIT_EXTERNAL)
        })
    }
}

/// Makes the graph, and all that is made from it, own `hold`.
///
/// # Safety
/// `graph` is alive, and no other thread is using it.
unsafe fn attach(hold: Arc<GraphLease<Cuda>>, graph: CUgraph) -> Result<(), Error> {
    let data = Arc::into_raw(hold).cast_mut().cast::<c_void>();
    let mut object = ptr::null_mut();
    // SAFETY: on success the driver calls `let_go` on `data`, once.
    unsafe {
        DRIVER.cuUserObjectCreate(&mut object, data, let_go, 1, USER_OBJECT_NO_DESTRUCTOR_SYNC)
    }
    // SAFETY: on failure it never does.
    .inspect_err(|_| unsafe { let_go(data) })?;
    // SAFETY: the graph is alive, and the object's one reference is ours to move.
    unsafe { DRIVER.cuGraphRetainUserObject(graph, object, 1, GRAPH_USER_OBJECT_MOVE) }
        // SAFETY: on failure it is still ours.
        .inspect_err(|_| _ = unsafe { DRIVER.cuUserObjectRelease(object, 1) })
}

/// # Safety
/// `data` is from `attach`, and is given up by this call.
unsafe extern "system" fn let_go(data: *mut c_void) {
    // SAFETY: the caller's promise.
    let lease = unsafe { Arc::from_raw(data.cast_const().cast::<GraphLease<Cuda>>()) };
    ThreadRole::NoDriverCalls.run(|| drop(lease));
}
