//! The one implementation of `Backend` that `Cuda` and `RawCuda` share.

use super::context::Context;
use super::driver::Handle;
use super::event::Event;
use super::stream::Stream;
use crate::backend::Backend;
use crate::error::Error;

/// `Cuda` or `RawCuda`, for code that is generic over the two. No other type can implement it.
///
/// ```
/// use gpu_event_pool::cuda_raw::CudaBackend;
/// use gpu_event_pool::{Error, EventPool, PooledEvent};
///
/// /// # Safety
/// /// No other thread touches the stream's capture.
/// unsafe fn after_each_replay<B: CudaBackend>(
///     pool: &EventPool<B>,
///     stream: &B::Stream,
/// ) -> Result<PooledEvent<B>, Error> {
///     let mut event = pool.acquire()?;
///     // SAFETY: passed on from the caller.
///     unsafe { event.record_external(stream) }.map(|()| event)
/// }
/// ```
pub trait CudaBackend: Backend<Block = (), Event = Event> {
    /// How the user names a context: `Arc<CudaContext>`, or `RawCuda` itself.
    type Context;

    /// A back end for that context.
    #[doc(hidden)]
    fn for_context(context: &Self::Context) -> Self;

    /// The context that a stream belongs to.
    #[doc(hidden)]
    fn context_of(stream: &Self::Stream) -> &Self::Context;

    /// The context's handle, and which of its lives between resets it stands for.
    #[doc(hidden)]
    fn identify(context: &Self::Context) -> (Handle, Result<Context, Error>);

    /// The context of this back end's events.
    #[doc(hidden)]
    fn core_context(&self) -> &Context;

    /// As `Backend::keeps_stream_alive`.
    #[doc(hidden)]
    fn owns(_stream: &Self::Stream) -> bool {
        true
    }

    /// The handles behind one of its streams.
    #[doc(hidden)]
    fn core_stream(stream: &Self::Stream) -> Stream<'_>;
}

/// Implements `Backend` for a `CudaBackend`, given its types for a stream and an event's handle.
macro_rules! impl_backend {
    ($backend:ty, $stream:ty, $raw:ty) => {
        const _: () = {
            use std::time::Duration;

            use $crate::backend::{BlockSpec, MemoryKind, StreamInfo, VirtualMemory, WaitSpec};
            use $crate::drivers::cuda::{
                CudaBackend, driver::is_fault, event::Event, graph, memory,
            };
            use $crate::{Backend, Error};

            // SAFETY: streams are in order, and each method reports what the driver call of that
            // meaning says. The driver lets an event be recorded again or destroyed in flight.
            unsafe impl Backend for $backend {
                type Stream = $stream;
                type Block = ();
                type Event = Event;
                type Ticket = ();
                type Raw = $raw;

                memory::memory_methods!();

                fn shares_context(&self, other: &Self) -> bool {
                    self.core_context().shares_events(other.core_context())
                }

                fn keeps_stream_alive(&self, stream: &$stream) -> bool {
                    Self::owns(stream)
                }

                fn is_fault(&self, error: &Error) -> bool {
                    is_fault(error)
                }

                #[inline]
                fn raw(&self, event: &Event) -> $raw {
                    event.raw().cast()
                }

                #[inline]
                fn stream_info(&self, stream: &$stream) -> Result<StreamInfo, Error> {
                    Self::core_stream(stream).info(self.core_context())
                }

                #[inline]
                fn capture(&self, stream: &$stream) -> Result<Option<u64>, Error> {
                    Self::core_stream(stream).capture_id()
                }

                #[inline]
                fn is_capturing(&self, stream: &$stream) -> Result<bool, Error> {
                    Self::core_stream(stream).is_capturing()
                }

                fn keep_in_capture(
                    &self,
                    stream: &$stream,
                    value: Box<dyn Send>,
                ) -> Result<(), Error> {
                    graph::keep_in_capture(Self::core_stream(stream), value)
                }

                fn is_idle(&self, stream: &$stream) -> Result<bool, Error> {
                    Self::core_stream(stream).is_idle()
                }

                fn create_block(&self, _: &BlockSpec) -> Result<(), Error> {
                    Ok(())
                }

                unsafe fn create_event(
                    &self,
                    (): &mut (),
                    spec: &BlockSpec,
                    _: usize,
                ) -> Result<Event, Error> {
                    Event::create(self.core_context(), spec)
                }

                unsafe fn destroy_event(&self, event: Event) -> Result<(), Error> {
                    // SAFETY: the event is this back end's.
                    unsafe { event.destroy(self.core_context()) }
                }

                #[inline]
                unsafe fn record(&self, event: &Event, stream: &$stream) -> Result<(), Error> {
                    // SAFETY: the event is this back end's.
                    unsafe { event.record(self.core_context(), Self::core_stream(stream)) }
                }

                unsafe fn enqueue_wait(
                    &self,
                    event: &Event,
                    stream: &$stream,
                ) -> Result<(), Error> {
                    // SAFETY: the event is this back end's.
                    unsafe { event.enqueue_wait(self.core_context(), Self::core_stream(stream)) }
                }

                #[inline]
                unsafe fn query(&self, event: &Event) -> Result<bool, Error> {
                    // SAFETY: the event is this back end's.
                    unsafe { event.query(self.core_context()) }
                }

                unsafe fn wait(&self, event: &Event, spec: &WaitSpec) -> Result<bool, Error> {
                    // SAFETY: the event is this back end's.
                    unsafe { event.wait(self.core_context(), spec) }
                }

                unsafe fn elapsed(
                    &self,
                    start: &Event,
                    end: &Event,
                ) -> Result<Option<Duration>, Error> {
                    // SAFETY: `end` is this back end's, and `start` is from one that shares its context.
                    unsafe { end.elapsed_since(self.core_context(), start) }
                }
            }
        };
    };
}
pub(crate) use impl_backend;
