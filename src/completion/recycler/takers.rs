//! The line of takes that could not be served at once, and the budget that they compete for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::completion::reactor::{Completion, Inbox};
use crate::deferred::Disposable;
use crate::error::Error;
use crate::sync::thread::ThreadId;
use crate::sync::{Condvar, Instant, thread};

const REMINDER_INTERVAL: Duration = Duration::from_millis(1);

/// What ends a take.
pub(super) enum Grant<T: Send + 'static> {
    Value(T),
    /// Room in the budget and the sole use of the factory. These values must be dropped first.
    Permit(Disposable<Vec<T>>),
    Failure(Error),
}

/// How to get a taker's attention.
pub(super) enum WakeUp {
    /// It is running, and holds the lock.
    None,
    Thread(Arc<Condvar>),
    Task(Waker, Arc<Inbox>),
}

pub(super) struct Taker {
    pub(super) size: usize,
    /// The index of its thread's shard.
    pub(super) home: usize,
    /// The thread that joined. A task may since have moved.
    thread: ThreadId,
    pub(super) wake_up: WakeUp,
}

/// Who is using the factory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FactoryUser {
    Nobody,
    /// A permit is on its way to this thread.
    Promised(ThreadId),
    /// The same, to a task that may not run for a long time.
    PromisedToTask,
    Thread(ThreadId),
}

pub(super) struct Takers<T: Send + 'static> {
    /// By serial number, which is the order in which they came.
    pub(super) waiting: BTreeMap<u64, Taker>,
    /// The same, by size and then serial.
    by_size: BTreeSet<(usize, u64)>,
    /// Grants that their takers have yet to pick up, by serial.
    pub(super) grants: BTreeMap<u64, Grant<T>>,
    last_serial: u64,
    /// The taker that has been told to poll.
    pub(super) poller: Option<u64>,
    /// Polls for a task that is first in line. Dropping it stops that.
    pub(super) watch: Option<Completion>,
    /// The poller has been appointed since it last looked, so it must look again before it sleeps.
    pub(super) has_news: bool,
    last_reminder: Option<Instant>,
    pub(super) factory_user: FactoryUser,
    /// How many values exist or are being made.
    pub(super) total: usize,
    /// Their sizes added up.
    pub(super) used: usize,
    pub(super) created: usize,
}

impl<T: Send + 'static> Takers<T> {
    pub(super) fn new() -> Self {
        Self {
            waiting: BTreeMap::new(),
            by_size: BTreeSet::new(),
            grants: BTreeMap::new(),
            last_serial: 0,
            poller: None,
            watch: None,
            has_news: false,
            last_reminder: None,
            factory_user: FactoryUser::Nobody,
            total: 0,
            used: 0,
            created: 0,
        }
    }

    pub(super) fn join(&mut self, size: usize, home: usize) -> u64 {
        self.last_serial += 1;
        let thread = thread::current().id();
        self.waiting.insert(self.last_serial, Taker { size, home, thread, wake_up: WakeUp::None });
        self.by_size.insert((size, self.last_serial));
        self.last_serial
    }

    pub(super) fn leave(&mut self, serial: u64) -> Option<Taker> {
        self.waiting.remove(&serial).inspect(|taker| _ = self.by_size.remove(&(taker.size, serial)))
    }

    /// The first taker for the smallest size from `least` up: its size, serial and home.
    pub(super) fn first_of_size(&self, least: usize) -> Option<(usize, u64, usize)> {
        let &(size, serial) = self.by_size.range((least, 0)..).next()?;
        Some((size, serial, self.waiting.get(&serial)?.home))
    }

    /// Whether a taker is sure of a new value once other threads have had their turn at the factory.
    /// That needs room for it and for all ahead of it, and a factory that will come free by itself.
    pub(super) fn lacks_only_factory(&self, serial: u64, room: usize) -> bool {
        let mut needs = self.waiting.range(..=serial).map(|(_, taker)| taker.size);
        let is_turn_coming = match self.factory_user {
            FactoryUser::PromisedToTask => false,
            // A fence's destructor may be calling from inside the very take that has the permit.
            FactoryUser::Promised(taker) => taker != thread::current().id(),
            FactoryUser::Nobody | FactoryUser::Thread(_) => true,
        };
        is_turn_coming && needs.try_fold(room, usize::checked_sub).is_some()
    }

    /// Ends a taker's wait. A task's waker goes to `wakers`, to be woken with no lock held.
    pub(super) fn grant(&mut self, serial: u64, grant: Grant<T>, wakers: &mut Vec<Waker>) {
        let is_permit = matches!(grant, Grant::Permit(_));
        self.grants.insert(serial, grant);
        let Taker { wake_up, thread, .. } =
            self.leave(serial).expect("only those in line get grants");
        if is_permit {
            let is_task = matches!(wake_up, WakeUp::Task(..));
            self.factory_user =
                if is_task { FactoryUser::PromisedToTask } else { FactoryUser::Promised(thread) };
        }
        match wake_up {
            WakeUp::Thread(condition) => condition.notify_one(),
            WakeUp::Task(waker, _) => wakers.push(waker),
            WakeUp::None => {}
        }
    }

    /// A reactor has met a mark with no event. It must not record one, so it wakes a taker, who will.
    pub(super) fn remind_to_record(&mut self, wakers: &mut Vec<Waker>) {
        if self.last_reminder.is_some_and(|last| last.elapsed() < REMINDER_INTERVAL) {
            return;
        }
        self.last_reminder = Some(Instant::now());
        // The last too, in case the first is a task that is busy elsewhere.
        let mut takers = self.waiting.values();
        for taker in [takers.next(), takers.next_back()].into_iter().flatten() {
            match &taker.wake_up {
                WakeUp::Thread(condition) => condition.notify_one(),
                WakeUp::Task(waker, _) => wakers.push(waker.clone()),
                WakeUp::None => {}
            }
        }
    }

    /// Gives back the room of values that are gone. A recycler that has ended counts nothing.
    pub(super) fn count_out(&mut self, values: usize, size: usize) {
        self.total = self.total.saturating_sub(values);
        self.used = self.used.saturating_sub(size);
    }
}
