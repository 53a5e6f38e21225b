//! The stream: a command list as callers hold it, and what its drop must wait for.

use std::ffi::c_void;
use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use super::driver_event::DriverEvent;
use super::hang::is_fault;
use super::list::List;
use super::list_keeper::ListKeeper;
use super::loader::LOADER;
use crate::deferred::{Cleanup, ThreadRole, finish_or_defer};
use crate::{Error, StreamId};

/// An in-order immediate command list.
///
/// Dropping it waits for its work, because the API forbids destroying a busy list. Where a drop must
/// not wait, the cleanup thread does that instead, unless the list or its context was adopted with
/// no owner.
pub struct LevelZeroStream {
    pub(super) list: Arc<List>,
    /// Taken only by `drop`.
    keeper: ManuallyDrop<Arc<ListKeeper>>,
}

impl LevelZeroStream {
    pub(super) fn new(keeper: ListKeeper) -> Arc<Self> {
        // SAFETY: the keeper holds such a list, and `Closing` lets it go only after closing ours.
        let list = Arc::new(unsafe { List::new(Arc::clone(&keeper.device), keeper.handle) });
        Arc::new(Self { list, keeper: ManuallyDrop::new(Arc::new(keeper)) })
    }

    #[inline]
    pub(super) fn is_borrowed(&self) -> bool {
        self.keeper.ownership.is_borrowed()
    }

    /// The id that events recorded on this stream report.
    ///
    /// ```no_run
    /// # let gpu = gpu_event_pool::level_zero::LevelZero::new(0)?;
    /// assert_ne!(gpu.stream()?.id(), gpu.stream()?.id());
    /// # Ok::<(), gpu_event_pool::Error>(())
    /// ```
    #[inline]
    pub fn id(&self) -> StreamId {
        self.list.id
    }

    /// The `ze_command_list_handle_t`, borrowed. Append to it through [`append`](Self::append), and
    /// wait for it through [`synchronize`](Self::synchronize).
    ///
    /// A wait of your own can make Intel's driver call hung work finished. So from now on, each
    /// completion in the process is checked against the device's status, which takes system calls.
    ///
    /// That driver also writes to a list when an event that it signalled is first queried or reset. So
    /// query your own events before you drop the stream. Pooled events are taken care of.
    #[inline]
    pub fn raw(&self) -> *mut c_void {
        self.list.device.hang.note_shared_list();
        self.list.handle.0
    }

    /// Waits for the work that the list holds now. Other threads may append meanwhile.
    ///
    /// Waits on pooled events do not call `zeEventHostSynchronize`, so they do not print a kernel's
    /// `printf` output as that call does.
    ///
    /// # Errors
    /// [`Error::Driver`] if a driver call fails, or the device hangs or is lost.
    /// [`Error::Unsupported`] with a loader as old as Debian 12's.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.list.synchronize()
    }
}

impl Drop for LevelZeroStream {
    fn drop(&mut self) {
        // SAFETY: the field is not used again. Only a stream appends or closes, and this one is going.
        let closing =
            unsafe { Closing::new(Arc::clone(&self.list), ManuallyDrop::take(&mut self.keeper)) };
        // A drop has nobody to report an error to.
        let _ = finish_or_defer(self.list.device.origin, closing);
    }
}

impl fmt::Debug for LevelZeroStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LevelZeroStream").field("id", &self.id()).finish_non_exhaustive()
    }
}

/// The end of a stream: letting its command list go once nothing needs it.
struct Closing {
    list: Arc<List>,
    keeper: Arc<ListKeeper>,
    /// Events that may still be linked to the list. `None` until they have been searched for.
    linked: Option<Vec<Arc<DriverEvent>>>,
    has_last_ack: bool,
    is_finished: bool,
}

impl Closing {
    /// # Safety
    /// `keeper` is the list's, there is no other `Closing` for it, and nothing more is appended.
    unsafe fn new(list: Arc<List>, keeper: Arc<ListKeeper>) -> Self {
        Self { list, keeper, linked: None, has_last_ack: false, is_finished: false }
    }

    fn has_drained(&mut self) -> Result<bool, Error> {
        // We do not destroy a borrowed list, so it need not be idle. Where a drop should not wait,
        // it is enough that the list has passed our own appends.
        let is_borrowed = self.keeper.ownership.is_borrowed();
        if LOADER.can_ask_lists() && (!is_borrowed || ThreadRole::current() == ThreadRole::Caller) {
            // SAFETY: only our `finish` and drop close the list.
            return unsafe { self.list.is_idle() };
        }
        if !is_borrowed && !self.has_last_ack {
            // The loader is too old to ask. Nobody else appends any more, so one last ack will tell.
            self.list.append_tracked(|| Ok(()))?;
            self.has_last_ack = true;
        }
        self.list.has_passed_all_tracked()
    }

    fn has_unlinked_all(&mut self) -> Result<bool, Error> {
        let (id, device) = (self.list.id, &self.list.device);
        device.hang.check_known()?;
        let linked = self.linked.get_or_insert_with(|| DriverEvent::all_linked_to(id));
        while let Some(event) = linked.last() {
            if !event.try_unlink_from(id, device)? {
                return device.hang.pending();
            }
            linked.pop();
        }
        Ok(true)
    }
}

impl Cleanup for Closing {
    fn must_finish_here(&self) -> bool {
        self.keeper.ownership.is_borrowed()
            || (self.list.device.ownership.is_borrowed() && !ThreadRole::is_service_thread())
    }

    fn poll(&mut self) -> Result<bool, Error> {
        let answer = self.has_drained().and_then(|drained| Ok(drained && self.has_unlinked_all()?));
        answer.or_else(|error| if is_fault(&error) { Ok(true) } else { Err(error) })
    }

    fn finish(mut self: Box<Self>) -> Result<(), Error> {
        // SAFETY: `poll` has seen the list drained or lost, and its stream is gone.
        unsafe { self.list.close() };
        self.is_finished = true;
        Ok(())
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        let id = self.list.id;
        // Events are still linked to the list only after a failure, or the loss of the device.
        let linked = self.linked.take().unwrap_or_else(|| DriverEvent::all_linked_to(id));
        linked.iter().for_each(|event| event.outlive(id, &self.keeper));
        if self.is_finished {
            return;
        }
        if self.keeper.ownership.is_borrowed() {
            self.list.abandon();
        } else {
            mem::forget(Arc::clone(&self.keeper));
        }
    }
}
