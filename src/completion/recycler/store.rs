//! A recycler's values, and the rule by which they are shared out.
//!
//! Locks are taken in one order: the line, then one shard at a time, or a reactor's inbox. A release
//! stores its value and then reads `has_waiters`; a waiter sets that and then searches each shard.
//! The shard's lock orders the two, so one of them always sees the other.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::line::{Grant, Line, Maker, Signal, Waiter};
use super::shard::{Errands, Shard};
use crate::completion::fence::Effort;
use crate::completion::fn_fence::{FnFence, is_in_closure};
use crate::completion::reactor::Completion;
use crate::deferred::catch_panic;
use crate::error::Error;
use crate::pool::{EventHolder, Searches};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, Mutex, Origin, lock, try_lock};

/// Threads beyond this many share shards.
pub(super) const SHARDS: usize = 32;

/// A shard, and all that a release needs without touching memory that other threads write.
pub(super) struct Home<T> {
    pub(super) shard: CachePadded<Mutex<Shard<T>>>,
    pub(super) has_waiters: Arc<CachePadded<AtomicBool>>,
    pub(super) store: Weak<Store<T>>,
    pub(super) origin: Origin,
}

pub(super) struct Store<T> {
    /// Each is made under the lock on `line`.
    homes: [OnceLock<Arc<Home<T>>>; SHARDS],
    pub(super) line: CachePadded<Mutex<Line<T>>>,
    /// Written under the lock on `line`. While it is set, every take must queue.
    pub(super) has_waiters: Arc<CachePadded<AtomicBool>>,
    /// On behalf of exhausted pools.
    searches: Searches,
    /// The most that the values' sizes may total. In a plain recycler each has size 1.
    pub(super) budget: usize,
    /// Up to this total, a value may be made to spare threads from meeting.
    spare_budget: usize,
    pub(super) origin: Origin,
}

/// One attempt to serve the line. Drop it with no lock held, since it wakes tasks and drops fences.
#[derive(Default)]
pub(super) struct Round {
    pub(super) errands: Errands,
    /// A shard and size whose fences the caller has just asked about.
    pub(super) already_polled: Option<(usize, usize)>,
    /// Hands out idle values only, and calls no fence.
    pub(super) is_idle_only: bool,
    pub(super) wakers: Vec<Waker>,
}

impl Round {
    /// For a release or a cancellation, which should stay short.
    pub(super) fn idle_only() -> Self {
        let mut round = Self::default();
        round.is_idle_only = true;
        round
    }

    /// Records the lazy marks that this round met. A new event is seldom complete at once, so a
    /// caller with no time to wait first asks whether the stream is idle.
    pub(super) fn record_marks(&self, is_last_chance: bool) {
        if is_last_chance {
            self.errands.unrecorded.iter().for_each(|mark| _ = mark.check(Effort::AskStream));
        }
        // A failure shows as that fence's error in the next round.
        self.errands.unrecorded.iter().for_each(|mark| _ = mark.check(Effort::Record));
    }
}

impl Drop for Round {
    fn drop(&mut self) {
        // One task's waker must not cost another its wake-up.
        self.wakers.drain(..).for_each(|waker| _ = catch_panic(|| waker.wake()));
    }
}

