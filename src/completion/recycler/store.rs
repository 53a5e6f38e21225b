//! A recycler's values, and the rule by which they are shared out.
//!
//! Locks are taken in one order: the line, then one shard at a time. A loan's end stores its value and
//! then reads `has_waiters`; a taker sets that and then looks in each shard. The shard's lock orders the
//! two, so one of them always sees the other.

use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::held::Awaited;
use super::shard::Shard;
use super::takers::{FactoryUser, Grant, Taker, Takers, WakeUp};
use crate::completion::fence::Effort;
use crate::completion::fn_fence::FnFence;
use crate::completion::reactor::Completion;
use crate::deferred::{Disposable, catch_panic};
use crate::error::Error;
use crate::pool::EventHolder;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, Mutex, Origin, lock, try_lock};

/// Threads beyond this many share shards.
pub(super) const SHARDS: usize = 32;

/// A shard, and all that a release needs without touching memory that other threads write.
pub(super) struct Home<T: Send + 'static> {
    pub(super) shard: CachePadded<Mutex<Shard<T>>>,
    pub(super) has_waiters: Arc<CachePadded<AtomicBool>>,
    pub(super) store: Weak<Store<T>>,
    pub(super) origin: Origin,
}

pub(super) struct Store<T: Send + 'static> {
    /// Each is made under the lock on `takers`.
    homes: [OnceLock<Arc<Home<T>>>; SHARDS],
    pub(super) takers: CachePadded<Mutex<Takers<T>>>,
    /// Written under the lock on `takers`. While it is set, every take must queue.
    pub(super) has_waiters: Arc<CachePadded<AtomicBool>>,
    /// The most that the values' sizes may total. In a plain recycler each has size 1.
    pub(super) budget: usize,
    /// Whether values come in many sizes, and so may be dropped to make room.
    pub(super) is_sized: bool,
    pub(super) origin: Origin,
}

/// One attempt to serve the line, and what that leaves to do. Drop it with no lock held, since it wakes
/// tasks and drops fences.
#[derive(Default)]
pub(super) struct Round {
    pub(super) completed: Vec<Awaited>,
    /// Marks that a value waits for, and that have no event yet.
    pub(super) unrecorded: Vec<Awaited>,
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

    /// Records the marks that this round met. A new event is seldom complete at once, so a
    /// caller with no time to wait first asks whether the stream is idle.
    pub(super) fn record_marks(&mut self, is_last_chance: bool) {
        if is_last_chance {
            self.unrecorded.iter().for_each(|mark| _ = mark.check(Effort::AskStream));
        }
        // A failure shows as that fence's error in the next round.
        self.unrecorded.drain(..).for_each(|mark| _ = mark.check(Effort::Record));
    }
}

impl Drop for Round {
    fn drop(&mut self) {
        // One task's waker must not cost another its wake-up.
        self.wakers.drain(..).for_each(|waker| _ = catch_panic(|| waker.wake()));
    }
}

