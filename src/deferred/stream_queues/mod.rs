//! Values that wait for stream positions, ordered so that few of them need asking about.
//!
//! A stream runs in order. So an unfinished entry answers for all that follow it, and a finished one
//! for all that precede it. Between streams nothing is known, but one that has often been found
//! unfinished is a poor bet, and [`StreamQueues::sweep_likeliest`] asks it last.
//!
//! The closures may panic. An entry leaves the queues only by being passed to `finish`.

mod entries;
mod queue;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

pub(crate) use queue::Polled;
use queue::{Queue, Rank};

use super::position::StreamPosition;
use crate::backend::StreamId;

/// A stream that keeps disappointing is asked first once in `2^this` sweeps.
const MOST_MISSES: u32 = 20;

/// Names an entry, for as long as it stays at one position.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub(crate) position: Option<StreamPosition>,
    /// Tells apart entries at one position.
    pub(crate) serial: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum QueueId {
    Stream(StreamId, u32),
    /// An entry with no position follows no order, so it has a queue to itself.
    Alone(u64),
}

impl Key {
    #[inline]
    fn queue(&self) -> QueueId {
        self.position
            .map_or(QueueId::Alone(self.serial), |at| QueueId::Stream(at.stream, at.generation))
    }

    #[inline]
    fn rank(&self) -> Rank {
        let (earliest, latest) = self.position.map_or((0, 0), |at| (at.earliest, at.latest));
        Rank { earliest, latest, serial: self.serial }
    }
}

struct Scheduled<T> {
    queue: Queue<T>,
    /// The sweep from which this stream is worth asking again.
    due: u64,
    /// Sweeps in a row that found nothing finished here.
    misses: u32,
}

pub(crate) struct StreamQueues<T> {
    queues: BTreeMap<QueueId, Scheduled<T>>,
    /// Every queue, the best bet first.
    schedule: BTreeSet<(u64, QueueId)>,
    /// Entries on their way to another position.
    moved: Vec<(Option<StreamPosition>, T)>,
    len: usize,
    pushes: u64,
    sweeps: u64,
}

impl<T> Default for StreamQueues<T> {
    fn default() -> Self {
        let (queues, schedule, moved) = Default::default();
        Self { queues, schedule, moved, len: 0, pushes: 0, sweeps: 0 }
    }
}

