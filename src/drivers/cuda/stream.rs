//! CUDA's three kinds of stream handle, and what we need to know about each.

use std::cell::RefCell;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::context::Context;
use super::driver::{self, DRIVER, Driver, Handle, NOT_READY};
use crate::backend::{StreamId, StreamInfo};
use crate::drivers::symbols::is_ready;
use crate::error::Error;

const CAPTURE_NONE: u32 = 0;
const CAPTURE_ACTIVE: u32 = 1;

/// A stream and its context, both alive for `'a`.
#[derive(Clone, Copy)]
#[allow(unnameable_types, reason = "it seals `CudaBackend`")]
pub struct Stream<'a> {
    handle: Handle,
    context: Handle,
    /// Where a `RawStream` remembers its generation, which saves asking the driver each time.
    generation: Option<&'a KnownGeneration>,
}

/// A stream's generation plus one, or zero until it is known. Relaxed, because it stands alone and
/// any value that racing threads store is true.
#[derive(Default)]
pub(crate) struct KnownGeneration(AtomicU64);

impl KnownGeneration {
    #[inline]
    fn get(&self) -> Option<u32> {
        self.0.load(Relaxed).checked_sub(1).map(|generation| generation as u32)
    }

    #[inline]
    fn set(&self, generation: u32) {
        self.0.store(u64::from(generation) + 1, Relaxed);
    }
}

