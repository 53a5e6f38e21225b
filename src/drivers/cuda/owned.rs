//! A context and its streams, as cudarc owns them.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::sys::CUevent;
use cudarc::driver::{CudaContext, CudaStream};

use super::backend::{CudaBackend, impl_backend};
use super::context::Context;
use super::driver::{self, Handle};
use super::stream::Stream;
use crate::deferred::Disposable;
use crate::error::Error;

/// The events of one CUDA context.
///
/// It serves the context until that is reset. Its pools then give [`Error::Driver`]
/// and can still be closed; make a new back end.
pub struct Cuda {
    context: Disposable<Arc<CudaContext>>,
    core: Context,
}

#[inline]
pub(super) fn handle_of(context: &CudaContext) -> Handle {
    Handle(context.cu_ctx().cast())
}

impl Cuda {
    /// Uses your own context, and keeps it alive.
    pub fn new(context: Arc<CudaContext>) -> Self {
        driver::install_capture_guard();
        // SAFETY: we keep the context alive.
        let core = unsafe { Context::new_or_ended(handle_of(&context)) };
        Self { context: Disposable::part(context), core }
    }

    /// Whether there is a CUDA driver with a device. Ask before calling cudarc, which panics when
    /// there is no driver.
    pub fn is_available() -> bool {
        driver::is_available()
    }

    /// The context that this was made with.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// The legacy default stream of that stream's context.
    fn legacy_stream(stream: &CudaStream) -> Result<Arc<CudaStream>, Error> {
        Ok(stream.context().default_stream())
    }
}

impl CudaBackend for Cuda {
    type Context = Arc<CudaContext>;

    fn for_context(context: &Self::Context) -> Self {
        Self::new(Arc::clone(context))
    }

    #[inline]
    fn context_of(stream: &CudaStream) -> &Self::Context {
        stream.context()
    }

    #[inline]
    fn identify(context: &Self::Context) -> (Handle, Result<Context, Error>) {
        // SAFETY: callers use the result only while they borrow `context`.
        (handle_of(context), unsafe { Context::new(handle_of(context)) })
    }

    #[inline]
    fn core_context(&self) -> &Context {
        &self.core
    }

    #[inline]
    fn core_stream(stream: &CudaStream) -> Stream<'_> {
        // A new `CudaStream` can have both the address and the handle of a dropped one, so its
        // generation cannot be remembered.
        // SAFETY: the stream keeps itself and its context alive.
        unsafe { Stream::new(Handle(stream.cu_stream().cast()), handle_of(stream.context()), None) }
    }
}

impl_backend!(Cuda, CudaStream, CUevent);

impl Clone for Cuda {
    fn clone(&self) -> Self {
        Self { context: Disposable::part(Arc::clone(&self.context)), core: self.core }
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Cuda").field("context", self.context()).finish()
    }
}
