//! A recycler's values while their fences are pending.

use std::mem::ManuallyDrop;

use super::Fence;
use crate::Error;
use crate::lanes::Lanes;
use crate::restraint::FAILURES_BEFORE_LEAKING;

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

pub(super) struct Holds<T>(Lanes<Held<T>>);

impl<T> Holds<T> {
    pub(super) fn new() -> Self {
        Self(Lanes::default())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn push(&mut self, held: Held<T>) {
        self.0.push(held.fences.last().and_then(|fence| fence.place()), held);
    }

    /// Moves values whose fences have all completed to `free`, and completed fences to `spent`.
    /// Gives the first error of a fence.
    pub(super) fn collect(
        &mut self,
        free: &mut Vec<T>,
        spent: &mut Vec<Box<dyn Fence>>,
    ) -> Result<(), Error> {
        let mut first_error = None;
        let mut moved = Vec::new();
        let poll = |_, held: &mut Held<T>| {
            let before = held.fences.len();
            while let Some(fence) = held.fences.last() {
                match fence.is_complete() {
                    Ok(true) => spent.extend(held.fences.pop()),
                    answer => {
                        first_error = first_error.take().or(answer.err());
                        break;
                    }
                }
            }
            (held.fences.len() < before).then_some(())
        };
        self.0.advance(poll, |held, ()| match held.fences.is_empty() {
            true => free.push(ManuallyDrop::into_inner(held.value)),
            false => moved.push(held),
        });
        moved.into_iter().for_each(|held| self.push(held));
        first_error.map_or(Ok(()), Err)
    }

    /// Drops the values that are ready, and gives whether that was all of them.
    pub(super) fn drop_ready(&mut self) -> bool {
        // An error only means that its value stays.
        let _ = self.collect(&mut Vec::new(), &mut Vec::new());
        self.is_empty()
    }

    /// Waits for each value and drops it, or leaks it if a fence keeps failing.
    pub(super) fn wait_and_drop(mut self) {
        let wait = |_, held: &mut Held<T>| {
            let completes = |fence: &dyn Fence| {
                (0..FAILURES_BEFORE_LEAKING).any(|_| fence.synchronize().is_ok())
            };
            Some(held.fences.iter().all(|fence| completes(&**fence)))
        };
        self.0.advance(wait, |held, is_done| {
            if is_done {
                drop(ManuallyDrop::into_inner(held.value));
            }
        });
    }
}
