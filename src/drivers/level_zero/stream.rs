//! The stream: a command list as callers hold it.

use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::closing::Closing;
use super::list::List;
use super::list_keeper::ListKeeper;
use crate::deferred::finish_or_defer;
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
    #[inline]
    pub fn id(&self) -> StreamId {
        self.list.id
    }

    /// The `ze_command_list_handle_t`, borrowed. Append to it through [`append`](Self::append), and
    /// wait for it through [`synchronize`](Self::synchronize).
    ///
    /// A wait of your own can make Intel's driver call hung work finished. So from now on, each
    /// completion in the process is checked against the device's status, which takes system calls.
    #[inline]
    pub fn raw(&self) -> *mut c_void {
        self.list.device.hang.note_shared_list();
        self.list.handle.0
    }

    /// Waits for the work that the list holds now. Other threads may append meanwhile.
    ///
    /// # Errors
    /// [`Error::Driver`] if a driver call fails, or the device hangs or is lost.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.list.synchronize()
    }
}

impl Drop for LevelZeroStream {
    fn drop(&mut self) {
        // SAFETY: the field is not used again. Only a stream appends or closes, and this one is going.
        let closing =
            unsafe { Closing::new(Arc::clone(&self.list), ManuallyDrop::take(&mut self.keeper)) };
        // A drop has nobody to tell.
        let _ = finish_or_defer(self.list.device.origin, closing);
    }
}

impl fmt::Debug for LevelZeroStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LevelZeroStream").field("id", &self.id()).finish_non_exhaustive()
    }
}
