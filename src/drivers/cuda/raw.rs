//! A borrowed context and its borrowed streams.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use super::backend::{CudaBackend, impl_backend};
use super::context::Context;
use super::driver::{self, Handle};
use super::stream::{KnownGeneration, Stream};
use crate::deferred::Disposable;
use crate::error::Error;

/// The value given to `with_owner` or `stream_with_owner`, which keeps a handle valid.
type Owner = Option<Arc<dyn Send + Sync>>;

fn own(owner: impl Send + Sync + 'static) -> Owner {
    Some(Arc::new(Disposable::part(owner)))
}

/// The events of one CUDA context, known by its handle.
///
/// It serves the context until that is reset. Its pools then give [`Error::Driver`] and can still be
/// closed; make a new back end.
#[derive(Clone)]
pub struct RawCuda {
    context: Context,
    _owner: Owner,
}

/// A `CUstream` that a [`RawCuda`] pool can record on. It never destroys the stream.
///
/// Making one allocates nothing, so a call site may wrap its handle for each record. One that is
/// kept saves two driver calls each time.
#[derive(Clone)]
pub struct RawStream {
    handle: Handle,
    generation: KnownGeneration,
    /// It holds the context's owner too, so the stream is destroyed before its context, whichever
    /// thread drops them.
    owner: Owner,
    backend: RawCuda,
}

impl RawCuda {
    /// Uses your own context. For a green context, pass the result of `cuCtxFromGreenCtx`.
    ///
    /// # Errors
    /// [`Error::Unavailable`] with no driver, and [`Error::Driver`] for a null handle or a primary
    /// context that is not running.
    ///
    /// # Safety
    /// `context` is a `CUcontext` or null. It is not destroyed until everything made from this back
    /// end is gone, and [`wait_for_cleanup`](crate::wait_for_cleanup) has then given `true`. That
    /// includes clones, streams, pools, leases, marks, and an entry in a [`Pools`](crate::cuda_raw::Pools).
    /// The driver lets go of a graph's leases and values some time after the graph is destroyed, so
    /// wait until they have come back before you drop the pool.
    ///
    /// From CUDA 12.0 on, a primary context may be reset while none of these is in a call or has
    /// work pending, and none wraps a created stream.
    #[inline]
    pub unsafe fn new(context: *mut c_void) -> Result<Self, Error> {
        // SAFETY: passed on from the caller.
        let context = unsafe { Context::new(Handle(context)) }?;
        driver::install_capture_guard();
        Ok(Self { context, _owner: None })
    }

