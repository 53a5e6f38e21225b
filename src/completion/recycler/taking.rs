//! Taking a value: from the thread's own shard if it can, and otherwise through the line.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::held::Held;
use super::lender::Lender;
use super::recycled::Recycled;
use super::store::{Round, SHARDS};
use super::takers::{FactoryUser, Grant, Takers, WakeUp};
use crate::completion::reactor::Reactor;
use crate::deferred::{ThreadRole, retry_cleanup_thread, sparing_captures};
use crate::error::Error;
use crate::sync::Ordering::Relaxed;
use crate::sync::{Condvar, Instant, Pace, lock, sleep_on, thread, thread_index};

/// How far a take gets without waiting.
enum Start<'a, T: Send + 'static> {
    Ended(Result<Recycled<T>, Error>),
    Queued(Take<'a, T>),
    /// The factory has called its own recycler, which has nothing ready.
    Reentered,
}

fn factory_would_wait() -> Error {
    Error::unsupported("a factory cannot wait for its own recycler; use try_take there")
}

impl<T: Send + 'static> Lender<T> {
    #[inline]
    pub(super) fn try_take(&self, size: usize) -> Result<Option<Recycled<T>>, Error> {
        self.take_or(size, Take::wait_for_factory)
    }

    #[inline]
    pub(super) fn take_timeout(
        &self,
        size: usize,
        limit: Duration,
    ) -> Result<Option<Recycled<T>>, Error> {
        self.take_or(size, |take| take.wait(limit))
    }

    #[inline]
    fn take_or<'a>(
        &'a self,
        size: usize,
        wait: impl FnOnce(Take<'a, T>) -> Option<Result<Recycled<T>, Error>>,
    ) -> Result<Option<Recycled<T>>, Error> {
        if let Some(value) = self.take_quickly(size) {
            return Ok(Some(value));
        }
        match self.start(size) {
            Start::Ended(outcome) => outcome.map(Some),
            Start::Queued(take) => wait(take).transpose(),
            Start::Reentered => Ok(None),
        }
    }

    #[inline]
    pub(super) fn take(&self, size: usize) -> Result<Recycled<T>, Error> {
        self.take_timeout(size, Duration::MAX)?.ok_or_else(factory_would_wait)
    }

    pub(super) async fn take_async(
        &self,
        size: usize,
        reactor: &Reactor,
    ) -> Result<Recycled<T>, Error> {
        if let Some(value) = self.take_quickly(size) {
            return Ok(value);
        }
        let mut take = match self.start(size) {
            Start::Ended(outcome) => return outcome,
            Start::Queued(take) => take,
            Start::Reentered => return Err(factory_would_wait()),
        };
        let poll = |context: &mut std::task::Context<'_>| {
            if let Err(error) = self.store.origin.check("recycler").and(reactor.inbox().check()) {
                return Poll::Ready(Err(error));
            }
            let wake_up = WakeUp::Task(context.waker().clone(), Arc::clone(reactor.inbox()));
            take.look(Some(wake_up), false)
                .map_or(Poll::Pending, |grant| Poll::Ready(take.redeem(grant, Round::default())))
        };
        poll_fn(poll).await
    }

    #[inline]
    fn take_quickly(&self, size: usize) -> Option<Recycled<T>> {
        let home = self.store.existing_home(thread_index() % SHARDS)?;
        if home.has_waiters.load(Relaxed) || home.origin.is_inherited() {
            return None;
        }
        let mut mark = None;
        let value = lock(&home.shard).pop_quickly(size, &mut mark)?;
        let value = Recycled::new(value, size, Arc::clone(home));
        drop(mark);
        Some(value)
    }

    #[inline(never)]
    fn start(&self, size: usize) -> Start<'_, T> {
        if let Err(error) = self.store.origin.check("recycler") {
            return Start::Ended(Err(error));
        }
        retry_cleanup_thread();
        let (index, mut round) = (thread_index() % SHARDS, Round::default());
        if let Some(home) = self.store.existing_home(index)
            && !home.has_waiters.load(Relaxed)
        {
            let value = lock(&home.shard).pop_ready(size, &mut round);
            if let Some(value) = value {
                return Start::Ended(Ok(Recycled::new(value, size, Arc::clone(home))));
            }
            round.already_polled = Some((index, size));
        }
        self.join_line(size, index, round)
    }

    #[inline(never)]
    fn join_line(&self, size: usize, home: usize, mut round: Round) -> Start<'_, T> {
        let store = &self.store;
        // Declared before the lock, so that it leaves the line if a fence panics.
        let mut take = Take { lender: self, size, home, serial: None, has_met_unrecorded: false };
        let mut takers = lock(&store.takers);
        let own = store.home(home);
        // The whole line may be waiting for the factory, so its own takes cannot queue.
        if matches!(takers.factory_user, FactoryUser::Thread(user) if user == thread::current().id())
        {
            let lend = |value| Start::Ended(Ok(Recycled::new(value, size, Arc::clone(own))));
            return store.find(size, home, true, &mut round).map_or(Start::Reentered, lend);
        }
        take.serial = Some(takers.join(size, home));
        store.serve(&mut takers, &mut round);
        let grant = take.pick_up(&mut takers);
        drop(takers);
        take.has_met_unrecorded = !round.unrecorded.is_empty();
        match grant {
            Some(grant) => Start::Ended(take.redeem(grant, round)),
            None => Start::Queued(take),
        }
    }
}

