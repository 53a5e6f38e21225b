//! The values that one thread last took. A thread that reuses its own meets no other's lock.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;

use super::held::{Awaited, Held};
use super::store::Round;
use crate::completion::fence::Effort;
use crate::deferred::{Polled, StreamQueues};
use crate::error::Error;

/// A value that is ready to be taken.
pub(super) struct Idle<T> {
    pub(super) value: T,
    /// When its last loan ended, by its shard's clock.
    used_at: u64,
}

struct Fenced<T> {
    held: Held<T>,
    used_at: u64,
    /// Its fence gave an error when last asked. It then has no position, so it holds back no other.
    is_failing: bool,
}

/// The values of one size.
struct Class<T> {
    /// Takes come from the back, and evictions from the front.
    idle: VecDeque<Idle<T>>,
    fenced: StreamQueues<Fenced<T>>,
}

/// The values whose fences are failing.
#[derive(Default)]
pub(super) struct Failures {
    /// Their total size.
    pub(super) size: usize,
    /// The latest error. It means nothing while `size` is zero.
    pub(super) error: Option<Error>,
    /// A value has begun to fail since a take last reported one.
    pub(super) is_new: bool,
}

pub(super) struct Shard<T> {
    classes: BTreeMap<usize, Class<T>>,
    pub(super) failures: Failures,
    /// Counts the loans that have ended. An eviction sets all shards' clocks alike.
    pub(super) clock: u64,
    /// The id of the pool that was last told to ask this recycler for its events.
    pub(super) last_pool: u64,
    /// The last clone of the recycler is gone.
    pub(super) is_closed: bool,
}

impl<T> Shard<T> {
    pub(super) fn new() -> Self {
        let (classes, failures) = Default::default();
        Self { classes, failures, clock: 0, last_pool: 0, is_closed: false }
    }

    #[inline]
    fn class(&mut self, size: usize) -> &mut Class<T> {
        let empty = || Class { idle: VecDeque::new(), fenced: StreamQueues::default() };
        self.classes.entry(size).or_insert_with(empty)
    }

    /// Ends a loan. A value with no fence is idle at once.
    #[inline]
    pub(super) fn put(&mut self, size: usize, held: Held<T>) {
        self.clock += 1;
        let (used_at, class) = (self.clock, self.class(size));
        if held.is_free() {
            class.idle.push_back(Idle { value: held.into_value(), used_at });
        } else {
            class.fenced.push(held.position(), Fenced { held, used_at, is_failing: false });
        }
    }

    /// Adds values that were idle in another shard.
    pub(super) fn add_idle(&mut self, size: usize, values: impl IntoIterator<Item = Idle<T>>) {
        self.class(size).idle.extend(values);
    }

    pub(super) fn pop_idle(&mut self, size: usize) -> Option<T> {
        Some(self.classes.get_mut(&size)?.idle.pop_back()?.value)
    }

    /// The time and size of the least recently used idle value, among those of other sizes.
    pub(super) fn least_recent_except(&self, size: usize) -> Option<(u64, usize)> {
        let others = self.classes.iter().filter(|(other, _)| **other != size);
        others.filter_map(|(&other, class)| Some((class.idle.front()?.used_at, other))).min()
    }

    pub(super) fn advance_clock_to(&mut self, clock: u64) {
        self.clock = self.clock.max(clock);
    }

    pub(super) fn pop_least_recent(&mut self, size: usize) -> Option<Idle<T>> {
        self.classes.get_mut(&size)?.idle.pop_front()
    }

    /// The steady state, which calls no driver: an idle value, or the oldest if its mark has passed.
    /// That goes to `mark`, to be dropped with no lock held.
    #[inline]
    pub(super) fn pop_quickly(&mut self, size: usize, mark: &mut Option<Awaited>) -> Option<T> {
        let class = self.classes.get_mut(&size)?;
        let is_ready = |fenced: &mut Fenced<T>| {
            *mark = if fenced.is_failing { None } else { fenced.held.take_passed_mark() };
            mark.is_some()
        };
        let idle = class.idle.pop_back().map(|idle| idle.value);
        idle.or_else(|| Some(class.fenced.pop_oldest_if(is_ready)?.held.into_value()))
    }

