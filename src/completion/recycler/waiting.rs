//! A take that has joined the line: how it waits, and what it hands back if it gives up.

use std::any::TypeId;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::held::Held;
use super::line::{FactoryUser, Grant, WakeUp};
use super::recycled::Recycled;
use super::stock::RecyclerStats;
use super::store::{ALL_SIZES, Factory, State, Store};
use crate::completion::fence::Effort;
use crate::deferred::collect_finished;
use crate::error::Error;
use crate::sync::{Condvar, Instant, Pace, sleep_on, thread_index};

/// A take's place in the line. Dropping it passes on whatever was granted.
pub(super) struct Take<'a, T: Send + 'static> {
    store: &'a Arc<Store<T>>,
    size: usize,
    serial: u64,
    has_left: bool,
}

impl<'a, T: Send + 'static> Take<'a, T> {
    pub(super) fn new(store: &'a Arc<Store<T>>, size: usize, serial: u64) -> Self {
        Self { store, size, serial, has_left: false }
    }

    pub(super) fn pick_up(&mut self) -> Option<Grant<T>> {
        let grant = self.store.lock().line.grants.remove(&self.serial);
        grant.inspect(|_| self.has_left = true)
    }

    /// Leaves `wake_up` in the line, and collects all that has finished. With no `wake_up`, this is the
    /// take's only look.
    pub(super) fn look(&mut self, wake_up: Option<WakeUp>) -> Option<Grant<T>> {
        let store = self.store;
        let will_wait = wake_up.is_some();
        let replace = |state: &mut State<T>, wake_up| match state.line.waiting.get_mut(&self.serial)
        {
            Some(taker) => mem::replace(&mut taker.wake_up, wake_up),
            None => wake_up,
        };
        drop(wake_up.map(|wake_up| store.update(|state, _| replace(state, wake_up))));
        self.pick_up()
            .or_else(|| {
                match will_wait {
                    true => self.ask_for_the_line(),
                    false => store.settle_fences(),
                }
                self.pick_up()
            })
            .or_else(|| self.collect_loans(will_wait))
    }

    /// Every waiter asks for a value of its own size. Other sizes can help only by making room for the
    /// factory, or by serving those behind the first in line, who sleep.
    fn ask_for_the_line(&self) {
        let is_served = |state: &State<T>| !state.line.waiting.contains_key(&self.serial);
        self.store.ask_fences(self.size..=self.size, is_served, Effort::Record, |_| true);
        let needs_others = |State { line, poller, .. }: &State<T>| {
            let has_sleepers = *poller == Some(self.serial) && line.waiting.len() > 1;
            line.waiting.contains_key(&self.serial)
                && (line.factory_user == FactoryUser::Nobody || has_sleepers)
        };
        if needs_others(&self.store.lock()) {
            self.store.ask_fences(
                ALL_SIZES,
                |it| it.line.waiting.is_empty(),
                Effort::Record,
                |_| true,
            );
        }
    }

    /// Loans may have been given to timelines, which nobody else polls while we wait.
    fn collect_loans(&mut self, will_wait: bool) -> Option<Grant<T>> {
        let RecyclerStats { total, lent, .. } = self.store.lock().stock.stats();
        let behind_capture = (lent > 0).then(|| collect_finished(TypeId::of::<Recycled<T>>()))?;
        let would_hang = will_wait && behind_capture >= total;
        self.pick_up().or(would_hang.then_some(Grant::Failure(Error::Captured)))
    }

    pub(super) fn wait_for_factory(&mut self) -> Option<Grant<T>> {
        /// A taker is woken when it is served, but not when those ahead use up the room that it was
        /// counting on. So it checks again this often whether to go on waiting.
        const RECHECK: Duration = Duration::from_millis(1);
        let mut grant = self.look(None);
        while grant.is_none() {
            let state = self.store.lock();
            let is_worth_waiting = state.line.grants.contains_key(&self.serial)
                || state.line.lacks_only_factory(self.serial, state.stock.room_for(self.size));
            drop(state);
            is_worth_waiting.then_some(())?;
            grant = self.wait(RECHECK);
        }
        grant
    }

    /// Gives `None` if the time runs out.
    pub(super) fn wait(&mut self, limit: Duration) -> Option<Grant<T>> {
        let (store, began) = (self.store, Instant::now());
        let (condition, mut pace) = (Arc::new(Condvar::new()), Pace::new());
        loop {
            if let Some(grant) = self.look(Some(WakeUp::Thread(Arc::clone(&condition)))) {
                return Some(grant);
            }
            let left =
                Some(limit.saturating_sub(began.elapsed())).filter(|left| !left.is_zero())?;
            let mut state = store.lock();
            let is_first = state.poller == Some(self.serial);
            if state.line.grants.contains_key(&self.serial) {
                continue;
            }
            if !is_first {
                drop(sleep_on(&condition, state, (limit < Duration::MAX).then_some(left)));
            } else if mem::take(&mut state.has_news) {
                pace.restart();
            } else if let Some(nap) = pace.nap() {
                drop(sleep_on(&condition, state, Some(nap.min(left))));
            } else {
                drop(state);
                pace.pause();
            }
        }
    }
}

impl<T: Send + 'static> Drop for Take<'_, T> {
    fn drop(&mut self) {
        let store = self.store;
        if self.has_left || store.origin.is_inherited() {
            return;
        }
        let (_taker, evicted) = store.update(|State { stock, line, .. }, _| {
            let mut evicted = None;
            match line.grants.remove(&self.serial) {
                Some(Grant::Value(value)) => stock.put(self.size, Held::new(value)),
                Some(Grant::Permit(values)) => evicted = Some(values),
                // A failure is reported only once, and this take never reported it.
                Some(Grant::Failure(_)) => stock.has_new_failure = true,
                None => {}
            }
            (line.waiting.remove(&self.serial), evicted)
        });
        if let Some(evicted) = evicted {
            let _permit = Permit::take_up(store, self.size);
            drop(evicted);
        }
    }
}

/// The use of the factory. Its end frees that, and gives the room back unless a value was made.
pub(super) struct Permit<'a, T: Send + 'static> {
    store: &'a Arc<Store<T>>,
    pub(super) factory: Option<Factory<T>>,
    size: usize,
    pub(super) is_used: bool,
}

impl<'a, T: Send + 'static> Permit<'a, T> {
    pub(super) fn take_up(store: &'a Arc<Store<T>>, size: usize) -> Self {
        let mut state = store.lock();
        state.line.factory_user = FactoryUser::Thread(thread_index());
        Self { store, factory: state.factory.take(), size, is_used: false }
    }
}

impl<T: Send + 'static> Drop for Permit<'_, T> {
    fn drop(&mut self) {
        self.store.update(|State { stock, line, factory, .. }, _| {
            (*factory, line.factory_user) = (self.factory.take(), FactoryUser::Nobody);
            if self.is_used {
                stock.created += 1;
            } else {
                stock.count_out(1, self.size);
            }
        });
    }
}
