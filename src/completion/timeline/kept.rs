//! Values that a stream keeps until a number has passed.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::deferred::ThreadRole;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, Mutex, lock, thread_index};

/// A value that the device may be using. It is leaked unless it is taken out on purpose.
pub(crate) struct KeptValue {
    /// The type that the user gave us, whatever we have wrapped it in.
    pub(super) kind: TypeId,
    value: ManuallyDrop<Box<dyn Send>>,
}

impl KeptValue {
    /// `value` is a `T`, or owns one.
    pub(crate) fn holding<T: 'static>(value: impl Send + 'static) -> Self {
        Self::standing_for(TypeId::of::<T>(), value)
    }

    /// Like `holding`, for a type that is known only by its id.
    pub(super) fn standing_for(kind: TypeId, value: impl Send + 'static) -> Self {
        Self { kind, value: ManuallyDrop::new(Box::new(value)) }
    }

    pub(super) fn into_inner(self) -> Box<dyn Send> {
        ManuallyDrop::into_inner(self.value)
    }
}

pub(super) struct Kept {
    queue: Mutex<Queue>,
    /// The lowest number there. Written under the lock; it only saves callers from taking that.
    oldest: AtomicU64,
}

#[derive(Default)]
struct Queue {
    /// By number, and then by arrival.
    values: BTreeMap<(u64, u64), KeptValue>,
    arrivals: u64,
    /// Cloned for each batch of values that has been taken out, and is still being dropped.
    being_dropped: Arc<()>,
    /// The application's thread that last added a value.
    last_thread: Option<usize>,
}

impl Kept {
    pub(super) fn new() -> Self {
        Self { queue: Mutex::new(Queue::default()), oldest: AtomicU64::new(u64::MAX) }
    }

    pub(super) fn push(&self, number: u64, value: KeptValue) {
        let queue = &mut *lock(&self.queue);
        queue.arrivals += 1;
        queue.values.insert((number, queue.arrivals), value);
        if ThreadRole::may_record() {
            queue.last_thread = Some(thread_index());
        }
        self.oldest.store(number.min(self.oldest()), Relaxed);
    }

    /// `u64::MAX` if there is no value.
    #[inline]
    pub(super) fn oldest(&self) -> u64 {
        self.oldest.load(Relaxed)
    }

    /// Whether every value has been dropped. One that another thread has only taken out is not back yet.
    pub(super) fn is_empty(&self) -> bool {
        let queue = lock(&self.queue);
        queue.values.is_empty() && Arc::strong_count(&queue.being_dropped) == 1
    }

    pub(super) fn newest(&self) -> u64 {
        lock(&self.queue).values.last_key_value().map_or(0, |((number, _), _)| *number)
    }

    /// Whether the last value came from this thread, which is then the one that works on the stream.
    pub(super) fn was_fed_here(&self) -> bool {
        lock(&self.queue).last_thread == Some(thread_index())
    }

    /// Takes out the values up to `passed`, oldest first.
    pub(super) fn take_through(&self, passed: u64) -> Vec<Box<dyn Send>> {
        self.take_chosen(passed, |_, _| true)
    }

    /// Like `take_through`, for those that `choose` accepts by number and type.
    pub(super) fn take_chosen(
        &self,
        passed: u64,
        choose: impl Fn(u64, TypeId) -> bool,
    ) -> Vec<Box<dyn Send>> {
        let Queue { values, being_dropped, .. } = &mut *lock(&self.queue);
        let (mut taken, mut left) = (Vec::new(), Vec::new());
        while let Some(entry) = values.first_entry().filter(|entry| entry.key().0 <= passed) {
            match entry.remove_entry() {
                ((number, _), value) if choose(number, value.kind) => {
                    taken.push(value.into_inner());
                }
                other => left.push(other),
            }
        }
        values.extend(left);
        if !taken.is_empty() {
            taken.push(Box::new(Arc::clone(being_dropped)));
        }
        self.oldest.store(values.keys().next().map_or(u64::MAX, |key| key.0), Relaxed);
        taken
    }

    /// How many values `choose` accepts by number and type.
    pub(super) fn count(&self, choose: impl Fn(u64, TypeId) -> bool) -> usize {
        lock(&self.queue).values.iter().filter(|(key, value)| choose(key.0, value.kind)).count()
    }
}
