//! HIP's three kinds of stream handle, and what we need to know about each.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::{self, NonNull};

use super::abi::{self, hipGraph_t, hipStream_t};
use super::runtime::hip;
use crate::backend::{StreamId, StreamInfo};
use crate::drivers::symbols::is_ready;
use crate::error::Error;

/// A stream's handle and its device. Whoever holds this must also keep the stream alive.
#[derive(Clone)]
pub(super) struct Stream {
    pub(super) handle: hipStream_t,
    pub(super) device: c_int,
}

// SAFETY: only the runtime looks behind the handle, and it takes it from any thread.
unsafe impl Send for Stream {}
// SAFETY: as for `Send`, and from several at once.
unsafe impl Sync for Stream {}

impl Stream {
    /// A built-in handle means a stream of `default_device`.
    ///
    /// # Safety
    /// `handle` is a stream, and stays one while the result or a clone of it is used.
    pub(super) unsafe fn new(handle: hipStream_t, default_device: c_int) -> Result<Self, Error> {
        let mut stream = Self { handle, device: default_device };
        if stream.is_created() {
            // SAFETY: the caller's promise, and the output is ours.
            unsafe { hip().hipStreamGetDevice(handle, &mut stream.device) }?;
        }
        Ok(stream)
    }

    /// Whether it is neither the default stream nor the per-thread one.
    pub(super) fn is_created(&self) -> bool {
        self.handle.addr() > abi::hipStreamPerThread
    }

    fn is_per_thread(&self) -> bool {
        self.handle.addr() == abi::hipStreamPerThread
    }

    /// Runs `call` on the stream's handle. The built-in ones mean a stream of the current device.
    pub(super) fn with_handle<R>(
        &self,
        call: impl FnOnce(hipStream_t) -> Result<R, Error>,
    ) -> Result<R, Error> {
        match self.handle.addr() {
            _ if self.is_created() => call(self.handle),
            // Some of HIP 6's calls mistake this handle for an address. Null names the same stream.
            abi::hipStreamLegacy => hip().on_device(self.device, || call(ptr::null_mut())),
            _ => hip().on_device(self.device, || call(self.handle)),
        }
    }

    /// Describes the stream to the back end of `device`, or refuses it if it is capturing.
    ///
    /// HIP 6 leaves pointers into a graph in an event that was recorded there, and follows them in
    /// later captures. A pool reuses its events, so they must stay out of graphs.
    ///
    /// The generation never changes: a stream's work ends before another stream can have its address,
    /// so all the work under one id runs in order.
    pub(super) fn info(&self, device: c_int) -> Result<StreamInfo, Error> {
        self.refuse_capture()?;
        Ok(StreamInfo {
            is_foreign: self.device != device,
            is_per_thread: self.is_per_thread(),
            ..StreamInfo::new(self.id())
        })
    }

    fn id(&self) -> StreamId {
        if self.is_per_thread() {
            return per_thread_id(self.device);
        }
        // No object has an odd address, so those can name the devices' default streams.
        let default = ptr::without_provenance_mut(2 * self.device as usize + 1);
        let address = if self.is_created() { self.handle } else { default };
        StreamId::from_handle(NonNull::new(address).expect("neither is null"))
    }

    pub(super) fn is_idle(&self) -> Result<bool, Error> {
        // In every mode, asking a capturing stream invalidates its capture.
        self.refuse_capture()?;
        // SAFETY: the stream is alive.
        let query = |handle| hip().relaxed(|| unsafe { hip().hipStreamQuery(handle) });
        is_ready(self.with_handle(query), abi::hipErrorNotReady)
    }

    fn refuse_capture(&self) -> Result<(), Error> {
        self.capture()?.map_or(Ok(()), |_| Err(Error::Captured))
    }

    /// The id of the capture that the stream is in. An invalidated one gives `Error::Captured`, as
    /// does the default stream while a blocking stream is capturing.
    ///
    /// HIP reads only two numbers in the stream, so this is safe while another thread begins or ends
    /// the capture, and serves for `Backend::is_capturing` too.
    pub(super) fn capture(&self) -> Result<Option<u64>, Error> {
        let (mut status, mut id) = (abi::hipStreamCaptureStatusNone, 0);
        // SAFETY: the stream is alive, and the outputs are ours.
        self.with_handle(|handle| unsafe {
            hip().hipStreamGetCaptureInfo(handle, &mut status, &mut id)
        })?;
        match status {
            abi::hipStreamCaptureStatusNone => Ok(None),
            abi::hipStreamCaptureStatusActive => Ok(Some(id)),
            _ => Err(Error::Captured),
        }
    }

    /// The graph that the stream is capturing, or `Error::Captured` if it can add to none.
    pub(super) fn captured_graph(&self) -> Result<hipGraph_t, Error> {
        let (mut status, mut graph) = (abi::hipStreamCaptureStatusNone, ptr::null_mut());
        let (id, nodes, count) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is alive, and each output is ours or may be null.
        self.with_handle(|handle| unsafe {
            hip().hipStreamGetCaptureInfo_v2(handle, &mut status, id, &mut graph, nodes, count)
        })?;
        if status == abi::hipStreamCaptureStatusActive { Ok(graph) } else { Err(Error::Captured) }
    }
}

/// A thread that changes device gets a new id, even if it later changes back. The pool then takes one
/// stream for two, which can cost a needless wait but never skips one.
fn per_thread_id(device: c_int) -> StreamId {
    thread_local! {
        static LAST: Cell<Option<(c_int, StreamId)>> = const { Cell::new(None) };
    }
    let id = match LAST.get() {
        Some((last_device, id)) if last_device == device => id,
        _ => StreamId::unique(),
    };
    LAST.set(Some((device, id)));
    id
}