impl<T: Send + 'static> Store<T> {
    pub(super) fn new(budget: usize, is_sized: bool) -> Self {
        Self {
            homes: [const { OnceLock::new() }; SHARDS],
            takers: CachePadded::new(Mutex::new(Takers::new())),
            has_waiters: Arc::new(CachePadded::new(AtomicBool::new(false))),
            budget,
            is_sized,
            origin: Origin::here(),
        }
    }

    #[inline]
    pub(super) fn existing_home(&self, index: usize) -> Option<&Arc<Home<T>>> {
        self.homes[index].get()
    }

    /// The first call for each index is made under the lock on `takers`.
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

    /// Grants what it can, in order. A taker is passed over only if it lacks nothing but the factory.
    pub(super) fn serve(self: &Arc<Self>, takers: &mut Takers<T>, round: &mut Round) {
        while takers.factory_user == FactoryUser::Nobody
            && let Some((&serial, &Taker { size, home, .. })) = takers.waiting.first_key_value()
        {
            let grant = match self.find(size, home, !self.should_grow(takers, size, home), round) {
                Some(value) => Some(Grant::Value(value)),
                // A fenced value may be ready, which only a full round can tell.
                None if round.is_idle_only => None,
                None => (self.make_room(takers, size, home, round).map(Grant::Permit))
                    .or_else(|| self.failure_to_report(size).map(Grant::Failure)),
            };
            let Some(grant) = grant else { break };
            takers.grant(serial, grant, &mut round.wakers);
        }
        // While the factory is busy, each size has a queue of its own.
        let mut least = Some(0).filter(|_| takers.factory_user != FactoryUser::Nobody);
        while let Some((size, serial, home)) = least.and_then(|least| takers.first_of_size(least)) {
            match self.find(size, home, true, round) {
                Some(value) => takers.grant(serial, Grant::Value(value), &mut round.wakers),
                None => least = size.checked_add(1),
            }
        }
        self.appoint_poller(takers);
    }

    /// Whether a thread that is filling its own pipeline should get a new value, rather than ask about
    /// other threads' work. Their finished values are ones that they are about to need.
    fn should_grow(&self, takers: &Takers<T>, size: usize, home: usize) -> bool {
        /// Enough for a lazy timeline's batch, and the wait for its event.
        const PIPELINE: usize = 64;
        let own_fenced = |home: &Arc<Home<T>>| lock(&home.shard).fenced_of(size);
        self.is_sized
            && size <= (self.budget / 2).saturating_sub(takers.used)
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
            let Round { is_idle_only, already_polled, .. } = *round;
            let unpolled = |&(index, _): &(usize, _)| {
                !is_idle_only
                    && already_polled != Some((index, size))
                    && (polls_others || index == home)
            };
            let mut shards = self.shards_from(home).filter(unpolled);
            shards.find_map(|(index, shard)| Some((index, lock(shard).pop_ready(size, round)?)))
        })?;
        if index != home {
            // Values move in bulk, so that a thread which is short comes here seldom.
            let more = lock(&self.home(index).shard).split_idle(size);
            lock(&self.home(home).shard).add_idle(size, more);
        }
        Some(value)
    }

    /// Makes idle the values of the wanted sizes whose work has finished.
    fn collect(&self, is_wanted: impl Fn(usize) -> bool, round: &mut Round) {
        self.shards().for_each(|shard| lock(shard).collect_all(&is_wanted, round));
    }

    /// Like `collect`, for a caller with no lock, who can therefore settle marks that have no event.
    pub(super) fn collect_finished(&self, is_wanted: impl Fn(usize) -> bool, round: &mut Round) {
        self.collect(&is_wanted, round);
        if !round.unrecorded.is_empty() {
            round.record_marks(true);
            self.collect(is_wanted, round);
        }
    }

    /// The total size of the idle values that could be dropped to make one of this size.
    pub(super) fn evictable_for(&self, size: usize) -> usize {
        self.shards().map(|shard| lock(shard).idle_size_except(size)).sum()
    }

    /// Reserves room for a new value. Gives the idle values that must go to make it, the least
    /// recently used first.
    fn make_room(
        self: &Arc<Self>,
        takers: &mut Takers<T>,
        size: usize,
        home: usize,
        round: &mut Round,
    ) -> Option<Disposable<Vec<T>>> {
        let mut room = self.budget - takers.used;
        let mut evicted = Vec::new();
        if room < size {
            self.collect(|other| other != size, round);
            if self.evictable_for(size) < size - room {
                return None;
            }
            // A busy thread's clock runs ahead. From here on, a value that any thread uses must count
            // as newer than all that are idle now.
            let now = self.shards().map(|shard| lock(shard).clock).max().unwrap_or(0);
            self.shards().for_each(|shard| lock(shard).advance_clock_to(now));
        }
        while room < size {
            let oldest = (self.shards())
                .filter_map(|shard| Some((lock(shard).least_recent_except(size)?, shard)))
                .min_by_key(|(oldest, _)| *oldest);
            let Some(((_, other), shard)) = oldest else {
                // A thread that is not in line has taken a value since we counted.
                let mut own = lock(&self.home(home).shard);
                evicted.into_iter().for_each(|(other, idle)| own.add_idle(other, [idle]));
                return None;
            };
            if let Some(idle) = lock(shard).pop_least_recent(other) {
                room += other;
                evicted.push((other, idle));
            }
        }
        // Nothing else is made until this permit ends, so the evicted values need not stay counted.
        takers.total = takers.total + 1 - evicted.len();
        takers.used = self.budget - room + size;
        Some(Disposable::new(evicted.into_iter().map(|(_, idle)| idle.value).collect()))
    }

    /// A fence's error, if it is new, or if the failing values take so much of the budget that one of
    /// that size could never fit.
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
    pub(super) fn announce(self: &Arc<Self>, takers: &mut Takers<T>, round: &mut Round) {
        takers.poller = None;
        self.serve(takers, round);
    }

    /// Forgets values that will never come back, so that others can be made in their place.
    pub(super) fn write_off(self: &Arc<Self>, values: usize, size: usize) {
        let mut round = Round::idle_only();
        let mut takers = lock(&self.takers);
        takers.count_out(values, size);
        self.announce(&mut takers, &mut round);
    }

    /// Makes sure that the first in line is polling.
    pub(super) fn appoint_poller(self: &Arc<Self>, takers: &mut Takers<T>) {
        let Some((&serial, first)) = takers.waiting.first_key_value() else {
            (takers.poller, takers.watch) = (None, None);
            // Every take reads this, so a needless store would slow them all.
            if self.has_waiters.load(Relaxed) {
                self.has_waiters.store(false, Relaxed);
            }
            return;
        };
        if takers.poller == Some(serial) {
            return;
        }
        takers.watch = match &first.wake_up {
            WakeUp::None => return,
            WakeUp::Thread(condition) => {
                condition.notify_one();
                None
            }
            WakeUp::Task(_, inbox) => {
                let store = Arc::downgrade(self);
                let poll = move || Ok(store.upgrade().is_none_or(|store| store.poll_for_tasks()));
                Some(Completion::new(inbox, FnFence::quick_to_drop(poll)))
            }
        };
        (takers.poller, takers.has_news) = (Some(serial), true);
    }

    /// Serves the line from a reactor's thread, and gives whether nothing is left to poll.
    fn poll_for_tasks(self: &Arc<Self>) -> bool {
        let mut round = Round::default();
        let Some(mut takers) = try_lock(&self.takers) else { return false };
        // Read first: a value that stops being fenced after this is idle when `serve` looks.
        let is_last_round = !self.has_fenced_values();
        if catch_panic(|| self.serve(&mut takers, &mut round)).is_none()
            && let Some(&first) = takers.waiting.keys().next()
        {
            takers.grant(first, Grant::Failure(Error::backend_panicked()), &mut round.wakers);
            self.appoint_poller(&mut takers);
        }
        if !round.unrecorded.is_empty() {
            takers.remind_to_record(&mut round.wakers);
        }
        is_last_round
    }
}

impl<T: Send + 'static> EventHolder for Store<T> {
    fn release_finished(&self) -> bool {
        let mut completed = Vec::new();
        // Whoever holds a shard may be inside a user's fence, and may even be this thread.
        for shard in self.shards().filter(|_| !self.origin.is_inherited()) {
            try_lock(shard).into_iter().for_each(|mut shard| shard.release_events(&mut completed));
        }
        !completed.is_empty()
    }
}
