//! A device and its borrowed streams.

use std::ffi::{c_int, c_void};
use std::fmt;
use std::sync::Arc;

use super::owner::Owner;
use super::runtime;
use super::stream::Stream;
use crate::error::Error;

/// The events of one AMD GPU.
#[derive(Clone, Debug)]
pub struct Hip {
    pub(super) device: c_int,
}

/// A `hipStream_t` that a [`Hip`] pool can record on. It never destroys the stream itself.
///
/// One with no owner allocates nothing, so a call site may wrap its handle for each record.
#[derive(Clone)]
pub struct HipStream {
    pub(super) core: Stream,
    pub(super) owner: Option<Arc<Owner>>,
}

impl Hip {
    /// Uses the device that has this number in `hipSetDevice`.
    ///
    /// If the process has loaded a HIP runtime before the first call, that is the one used. Make that
    /// call on the main thread: HIP 6.4 crashes at exit if the exiting thread has used it, and another
    /// thread did so first. Exit handlers that were registered before it must not use this crate.
    ///
    /// # Errors
    /// [`Error::Unavailable`] with no HIP 6 or 7, or no such device, and [`Error::Driver`] if the
    /// runtime fails.
    pub fn new(ordinal: usize) -> Result<Self, Error> {
        match runtime::device_count()? {
            0 => Err(Error::unavailable(
                "HIP finds no GPU; check the amdgpu driver, access to /dev/kfd and HIP_VISIBLE_DEVICES",
            )),
            count if ordinal >= count => Err(Error::unavailable(format!(
                "there is no HIP device {ordinal}; use a number below {count}"
            ))),
            _ => {
                runtime::install_guards();
                Ok(Self { device: ordinal as c_int })
            }
        }
    }

    /// Whether there is a HIP runtime with a device. It starts the runtime.
    pub fn is_available() -> bool {
        runtime::device_count().is_ok_and(|count| count > 0)
    }

    /// The device's number.
    pub fn ordinal(&self) -> usize {
        self.device as usize
    }

    /// Wraps a stream. Null, `hipStreamLegacy` and `hipStreamPerThread` mean this device's, and null
    /// is always the legacy stream.
    ///
    /// A stream of another device can wait on this one's events. Recording there gives
    /// [`Error::WrongContext`].
    ///
    /// # Errors
    /// [`Error::Driver`] if the runtime cannot name the stream's device, as after a fault.
    ///
    /// # Safety
    /// `stream` is a `hipStream_t`, and is not destroyed while the result or a clone of it lives.
    /// Marks, graphs that keep values, and the cleanup thread can hold a timeline's stream after the
    /// timeline is gone.
    ///
    /// If another thread may enqueue a wait on an event from this stream, synchronize the stream
    /// before you destroy it. HIP skips such a wait while `hipStreamDestroy` is waiting for the work.
    /// A per-thread stream is destroyed when its thread ends.
    ///
    /// If you pass a graph that was captured here to `hipGraphExecUpdate`, keep that graph until the
    /// updated executable has finished its last replay of it. HIP does not pass on what a graph keeps.
    pub unsafe fn stream(&self, stream: *mut c_void) -> Result<HipStream, Error> {
        // SAFETY: passed on from the caller.
        Ok(HipStream { core: unsafe { Stream::new(stream, self.device) }?, owner: None })
    }

    /// Like [`stream`](Self::stream), and keeps `owner` until the stream's last use, and then until
    /// the work on it has finished. No drop waits for that: the cleanup thread takes over.
    ///
    /// # Errors
    /// As for `stream`.
    ///
    /// # Safety
    /// `stream` is a `hipStream_t`, and is not destroyed while `owner` lives. The terms of `stream`
    /// for a per-thread stream and for `hipGraphExecUpdate` hold here too.
    pub unsafe fn stream_with_owner(
        &self,
        stream: *mut c_void,
        owner: impl Send + Sync + 'static,
    ) -> Result<HipStream, Error> {
        // SAFETY: the result and its clones hold the owner.
        let core = unsafe { Stream::new(stream, self.device) }?;
        Ok(HipStream { owner: Some(Arc::new(Owner::new(core.clone(), owner))), core })
    }
}

impl HipStream {
    /// The `hipStream_t` that this was made with.
    pub fn raw(&self) -> *mut c_void {
        self.core.handle
    }

    /// The back end of the stream's device.
    pub fn backend(&self) -> Hip {
        Hip { device: self.core.device }
    }
}

impl fmt::Debug for HipStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("HipStream").field(&self.raw()).field(&self.backend()).finish()
    }
}
