//! HIP's events, without `hipEventQuery` or `hipEventSynchronize`.
//!
//! An event points at the stream that recorded it, and both those calls follow the pointer, even once
//! the stream is destroyed. On HIP 6, if a stream at that address is capturing, they also invalidate
//! its capture. `hipEventSynchronize` moreover holds the event's lock, which blocks other threads'
//! queries and stream waits.
//!
//! Timing an event against itself has none of these faults, and says "not ready" exactly when a query
//! would. So every event keeps time, that call is our query, and waits poll it.

use std::ffi::c_int;
use std::ptr;
use std::time::Duration;

use super::abi::{self, hipEvent_t};
use super::runtime::HIP;
use super::stream::Stream;
use crate::drivers::symbols::is_ready;
use crate::error::Error;

/// A live `hipEvent_t`. Dropping it without `destroy` leaks it.
#[allow(unnameable_types, reason = "opaque; generic code names it through `Backend`")]
pub struct Event(hipEvent_t);

// SAFETY: only the runtime looks behind the handle, and it takes it from any thread.
unsafe impl Send for Event {}
// SAFETY: as for `Send`, and from several at once.
unsafe impl Sync for Event {}

impl Event {
    pub(super) fn create(device: c_int) -> Result<Self, Error> {
        let mut event = ptr::null_mut();
        // SAFETY: `event` is ours.
        let create = || unsafe { HIP.hipEventCreateWithFlags(&mut event, abi::hipEventDefault) };
        HIP.on_device(device, create).map(|()| Self(event))
    }

    pub(super) fn raw(&self) -> hipEvent_t {
        self.0
    }

    pub(super) fn destroy(self) -> Result<(), Error> {
        // SAFETY: the event is alive, and this consumes it.
        unsafe { HIP.hipEventDestroy(self.0) }
    }

    pub(super) fn record(&self, stream: &Stream) -> Result<(), Error> {
        // SAFETY: both are alive.
        stream.with_handle(|stream| unsafe { HIP.hipEventRecord(self.0, stream) })
    }

    pub(super) fn enqueue_wait(&self, stream: &Stream) -> Result<(), Error> {
        // HIP refuses a wait while the event's stream is capturing, and takes a new stream at that
        // address for the old one. A stream's work ends before the stream does, so this avoids that.
        if self.is_complete()? {
            return Ok(());
        }
        // SAFETY: both are alive.
        stream.with_handle(|stream| unsafe { HIP.hipStreamWaitEvent(stream, self.0, 0) })
    }

    pub(super) fn is_complete(&self) -> Result<bool, Error> {
        is_ready(milliseconds_between(self, self).map(drop), abi::hipErrorNotReady)
    }

    /// Gives `None` if `start` came later.
    pub(super) fn elapsed_since(&self, start: &Self) -> Result<Option<Duration>, Error> {
        // HIP locks the two events in the order given, so opposite orders could deadlock.
        let milliseconds = if start.0 <= self.0 {
            milliseconds_between(start, self)?
        } else {
            -milliseconds_between(self, start)?
        };
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).ok())
    }
}

fn milliseconds_between(start: &Event, end: &Event) -> Result<f32, Error> {
    let mut milliseconds = 0.0;
    // SAFETY: the events are alive, and `milliseconds` is ours.
    unsafe { HIP.hipEventElapsedTime(&mut milliseconds, start.0, end.0) }.map(|()| milliseconds)
}
