//! The values that one thread last took. A thread that reuses its own meets no other's lock.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use crate::completion::awaited::Awaited;
use crate::completion::fence::Effort;
use crate::completion::held::{Held, Spent};
use crate::deferred::{Progress, StreamQueues};
use crate::error::Error;

/// What polling left for the caller to do once it holds no lock.
#[derive(Default)]
pub(super) struct Errands {
    pub(super) spent: Spent,
    /// Lazy marks that a value waits for, and that have no event yet.
    pub(super) unrecorded: Vec<Awaited>,
}

struct Fenced<T> {
    held: Held<T>,
    /// Its fence gave an error when last asked. It then has no position, so it holds back no other.
    is_failing: bool,
}

/// The values of one size.
struct Class<T> {
    idle: Vec<T>,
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
    /// The pools that know to ask this recycler for their events.
    known_pools: BTreeSet<u64>,
    /// The last clone of the recycler is gone.
    pub(super) is_closed: bool,
}

impl<T> Shard<T> {
    pub(super) fn new() -> Self {
        let (classes, failures, known_pools) = Default::default();
        Self { classes, failures, known_pools, is_closed: false }
    }

    #[inline]
    fn class(&mut self, size: usize) -> &mut Class<T> {
        let empty = || Class { idle: Vec::new(), fenced: StreamQueues::default() };
        self.classes.entry(size).or_insert_with(empty)
    }

    /// Gives whether the pool has yet to be told of this recycler.
    pub(super) fn learn_of_pool(&mut self, id: u64) -> bool {
        /// Forgetting dead pools with the rest only costs the live ones a second entry.
        const MOST_POOLS: usize = 4096;
        if self.known_pools.len() > MOST_POOLS {
            self.known_pools.clear();
        }
        self.known_pools.insert(id)
    }

    pub(super) fn push_idle(&mut self, size: usize, value: T) {
        self.class(size).idle.push(value);
    }

    #[inline]
    pub(super) fn push_fenced(&mut self, size: usize, held: Held<T>) {
        self.class(size).fenced.push(held.position(), Fenced { held, is_failing: false });
    }

    pub(super) fn pop_idle(&mut self, size: usize) -> Option<T> {
        self.classes.get_mut(&size)?.idle.pop()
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
        class.idle.pop().or_else(|| Some(class.fenced.pop_oldest_if(is_ready)?.held.into_value()))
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
    pub(super) fn pop_ready(&mut self, size: usize, errands: &mut Errands) -> Option<T> {
        let class = self.classes.get_mut(&size)?;
        if class.idle.is_empty() {
            class.collect(size, ControlFlow::Break(()), &mut self.failures, errands);
        }
        class.idle.pop()
    }

    /// Takes the smaller half of the idle values of that size.
    pub(super) fn split_idle(&mut self, size: usize) -> Vec<T> {
        let split = |class: &mut Class<T>| class.idle.split_off(class.idle.len().div_ceil(2));
        self.classes.get_mut(&size).map(split).unwrap_or_default()
    }

    /// Makes idle every value whose fences have completed, if `is_wanted` accepts its size.
    pub(super) fn collect_all(&mut self, is_wanted: impl Fn(usize) -> bool, errands: &mut Errands) {
        for (&size, class) in self.classes.iter_mut().filter(|(size, _)| is_wanted(**size)) {
            class.collect(size, ControlFlow::Continue(()), &mut self.failures, errands);
        }
    }

    /// Lets go of every finished event, even that of a value which still waits for another stream.
    pub(super) fn release_events(&mut self, errands: &mut Errands) {
        self.collect_all(|_| true, errands);
        let mut pending = Vec::new();
        for fenced in self.classes.values_mut().flat_map(|class| class.fenced.values_mut()) {
            fenced.held.release_later_events(&mut pending, &mut errands.spent);
        }
    }

    /// Takes every idle value, with its size.
    pub(super) fn drain_idle(&mut self) -> impl Iterator<Item = (usize, T)> {
        (self.classes.iter_mut())
            .flat_map(|(&size, class)| class.idle.drain(..).map(move |value| (size, value)))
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
        errands: &mut Errands,
    ) {
        if self.fenced.is_empty() {
            return;
        }
        let poll = |position, fenced: &mut Fenced<T>| {
            let answer = fenced.held.advance(Effort::AskEvent, &mut errands.spent);
            match (std::mem::replace(&mut fenced.is_failing, answer.is_err()), answer.is_err()) {
                (false, true) => (failures.size, failures.is_new) = (failures.size + size, true),
                (true, false) => failures.size -= size,
                _ => {}
            }
            let unrecorded = fenced.held.fences().filter(|fence| fence.needs_recording());
            errands.unrecorded.extend(unrecorded.cloned());
            match answer {
                Ok(true) => Progress::Done(()),
                Ok(false) => Progress::waiting(position, fenced.held.position()),
                Err(error) => {
                    failures.error = Some(error);
                    Progress::waiting(position, None)
                }
            }
        };
        self.fenced.search(usize::MAX, poll, |fenced, ()| {
            self.idle.push(fenced.held.into_value());
            then
        });
    }
}
