//! The last step of a pool: waiting until the device is done with its events, then destroying them.

use std::mem::{self, ManuallyDrop};

use super::shared::PoolShared;
use super::slot::{ReuseState, Slot, is_over};
use crate::deferred::{FAILURES_BEFORE_LEAKING, finish_or_defer};
use crate::free_list::{FreeList, Source};
use crate::sync::Pace;
use crate::{Backend, Error};

struct Teardown<B: Backend> {
    /// Leaked if a back end panics.
    list: ManuallyDrop<Box<FreeList<PoolShared<B>>>>,
    first_error: Option<Error>,
}

pub(super) fn run<B: Backend>(list: Box<FreeList<PoolShared<B>>>) -> Result<(), Error> {
    if list.source().is_abandoned() {
        mem::forget(list);
        return Ok(());
    }
    let teardown = Teardown { list: ManuallyDrop::new(list), first_error: None };
    finish_or_defer(teardown, |teardown| teardown.settle(false), Teardown::finish).unwrap_or(Ok(()))
}

impl<B: Backend> Teardown<B> {
    /// Gives whether the device is done with every event, which `wait` makes sure of.
    fn settle(&mut self, wait: bool) -> bool {
        let backend = &self.list.source().backend;
        let mut is_settled = true;
        let visit = |slot: &mut Slot<B>| {
            let (mut pace, mut failures) = (Pace::new(), 0);
            while is_settled {
                let mut judge = |answer: Result<bool, Error>| {
                    if let Err(error) = &answer {
                        failures += 1;
                        self.first_error.get_or_insert_with(|| error.clone());
                    }
                    is_over(backend, answer)
                };
                if slot.blocker(backend, &mut judge).is_none()
                    // SAFETY: the event is this back end's.
                    && judge(unsafe { backend.may_destroy(&slot.event) })
                {
                    return;
                }
                if failures >= FAILURES_BEFORE_LEAKING {
                    slot.reuse = Some(Box::new(ReuseState::Unknown));
                    return;
                }
                is_settled = wait;
                pace.pause();
            }
        };
        // SAFETY: the list came to us with its last claim, and only a claim can reach parked events.
        unsafe { self.list.for_each(visit) };
        is_settled
    }

    fn finish(mut self) -> Result<(), Error> {
        self.settle(true);
        let destroyed = ManuallyDrop::into_inner(self.list).destroy_all();
        self.first_error.map_or(destroyed, Err)
    }
}
