//! The values that are not on loan, and the budget that all values share. It is only bookkeeping.
//!
//! Values that wait for work lie in a queue for each size and stream, oldest first, so only the front of
//! each needs asking about. A thread in a steady loop takes from the front of its own stream's queue and
//! adds at the back. That memory stays in its cache, which is what lets one mutex serve many threads: with
//! a single sorted map, four threads spent most of their time waiting for each other's cache misses.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::held::{Awaited, Held};
use crate::backend::StreamId;
use crate::deferred::StreamPosition;
use crate::error::Error;
use crate::sync::thread_index;

/// A recycler's counts. `total == idle + lent + fenced`.
///
/// ```
/// let buffers = gpu_event_pool::Recycler::new(4, || Ok([0_u8; 64]));
/// drop(buffers.take()?);
/// let _loan = buffers.take()?;
/// assert_eq!((buffers.stats().created, buffers.stats().lent), (1, 1));
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecyclerStats {
    /// Values that exist now or are being made, less those that graphs keep.
    pub total: usize,
    /// Values ready to be taken.
    pub idle: usize,
    /// Values on loan.
    pub lent: usize,
    /// Released values whose work has not yet been seen to finish.
    pub fenced: usize,
    /// Takes that are waiting now.
    pub waiting: usize,
    /// Values that the factory has made so far.
    pub created: usize,
    /// The size of all values in a [`SizedRecycler`](crate::SizedRecycler), and 0 in a plain one.
    pub bytes: usize,
}

/// Fences that have completed, to be dropped once the lock is free.
pub(super) type Completed = SmallVec<[Awaited; 1]>;

/// Names a queue. Its values all have this size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueId(usize, Order);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    /// A fence that is in no stream's order, or is failing, must hold back no other. So its value has
    /// a queue to itself, named by the time of its release.
    Alone(u64),
    Stream(StreamId, u32),
}

impl QueueId {
    pub(super) fn on_stream(size: usize, stream: StreamPosition) -> Self {
        Self(size, Order::Stream(stream.stream, stream.generation))
    }
}

/// A copy of the fence at the front of a queue, to be asked with no lock held.
pub(super) struct Question {
    pub(super) fence: Awaited,
    pub(super) is_failing: bool,
    pub(super) released_at: u64,
    queue: QueueId,
    /// With `released_at`, this tells that very fence from any other that comes to the front.
    fences_left: usize,
}

pub(super) struct Fenced<T> {
    pub(super) held: Held<T>,
    released_at: u64,
    /// The `thread_index` of whoever released it.
    thread: usize,
    /// Its fence gave an error when last asked.
    is_failing: bool,
}

pub(super) struct Stock<T> {
    /// Counts releases.
    pub(super) clock: u64,
    /// By size, each with the time of its release. Takes come from the back, evictions from the front.
    idle: BTreeMap<usize, VecDeque<(u64, T)>>,
    /// No queue is empty.
    fenced: BTreeMap<QueueId, CachePadded<VecDeque<Fenced<T>>>>,
    /// The most that the values' sizes may total. In a plain recycler each has size 1.
    budget: usize,
    /// How many values exist or are being made, and their sizes added up.
    pub(super) total: usize,
    pub(super) used: usize,
    pub(super) created: usize,
    /// The total size of the values whose fences are failing, and the latest error among them.
    failing: (usize, Error),
    /// A value has begun to fail since a take last reported one.
    pub(super) has_new_failure: bool,
}

impl<T> Stock<T> {
    pub(super) fn new(budget: usize) -> Self {
        let ((idle, fenced, has_new_failure), failing) =
            (Default::default(), (0, Error::NotRecorded));
        let (clock, total, used, created) = Default::default();
        Self { clock, idle, fenced, budget, total, used, created, failing, has_new_failure }
    }

    /// Ends a loan. A value with no fence is idle at once.
    #[inline]
    pub(super) fn put(&mut self, size: usize, held: Held<T>) {
        self.clock += 1;
        let (released_at, thread) = (self.clock, thread_index());
        self.file(size, Fenced { held, released_at, thread, is_failing: false });
    }

