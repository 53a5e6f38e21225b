//! The values that are not on loan, and the budget that all values share. It is only bookkeeping.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::held::{Awaited, Held};
use crate::deferred::{Key, Polled, StreamPosition, StreamQueues};
use crate::error::Error;

/// A recycler's counts. `total == idle + lent + fenced`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecyclerStats {
    /// Values that exist now, or are being made.
    pub total: usize,
    /// Values ready to be taken.
    pub idle: usize,
    /// Values on loan, or kept by a graph.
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

/// Which fences to ask about.
#[derive(Clone)]
pub(super) struct Scope {
    pub(super) sizes: RangeInclusive<usize>,
    /// `None` means every stream, and the fences that are on none.
    pub(super) stream: Option<StreamPosition>,
}

impl Scope {
    pub(super) const ALL: Self = Self { sizes: 0..=usize::MAX, stream: None };
}

/// A copy of a fence to ask with no lock held, and where its value lies.
pub(super) struct Question {
    pub(super) fence: Awaited,
    pub(super) is_failing: bool,
    pub(super) released_at: u64,
    pub(super) size: usize,
    /// A value that moves gets a new key, so an answer never goes to another fence than its own.
    key: Key,
}

struct Fenced<T> {
    held: Held<T>,
    released_at: u64,
    /// Its fence gave an error when last asked. It then has no position, so it holds back no other.
    is_failing: bool,
}

/// The values of one size.
struct Class<T> {
    /// Each with the time of its release. Takes come from the back, and evictions from the front.
    idle: VecDeque<(u64, T)>,
    fenced: StreamQueues<Fenced<T>>,
}

pub(super) struct Stock<T> {
    classes: BTreeMap<usize, Class<T>>,
    /// The most that the values' sizes may total. In a plain recycler each has size 1.
    budget: usize,
    /// How many values exist or are being made, and their sizes added up.
    pub(super) total: usize,
    pub(super) used: usize,
    pub(super) created: usize,
    /// Counts releases.
    pub(super) clock: u64,
    /// The total size of the values whose fences are failing, and the latest error among them.
    failing: (usize, Option<Error>),
    /// A value has begun to fail since a take last reported one.
    pub(super) has_new_failure: bool,
}

impl<T> Stock<T> {
    pub(super) fn new(budget: usize) -> Self {
        let (classes, failing) = Default::default();
        let has_new_failure = false;
        Self { classes, budget, total: 0, used: 0, created: 0, clock: 0, failing, has_new_failure }
    }

    /// Ends a loan. A value with no fence is idle at once.
    pub(super) fn put(&mut self, size: usize, held: Held<T>) {
        self.clock += 1;
        let empty = || Class { idle: VecDeque::new(), fenced: StreamQueues::default() };
        let fenced = Fenced { held, released_at: self.clock, is_failing: false };
        self.classes.entry(size).or_insert_with(empty).file(fenced);
    }

    pub(super) fn pop_idle(&mut self, size: usize) -> Option<T> {
        Some(self.classes.get_mut(&size)?.idle.pop_back()?.1)
    }

    pub(super) fn has_idle(&self, size: usize) -> bool {
        self.classes.get(&size).is_some_and(|class| !class.idle.is_empty())
    }

    /// The oldest value on that stream, if all that it waits for is a mark which has passed.
    pub(super) fn pop_passed(
        &mut self,
        size: usize,
        stream: StreamPosition,
        completed: &mut Completed,
    ) -> Option<T> {
        let fenced = &mut self.classes.get_mut(&size)?.fenced;
        let (&key, oldest) = fenced.on_stream(stream).next()?;
        let is_ready = matches!(&oldest.held.fences[..], [only] if only.is_passed_mark());
        let mut held = is_ready.then(|| fenced.remove(&key))??.held;
        completed.extend(held.fences.pop());
        Some(held.into_value())
    }

    /// Whether from 1 to `most` values of that size wait on that stream.
    pub(super) fn has_few_on(&self, size: usize, stream: StreamPosition, most: usize) -> bool {
        let count = |class: &Class<T>| class.fenced.on_stream(stream).take(most + 1).count();
        self.classes.get(&size).is_some_and(|class| (1..=most).contains(&count(class)))
    }

    /// Makes idle the values whose marks have passed. Gives the oldest fence of each stream that is
    /// left, since that answers for the rest.
    pub(super) fn questions(&mut self, scope: Scope, completed: &mut Completed) -> Vec<Question> {
        let mut questions = Vec::new();
        for (&size, class) in self.classes.range_mut(scope.sizes) {
            let poll =
                |key, &mut Fenced { ref mut held, is_failing, released_at }: &mut Fenced<T>| {
                    if !is_failing && held.fences.last().is_some_and(Awaited::is_passed_mark) {
                        completed.extend(held.fences.pop());
                        return Polled::Done(());
                    }
                    let ask = |fence| Question { fence, is_failing, released_at, size, key };
                    questions.extend(held.fences.last().cloned().map(ask));
                    Polled::Pending
                };
            let mut advanced = Vec::new();
            match scope.stream {
                Some(stream) => class.fenced.sweep_stream(stream, poll, |it, ()| advanced.push(it)),
                None => class.fenced.sweep(poll, |it, ()| advanced.push(it)),
            }
            // A value that has moved on to its next fence may be the oldest there.
            advanced.into_iter().for_each(|it| questions.extend(class.file_and_ask(size, it)));
        }
        questions
    }

