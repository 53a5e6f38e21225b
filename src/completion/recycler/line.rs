//! The line of takes that could not be served at once, and the rule by which they are served.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use super::stock::Stock;
use crate::completion::reactor::Inbox;
use crate::deferred::Disposable;
use crate::error::Error;
use crate::sync::Condvar;

/// What ends a take.
pub(super) enum Grant<T: Send + 'static> {
    Value(T),
    /// Room in the budget and the sole use of the factory. These values must be dropped first.
    Permit(Disposable<Vec<T>>),
    Failure(Error),
}

/// How to get a taker's attention.
pub(super) enum WakeUp {
    /// It has not begun to wait, and will look again before it does.
    None,
    Thread(Arc<Condvar>),
    /// Even cloning a waker runs the user's code, which cloning the `Arc` does not.
    Task(Arc<Waker>, Arc<Inbox>),
}

impl WakeUp {
    /// A task's waker is the user's code, so it goes to `wakers`, to be woken with no lock held.
    pub(super) fn wake(&self, wakers: &mut Vec<Arc<Waker>>) {
        match self {
            Self::None => {}
            Self::Thread(condition) => condition.notify_one(),
            Self::Task(waker, _) => wakers.push(Arc::clone(waker)),
        }
    }
}

pub(super) struct Taker {
    pub(super) size: usize,
    /// The `thread_index` of the thread that joined. A task may since have moved.
    pub(super) thread: usize,
    pub(super) wake_up: WakeUp,
}

/// Who holds the permit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FactoryUser {
    Nobody,
    Thread(usize),
    /// A task that its executor may not run for a long time.
    Task,
}

pub(super) struct Line<T: Send + 'static> {
    /// By serial number, which is the order in which they came.
    pub(super) waiting: BTreeMap<u64, Taker>,
    /// Grants that their takers have yet to pick up, by serial.
    pub(super) grants: BTreeMap<u64, Grant<T>>,
    pub(super) factory_user: FactoryUser,
    last_serial: u64,
}

impl<T: Send + 'static> Line<T> {
    pub(super) fn new() -> Self {
        let (waiting, grants) = Default::default();
        Self { waiting, grants, factory_user: FactoryUser::Nobody, last_serial: 0 }
    }

    pub(super) fn join(&mut self, taker: Taker) -> u64 {
        self.last_serial += 1;
        self.waiting.insert(self.last_serial, taker);
        self.last_serial
    }

    /// Grants what it can, in order. A taker is passed over only while the factory is busy, and so
    /// could not have served it anyway.
    pub(super) fn serve(&mut self, stock: &mut Stock<T>, wakers: &mut Vec<Arc<Waker>>) {
        while self.factory_user == FactoryUser::Nobody
            && let Some((&serial, &Taker { size, .. })) = self.waiting.first_key_value()
            && let Some(grant) = (stock.pop_idle(size).map(Grant::Value))
                .or_else(|| stock.reserve(size).map(Disposable::new).map(Grant::Permit))
                .or_else(|| stock.failure_to_report(size).map(Grant::Failure))
        {
            self.grant(serial, grant, wakers);
        }
        let mut next = 0;
        while self.factory_user != FactoryUser::Nobody
            && stock.idle() > 0
            && let Some((serial, value)) = (self.waiting.range(next..))
                .find_map(|(&serial, taker)| Some((serial, stock.pop_idle(taker.size)?)))
        {
            self.grant(serial, Grant::Value(value), wakers);
            next = serial;
        }
    }

    /// Ends a taker's wait.
    fn grant(&mut self, serial: u64, grant: Grant<T>, wakers: &mut Vec<Arc<Waker>>) {
        let taker = self.waiting.remove(&serial).expect("only those in line get grants");
        if let Grant::Permit(_) = grant {
            let is_task = matches!(taker.wake_up, WakeUp::Task(..));
            self.factory_user =
                if is_task { FactoryUser::Task } else { FactoryUser::Thread(taker.thread) };
        }
        self.grants.insert(serial, grant);
        match taker.wake_up {
            WakeUp::Task(waker, _) => wakers.push(waker),
            other => other.wake(wakers),
        }
    }

    /// Whether a taker is sure of a new value once other threads have had their turn at the factory.
    /// That needs room for it and for all ahead of it, and a factory that will come free by itself.
    pub(super) fn lacks_only_factory(&self, serial: u64, room: usize) -> bool {
        let mut needs = self.waiting.range(..=serial).map(|(_, taker)| taker.size);
        self.factory_user != FactoryUser::Task && needs.try_fold(room, usize::checked_sub).is_some()
    }
}