    /// Puts a value behind its next fence, or among the idle ones if it has none.
    #[inline]
    pub(super) fn file(&mut self, size: usize, value: Fenced<T>) -> Option<QueueId> {
        if value.held.fences.is_empty() {
            self.idle
                .entry(size)
                .or_default()
                .push_back((value.released_at, value.held.into_value()));
            return None;
        }
        let position = value.held.position().filter(|_| !value.is_failing);
        let alone = QueueId(size, Order::Alone(value.released_at));
        let id = position.map_or(alone, |stream| QueueId::on_stream(size, stream));
        let queue = self.fenced.entry(id).or_default();
        if queue.back().is_none_or(|last| last.held.position() <= position) {
            queue.push_back(value);
        } else {
            let index = queue.partition_point(|other| other.held.position() <= position);
            queue.insert(index, value);
        }
        Some(id)
    }

    #[inline]
    fn pop_if(&mut self, id: QueueId, is_it: impl FnOnce(&Fenced<T>) -> bool) -> Option<Fenced<T>> {
        let queue = self.fenced.get_mut(&id).filter(|queue| is_it(&queue[0]))?;
        let front = queue.pop_front();
        if queue.is_empty() {
            self.fenced.remove(&id);
        }
        front
    }

    pub(super) fn has_idle(&self, size: usize) -> bool {
        self.idle.get(&size).is_some_and(|idle| !idle.is_empty())
    }

    pub(super) fn pop_idle(&mut self, size: usize) -> Option<T> {
        Some(self.idle.get_mut(&size)?.pop_back()?.1)
    }

    /// Takes out the front of that queue if it waits for just one fence, and if that is known to have
    /// completed or no value is idle.
    #[inline]
    pub(super) fn pop_likely(&mut self, id @ QueueId(size, _): QueueId) -> Option<Fenced<T>> {
        let has_idle = self.has_idle(size);
        self.pop_if(
            id,
            |it| matches!(&it.held.fences[..], [it] if !has_idle || it.is_passed_mark()),
        )
    }

    fn queues_of(
        &self,
        sizes: RangeInclusive<usize>,
    ) -> impl Iterator<Item = (&QueueId, &VecDeque<Fenced<T>>)> {
        let (first, last) = sizes.into_inner();
        let queues = self.fenced.range(QueueId(first, Order::Alone(0))..);
        queues.map(|(id, queue)| (id, &**queue)).take_while(move |(id, _)| id.0 <= last)
    }

    /// About how many values of that size this thread has released and not got back.
    pub(super) fn fenced_by_this_thread(&self, size: usize) -> usize {
        let queues = self.queues_of(size..=size).map(|(_, queue)| queue);
        queues.filter(|queue| queue[0].thread == thread_index()).map(VecDeque::len).sum()
    }

    /// The fence at the front of that queue.
    fn question(&self, queue: QueueId) -> Option<Question> {
        let &Fenced { ref held, released_at, is_failing, .. } = self.fenced.get(&queue)?.front()?;
        let (fence, fences_left) = (held.fences.last()?.clone(), held.fences.len());
        Some(Question { fence, is_failing, released_at, queue, fences_left })
    }

    /// The fence at the front of each queue of those sizes.
    pub(super) fn questions(&self, sizes: RangeInclusive<usize>) -> Vec<Question> {
        self.queues_of(sizes).filter_map(|(&id, _)| self.question(id)).collect()
    }