impl<T> StreamQueues<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn push(&mut self, position: Option<StreamPosition>, value: T) {
        self.pushes += 1;
        self.insert(Key { position, serial: self.pushes }, value);
    }

    /// For callers that number their own entries, and so never `push` or move one.
    #[inline]
    pub(crate) fn insert(&mut self, key: Key, value: T) {
        self.len += 1;
        if let Some(scheduled) = self.queues.get_mut(&key.queue()) {
            return scheduled.queue.entries.insert(key.rank(), value);
        }
        let mut queue = Queue::new(key.position);
        queue.entries.insert(key.rank(), value);
        self.schedule.insert((self.sweeps, key.queue()));
        self.queues.insert(key.queue(), Scheduled { queue, due: self.sweeps, misses: 0 });
    }

    pub(crate) fn contains(&self, key: &Key) -> bool {
        self.queues.get(&key.queue()).is_some_and(|it| it.queue.entries.contains(&key.rank()))
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<T> {
        let scheduled = self.queues.get_mut(&key.queue())?;
        let value = scheduled.queue.entries.remove(&key.rank())?;
        self.len -= 1;
        if scheduled.queue.entries.is_empty() {
            self.schedule.remove(&(scheduled.due, key.queue()));
            self.queues.remove(&key.queue());
        }
        Some(value)
    }

    /// A shortcut past `sweep_likeliest` for the usual case: one stream, with more entries behind its oldest.
    #[inline]
    pub(crate) fn pop_oldest_if(&mut self, is_done: impl FnOnce(&mut T) -> bool) -> Option<T> {
        let is_alone = self.queues.len() == 1;
        let entries = &mut self.queues.first_entry().filter(|_| is_alone)?.into_mut().queue.entries;
        let has_more = entries.len() > 1;
        let (rank, value) = entries.first_after(None)?;
        (has_more && is_done(value)).then(|| entries.remove(&rank))?.inspect(|_| self.len -= 1)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.queues.values_mut().flat_map(|it| it.queue.entries.values_mut())
    }

    /// Every value, each stream's from oldest to newest.
    pub(crate) fn into_values(self) -> impl Iterator<Item = T> {
        let queued = self.queues.into_values().flat_map(|it| it.queue.entries.into_values());
        queued.chain(self.moved.into_iter().map(|(_, value)| value))
    }

    /// Walks every stream from its oldest entry until `poll` finds one pending. Those that are done
    /// are removed and passed to `finish`.
    pub(crate) fn sweep<R>(
        &mut self,
        mut poll: impl FnMut(Option<StreamPosition>, &mut T) -> Polled<R>,
        mut finish: impl FnMut(T, R),
    ) {
        self.for_each_queue(|queue, moved, len| {
            let _ = queue.advance(moved, &mut poll, |value, result| {
                *len -= 1;
                finish(value, result);
                ControlFlow::Continue(())
            });
        });
    }

    /// Like `sweep`, for entries that never move. One query can finish many, and a busy stream
    /// finishes a bounded number, so that it cannot hold up the rest.
    ///
    /// `ask` gives `Ok(true)` only if the stream has really got past the entry. `finish` is told
    /// `Ok(())` for those and for the entries that they prove.
    pub(crate) fn sweep_by_bisection<E>(
        &mut self,
        mut ask: impl FnMut(&T) -> Result<bool, E>,
        mut finish: impl FnMut(T, Result<(), E>),
    ) {
        self.for_each_queue(|queue, _, len| {
            queue.advance_by_bisection(&mut ask, |value, outcome| {
                *len -= 1;
                finish(value, outcome);
            });
        });
    }

    /// Like `sweep`, but it starts with the streams that are likeliest to have finished something.
    /// It stops when `finish` breaks, or after `most_streams`. Gives whether it covered all.
    pub(crate) fn sweep_likeliest<R>(
        &mut self,
        most_streams: usize,
        mut poll: impl FnMut(Option<StreamPosition>, &mut T) -> Polled<R>,
        mut finish: impl FnMut(T, R) -> ControlFlow<()>,
    ) -> bool {
        self.requeue_moved();
        self.sweeps += 1;
        // Rescheduled only at the end, so that no stream is asked twice.
        let mut asked = smallvec::SmallVec::<[_; 4]>::new();
        let mut is_stopped = false;
        for &(_, id) in self.schedule.iter().take(most_streams) {
            let Some(Scheduled { queue, .. }) = self.queues.get_mut(&id) else { continue };
            let before = queue.entries.len();
            let flow = queue.advance(&mut self.moved, &mut poll, |value, result| {
                self.len -= 1;
                finish(value, result)
            });
            asked.push((id, queue.entries.len() < before));
            is_stopped = flow.is_break();
            if is_stopped {
                break;
            }
        }
        let has_covered_all = !is_stopped && asked.len() == self.schedule.len();
        asked.into_iter().for_each(|(id, has_advanced)| self.reschedule(id, has_advanced));
        self.requeue_moved();
        has_covered_all
    }

    fn reschedule(&mut self, id: QueueId, has_advanced: bool) {
        let is_alone = self.queues.len() == 1;
        let Some(scheduled) = self.queues.get_mut(&id) else { return };
        if is_alone && !scheduled.queue.entries.is_empty() {
            return;
        }
        self.schedule.remove(&(scheduled.due, id));
        if scheduled.queue.entries.is_empty() {
            self.queues.remove(&id);
            return;
        }
        scheduled.misses = if has_advanced { 0 } else { MOST_MISSES.min(scheduled.misses + 1) };
        scheduled.due = self.sweeps + (1 << scheduled.misses) - 1;
        self.schedule.insert((scheduled.due, id));
    }

    fn for_each_queue(
        &mut self,
        mut visit: impl FnMut(&mut Queue<T>, &mut Vec<(Option<StreamPosition>, T)>, &mut usize),
    ) {
        self.requeue_moved();
        self.queues.retain(|&id, Scheduled { queue, due, .. }| {
            visit(queue, &mut self.moved, &mut self.len);
            !(queue.entries.is_empty() && self.schedule.remove(&(*due, id)))
        });
        self.requeue_moved();
        debug_assert_eq!(self.queues.len(), self.schedule.len());
    }

    fn requeue_moved(&mut self) {
        while let Some((position, value)) = self.moved.pop() {
            self.len -= 1;
            self.push(position, value);
        }
    }
}
