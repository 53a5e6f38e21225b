//! The end of a stream: letting its command list go once nothing needs it.

use std::mem;
use std::sync::Arc;

use super::driver_event::DriverEvent;
use super::hang::is_fault;
use super::list::List;
use super::list_keeper::ListKeeper;
use crate::Error;
use crate::deferred::{Cleanup, ThreadRole};

pub(super) struct Closing {
    list: Arc<List>,
    keeper: Arc<ListKeeper>,
    /// Events that may still be linked to the list. `None` until they have been searched for.
    linked: Option<Vec<Arc<DriverEvent>>>,
    is_finished: bool,
}

impl Closing {
    /// # Safety
    /// `keeper` is the list's, there is no other `Closing` for it, and nothing more is appended.
    pub(super) unsafe fn new(list: Arc<List>, keeper: Arc<ListKeeper>) -> Self {
        Self { list, keeper, linked: None, is_finished: false }
    }

    fn has_drained(&self) -> Result<bool, Error> {
        // We will not destroy a borrowed list, so a call that should not wait is spared the rest.
        if self.keeper.ownership.is_borrowed() && ThreadRole::current() != ThreadRole::Caller {
            return self.list.has_passed_all_tracked();
        }
        // SAFETY: only our `finish` and drop close the list.
        unsafe { self.list.is_idle() }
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
        // Some are left only after a failure or the loss of the device.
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
