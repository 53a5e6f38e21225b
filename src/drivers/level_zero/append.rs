//! Lending pooled events to a runtime's own append, such as a kernel launch.

use std::ffi::c_void;
use std::ptr;

use smallvec::SmallVec;

use super::event::Event;
use super::gpu::LevelZero;
use super::loader::loader;
use super::stream::LevelZeroStream;
use crate::backend::StreamInfo;
use crate::deferred::StreamPosition;
use crate::{Backend, Error, PooledEvent};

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
    /// Lends raw handles to a call such as `zeCommandListAppendLaunchKernel`, and tracks their use.
    ///
    /// `call` runs with no other append in progress, and returns the driver's result. On success
    /// `signal` is recorded, and no event of `waits` is reset before the list has passed the call.
    ///
    /// ```no_run
    /// # use std::ffi::c_void;
    /// use gpu_event_pool::EventPool;
    /// use gpu_event_pool::level_zero::{Append, LevelZero};
    ///
    /// # unsafe fn launch(_: *mut c_void, _: *mut c_void, _: u32, _: *mut *mut c_void) -> u32 { 0 }
    /// let gpu = LevelZero::new(0)?;
    /// let (upload, compute, pool) = (gpu.stream()?, gpu.stream()?, EventPool::new(gpu)?);
    /// let (uploaded, mut done) = (pool.record(&upload)?, pool.acquire()?);
    /// // SAFETY: `launch` passes these on to `zeCommandListAppendLaunchKernel`, and gives its result.
    /// unsafe {
    ///     let call = |it: Append| launch(it.list, it.signal, it.wait_count, it.waits);
    ///     compute.append(Some(&mut done), &[&uploaded], call)?;
    /// }
    /// done.synchronize()?;
    /// compute.synchronize()?;
    /// # Ok::<(), gpu_event_pool::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::NotRecorded`] for an unrecorded event in `waits`, [`Error::WrongContext`] for an
    /// event of another context, and those of [`PooledEvent::record`] for `signal`.
    /// [`Error::Driver`] if `call` returns anything but 0. After an error no work was appended.
    ///
    /// # Safety
    /// If `call` returns 0, it has appended work to this list that waits for exactly these events
    /// and then signals that one. If it returns anything else or panics, nothing refers to them. It
    /// keeps no handle, and does not use this stream.
    #[inline]
    pub unsafe fn append(
        &self,
        signal: Option<&mut PooledEvent<LevelZero>>,
        waits: &[&PooledEvent<LevelZero>],
        call: impl FnOnce(Append) -> u32,
    ) -> Result<(), Error> {
        match signal {
            Some(signal) => signal.record_by(signal.backend().stream_info(self), |_, event| {
                self.lend(Some(event), waits, call)
            }),
            None => self.lend(None, waits, call),
        }
    }

    /// `append` vouches for `call`, and `signal` is ready to be recorded on this stream.
    #[inline]
    fn lend(
        &self,
        signal: Option<&Event>,
        waits: &[&PooledEvent<LevelZero>],
        call: impl FnOnce(Append) -> u32,
    ) -> Result<(), Error> {
        let list = &self.list;
        let call = |waits, wait_count| {
            let signal = signal.map_or(ptr::null_mut(), |event| event.driver_event.handle.0);
            match call(Append { list: list.handle.0, signal, wait_count, waits }) {
                0 => Ok(()),
                code => Err(loader().error("zeCommandListAppend", code)),
            }
        };
        if waits.is_empty() {
            let call = || call(ptr::null_mut(), 0);
            return match signal {
                Some(event) => event.signal_by(list, call),
                None => list.append(call).map(drop),
            };
        }
        let raw = |wait: &&PooledEvent<LevelZero>| {
            wait.queued_at().and(wait.backend().check_context(self)).map(|()| wait.raw())
        };
        let mut handles = waits.iter().map(raw).collect::<Result<SmallVec<[_; 8]>, _>>()?;
        let call = || call(handles.as_mut_ptr(), waits.len() as u32);
        let (position, ticket) = StreamPosition::of(&StreamInfo::new(list.id), || match signal {
            Some(event) => event.signal_tracked_by(list, call),
            None => list.append_tracked(call),
        });
        let ticket = ticket?;
        for wait in waits {
            wait.event().note_wait(&ticket);
            wait.track_wait(position, ticket.clone());
        }
        Ok(())
    }
}