/// A take's place in the line. Dropping it passes on whatever was granted.
struct Take<'a, T: Send + 'static> {
    lender: &'a Lender<T>,
    size: usize,
    home: usize,
    /// `None` once it has left the line.
    serial: Option<u64>,
    /// The first look met marks with no event, so it may have missed finished work.
    has_met_unrecorded: bool,
}

impl<T: Send + 'static> Take<'_, T> {
    fn pick_up(&mut self, takers: &mut Takers<T>) -> Option<Grant<T>> {
        takers.grants.remove(&self.serial?).inspect(|_| self.serial = None)
    }

    /// Serves the line once, and leaves `wake_up` there for the wait that follows.
    fn look(&mut self, wake_up: Option<WakeUp>, is_last_chance: bool) -> Option<Grant<T>> {
        let (store, mut round) = (&self.lender.store, Round::default());
        let mut takers = lock(&store.takers);
        let mut old_wake_up = None;
        if let Some(taker) = takers.waiting.get_mut(&self.serial?) {
            if let Some(wake_up) = wake_up {
                old_wake_up = Some(std::mem::replace(&mut taker.wake_up, wake_up));
                store.has_waiters.store(true, Relaxed);
            }
            store.serve(&mut takers, &mut round);
        }
        drop((takers, old_wake_up));
        round.record_marks(is_last_chance);
        drop(round);
        self.pick_up(&mut lock(&store.takers))
    }

    /// Gives `None` if the time runs out.
    fn wait(mut self, limit: Duration) -> Option<Result<Recycled<T>, Error>> {
        let grant = match limit {
            Duration::ZERO => self.look_once_more(),
            _ => self.wait_for_grant(limit),
        };
        Some(self.redeem(grant?, Round::default()))
    }

    /// For a take that will not wait: settles the marks that had no event, and sees what that freed.
    fn look_once_more(&mut self) -> Option<Grant<T>> {
        self.has_met_unrecorded.then(|| self.look(None, true).or_else(|| self.look(None, false)))?
    }

    /// Waits for a turn at the factory, but for no value that is in use.
    fn wait_for_factory(mut self) -> Option<Result<Recycled<T>, Error>> {
        /// A taker is woken when it is served, but not when those ahead use up the room that it was
        /// counting on. So it checks again this often whether to go on waiting.
        const RECHECK: Duration = Duration::from_millis(1);
        let (store, mut grant) = (&self.lender.store, self.look_once_more());
        while grant.is_none() {
            // Finished values of other sizes count as room, and nobody else asks about their fences
            // while the factory is busy.
            store.collect_finished(|other| other != self.size, &mut Round::default());
            let mut takers = lock(&store.takers);
            grant = self.pick_up(&mut takers);
            let room = store.budget - takers.used + store.evictable_for(self.size);
            let is_worth_waiting =
                self.serial.is_some_and(|it| takers.lacks_only_factory(it, room));
            drop(takers);
            if !is_worth_waiting {
                break;
            }
            grant = self.wait_for_grant(RECHECK);
        }
        grant.map(|grant| self.redeem(grant, Round::default()))
    }

