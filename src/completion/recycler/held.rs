//! A recycler's values while their fences are pending.

use std::mem::ManuallyDrop;

use crate::Error;
use crate::completion::fence::{Fence, Private};
use crate::deferred::StreamQueues;
use crate::deferred::{FAILURES_BEFORE_LEAKING, drop_without_waiting};

/// Dropping this leaks the value. Only a completed last fence lets it out.
pub(super) struct Held<T> {
    value: ManuallyDrop<T>,
    /// Not known to be complete. The value stands in the lane of the last.
    fences: Vec<Box<dyn Fence>>,
}

impl<T> Held<T> {
    pub(super) fn new(value: ManuallyDrop<T>, fences: Vec<Box<dyn Fence>>) -> Self {
        Self { value, fences }
    }
}

/// Completed fences, for the caller to drop once it holds no lock.
#[derive(Default)]
pub(super) struct Spent(Vec<Box<dyn Fence>>);

impl Drop for Spent {
    fn drop(&mut self) {
        drop_without_waiting(std::mem::take(&mut self.0));
    }
}

pub(super) struct Holds<T> {
    queues: StreamQueues<Held<T>>,
    /// On their way to another lane. They are kept here so that a panicking fence loses none.
    moved: Vec<Held<T>>,
}

impl<T> Holds<T> {
    pub(super) fn new() -> Self {
        Self { queues: StreamQueues::default(), moved: Vec::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.moved.is_empty()
    }

    pub(super) fn push(&mut self, held: Held<T>) {
        self.queues.push(held.fences.last().and_then(|fence| fence.position(Private)), held);
    }

    fn requeue_moved(&mut self) {
        while let Some(held) = self.moved.pop() {
            self.push(held);
        }
    }

    /// Moves values whose fences have all completed to `free`, and completed fences to `spent`.
    /// Gives the first error of a fence.
    pub(super) fn collect(&mut self, free: &mut Vec<T>, spent: &mut Spent) -> Result<(), Error> {
        self.requeue_moved();
        let mut first_error = None;
        let poll = |_, held: &mut Held<T>| {
            let before = held.fences.len();
            while let Some(fence) = held.fences.last() {
                match fence.is_complete() {
                    Ok(true) => spent.0.extend(held.fences.pop()),
                    answer => {
                        first_error = first_error.take().or(answer.err());
                        break;
                    }
                }
            }
            (held.fences.len() < before).then_some(())
        };
        self.queues.advance(poll, |held, ()| match held.fences.is_empty() {
            true => free.push(ManuallyDrop::into_inner(held.value)),
            false => self.moved.push(held),
        });
        self.requeue_moved();
        first_error.map_or(Ok(()), Err)
    }

    /// Drops the values that are ready, and gives whether that was all of them.
    pub(super) fn drop_ready(&mut self) -> bool {
        // An error only means that its value stays.
        let _ = self.collect(&mut Vec::new(), &mut Spent::default());
        self.is_empty()
    }

    /// Waits for each value and drops it, or leaks it if a fence keeps failing.
    pub(super) fn wait_and_drop(mut self) {
        self.requeue_moved();
        let wait = |_, held: &mut Held<T>| {
            let completes = |fence: &dyn Fence| {
                (0..FAILURES_BEFORE_LEAKING).any(|_| fence.synchronize().is_ok())
            };
            Some(held.fences.iter().all(|fence| completes(&**fence)))
        };
        self.queues.advance(wait, |held, is_done| {
            if is_done {
                drop(ManuallyDrop::into_inner(held.value));
            }
        });
    }
}
