//! CUDA's three kinds of stream handle, and what we need to know about each.

use std::cell::RefCell;
use std::ptr::{self, NonNull};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{CUgraph, CUstream};

use super::driver::DRIVER;
use crate::{Error, StreamId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The context's default stream, under either of its two handles.
    Legacy,
    PerThread,
    Created,
}

#[inline]
pub(super) fn kind(stream: &CudaStream) -> Kind {
    match stream.cu_stream().addr() {
        0 | 1 => Kind::Legacy,
        2 => Kind::PerThread,
        _ => Kind::Created,
    }
}

#[inline]
pub(super) fn id(stream: &CudaStream) -> StreamId {
    thread_local! {
        /// This thread's stream in each context, by the context's address.
        static PER_THREAD: RefCell<Vec<(usize, StreamId)>> = const { RefCell::new(Vec::new()) };
    }
    let context = stream.context().cu_ctx();
    let id = match kind(stream) {
        Kind::Created => NonNull::new(stream.cu_stream().cast()).map(StreamId::from_handle),
        Kind::Legacy => NonNull::new(context.cast()).map(StreamId::from_handle),
        Kind::PerThread => PER_THREAD
            .try_with(|ids| {
                let mut ids = ids.borrow_mut();
                let known = ids.iter().find(|(address, _)| *address == context.addr());
                known.map(|&(_, id)| id).unwrap_or_else(|| {
                    let id = StreamId::unique();
                    ids.push((context.addr(), id));
                    id
                })
            })
            .ok(),
    };
    // A fresh id claims no order, which is always safe.
    id.unwrap_or_else(StreamId::unique)
}

/// The driver gives a destroyed stream's handle to a new one while the old work is still running.
///
/// The stream must not be capturing: in every mode, this call would invalidate the capture.
#[inline]
pub(super) fn generation(stream: &CudaStream) -> Result<u32, Error> {
    let mut id = 0;
    if kind(stream) == Kind::Created && DRIVER.has_stream_ids() {
        // SAFETY: the stream is alive, and `id` is ours.
        unsafe { DRIVER.cuStreamGetId(stream.cu_stream(), &mut id) }?;
    }
    Ok(id as u32)
}

/// Runs `call` on the stream's handle. The built-in handles mean a stream of the current context.
#[inline]
pub(super) fn with_handle<R>(
    stream: &CudaStream,
    call: impl FnOnce(CUstream) -> Result<R, Error>,
) -> Result<R, Error> {
    let handle = stream.cu_stream();
    if kind(stream) == Kind::Created {
        return call(handle);
    }
    // SAFETY: the stream keeps its context alive.
    unsafe { DRIVER.in_context(stream.context().cu_ctx(), || call(handle)) }
}

pub(super) struct Capture {
    pub(super) id: u64,
    pub(super) graph: CUgraph,
}

/// The capture that the stream is in. An invalidated one gives `Error::Captured`, as does the legacy
/// stream while a stream that it would synchronize with is capturing.
#[inline]
pub(super) fn capture(stream: &CudaStream) -> Result<Option<Capture>, Error> {
    const NONE: u32 = 0;
    const ACTIVE: u32 = 1;
    let (mut status, mut id, mut graph) = (NONE, 0, ptr::null_mut());
    // SAFETY: the stream is alive, the first three outputs are ours, and the rest are optional.
    with_handle(stream, |handle| unsafe {
        DRIVER.cuStreamGetCaptureInfo_v2(
            handle,
            &mut status,
            &mut id,
            &mut graph,
            ptr::null_mut(),
            ptr::null_mut(),
        )
    })?;
    match status {
        NONE => Ok(None),
        ACTIVE => Ok(Some(Capture { id, graph })),
        _ => Err(Error::Captured),
    }
}