    fn wait_for_grant(&mut self, limit: Duration) -> Option<Grant<T>> {
        let (store, began) = (&self.lender.store, Instant::now());
        let (condition, mut pace) = (Arc::new(Condvar::new()), Pace::new());
        let mut wake_up = Some(WakeUp::Thread(Arc::clone(&condition)));
        loop {
            // Read first: a value that stops being fenced after this is idle when we look.
            let has_fenced_values = store.has_fenced_values();
            if let Some(grant) = self.look(wake_up.take(), false) {
                return Some(grant);
            }
            let left =
                Some(limit.saturating_sub(began.elapsed())).filter(|left| !left.is_zero())?;
            let mut takers = lock(&store.takers);
            let is_first = takers.poller == self.serial;
            if self.serial.is_some_and(|serial| takers.grants.contains_key(&serial)) {
                continue;
            }
            if is_first && std::mem::take(&mut takers.has_news) {
                pace.restart();
            } else if !(is_first && has_fenced_values) {
                drop(sleep_on(&condition, takers, (limit < Duration::MAX).then_some(left)));
                pace.restart();
            } else if let Some(nap) = pace.nap() {
                drop(sleep_on(&condition, takers, Some(nap.min(left))));
            } else {
                drop(takers);
                pace.pause();
            }
        }
    }

    /// Acts on a grant. `round` may run a user's code, so it ends only once a panic would lose nothing.
    fn redeem(&self, grant: Grant<T>, round: Round) -> Result<Recycled<T>, Error> {
        // A mark that never got an event would have every later take make a new value too.
        let end_round =
            |mut round: Round| ThreadRole::may_record().then(|| round.record_marks(false));
        let (lender, store) = (self.lender, &self.lender.store);
        let lend = |value| Recycled::new(value, self.size, Arc::clone(store.home(self.home)));
        match grant {
            Grant::Value(value) => {
                let value = lend(value);
                end_round(round);
                Ok(value)
            }
            Grant::Failure(error) => {
                end_round(round);
                Err(error)
            }
            Grant::Permit(evicted) => {
                let mut permit = Permit { take: self, is_used: false };
                lock(&store.takers).factory_user = FactoryUser::Thread(thread::current().id());
                end_round(round);
                evicted.dispose_here();
                let make = || sparing_captures(|| lock(&lender.factory)(self.size));
                let mut value = make();
                // We cannot tell why it failed, but memory that is short is the usual reason.
                while value.is_err() && store.is_sized && lender.trim() > 0 {
                    value = make();
                }
                permit.is_used = value.is_ok();
                value.map(lend).map_err(|error| Error::Create { source: error.into() })
            }
        }
    }
}

impl<T: Send + 'static> Drop for Take<'_, T> {
    fn drop(&mut self) {
        let store = &self.lender.store;
        let Some(serial) = self.serial.filter(|_| !store.origin.is_inherited()) else { return };
        let mut round = Round::idle_only();
        let mut takers = lock(&store.takers);
        let taker = takers.leave(serial);
        match takers.grants.remove(&serial) {
            None => store.serve(&mut takers, &mut round),
            Some(Grant::Permit(evicted)) => {
                drop(takers);
                let _permit = Permit { take: self, is_used: false };
                return drop(evicted);
            }
            Some(Grant::Value(value)) => {
                lock(&store.home(self.home).shard).put(self.size, Held::new(value));
                store.announce(&mut takers, &mut round);
            }
            // A failure is reported only once, and this take never reported it.
            Some(Grant::Failure(_)) => {
                store.shards().for_each(|shard| lock(shard).failures.is_new = true);
                store.announce(&mut takers, &mut round);
            }
        }
        drop((takers, taker));
    }
}

/// The use of the factory. Its end frees that, and gives the room back unless a value was made.
struct Permit<'a, T: Send + 'static> {
    take: &'a Take<'a, T>,
    is_used: bool,
}

impl<T: Send + 'static> Drop for Permit<'_, T> {
    fn drop(&mut self) {
        let (store, mut round) = (&self.take.lender.store, Round::idle_only());
        let mut takers = lock(&store.takers);
        takers.factory_user = FactoryUser::Nobody;
        if self.is_used {
            takers.created += 1;
        } else {
            takers.count_out(1, self.take.size);
        }
        store.announce(&mut takers, &mut round);
    }
}
