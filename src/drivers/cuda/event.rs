//! The driver's event calls, made safe for graph captures and context resets.

use std::ffi::c_void;
use std::time::Duration;

use super::context::Context;
use super::driver::{
    self, CONTEXT_IS_DESTROYED, DRIVER, Handle, INVALID_HANDLE, INVALID_VALUE, NOT_READY, has_code,
};
use super::give_way::{ahead_of_launches, give_way};
use super::stream::Stream;
use crate::backend::{BlockSpec, WaitSpec};
use crate::drivers::symbols::is_ready;
use crate::error::Error;

const EVENT_BLOCKING_SYNC: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;

/// A `CUevent`. Each unsafe method requires that it was made in `context` and not destroyed, other
/// than by a reset.
#[allow(unnameable_types, reason = "opaque; generic code names it through `Backend`")]
pub struct Event(pub(crate) Handle);

impl Event {
    pub(crate) fn create(context: &Context, spec: &BlockSpec) -> Result<Self, Error> {
        let flags = if spec.blocking_sync { EVENT_BLOCKING_SYNC } else { 0 }
            | if spec.timing { 0 } else { EVENT_DISABLE_TIMING };
        let mut event = Handle::NULL;
        context.check_alive()?;
        // SAFETY: the context is alive, and `event` is ours.
        ahead_of_launches(|| unsafe {
            DRIVER.in_context(context.handle, || DRIVER.cuEventCreate(&mut event, flags))
        })?;
        Ok(Self(event))
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut c_void {
        self.0.0
    }

    /// The handle, if the driver may still be given it.
    #[inline]
    pub(super) fn live_handle(&self, context: &Context) -> Result<Handle, Error> {
        context.check_alive().map(|()| self.0)
    }

    pub(crate) unsafe fn destroy(self, context: &Context) -> Result<(), Error> {
        match self.live_handle(context) {
            // SAFETY: the event is alive, and this consumes it.
            Ok(event) => ahead_of_launches(|| unsafe { DRIVER.cuEventDestroy_v2(event) }),
            // The reset has done it for us.
            Err(error) if has_code(&error, CONTEXT_IS_DESTROYED) => Ok(()),
            Err(error) => Err(error),
        }
    }

    #[inline]
    pub(crate) unsafe fn record(&self, context: &Context, stream: Stream<'_>) -> Result<(), Error> {
        give_way();
        let event = self.live_handle(context)?;
        // SAFETY: both are alive.
        stream.with_handle(|stream| unsafe { DRIVER.cuEventRecord(event, stream) })
    }

    pub(crate) unsafe fn enqueue_wait(
        &self,
        context: &Context,
        stream: Stream<'_>,
    ) -> Result<(), Error> {
        let event = self.live_handle(context)?;
        // SAFETY: the event is alive.
        if stream.capture_id()?.is_some() && unsafe { is_from_ended_capture(event) } {
            return Err(Error::Captured);
        }
        // SAFETY: both are alive.
        stream.with_handle(|stream| unsafe { DRIVER.cuStreamWaitEvent(stream, event, 0) })
    }

    #[inline]
    pub(crate) unsafe fn query(&self, context: &Context) -> Result<bool, Error> {
        let event = self.live_handle(context)?;
        // SAFETY: the event is alive.
        DRIVER.relaxed(|| is_ready(unsafe { DRIVER.cuEventQuery(event) }, NOT_READY))
    }

    pub(crate) unsafe fn wait(&self, context: &Context, spec: &WaitSpec) -> Result<bool, Error> {
        if spec.timeout.is_some() {
            // SAFETY: passed on from the caller. The driver has no timed wait.
            return spec.poll(|| unsafe { self.query(context) });
        }
        let event = self.live_handle(context)?;
        // SAFETY: the event is alive.
        DRIVER.relaxed(|| unsafe { DRIVER.cuEventSynchronize(event) }).map(|()| true)
    }

    /// The caller has just checked, with `Context::shares_events`, that `start` can be timed here.
    pub(crate) unsafe fn elapsed_since(
        &self,
        context: &Context,
        start: &Self,
    ) -> Result<Option<Duration>, Error> {
        let (end, mut milliseconds) = (self.live_handle(context)?, 0.0);
        // SAFETY: the events are alive, and `milliseconds` is ours.
        let measure = || unsafe { DRIVER.cuEventElapsedTime(&mut milliseconds, start.0, end) };
        match DRIVER.relaxed(measure) {
            Ok(()) => Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).ok()),
            // An external record that no replay has reached yet.
            Err(error) if has_code(&error, INVALID_HANDLE) => Err(Error::NotRecorded),
            Err(error) => Err(error),
        }
    }

    /// Refuses an event that was last recorded in a capture, where a query would invalidate that.
    #[cfg(feature = "cuda")]
    pub(crate) unsafe fn check_uncaptured(&self, context: &Context) -> Result<(), Error> {
        // SAFETY: the event is alive.
        match unsafe { capture_state(self.live_handle(context)?) } {
            CaptureState::Uncaptured => Ok(()),
            CaptureState::Live | CaptureState::Ended => Err(Error::Captured),
        }
    }
}

#[derive(PartialEq, Eq)]
enum CaptureState {
    Uncaptured,
    Live,
    Ended,
}

/// Whether the event's last record was captured. Timing it against itself tells the three cases
/// apart, even for an untimed event, and unlike a query or a wait leaves the capture valid.
///
/// # Safety
/// `event` is alive.
unsafe fn capture_state(event: Handle) -> CaptureState {
    let mut unused = 0.0;
    // SAFETY: the caller's promise, and `unused` is ours.
    match DRIVER.relaxed(|| unsafe { DRIVER.cuEventElapsedTime(&mut unused, event, event) }) {
        Err(Error::Captured) => CaptureState::Live,
        Err(error) if has_code(&error, INVALID_VALUE) => CaptureState::Ended,
        _ => CaptureState::Uncaptured,
    }
}

/// A capture that is resumed keeps its id, so the id cannot show that an event was recorded before
/// the break. A wait on such an event would invalidate the capture.
///
/// # Safety
/// `event` is alive.
unsafe fn is_from_ended_capture(event: Handle) -> bool {
    // SAFETY: passed on from the caller.
    driver::can_resume_captures() && unsafe { capture_state(event) } == CaptureState::Ended
}