impl Clone for KnownGeneration {
    fn clone(&self) -> Self {
        Self(AtomicU64::new(self.0.load(Relaxed)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The context's default stream, under either of its two handles.
    Legacy,
    PerThread,
    Created,
}

impl Kind {
    #[inline]
    fn of(stream: Handle) -> Self {
        match stream.0.addr() {
            0 | 1 => Self::Legacy,
            2 => Self::PerThread,
            _ => Self::Created,
        }
    }
}

impl<'a> Stream<'a> {
    /// # Safety
    /// `handle` is a stream of `context`, and both are valid for `'a`. `generation` is used for
    /// this stream alone.
    #[inline]
    pub(crate) unsafe fn new(
        handle: Handle,
        context: Handle,
        generation: Option<&'a KnownGeneration>,
    ) -> Self {
        Self { handle, context, generation }
    }

    /// The context of a stream. A built-in handle belongs to `implied`, or else the current context.
    ///
    /// # Safety
    /// `handle` is valid.
    #[inline]
    pub(crate) unsafe fn context_of(
        handle: Handle,
        implied: Option<Handle>,
    ) -> Result<Handle, Error> {
        driver::check_loaded()?;
        // Asking the legacy stream would invalidate captures on blocking streams.
        if Kind::of(handle) != Kind::Created {
            return implied.map_or_else(|| DRIVER.current_context(), Ok);
        }
        // SAFETY: passed on from the caller.
        unsafe { DRIVER.context_of_stream(handle) }
    }

    /// Describes the stream to a back end of `context`.
    #[inline]
    pub(crate) fn info(self, context: &Context) -> Result<StreamInfo, Error> {
        let (kind, capture) = (Kind::of(self.handle), self.capture_id()?);
        Ok(StreamInfo {
            id: self.id(),
            generation: if capture.is_some() { 0 } else { self.generation(&DRIVER)? },
            // SAFETY: our context is valid.
            is_foreign: !unsafe { context.accepts(self.context) }?,
            is_per_thread: kind == Kind::PerThread,
            capture,
            can_join_capture: kind != Kind::Legacy,
        })
    }

    #[inline]
    pub(super) fn id(self) -> StreamId {
        let id = match Kind::of(self.handle) {
            Kind::Created => NonNull::new(self.handle.0).map(StreamId::from_handle),
            // The context's own address would not do, since a later stream could be allocated there.
            // No stream has an odd address.
            Kind::Legacy => {
                NonNull::new(self.context.0.wrapping_byte_add(1)).map(StreamId::from_handle)
            }
            Kind::PerThread => per_thread_id(self.context),
        };
        // With an id of its own, this call's work counts as following no other, which is always safe.
        id.unwrap_or_else(StreamId::unique)
    }

    /// Tells this stream from earlier ones with its handle, whose work may still be running.
    ///
    /// The stream must not be capturing: in every mode, `cuStreamGetId` would invalidate the capture.
    #[inline]
    fn generation(self, driver: &Driver) -> Result<u32, Error> {
        if let Some(known) = self.generation.and_then(KnownGeneration::get) {
            return Ok(known);
        }
        let mut id = 0;
        // SAFETY: the stream and its context are valid, and `id` is ours.
        unsafe {
            match Kind::of(self.handle) {
                _ if !driver.has_ids() => id = fresh_generation().into(),
                Kind::Created => driver.cuStreamGetId(self.handle, &mut id)?,
                // A built-in handle names a new stream after each reset, so this is not remembered.
                _ => return driver.cuCtxGetId(self.context, &mut id).map(|()| id as u32),
            }
        }
        // Cutting the id short confuses two streams only if the work of one is still running after four
        // billion more have been created.
        let generation = id as u32;
        if let Some(known) = self.generation {
            known.set(generation);
        }
        Ok(generation)
    }

    /// Runs `call` on the stream's handle. The built-in handles mean a stream of the current context.
    #[inline]
    pub(super) fn with_handle<R>(
        self,
        call: impl FnOnce(Handle) -> Result<R, Error>,
    ) -> Result<R, Error> {
        if Kind::of(self.handle) == Kind::Created {
            return call(self.handle);
        }
        // SAFETY: the context is valid.
        unsafe { DRIVER.in_context(self.context, || call(self.handle)) }
    }

    pub(crate) fn is_idle(self) -> Result<bool, Error> {
        // SAFETY: the stream is valid.
        let query = |handle| DRIVER.relaxed(|| unsafe { DRIVER.cuStreamQuery(handle) });
        is_ready(self.with_handle(query), NOT_READY)
    }

    /// The id of the capture that the stream is in. An invalidated one gives `Error::Captured`, as
    /// does the legacy stream while a stream that it would synchronize with is capturing.
    #[inline]
    pub(crate) fn capture_id(self) -> Result<Option<u64>, Error> {
        if self.is_capturing()? { self.describe_capture(None) } else { Ok(None) }
    }

    #[inline]
    pub(crate) fn is_capturing(self) -> Result<bool, Error> {
        let mut status = CAPTURE_NONE;
        // SAFETY: the stream is valid, and `status` is ours.
        self.with_handle(|handle| unsafe { DRIVER.cuStreamIsCapturing(handle, &mut status) })?;
        Ok(status != CAPTURE_NONE)
    }

    /// The graph that the stream is capturing. Only a thread that is adding to the capture may ask:
    /// the driver crashes if the capture ends during this call.
    pub(super) fn captured_graph(self) -> Result<Option<Handle>, Error> {
        let mut graph = Handle::NULL;
        Ok(self.describe_capture(Some(&mut graph))?.map(|_| graph))
    }

    #[cold]
    fn describe_capture(self, graph: Option<&mut Handle>) -> Result<Option<u64>, Error> {
        let (mut status, mut id) = (CAPTURE_NONE, 0);
        let (graph, nodes, count) =
            (graph.map_or(ptr::null_mut(), ptr::from_mut), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is valid, and each output is ours or an optional one left null.
        self.with_handle(|handle| unsafe {
            DRIVER.cuStreamGetCaptureInfo_v2(handle, &mut status, &mut id, graph, nodes, count)
        })?;
        match status {
            CAPTURE_NONE => Ok(None),
            CAPTURE_ACTIVE => Ok(Some(id)),
            _ => Err(Error::Captured),
        }
    }
}

/// The id of this thread's stream in that context, unless the thread is ending.
fn per_thread_id(context: Handle) -> Option<StreamId> {
    thread_local! {
        static IDS: RefCell<Vec<(Handle, StreamId)>> = const { RefCell::new(Vec::new()) };
    }
    let find = |ids: &RefCell<Vec<_>>| {
        let mut ids = ids.borrow_mut();
        let known = ids.iter().find(|(other, _)| *other == context).map(|&(_, id)| id);
        known.unwrap_or_else(|| {
            let id = StreamId::unique();
            ids.push((context, id));
            id
        })
    };
    IDS.try_with(find).ok()
}

/// With no ids, a handle may name another stream at each call, so we claim no order between calls.
#[cold]
fn fresh_generation() -> u32 {
    static ISSUED: AtomicU32 = AtomicU32::new(0);
    ISSUED.fetch_add(1, Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_without_ids_claims_order_only_within_one_wrapper() {
        let (driver, context) = (Driver::empty(), Handle(ptr::without_provenance_mut(0x1000)));
        for handle in [0, 1, 2, 0x2000].map(|address| Handle(ptr::without_provenance_mut(address)))
        {
            let wrappers = <[KnownGeneration; 2]>::default();
            let ask = |memory| {
                // SAFETY: this driver never looks behind a handle.
                unsafe { Stream::new(handle, context, memory) }.generation(&driver).unwrap()
            };
            assert_ne!(ask(None), ask(None));
            assert_eq!(ask(Some(&wrappers[0])), ask(Some(&wrappers[0])));
            assert_ne!(ask(Some(&wrappers[0])), ask(Some(&wrappers[1])));
        }
    }
}