impl<T: Send + 'static> Store<T> {
    pub(super) fn new(budget: usize, spare_budget: usize) -> Self {
        Self {
            homes: [const { OnceLock::new() }; SHARDS],
            line: CachePadded::new(Mutex::new(Line::new())),
            has_waiters: Arc::new(CachePadded::new(AtomicBool::new(false))),
            searches: Searches::new(),
            budget,
            spare_budget,
            origin: Origin::here(),
        }
    }

    #[inline]
    pub(super) fn existing_home(&self, index: usize) -> Option<&Arc<Home<T>>> {
        self.homes[index].get()
    }

    /// The first call for each index is made under the lock on `line`.
    pub(super) fn home(self: &Arc<Self>, index: usize) -> &Arc<Home<T>> {
        self.homes[index].get_or_init(|| {
            Arc::new(Home {
                shard: CachePadded::new(Mutex::new(Shard::new())),
                has_waiters: Arc::clone(&self.has_waiters),
                store: Arc::downgrade(self),
                origin: self.origin,
            })
        })
    }

    pub(super) fn shards(&self) -> impl Iterator<Item = &Mutex<Shard<T>>> {
        self.shards_from(0).map(|(_, shard)| shard)
    }

    fn shards_from(&self, first: usize) -> impl Iterator<Item = (usize, &Mutex<Shard<T>>)> {
        (first..SHARDS)
            .chain(0..first)
            .filter_map(|index| Some((index, &*self.homes[index].get()?.shard)))
    }

    /// Grants what it can, in order. A waiter is passed over only if it lacks nothing but the factory.
    pub(super) fn serve(self: &Arc<Self>, line: &mut Line<T>, round: &mut Round) {
        while line.maker == Maker::Nobody
            && let Some((&ticket, &Waiter { size, home, .. })) = line.waiters.first_key_value()
        {
            let grant = match self.find(size, home, !self.should_grow(line, size, home), round) {
                Some(value) => Some(Grant::Value(value)),
                // A fenced value may be ready, which only a full round can tell.
                None if round.is_idle_only => None,
                None => (self.make_room(line, size, home, round).map(Grant::Permit))
                    .or_else(|| self.failure_to_report(size).map(Grant::Failure)),
            };
            let Some(grant) = grant else { break };
            line.grant(ticket, grant, &mut round.wakers);
        }
        // While the factory is busy, each size has a queue of its own.
        let mut least = Some(0).filter(|_| line.maker != Maker::Nobody);
        while let Some((size, ticket, home)) = least.and_then(|least| line.first_of_size(least)) {
            match self.find(size, home, true, round) {
                Some(value) => line.grant(ticket, Grant::Value(value), &mut round.wakers),
                None => least = size.checked_add(1),
            }
        }
        self.appoint_poller(line);
    }

    /// Whether a thread that is filling its own pipeline should get a new value, rather than ask about
    /// other threads' work. Their finished values are ones that they are about to need.
    fn should_grow(&self, line: &Line<T>, size: usize, home: usize) -> bool {
        /// Enough for a lazy timeline's batch, and the wait for its event.
        const PIPELINE: usize = 64;
        let own_fenced = |home: &Arc<Home<T>>| lock(&home.shard).fenced_of(size);
        size <= self.spare_budget.saturating_sub(line.used)
            && self
                .existing_home(home)
                .is_some_and(|home| (1..PIPELINE).contains(&own_fenced(home)))
    }

    /// A ready value of that size from any shard, the taker's own first.
    pub(super) fn find(
        self: &Arc<Self>,
        size: usize,
        home: usize,
        polls_others: bool,
        round: &mut Round,
    ) -> Option<T> {
        let idle = self
            .shards_from(home)
            .find_map(|(index, shard)| Some((index, lock(shard).pop_idle(size)?)));
        let (index, value) = idle.or_else(|| {
            let unpolled = |&(index, _): &(usize, _)| {
                !round.is_idle_only
                    && round.already_polled != Some((index, size))
                    && (polls_others || index == home)
            };
            let mut shards = self.shards_from(home).filter(unpolled);
            shards.find_map(|(index, shard)| {
                Some((index, lock(shard).pop_ready(size, &mut round.errands)?))
            })
        })?;
        if index != home {
            // Values move in bulk, so that a thread which is short comes here seldom.
            let more = lock(&self.home(index).shard).split_idle(size);
            let mut own = lock(&self.home(home).shard);
            more.into_iter().for_each(|value| own.push_idle(size, value));
        }
        Some(value)
    }

    /// Makes idle the finished values that could be dropped to make one of this size.
    pub(super) fn collect_other_sizes(&self, size: usize, round: &mut Round) {
        let is_other = |other| other != size;
        self.shards().for_each(|shard| lock(shard).collect_all(is_other, &mut round.errands));
    }

    /// The total size of the idle values that could be dropped to make one of this size.
    pub(super) fn evictable_for(&self, size: usize) -> usize {
        self.shards().map(|shard| lock(shard).idle_size_except(size)).sum()
    }

    /// Reserves room for a new value. Gives the idle values that must go to make it.
    fn make_room(
        self: &Arc<Self>,
        line: &mut Line<T>,
        size: usize,
        home: usize,
        round: &mut Round,
    ) -> Option<Vec<T>> {
        let mut room = self.budget - line.used;
        let mut evicted = Vec::new();
        if room < size {
            self.collect_other_sizes(size, round);
            if self.evictable_for(size) < size - room {
                return None;
            }
            // The nearest larger size goes first, since one of those is enough.
            let (larger, smaller) =
                (line.counts.range((Excluded(size), Unbounded)), line.counts.range(..size));
            for (&other, _) in larger.chain(smaller.rev()) {
                for shard in self.shards() {
                    while let Some(value) =
                        (room < size).then(|| lock(shard).pop_idle(other)).flatten()
                    {
                        room += other;
                        evicted.push((other, value));
                    }
                }
            }
        }
        if room < size {
            let mut own = lock(&self.home(home).shard);
            evicted.into_iter().for_each(|(other, value)| own.push_idle(other, value));
            return None;
        }
        // Nothing else is made until this permit ends, so the evicted values need not stay counted.
        for &(other, _) in &evicted {
            line.count_out(other);
            line.used -= other;
        }
        line.count_in(size);
        Some(evicted.into_iter().map(|(_, value)| value).collect())
    }

    /// A fence's error, if it is new, or if failing values leave no hope of one of that size.
    fn failure_to_report(&self, size: usize) -> Option<Error> {
        let (mut failing, mut is_new, mut error) = (0, false, None);
        for shard in self.shards() {
            let failures = &mut lock(shard).failures;
            if std::mem::take(&mut failures.is_new) && failures.size > 0 {
                (is_new, error) = (true, failures.error.clone());
            } else if error.is_none() && failures.size > 0 {
                error = failures.error.clone();
            }
            failing += failures.size;
        }
        error.filter(|_| is_new || size > self.budget - failing)
    }

    pub(super) fn has_fenced_values(&self) -> bool {
        self.shards().any(|shard| lock(shard).counts().1 > 0)
    }

    /// Has the first in line look again, because a value or room may have come.
    pub(super) fn announce(self: &Arc<Self>, line: &mut Line<T>, round: &mut Round) {
        line.poller = None;
        self.serve(line, round);
    }

    /// Makes sure that the first in line is polling.
    pub(super) fn appoint_poller(self: &Arc<Self>, line: &mut Line<T>) {
        let Some((&ticket, first)) = line.waiters.first_key_value() else {
            (line.poller, line.watch) = (None, None);
            if self.has_waiters.load(Relaxed) {
                self.has_waiters.store(false, Relaxed);
            }
            return;
        };
        if line.poller == Some(ticket) {
            return;
        }
        line.watch = match &first.signal {
            Signal::None => return,
            Signal::Thread(condition) => {
                condition.notify_one();
                None
            }
            Signal::Task(_, inbox) => {
                let store = Arc::downgrade(self);
                let poll = move || Ok(store.upgrade().is_none_or(|store| store.poll_for_tasks()));
                Some(Completion::new(inbox, FnFence::quick_to_drop(poll)))
            }
        };
        (line.poller, line.has_news) = (Some(ticket), true);
    }

    /// Serves the line from a reactor's thread, and gives whether nothing is left to poll.
    fn poll_for_tasks(self: &Arc<Self>) -> bool {
        let mut round = Round::default();
        let Some(mut line) = try_lock(&self.line) else { return false };
        // Read before the search, which then finds any value that has stopped being fenced.
        let is_last_round = !self.has_fenced_values();
        if catch_panic(|| self.serve(&mut line, &mut round)).is_none()
            && let Some(&first) = line.waiters.keys().next()
        {
            line.grant(first, Grant::Failure(Error::fence_panicked()), &mut round.wakers);
            self.appoint_poller(&mut line);
        }
        if !round.errands.unrecorded.is_empty() {
            line.remind_to_record(&mut round.wakers);
        }
        is_last_round
    }
}

impl<T: Send + 'static> EventHolder for Store<T> {
    fn release_finished(&self, keep_waiting: &mut dyn FnMut() -> bool) {
        if self.origin.is_inherited() {
            return;
        }
        let mut errands = Errands::default();
        let mut search = |is_in_closure: bool| {
            for shard in self.shards() {
                let shard = if is_in_closure { try_lock(shard) } else { Some(lock(shard)) };
                shard.into_iter().for_each(|mut shard| shard.release_events(&mut errands));
            }
            // The other fences may run users' destructors, so they go after the search.
            errands.spent.drop_events();
        };
        // A closure that takes an event may be running inside a search, or under a shard's lock.
        if is_in_closure() {
            search(true)
        } else {
            self.searches.run_or_await(keep_waiting, || search(false))
        }
    }
}
