//! Taking a value: from the thread's own shard if it can, and otherwise through the line.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::line::{Grant, Line, Maker, Signal};
use super::owner::Owner;
use super::recycled::Recycled;
use super::store::{Round, SHARDS};
use crate::completion::reactor::Reactor;
use crate::deferred::{drop_without_waiting, sparing_captures};
use crate::error::Error;
use crate::sync::Ordering::Relaxed;
use crate::sync::{Condvar, Instant, Pace, lock, sleep_on, thread, thread_index};

/// How far a take gets without waiting.
enum Start<'a, T: Send + 'static> {
    Ended(Result<Recycled<T>, Error>),
    Queued(Ticket<'a, T>),
    /// The factory has called its own recycler, which has nothing ready.
    Reentered,
}

fn factory_would_wait() -> Error {
    Error::unsupported("a factory cannot wait for its own recycler; use try_take there")
}

impl<T: Send + 'static> Owner<T> {
    #[inline]
    pub(super) fn try_take(&self, size: usize) -> Result<Option<Recycled<T>>, Error> {
        self.take_or(size, Ticket::wait_for_factory)
    }

    #[inline]
    pub(super) fn take_timeout(
        &self,
        size: usize,
        limit: Duration,
    ) -> Result<Option<Recycled<T>>, Error> {
        self.take_or(size, |ticket| ticket.wait(limit))
    }

    #[inline]
    fn take_or<'a>(
        &'a self,
        size: usize,
        wait: impl FnOnce(Ticket<'a, T>) -> Option<Result<Recycled<T>, Error>>,
    ) -> Result<Option<Recycled<T>>, Error> {
        if let Some(value) = self.take_quickly(size) {
            return Ok(Some(value));
        }
        match self.start(size) {
            Start::Ended(outcome) => outcome.map(Some),
            Start::Queued(ticket) => wait(ticket).transpose(),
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
        let mut ticket = match self.start(size) {
            Start::Ended(outcome) => return outcome,
            Start::Queued(ticket) => ticket,
            Start::Reentered => return Err(factory_would_wait()),
        };
        let poll = |context: &mut std::task::Context<'_>| {
            if let Err(error) = self.store.origin.check("recycler").and(reactor.inbox().check()) {
                return Poll::Ready(Err(error));
            }
            let signal = Signal::Task(context.waker().clone(), Arc::clone(reactor.inbox()));
            ticket
                .look(Some(signal), false)
                .map_or(Poll::Pending, |grant| Poll::Ready(ticket.redeem(grant)))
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
        drop_without_waiting(mark);
        Some(value)
    }

    #[inline(never)]
    fn start(&self, size: usize) -> Start<'_, T> {
        if let Err(error) = self.store.origin.check("recycler") {
            return Start::Ended(Err(error));
        }
        let (index, mut round) = (thread_index() % SHARDS, Round::default());
        if let Some(home) = self.store.existing_home(index)
            && !home.has_waiters.load(Relaxed)
        {
            let value = lock(&home.shard).pop_ready(size, &mut round.errands);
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
        let mut ticket =
            Ticket { owner: self, size, home, number: None, has_met_unrecorded: false };
        let mut line = lock(&store.line);
        let own = store.home(home);
        // The whole line may be waiting for the factory, so its own takes cannot queue.
        if matches!(line.maker, Maker::Thread(maker) if maker == thread::current().id()) {
            let lend = |value| Start::Ended(Ok(Recycled::new(value, size, Arc::clone(own))));
            return store.find(size, home, true, &mut round).map_or(Start::Reentered, lend);
        }
        ticket.number = Some(line.join(size, home));
        store.serve(&mut line, &mut round);
        let grant = ticket.pick_up(&mut line);
        drop(line);
        ticket.has_met_unrecorded = !round.errands.unrecorded.is_empty();
        // The failure may be a record's, which must be tried again before the next take.
        if let Some(Grant::Failure(_)) = grant {
            round.record_marks(false);
        }
        // The grant is made safe before any fence's destructor can panic.
        match grant {
            Some(grant) => Start::Ended(ticket.redeem_after(grant, round)),
            None => Start::Queued(ticket),
        }
    }
}

/// A take's place in the line. Dropping it passes on whatever was granted.
struct Ticket<'a, T: Send + 'static> {
    owner: &'a Owner<T>,
    size: usize,
    home: usize,
    /// `None` once it has left the line.
    number: Option<u64>,
    /// The first search met lazy marks with no event, so it may have missed finished work.
    has_met_unrecorded: bool,
}

impl<T: Send + 'static> Ticket<'_, T> {
    fn pick_up(&mut self, line: &mut Line<T>) -> Option<Grant<T>> {
        line.grants.remove(&self.number?).inspect(|_| self.number = None)
    }

    /// Serves the line once, and leaves `signal` there for the wait that follows.
    fn look(&mut self, signal: Option<Signal>, is_last_chance: bool) -> Option<Grant<T>> {
        let (store, mut round) = (&self.owner.store, Round::default());
        let mut line = lock(&store.line);
        let mut old_signal = None;
        if let Some(waiter) = line.waiters.get_mut(&self.number?) {
            if let Some(signal) = signal {
                old_signal = Some(std::mem::replace(&mut waiter.signal, signal));
                store.has_waiters.store(true, Relaxed);
            }
            store.serve(&mut line, &mut round);
        }
        drop((line, old_signal));
        round.record_marks(is_last_chance);
        drop(round);
        self.pick_up(&mut lock(&store.line))
    }

