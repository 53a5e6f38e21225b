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
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::abi::{self, hipEvent_t};
use super::runtime::hip;
use super::stream::Stream;
use crate::drivers::symbols::is_ready;
use crate::error::Error;

/// A live `hipEvent_t`. Dropping it without `destroy` leaks it.
#[allow(unnameable_types, reason = "opaque; generic code names it through `Backend`")]
pub struct Event {
    handle: hipEvent_t,
    /// A number for its last record, which no other record of any event has. It is relaxed, because a
    /// lease's `&mut` orders a record with all other uses.
    record: AtomicU64,
    /// The last interval measured that ends here, and its two records. HIP converts the device's ticks
    /// afresh at each call, so asking again could give a few nanoseconds more or less.
    measured: Mutex<Option<([u64; 2], f32)>>,
}

// SAFETY: only the runtime looks behind the handle, and it takes it from any thread.
unsafe impl Send for Event {}
// SAFETY: as for `Send`, and from several at once.
unsafe impl Sync for Event {}

impl Event {
    pub(super) fn create(device: c_int) -> Result<Self, Error> {
        let mut event = ptr::null_mut();
        // SAFETY: `event` is ours.
        let create = || unsafe { hip().hipEventCreateWithFlags(&mut event, abi::hipEventDefault) };
        hip().on_device(device, create)?;
        Ok(Self { handle: event, record: AtomicU64::new(0), measured: Mutex::new(None) })
    }

    pub(super) fn raw(&self) -> hipEvent_t {
        self.handle
    }

    pub(super) fn destroy(self) -> Result<(), Error> {
        // SAFETY: the event is alive, and this consumes it.
        unsafe { hip().hipEventDestroy(self.handle) }
    }

    pub(super) fn record(&self, stream: &Stream) -> Result<(), Error> {
        static RECORDS: AtomicU64 = AtomicU64::new(1);
        self.record.store(RECORDS.fetch_add(1, Relaxed), Relaxed);
        // SAFETY: both are alive.
        stream.with_handle(|stream| unsafe { hip().hipEventRecord(self.handle, stream) })
    }

    pub(super) fn enqueue_wait(&self, stream: &Stream) -> Result<(), Error> {
        // HIP refuses a wait if the stream that recorded the event is capturing. It knows that stream
        // only by its address, so it may be misled by a new stream there. But the event of a destroyed
        // stream is complete, and a complete event needs no wait.
        if self.is_complete()? {
            return Ok(());
        }
        // SAFETY: both are alive.
        stream.with_handle(|stream| unsafe { hip().hipStreamWaitEvent(stream, self.handle, 0) })
    }

    pub(super) fn is_complete(&self) -> Result<bool, Error> {
        is_ready(milliseconds_between(self, self).map(drop), abi::hipErrorNotReady)
    }

    /// Gives `None` if `start` came later.
    pub(super) fn elapsed_since(&self, start: &Self) -> Result<Option<Duration>, Error> {
        let records = [start, self].map(|event| event.record.load(Relaxed));
        let mut measured = self.measured.lock().unwrap_or_else(PoisonError::into_inner);
        let milliseconds = match *measured {
            Some((known, milliseconds)) if known == records => milliseconds,
            // HIP locks the two events in the order given, so opposite orders could deadlock.
            _ if start.handle <= self.handle => milliseconds_between(start, self)?,
            _ => -milliseconds_between(self, start)?,
        };
        *measured = Some((records, milliseconds));
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).ok())
    }
}

fn milliseconds_between(start: &Event, end: &Event) -> Result<f32, Error> {
    let mut milliseconds = 0.0;
    // SAFETY: the events are alive, and `milliseconds` is ours.
    unsafe { hip().hipEventElapsedTime(&mut milliseconds, start.handle, end.handle) }
        .map(|()| milliseconds)
}
