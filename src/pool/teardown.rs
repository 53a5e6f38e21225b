//! The last step of a pool: waiting until the device is done with its events, then destroying them.

use std::mem::ManuallyDrop;

use super::shared::EventSource;
use super::slot::{ReuseState, Slot};
use crate::deferred::{Cleanup, ThreadRole, finish_or_defer};
use crate::free_list::{FreeList, OpenList};
use crate::sync::Arc;
use crate::{Backend, Error};

struct Teardown<S: EventSource> {
    /// Leaked if a back end panics.
    list: ManuallyDrop<Box<FreeList<S>>>,
    first_error: Option<Error>,
}

pub(super) fn run<S: EventSource>(list: Box<FreeList<S>>) -> Result<(), Error> {
    let origin = list.source().origin();
    finish_or_defer(origin, Teardown { list: ManuallyDrop::new(list), first_error: None })
}

/// Tears the list down if this is its last handle, and it has no lease.
pub(super) fn close<S: EventSource>(list: Arc<OpenList<S>>) -> Result<(), Error> {
    run(Arc::into_inner(list).and_then(OpenList::close).ok_or(Error::InUse)?)
}

impl<S: EventSource> Teardown<S> {
    /// Asks about each event until one is pending, and shows `on_failure` those with no answer.
    fn survey(&mut self, mut on_failure: impl FnMut(&mut Slot<S::Backend>)) -> Result<bool, Error> {
        let backend = self.list.source().backend();
        let (mut is_pending, mut last_failure) = (false, None);
        let visit = |slot: &mut Slot<S::Backend>| {
            if is_pending || slot.reuse == ReuseState::Unknown {
                return;
            }
            let mut failure = None;
            let mut is_over = |answer: Result<bool, Error>| {
                answer.unwrap_or_else(|error| {
                    self.first_error.get_or_insert_with(|| error.clone());
                    failure = Some(error).filter(|error| !backend.is_fault(error));
                    failure.is_none()
                })
            };
            let is_unused = slot.blocker(backend, &mut is_over).is_none()
                // SAFETY: the event is this back end's.
                && is_over(unsafe { backend.may_destroy(&slot.event) });
            if failure.is_some() {
                last_failure = failure;
                on_failure(slot);
            } else {
                is_pending = !is_unused;
            }
        };
        // SAFETY: the list came to us with its last reference, and only one can reach parked events.
        unsafe { self.list.for_each(visit) };
        last_failure.map_or(Ok(!is_pending), Err)
    }
}

impl<S: EventSource> Cleanup for Teardown<S> {
    fn must_finish_here(&self) -> bool {
        self.list.source().backend().borrows_context() && !ThreadRole::is_service_thread()
    }

    fn poll(&mut self) -> Result<bool, Error> {
        self.survey(|_| {})
    }

    fn leak_failing_part(&mut self) -> bool {
        let _ = self.survey(|slot| slot.reuse = ReuseState::Unknown);
        true
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        let destroyed = ManuallyDrop::into_inner(self.list).destroy_all();
        self.first_error.map_or(destroyed, Err)
    }
}
