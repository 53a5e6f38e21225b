//! Takes that could not be served at once, in the order in which they came.
//!
//! Whoever finds something hands it to the first in line, so a waiter need not be running to be
//! served. Only the first polls fences: on its own thread, or through a reactor if it is a task.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::completion::reactor::{Completion, Inbox};
use crate::error::Error;
use crate::sync::thread::ThreadId;
use crate::sync::{Condvar, Instant, thread};

const REMINDER_INTERVAL: Duration = Duration::from_millis(1);

/// What ends a take.
pub(super) enum Grant<T> {
    Value(T),
    /// Room in the budget and the sole use of the factory. These values must be dropped first.
    Permit(Vec<T>),
    Failure(Error),
}

/// How to get a waiter's attention.
pub(super) enum Signal {
    /// It is running, and holds the lock.
    None,
    Thread(Arc<Condvar>),
    Task(Waker, Arc<Inbox>),
}

pub(super) struct Waiter {
    pub(super) size: usize,
    /// The index of its thread's shard.
    pub(super) home: usize,
    /// The thread that joined. A task may since have moved.
    thread: ThreadId,
    pub(super) signal: Signal,
}

/// Who is using the factory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Maker {
    Nobody,
    /// A permit is on its way to this thread.
    Promised(ThreadId),
    /// The same, to a task that may not run for a long time.
    PromisedToTask,
    Thread(ThreadId),
}

pub(super) struct Line<T> {
    /// By ticket.
    pub(super) waiters: BTreeMap<u64, Waiter>,
    /// The same, by size and then ticket.
    by_size: BTreeSet<(usize, u64)>,
    /// Grants that their waiters have yet to pick up, by ticket.
    pub(super) grants: BTreeMap<u64, Grant<T>>,
    tickets: u64,
    /// The ticket that has been told to poll.
    pub(super) poller: Option<u64>,
    /// Polls for a task that is first in line. Dropping it stops that.
    pub(super) watch: Option<Completion>,
    /// The poller has been appointed since it last looked, so it must look again before it sleeps.
    pub(super) has_news: bool,
    last_reminder: Option<Instant>,
    pub(super) maker: Maker,
    /// How many values of each size exist or are being made.
    pub(super) counts: BTreeMap<usize, usize>,
    /// Their total size, and that of values which `trim` is still dropping.
    pub(super) used: usize,
    pub(super) created: usize,
}

impl<T> Line<T> {
    pub(super) fn new() -> Self {
        Self {
            waiters: BTreeMap::new(),
            by_size: BTreeSet::new(),
            grants: BTreeMap::new(),
            tickets: 0,
            poller: None,
            watch: None,
            has_news: false,
            last_reminder: None,
            maker: Maker::Nobody,
            counts: BTreeMap::new(),
            used: 0,
            created: 0,
        }
    }

    pub(super) fn join(&mut self, size: usize, home: usize) -> u64 {
        self.tickets += 1;
        let thread = thread::current().id();
        self.waiters.insert(self.tickets, Waiter { size, home, thread, signal: Signal::None });
        self.by_size.insert((size, self.tickets));
        self.tickets
    }

    pub(super) fn leave(&mut self, ticket: u64) -> Option<Waiter> {
        self.waiters
            .remove(&ticket)
            .inspect(|waiter| _ = self.by_size.remove(&(waiter.size, ticket)))
    }

    /// The first waiter for the smallest size from `least` up: its size, ticket and home.
    pub(super) fn first_of_size(&self, least: usize) -> Option<(usize, u64, usize)> {
        let &(size, ticket) = self.by_size.range((least, 0)..).next()?;
        Some((size, ticket, self.waiters.get(&ticket)?.home))
    }

    /// Whether a waiter is sure of a new value once other threads have had their turn at the factory.
    pub(super) fn lacks_only_factory(&self, ticket: u64, room: usize) -> bool {
        let mut needs = self.waiters.range(..=ticket).map(|(_, waiter)| waiter.size);
        let is_turn_coming = match self.maker {
            Maker::PromisedToTask => false,
            // A fence's destructor may be calling from inside the very take that has the permit.
            Maker::Promised(taker) => taker != thread::current().id(),
            Maker::Nobody | Maker::Thread(_) => true,
        };
        is_turn_coming && needs.try_fold(room, usize::checked_sub).is_some()
    }

    /// Ends a waiter's wait. A task's waker goes to `wakers`, to be woken with no lock held.
    pub(super) fn grant(&mut self, ticket: u64, grant: Grant<T>, wakers: &mut Vec<Waker>) {
        let is_permit = matches!(grant, Grant::Permit(_));
        self.grants.insert(ticket, grant);
        let Waiter { signal, thread, .. } = self.leave(ticket).expect("only waiters get grants");
        if is_permit {
            let is_task = matches!(signal, Signal::Task(..));
            self.maker = if is_task { Maker::PromisedToTask } else { Maker::Promised(thread) };
        }
        match signal {
            Signal::Thread(condition) => condition.notify_one(),
            Signal::Task(waker, _) => wakers.push(waker),
            Signal::None => {}
        }
    }

    /// Has a waiter record the lazy marks that a reactor has met, and must not record itself.
    pub(super) fn remind_to_record(&mut self, wakers: &mut Vec<Waker>) {
        if self.last_reminder.is_some_and(|last| last.elapsed() < REMINDER_INTERVAL) {
            return;
        }
        self.last_reminder = Some(Instant::now());
        // The last too, in case the first is a task that is busy elsewhere.
        let mut waiters = self.waiters.values();
        for waiter in [waiters.next(), waiters.next_back()].into_iter().flatten() {
            match &waiter.signal {
                Signal::Thread(condition) => condition.notify_one(),
                Signal::Task(waker, _) => wakers.push(waker.clone()),
                Signal::None => {}
            }
        }
    }

    pub(super) fn count_in(&mut self, size: usize) {
        *self.counts.entry(size).or_default() += 1;
        self.used += size;
    }

    /// Forgets a value, but leaves `used` to the caller, who may still have to drop it.
    pub(super) fn count_out(&mut self, size: usize) {
        match self.counts.get_mut(&size) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.counts.remove(&size),
        }
    }
}
