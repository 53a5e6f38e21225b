//! The CUDA back end, on cudarc 0.19. The driver is loaded at run time, so building needs no toolkit.
//!
//! Every call works from any thread, whatever context is current there, and leaves that as it was.
//!
//! ```no_run
//! use gpu_event_pool::EventPool;
//! use gpu_event_pool::cuda::{Cuda, cudarc::driver::CudaContext};
//!
//! let context = CudaContext::new(0)?;
//! let stream = context.new_stream()?;
//! let pool = EventPool::new(Cuda::new(context))?;
//! pool.record(&stream)?.synchronize()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod driver;
mod graph;
mod pools;
mod stream;

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

pub use cudarc;
use cudarc::driver::sys::CUevent;
use cudarc::driver::{CudaContext, CudaStream};
use driver::{DRIVER, INVALID_HANDLE, NOT_READY};
pub use pools::Pools;
use stream::{Kind, with_handle};

use crate::backend::{BlockSpec, ReuseRule, StreamInfo, WaitSpec};
use crate::drivers::symbols::is_ready;
use crate::{Backend, Error};

const EVENT_BLOCKING_SYNC: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;

/// The events of one CUDA context.
#[derive(Clone, Debug)]
pub struct Cuda {
    context: Arc<CudaContext>,
}

impl Cuda {
    /// Uses your own context, and keeps it alive.
    pub fn new(context: Arc<CudaContext>) -> Self {
        Self { context }
    }

    /// Whether there is a CUDA driver with a device. Ask before calling cudarc, which panics when
    /// there is no driver.
    pub fn is_available() -> bool {
        let mut devices = 0;
        // SAFETY: zero is the only valid flag, and `devices` is ours.
        unsafe { DRIVER.cuInit(0).and_then(|()| DRIVER.cuDeviceGetCount(&mut devices)) }.is_ok()
            && devices > 0
    }

    /// The context that this was made with.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }
}

mod event {
    pub struct Event(pub(super) super::CUevent);

    // SAFETY: the driver's event calls may be made from any thread.
    unsafe impl Send for Event {}
    // SAFETY: as for `Send`, and at the same time too.
    unsafe impl Sync for Event {}
}
use event::Event;

// SAFETY: streams are in order, and each method reports what the driver call of that meaning says.
// The driver lets an event be recorded again or destroyed in flight.
unsafe impl Backend for Cuda {
    type Stream = CudaStream;
    type Block = ();
    type Event = Event;
    type Ticket = ();
    type Raw = CUevent;

    fn reuse_rule(&self) -> ReuseRule {
        ReuseRule::Immediate
    }

    fn shares_context(&self, other: &Self) -> bool {
        self.context.cu_ctx() == other.context.cu_ctx()
    }

    /// These are the codes after which a context runs nothing more.
    fn is_fault(&self, error: &Error) -> bool {
        matches!(
            error,
            Error::Driver { code: 214 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721, .. }
        )
    }

    #[inline]
    fn raw(&self, event: &Event) -> CUevent {
        event.0
    }

    #[inline]
    fn stream_info(&self, stream: &CudaStream) -> Result<StreamInfo, Error> {
        let (kind, capture) = (stream::kind(stream), self.capture(stream)?);
        Ok(StreamInfo {
            id: stream::id(stream),
            generation: if capture.is_some() { 0 } else { stream::generation(stream)? },
            is_foreign: stream.context().cu_ctx() != self.context.cu_ctx(),
            is_per_thread: kind == Kind::PerThread,
            capture,
            can_join_capture: kind != Kind::Legacy,
        })
    }

    #[inline]
    fn capture(&self, stream: &CudaStream) -> Result<Option<u64>, Error> {
        Ok(stream::capture(stream)?.map(|capture| capture.id))
    }

    fn is_idle(&self, stream: &CudaStream) -> Result<bool, Error> {
        // SAFETY: the stream is alive.
        let query = |handle| DRIVER.relaxed(|| unsafe { DRIVER.cuStreamQuery(handle) });
        is_ready(with_handle(stream, query), NOT_READY)
    }

    fn create_block(&self, _: &BlockSpec) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn create_event(&self, (): &mut (), spec: &BlockSpec, _: usize) -> Result<Event, Error> {
        let flags = if spec.blocking_sync { EVENT_BLOCKING_SYNC } else { 0 }
            | if spec.timing { 0 } else { EVENT_DISABLE_TIMING };
        let mut event = ptr::null_mut();
        // SAFETY: we keep the context alive, and `event` is ours.
        unsafe {
            DRIVER.in_context(self.context.cu_ctx(), || DRIVER.cuEventCreate(&mut event, flags))
        }?;
        Ok(Event(event))
    }

    unsafe fn destroy_event(&self, event: Event) -> Result<(), Error> {
        // SAFETY: the event is alive, and this consumes it.
        unsafe { DRIVER.cuEventDestroy_v2(event.0) }
    }

    unsafe fn destroy_block(&self, (): ()) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn reset(&self, _: &Event) -> Result<(), Error> {
        Err(Error::unsupported("CUDA events have no reset; record them again"))
    }

    #[inline]
    unsafe fn record(&self, event: &Event, stream: &CudaStream) -> Result<(), Error> {
        // SAFETY: both are alive.
        with_handle(stream, |handle| unsafe { DRIVER.cuEventRecord(event.0, handle) })
    }

    unsafe fn enqueue_wait(&self, event: &Event, stream: &CudaStream) -> Result<(), Error> {
        // SAFETY: both are alive.
        with_handle(stream, |handle| unsafe { DRIVER.cuStreamWaitEvent(handle, event.0, 0) })
    }

    unsafe fn has_passed(&self, (): &()) -> Result<bool, Error> {
        Err(Error::unsupported("CUDA waits are not tracked; record an event after the wait"))
    }

    #[inline]
    unsafe fn query(&self, event: &Event) -> Result<bool, Error> {
        // SAFETY: the event is alive.
        is_ready(DRIVER.relaxed(|| unsafe { DRIVER.cuEventQuery(event.0) }), NOT_READY)
    }

    unsafe fn wait(&self, event: &Event, spec: &WaitSpec) -> Result<bool, Error> {
        if spec.timeout.is_some() {
            // SAFETY: passed on from the caller. The driver has no timed wait.
            return spec.poll(|| unsafe { self.query(event) });
        }
        // SAFETY: the event is alive.
        DRIVER.relaxed(|| unsafe { DRIVER.cuEventSynchronize(event.0) }).map(|()| true)
    }

    unsafe fn elapsed(&self, start: &Event, end: &Event) -> Result<Option<Duration>, Error> {
        let mut milliseconds = 0.0;
        // SAFETY: the events are alive, and `milliseconds` is ours.
        let measure = || unsafe { DRIVER.cuEventElapsedTime(&mut milliseconds, start.0, end.0) };
        match DRIVER.relaxed(measure) {
            Ok(()) => Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).ok()),
            // An external record that no replay has reached yet.
            Err(Error::Driver { code, .. }) if code == INVALID_HANDLE.into() => {
                Err(Error::NotRecorded)
            }
            Err(error) => Err(error),
        }
    }
}