    /// Notes an answer, and gives the questions that it raises.
    pub(super) fn answer(
        &mut self,
        question: &Question,
        answer: Result<bool, Error>,
        completed: &mut Completed,
    ) -> Vec<Question> {
        let &Question { size, key, .. } = question;
        let Some(class) = self.classes.get_mut(&size) else { return Vec::new() };
        // Another thread may have had the answer first.
        let Some(mut fenced) = class.fenced.remove(&key) else { return Vec::new() };
        self.failing.0 -= if fenced.is_failing { size } else { 0 };
        let was_failing = std::mem::replace(&mut fenced.is_failing, answer.is_err());
        let mut next = None;
        match answer {
            Ok(true) => {
                completed.extend(fenced.held.fences.pop());
                next = class.file_and_ask(size, fenced);
            }
            Ok(false) => _ = class.file(fenced),
            Err(error) => {
                class.file(fenced);
                // A capture is its own thread's business, and no fault that others must hear of.
                self.has_new_failure |= !was_failing && !matches!(error, Error::Captured);
                self.failing = (self.failing.0 + size, Some(error));
            }
        }
        let behind = key.position.map(|at| Scope { sizes: size..=size, stream: Some(at) });
        let behind = behind.map(|scope| self.questions(scope, completed)).unwrap_or_default();
        behind.into_iter().chain(next).collect()
    }

    /// The room in the budget, counting what evicting idle values of other sizes would add.
    pub(super) fn room_for(&self, size: usize) -> usize {
        let others = self.classes.iter().filter(|(other, _)| **other != size);
        self.budget - self.used + others.map(|(other, it)| other * it.idle.len()).sum::<usize>()
    }

    /// Counts a new value in. Gives the idle values that must go to make room for it, the least
    /// recently used first.
    pub(super) fn reserve(&mut self, size: usize) -> Option<Vec<T>> {
        (self.room_for(size) >= size).then_some(())?;
        let mut evicted = Vec::new();
        while self.budget - self.used < size {
            let others = self.classes.iter_mut().filter(|(other, _)| **other != size);
            let (_, &other, class) = others
                .filter_map(|(other, class)| Some((class.idle.front()?.0, other, class)))
                .min_by_key(|oldest| oldest.0)
                .expect("the room that we counted is in idle values");
            evicted.extend(class.idle.pop_front().map(|(_, value)| value));
            // Nothing else is made until these are gone, so they need not stay counted.
            self.count_out(1, other);
        }
        (self.total, self.used) = (self.total + 1, self.used + size);
        Some(evicted)
    }

    /// Gives back the room of values that are gone.
    pub(super) fn count_out(&mut self, values: usize, size: usize) {
        (self.total, self.used) = (self.total - values, self.used - size);
    }

    /// A fence's error, if it is new, or if the failing values take so much of the budget that one of
    /// that size could never fit.
    pub(super) fn failure_to_report(&mut self, size: usize) -> Option<Error> {
        let (is_new, (failing, error)) = (std::mem::take(&mut self.has_new_failure), &self.failing);
        error.clone().filter(|_| *failing > 0 && (is_new || size > self.budget - failing))
    }

    /// Takes every idle value, with its size. They stay counted.
    pub(super) fn take_idle(&mut self) -> Vec<(usize, T)> {
        let classes = self.classes.iter_mut();
        classes.flat_map(|(&size, it)| it.idle.drain(..).map(move |it| (size, it.1))).collect()
    }

    /// Takes every fenced value.
    pub(super) fn take_fenced(&mut self) -> Vec<Held<T>> {
        let queues = self.classes.values_mut().map(|class| std::mem::take(&mut class.fenced));
        queues.flat_map(StreamQueues::into_values).map(|fenced| fenced.held).collect()
    }

    /// All counts but that of the waiters.
    pub(super) fn stats(&self) -> RecyclerStats {
        let idle = self.classes.values().map(|class| class.idle.len()).sum();
        let fenced = self.classes.values().map(|class| class.fenced.len()).sum();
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

impl<T> Class<T> {
    /// Puts a value behind its next fence, or among the idle ones if it has none.
    fn file(&mut self, fenced: Fenced<T>) -> Option<Key> {
        if fenced.held.fences.is_empty() {
            self.idle.push_back((fenced.released_at, fenced.held.into_value()));
            return None;
        }
        Some(self.fenced.push(fenced.held.position().filter(|_| !fenced.is_failing), fenced))
    }

    fn file_and_ask(&mut self, size: usize, fenced: Fenced<T>) -> Option<Question> {
        let (fence, released_at) = (fenced.held.fences.last().cloned(), fenced.released_at);
        let key = self.file(fenced)?;
        Some(Question { fence: fence?, is_failing: false, released_at, size, key })
    }
}