    /// Like [`new`](Self::new), and keeps `owner` until after the context's last use. Any thread
    /// may drop it.
    ///
    /// # Errors
    /// As for `new`.
    ///
    /// # Safety
    /// `context` is a `CUcontext` or null, and is not destroyed while `owner` lives. Resets are as
    /// for `new`.
    pub unsafe fn with_owner(
        context: *mut c_void,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self, Error> {
        // SAFETY: all that `new` lists holds a clone of the result, and so the owner.
        Ok(Self { _owner: own(owner), ..unsafe { Self::new(context) }? })
    }

    /// Whether there is a CUDA driver with a device. It initialises the driver.
    pub fn is_available() -> bool {
        driver::is_available()
    }

    /// The `CUcontext` that this was made with.
    pub fn context(&self) -> *mut c_void {
        self.context.handle.0
    }

    /// Wraps a stream. Null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD` mean this context's, and
    /// null is always the legacy stream.
    ///
    /// A stream of another context can wait on this one's events. Recording there gives
    /// [`Error::WrongContext`].
    ///
    /// # Errors
    /// [`Error::Driver`] if the driver cannot name the stream's context, as after a fault.
    ///
    /// # Safety
    /// `stream` is a `CUstream`, and is not destroyed while the result or a clone of it lives. Marks
    /// and the cleanup thread can keep a timeline's stream after the timeline is gone. If it belongs
    /// to another context, that one meets the terms of [`new`](Self::new).
    #[inline]
    pub unsafe fn stream(&self, stream: *mut c_void) -> Result<RawStream, Error> {
        // SAFETY: passed on from the caller.
        let context = unsafe { Stream::context_of(Handle(stream), Some(self.context.handle)) }?;
        let backend = if context == self.context.handle {
            self.clone()
        } else {
            // SAFETY: passed on from the caller.
            unsafe { Self::new(context.0) }?
        };
        Ok(RawStream::of(backend, stream))
    }

    /// Like [`stream`](Self::stream), and keeps `owner` until the stream's last use.
    ///
    /// # Errors
    /// As for `stream`.
    ///
    /// # Safety
    /// As for `stream`, except that the stream need only live as long as `owner`.
    pub unsafe fn stream_with_owner(
        &self,
        stream: *mut c_void,
        owner: impl Send + Sync + 'static,
    ) -> Result<RawStream, Error> {
        // SAFETY: the result and its clones hold the owner.
        let stream = unsafe { self.stream(stream) }?;
        Ok(RawStream { owner: own((owner, self.clone())), ..stream })
    }

    /// The legacy default stream of that stream's context.
    fn legacy_stream(stream: &RawStream) -> Result<Arc<RawStream>, Error> {
        // SAFETY: a context's own stream lasts as long as the context.
        unsafe { stream.backend().stream(std::ptr::null_mut()) }.map(Arc::new)
    }
}

impl RawStream {
    /// Wraps a stream where its context is not at hand, as for [`Pools`](crate::cuda_raw::Pools). The built-in
    /// handles mean streams of the context that is current now.
    ///
    /// To keep an owner alive, use [`RawCuda::stream_with_owner`].
    ///
    /// # Errors
    /// As for [`RawCuda::new`] and [`RawCuda::stream`].
    ///
    /// # Safety
    /// The stream meets the terms of `RawCuda::stream`, and its context those of `RawCuda::new`.
    #[inline]
    pub unsafe fn new(stream: *mut c_void) -> Result<Self, Error> {
        // SAFETY: passed on from the caller.
        let backend = unsafe { RawCuda::new(Stream::context_of(Handle(stream), None)?.0) }?;
        Ok(Self::of(backend, stream))
    }

    #[inline]
    fn of(backend: RawCuda, stream: *mut c_void) -> Self {
        Self {
            handle: Handle(stream),
            generation: KnownGeneration::default(),
            owner: None,
            backend,
        }
    }

    /// The `CUstream` that this was made with.
    pub fn raw(&self) -> *mut c_void {
        self.handle.0
    }

    /// The back end of the stream's context.
    pub fn backend(&self) -> &RawCuda {
        &self.backend
    }
}

impl CudaBackend for RawCuda {
    type Context = Self;

    fn owns(stream: &RawStream) -> bool {
        stream.owner.is_some()
    }

    fn for_context(context: &Self) -> Self {
        context.clone()
    }

    #[inline]
    fn context_of(stream: &RawStream) -> &Self {
        &stream.backend
    }

    #[inline]
    fn identify(context: &Self) -> (Handle, Result<Context, Error>) {
        (context.context.handle, Ok(context.context))
    }

    #[inline]
    fn core_context(&self) -> &Context {
        &self.context
    }

    #[inline]
    fn core_stream(stream: &RawStream) -> Stream<'_> {
        // SAFETY: whoever wrapped the handles keeps them valid while the wrapper lives.
        unsafe {
            Stream::new(stream.handle, stream.backend.context.handle, Some(&stream.generation))
        }
    }
}

impl_backend!(RawCuda, RawStream, *mut c_void);

impl fmt::Debug for RawCuda {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("RawCuda").field(&self.context()).finish()
    }
}

impl fmt::Debug for RawStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("RawStream").field(&self.raw()).field(&self.backend).finish()
    }
}
