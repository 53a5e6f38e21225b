use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use super::LevelZero;
use super::event::Event;
use super::list::{Closing, List};
use super::loader::{Handle, LOADER};
use crate::backend::StreamInfo;
use crate::deferred::StreamPosition;
use crate::deferred::finish_or_defer;
use crate::{Backend, Error, PooledEvent, StreamId};

/// An in-order immediate command list.
///
/// Dropping it waits for its work, because the API forbids destroying a busy list.
pub struct LevelZeroStream {
    pub(super) list: Arc<List>,
}

/// The raw arguments that [`LevelZeroStream::append`] lends for one call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Append {
    /// Pass as `hCommandList`.
    pub list: *mut c_void,
    /// Pass as `hSignalEvent`. It is null if there is none.
    pub signal: *mut c_void,
    /// Pass as `numWaitEvents`.
    pub wait_count: u32,
    /// Pass as `phWaitEvents`. It is null if there are none.
    pub waits: *mut *mut c_void,
}

impl LevelZeroStream {
    /// The id that events recorded on this stream report.
    pub fn id(&self) -> StreamId {
        self.list.id
    }

    /// The `ze_command_list_handle_t`, borrowed. Append to it through [`append`](Self::append).
    pub fn raw(&self) -> *mut c_void {
        self.list.handle.0
    }

    /// Waits until the list is idle.
    pub fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: only our drop closes the list.
        while !unsafe { self.list.wait(u64::MAX) }? {}
        Ok(())
    }

    /// Lends raw handles to a call such as `zeCommandListAppendLaunchKernel`, and tracks their use.
    ///
    /// `call` runs with no other append in progress, and returns the driver's result. On success
    /// `signal` is recorded, and no event of `waits` is reset before the list has passed the call.
    ///
    /// # Safety
    /// If `call` returns 0, it has appended work to this list that waits for exactly these events
    /// and then signals that one. If it returns anything else or panics, nothing refers to them. It
    /// keeps no handle, and does not use this stream.
    pub unsafe fn append(
        &self,
        signal: Option<&mut PooledEvent<LevelZero>>,
        waits: &[&PooledEvent<LevelZero>],
        call: impl FnOnce(Append) -> u32,
    ) -> Result<(), Error> {
        match signal {
            Some(signal) => signal.record_by(signal.backend().stream_info(self), |_, event| {
                // SAFETY: passed on from the caller.
                unsafe { self.append_raw(Some(event), waits, call) }
            }),
            // SAFETY: passed on from the caller.
            None => unsafe { self.append_raw(None, waits, call) },
        }
    }

    /// # Safety
    /// As for `append`, and `signal` may be recorded on this stream.
    unsafe fn append_raw(
        &self,
        signal: Option<&Event>,
        waits: &[&PooledEvent<LevelZero>],
        call: impl FnOnce(Append) -> u32,
    ) -> Result<(), Error> {
        let list = &self.list;
        let lend = |wait: &&PooledEvent<LevelZero>| {
            wait.queued_at().and(wait.backend().check_context(self)).map(|()| wait.raw())
        };
        let mut handles = waits.iter().map(lend).collect::<Result<Vec<_>, _>>()?;
        let arguments = Append {
            list: self.raw(),
            signal: signal.map_or(Handle::default(), |event| event.handle).0,
            wait_count: handles.len() as u32,
            waits: if handles.is_empty() { std::ptr::null_mut() } else { handles.as_mut_ptr() },
        };
        let call = || match call(arguments) {
            0 => Ok(()),
            code => Err(LOADER.error("zeCommandListAppend", code)),
        };
        let (position, ticket) = StreamPosition::of(&StreamInfo::new(list.id), || match waits {
            [] => list.append(call),
            // The caller's work is queued even if our barrier fails. The ticket then relies on a
            // later one, or on the list going idle.
            _ => {
                // SAFETY: we are inside `append_wait`, with the event that it lent.
                list.append_wait(|ack| call().map(|()| unsafe { list.barrier(ack, None) }.is_ok()))
            }
        });
        let ticket = ticket?;
        for wait in waits {
            wait.event().note_use(&ticket);
            wait.track_wait(position, ticket.clone());
        }
        if let Some(event) = signal {
            event.note_signal(ticket);
        }
        Ok(())
    }
}

impl Drop for LevelZeroStream {
    fn drop(&mut self) {
        let closing = Closing(std::mem::ManuallyDrop::new(Arc::clone(&self.list)));
        let _ = finish_or_defer(self.list.device.origin, closing);
    }
}

impl fmt::Debug for LevelZeroStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LevelZeroStream").field("id", &self.id()).finish_non_exhaustive()
    }
}