    /// Notes an answer, and gives the questions that it raises. An error is swapped for the one that it
    /// replaces, which may own a value of the user's and so must be dropped with no lock held.
    pub(super) fn answer(
        &mut self,
        question: &Question,
        answer: &mut Result<bool, Error>,
        completed: &mut Completed,
    ) -> Vec<Question> {
        let &Question { queue: id @ QueueId(size, _), released_at, fences_left, .. } = question;
        let is_asked =
            |it: &Fenced<T>| (it.released_at, it.held.fences.len()) == (released_at, fences_left);
        let mut changed = Vec::new();
        // Another thread may have had the answer first.
        if let Some(mut value) = self.pop_if(id, is_asked) {
            let was_failing = std::mem::replace(&mut value.is_failing, answer.is_err());
            self.failing.0 -= if was_failing { size } else { 0 };
            let has_completed = matches!(answer, Ok(true));
            if let Err(error) = answer {
                // A capture is its own thread's business, and no fault that others must hear of.
                self.has_new_failure |= !was_failing && !matches!(error, Error::Captured);
                self.failing.0 += size;
                std::mem::swap(error, &mut self.failing.1);
            } else if has_completed {
                completed.extend(value.held.fences.pop());
            }
            changed.extend(self.file(size, value).filter(|_| has_completed));
        }
        changed.extend(matches!(id.1, Order::Stream(..)).then_some(id));
        changed.dedup();
        changed.into_iter().filter_map(|id| self.question(id)).collect()
    }

    /// The room in the budget, counting what evicting idle values of other sizes would add.
    pub(super) fn room_for(&self, size: usize) -> usize {
        let others = self.idle.iter().filter(|(other, _)| **other != size);
        self.budget - self.used + others.map(|(other, it)| other * it.len()).sum::<usize>()
    }

    /// Counts a new value in. Gives the idle values that must go to make room for it, the least
    /// recently used first.
    pub(super) fn reserve(&mut self, size: usize) -> Option<Vec<T>> {
        (self.room_for(size) >= size).then_some(())?;
        let mut evicted = Vec::new();
        while self.budget - self.used < size {
            let others = self.idle.iter_mut().filter(|(other, _)| **other != size);
            let (_, &other, idle) = others
                .filter_map(|(other, idle)| Some((idle.front()?.0, other, idle)))
                .min_by_key(|oldest| oldest.0)
                .expect("the room that we counted is in idle values");
            evicted.extend(idle.pop_front().map(|(_, value)| value));
            // Nothing else is made until these are gone, so they need not stay counted.
            self.count_out(1, other);
        }
        self.count_in(size).then_some(evicted)
    }

    /// Counts a value in, if the budget has room for it.
    pub(super) fn count_in(&mut self, size: usize) -> bool {
        let fits = size <= self.budget - self.used;
        if fits {
            (self.total, self.used) = (self.total + 1, self.used + size);
        }
        fits
    }

    /// Gives back the room of values that are gone.
    pub(super) fn count_out(&mut self, values: usize, size: usize) {
        (self.total, self.used) = (self.total - values, self.used - size);
    }

    /// A fence's error, if it is new, or if the failing values take so much of the budget that one of
    /// that size could never fit.
    pub(super) fn failure_to_report(&mut self, size: usize) -> Option<Error> {
        let (is_new, (failing, error)) = (std::mem::take(&mut self.has_new_failure), &self.failing);
        (*failing > 0 && (is_new || size > self.budget - failing)).then(|| error.clone())
    }

    /// Takes every idle value, with its size. They stay counted.
    pub(super) fn take_idle(&mut self) -> Vec<(usize, T)> {
        let sizes = self.idle.iter_mut();
        sizes.flat_map(|(&size, idle)| idle.drain(..).map(move |it| (size, it.1))).collect()
    }

    /// Takes every fenced value.
    pub(super) fn take_fenced(&mut self) -> Vec<Held<T>> {
        let queues = std::mem::take(&mut self.fenced).into_values();
        queues.flat_map(CachePadded::into_inner).map(|fenced| fenced.held).collect()
    }

    pub(super) fn idle(&self) -> usize {
        self.idle.values().map(VecDeque::len).sum()
    }

    /// All counts but that of the waiters.
    pub(super) fn stats(&self) -> RecyclerStats {
        let (idle, fenced) = (self.idle(), self.fenced.values().map(|queue| queue.len()).sum());
        let Self { total, created, used: bytes, .. } = *self;
        RecyclerStats {
            total,
            idle,
            lent: total - idle - fenced,
            fenced,
            waiting: 0,
            created,
            bytes,
        }
    }
}