    /// The total size of the idle values of other sizes.
    pub(super) fn idle_size_except(&self, size: usize) -> usize {
        let others = self.classes.iter().filter(|(other, _)| **other != size);
        others.map(|(other, class)| other * class.idle.len()).sum()
    }

    /// How many values of that size are behind fences.
    pub(super) fn fenced_of(&self, size: usize) -> usize {
        self.classes.get(&size).map_or(0, |class| class.fenced.len())
    }

    /// Takes an idle value, or else the first whose fences are found complete.
    pub(super) fn pop_ready(&mut self, size: usize, round: &mut Round) -> Option<T> {
        let class = self.classes.get_mut(&size)?;
        if class.idle.is_empty() {
            class.collect(size, ControlFlow::Break(()), &mut self.failures, round);
        }
        self.pop_idle(size)
    }

    /// Takes the smaller half of the idle values of that size.
    pub(super) fn split_idle(&mut self, size: usize) -> VecDeque<Idle<T>> {
        let split = |class: &mut Class<T>| class.idle.split_off(class.idle.len().div_ceil(2));
        self.classes.get_mut(&size).map(split).unwrap_or_default()
    }

    /// Makes idle every value whose fences have completed, if `is_wanted` accepts its size.
    pub(super) fn collect_all(&mut self, is_wanted: impl Fn(usize) -> bool, round: &mut Round) {
        for (&size, class) in self.classes.iter_mut().filter(|(size, _)| is_wanted(**size)) {
            class.collect(size, ControlFlow::Continue(()), &mut self.failures, round);
        }
    }

    /// Takes every finished event, even that of a value which still waits for another stream. The
    /// values stay where they are, and the next take finds that they have moved on.
    pub(super) fn release_events(&mut self, completed: &mut Vec<Awaited>) {
        let mut pending = Vec::new();
        for fenced in self.classes.values_mut().flat_map(|class| class.fenced.values_mut()) {
            fenced.held.release_events(&mut pending, completed);
        }
    }

    /// Takes every idle value, with its size.
    pub(super) fn drain_idle(&mut self) -> impl Iterator<Item = (usize, T)> {
        (self.classes.iter_mut())
            .flat_map(|(&size, class)| class.idle.drain(..).map(move |idle| (size, idle.value)))
    }

    /// Takes every fenced value, and refuses more.
    pub(super) fn close(&mut self) -> impl Iterator<Item = Held<T>> {
        self.is_closed = true;
        let queues = self.classes.values_mut().map(|class| std::mem::take(&mut class.fenced));
        queues.flat_map(StreamQueues::into_values).map(|fenced| fenced.held)
    }

    /// How many values are idle, and how many fenced.
    pub(super) fn counts(&self) -> (usize, usize) {
        (self.classes.values())
            .fold((0, 0), |(idle, fenced), it| (idle + it.idle.len(), fenced + it.fenced.len()))
    }
}

impl<T> Class<T> {
    /// Moves ready values to `idle`. `then` says whether to go on after the first.
    fn collect(
        &mut self,
        size: usize,
        then: ControlFlow<()>,
        failures: &mut Failures,
        round: &mut Round,
    ) {
        if self.fenced.is_empty() {
            return;
        }
        let poll = |position, fenced: &mut Fenced<T>| {
            let answer = fenced.held.advance(Effort::AskEvent, &mut round.completed);
            match (std::mem::replace(&mut fenced.is_failing, answer.is_err()), &answer) {
                (false, Err(error)) => {
                    failures.size += size;
                    // A capture is its own thread's business, and no fault that others must hear of.
                    failures.is_new |= !matches!(error, Error::Captured);
                }
                (true, Ok(_)) => failures.size -= size,
                _ => {}
            }
            let unrecorded = fenced.held.fences().filter(|fence| fence.needs_recording());
            round.unrecorded.extend(unrecorded.cloned());
            match answer {
                Ok(true) => Polled::Done(()),
                Ok(false) => Polled::waiting(position, fenced.held.position()),
                Err(error) => {
                    failures.error = Some(error);
                    Polled::waiting(position, None)
                }
            }
        };
        self.fenced.sweep_likeliest(usize::MAX, poll, |fenced, ()| {
            self.idle.push_back(Idle { value: fenced.held.into_value(), used_at: fenced.used_at });
            then
        });
    }
}