    /// Gives `None` if the time runs out.
    fn wait(mut self, limit: Duration) -> Option<Result<Recycled<T>, Error>> {
        let grant = match limit {
            Duration::ZERO => self.look_once_more(),
            _ => self.wait_for_grant(limit),
        };
        Some(self.redeem(grant?))
    }

    fn look_once_more(&mut self) -> Option<Grant<T>> {
        self.has_met_unrecorded.then(|| self.look(None, true).or_else(|| self.look(None, false)))?
    }

    /// Waits for a turn at the factory, but for no value that is in use.
    fn wait_for_factory(mut self) -> Option<Result<Recycled<T>, Error>> {
        /// Nobody announces that the hope of a turn has gone.
        const RECHECK: Duration = Duration::from_millis(1);
        let (store, mut grant) = (&self.owner.store, self.look_once_more());
        while grant.is_none() {
            self.collect_other_sizes();
            let mut line = lock(&store.line);
            grant = self.pick_up(&mut line);
            let room = store.budget - line.used + store.evictable_for(self.size);
            let has_hope = self.number.is_some_and(|it| line.lacks_only_factory(it, room));
            drop(line);
            if !has_hope {
                break;
            }
            grant = self.wait_for_grant(RECHECK);
        }
        grant.map(|grant| self.redeem(grant))
    }

    /// No round does this while the factory is busy.
    fn collect_other_sizes(&self) {
        let (store, mut round) = (&self.owner.store, Round::default());
        store.collect_other_sizes(self.size, &mut round);
        if !round.errands.unrecorded.is_empty() {
            round.record_marks(true);
            store.collect_other_sizes(self.size, &mut round);
        }
    }

    fn wait_for_grant(&mut self, limit: Duration) -> Option<Grant<T>> {
        let (store, began) = (&self.owner.store, Instant::now());
        let (condition, mut pace) = (Arc::new(Condvar::new()), Pace::new());
        let mut signal = Some(Signal::Thread(Arc::clone(&condition)));
        loop {
            // Read before the search, which then finds any value that has stopped being fenced.
            let has_fenced_values = store.has_fenced_values();
            if let Some(grant) = self.look(signal.take(), false) {
                return Some(grant);
            }
            let left =
                Some(limit.saturating_sub(began.elapsed())).filter(|left| !left.is_zero())?;
            let mut line = lock(&store.line);
            let is_first = line.poller == self.number;
            if self.number.is_some_and(|number| line.grants.contains_key(&number)) {
                continue;
            }
            if is_first && std::mem::take(&mut line.has_news) {
                pace.restart();
            } else if !(is_first && has_fenced_values) {
                drop(sleep_on(&condition, line, (limit < Duration::MAX).then_some(left)));
                pace.restart();
            } else if let Some(nap) = pace.nap() {
                drop(sleep_on(&condition, line, Some(nap.min(left))));
            } else {
                drop(line);
                pace.pause();
            }
        }
    }

    fn redeem(&self, grant: Grant<T>) -> Result<Recycled<T>, Error> {
        self.redeem_after(grant, ())
    }

    /// Drops `errands` once the grant is in safe hands, and before the factory runs.
    fn redeem_after<E>(&self, grant: Grant<T>, errands: E) -> Result<Recycled<T>, Error> {
        let lend =
            |value| Recycled::new(value, self.size, Arc::clone(self.owner.store.home(self.home)));
        match grant {
            Grant::Value(value) => {
                let value = lend(value);
                drop(errands);
                Ok(value)
            }
            Grant::Failure(error) => Err(error),
            Grant::Permit(evicted) => {
                let mut permit = Permit { ticket: self, is_used: false };
                lock(&self.owner.store.line).maker = Maker::Thread(thread::current().id());
                drop(errands);
                let value = sparing_captures(|| {
                    drop_without_waiting(evicted);
                    lock(&self.owner.factory)(self.size)
                });
                permit.is_used = value.is_ok();
                value.map(lend).map_err(|error| Error::Create { source: error.into() })
            }
        }
    }
}

impl<T: Send + 'static> Drop for Ticket<'_, T> {
    fn drop(&mut self) {
        let store = &self.owner.store;
        let Some(number) = self.number.filter(|_| !store.origin.is_inherited()) else { return };
        let mut round = Round::idle_only();
        let mut line = lock(&store.line);
        let waiter = line.leave(number);
        match line.grants.remove(&number) {
            None => store.serve(&mut line, &mut round),
            Some(Grant::Permit(evicted)) => {
                drop(line);
                let _permit = Permit { ticket: self, is_used: false };
                return sparing_captures(|| drop_without_waiting(evicted));
            }
            Some(Grant::Value(value)) => {
                lock(&store.home(self.home).shard).push_idle(self.size, value);
                store.announce(&mut line, &mut round);
            }
            // Nobody has heard of it yet.
            Some(Grant::Failure(_)) => {
                store.shards().for_each(|shard| lock(shard).failures.is_new = true);
                store.announce(&mut line, &mut round);
            }
        }
        drop((line, waiter));
    }
}

/// The use of the factory. Its end frees that, and gives the room back unless a value was made.
struct Permit<'a, T: Send + 'static> {
    ticket: &'a Ticket<'a, T>,
    is_used: bool,
}

impl<T: Send + 'static> Drop for Permit<'_, T> {
    fn drop(&mut self) {
        let (store, mut round) = (&self.ticket.owner.store, Round::idle_only());
        let mut line = lock(&store.line);
        line.maker = Maker::Nobody;
        if self.is_used {
            line.created += 1;
        } else {
            line.count_out(self.ticket.size);
            line.used -= self.ticket.size;
        }
        store.announce(&mut line, &mut round);
    }
}
