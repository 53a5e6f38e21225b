//! cudarc's own events, as fences.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaEvent;

use super::context::Context;
use super::driver::{self, Handle};
use super::event::Event;
use super::owned::handle_of;
use crate::backend::WaitSpec;
use crate::completion::{Fence, Sealed};
use crate::deferred::Disposable;
use crate::error::Error;

/// A cudarc [`CudaEvent`] as a [`Fence`], for work that other code has recorded.
///
/// It reports a device fault, which `CudaEvent::is_complete` hides, and gives [`Error::Captured`]
/// for an event recorded in a graph capture. Otherwise it says what the driver says: it follows the
/// event's latest record, and one that was never recorded is complete. It is in no stream's order,
/// so each pending one is polled by itself.
///
/// ```no_run
/// use gpu_event_pool::Fence;
/// use gpu_event_pool::cuda::{EventFence, cudarc::driver::CudaContext};
///
/// let stream = CudaContext::new(0)?.default_stream();
/// EventFence::new(stream.record_event(None)?).synchronize()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct EventFence {
    /// Dropping it calls the driver, and may destroy a context.
    event: Disposable<Arc<CudaEvent>>,
    context: Context,
}

impl EventFence {
    /// Takes a `CudaEvent`, or an `Arc` of one.
    pub fn new(event: impl Into<Arc<CudaEvent>>) -> Self {
        let event = event.into();
        driver::install_capture_guard();
        // SAFETY: the event keeps its context alive.
        let context = unsafe { Context::new_or_ended(handle_of(event.context())) };
        Self { event: Disposable::part(event), context }
    }

    /// The event that this was made with.
    pub fn event(&self) -> &Arc<CudaEvent> {
        &self.event
    }

    /// The event, if the host may ask about it.
    fn uncaptured(&self) -> Result<Event, Error> {
        let event = Event(Handle(self.event.cu_event().cast()));
        // SAFETY: we keep the event alive, and it is this context's.
        unsafe { event.check_uncaptured(&self.context) }.map(|()| event)
    }
}

impl Fence for EventFence {
    fn is_complete(&self) -> Result<bool, Error> {
        // SAFETY: we keep the event alive, and it is this context's.
        unsafe { self.uncaptured()?.query(&self.context) }
    }

    fn synchronize(&self) -> Result<(), Error> {
        let spec = WaitSpec { timeout: None, blocking_sync: false };
        // SAFETY: we keep the event alive, and it is this context's.
        unsafe { self.uncaptured()?.wait(&self.context, &spec) }.map(drop)
    }

    fn wait_timeout(&self, timeout: Duration) -> Result<bool, Error> {
        WaitSpec { timeout: Some(timeout), blocking_sync: false }.poll(|| self.is_complete())
    }
}

impl Sealed for EventFence {}

impl fmt::Debug for EventFence {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("EventFence").field(self.event()).finish()
    }
}
