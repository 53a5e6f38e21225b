//! Values that a timeline keeps until a number has passed.

use std::mem::{self, ManuallyDrop};

use crate::deferred::{Progress, StreamPosition, StreamQueues, ThreadRole, sparing_captures};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, Mutex, lock};

/// Leaked unless it is taken out on purpose.
pub(crate) type KeptValue = ManuallyDrop<Box<dyn Send>>;

pub(super) struct Kept {
    /// `None` once the timeline is gone.
    values: Mutex<Option<StreamQueues<(u64, KeptValue)>>>,
    /// The lowest number there. Written under the lock; it only saves callers from taking that.
    first_due: AtomicU64,
}

impl Kept {
    pub(super) fn new() -> Self {
        Self {
            values: Mutex::new(Some(StreamQueues::default())),
            first_due: AtomicU64::new(u64::MAX),
        }
    }

    /// Gives the value back if the timeline is gone.
    pub(super) fn push(&self, position: StreamPosition, value: KeptValue) -> Result<(), KeptValue> {
        let mut values = lock(&self.values);
        let Some(values) = values.as_mut() else { return Err(value) };
        values.push(Some(position), (position.latest, value));
        self.first_due.store(position.latest.min(self.first_due.load(Relaxed)), Relaxed);
        Ok(())
    }

    /// Drops the values up to `passed`, with no lock held.
    #[inline]
    pub(super) fn free_through(&self, passed: u64) {
        if self.first_due.load(Relaxed) <= passed {
            self.free_due(passed);
        }
    }

    #[inline(never)]
    fn free_due(&self, passed: u64) {
        let (mut due, mut first_due) = (Vec::new(), u64::MAX);
        if let Some(values) = lock(&self.values).as_mut() {
            let poll = |_, (number, _): &mut (u64, KeptValue)| {
                if *number <= passed {
                    return Progress::Done(());
                }
                first_due = *number;
                Progress::Pending
            };
            values.sweep(poll, |(_, value), ()| due.push(ManuallyDrop::into_inner(value)));
            self.first_due.store(first_due, Relaxed);
        }
        ThreadRole::NoWaiting.run(|| sparing_captures(|| drop(due)));
    }

    pub(super) fn is_closed(&self) -> bool {
        lock(&self.values).is_none()
    }

    /// Takes every value and its number, oldest first, and refuses more.
    pub(super) fn close(&self) -> impl Iterator<Item = (u64, KeptValue)> + use<> {
        let values = mem::take(&mut *lock(&self.values));
        values.into_iter().flat_map(StreamQueues::into_values)
    }
}
