//! What a recycler shares with its loans: the one mutex, and the asking of fences outside it.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crossbeam_utils::{Backoff, CachePadded};

use super::held::{Awaited, Held};
use super::line::{Line, WakeUp};
use super::stock::{Completed, Stock};
use crate::completion::fence::Effort;
use crate::completion::fn_fence::FnFence;
use crate::completion::reactor::Completion;
use crate::deferred::{
    Disposable, StreamPosition, ThreadRole, catch_panic, finish_or_defer, is_anything_kept,
};
use crate::error::Error;
use crate::pool::{EventHolder, Holders};
use crate::sync::Ordering::Relaxed;
use crate::sync::{
    AtomicBool, AtomicU64, Instant, Mutex, MutexGuard, Origin, lock, thread_local, try_lock,
};

/// The shortest time between two wake-ups that only ask a task to look for itself.
const REMINDER_INTERVAL: Duration = Duration::from_micros(200);

/// Tries at the lock, which together take some tens of microseconds.
const SPINS: usize = 24;

pub(super) const ALL_SIZES: RangeInclusive<usize> = 0..=usize::MAX;

pub(super) type FactoryError = Box<dyn std::error::Error + Send + Sync>;
pub(super) type Factory<T> = Box<dyn FnMut(usize) -> Result<T, FactoryError> + Send>;

pub(super) struct Store<T: Send + 'static> {
    /// Padded, so that reading the other fields costs no cache miss.
    state: CachePadded<Mutex<State<T>>>,
    /// Written under the lock. It only tells a release to record at once.
    has_waiters: AtomicBool,
    /// The id of the holders that we last joined. It only saves taking their lock again.
    last_pool: AtomicU64,
    pub(super) origin: Origin,
}

pub(super) struct State<T: Send + 'static> {
    pub(super) stock: Stock<T>,
    pub(super) line: Line<T>,
    /// The holder of the permit takes it out to run it.
    pub(super) factory: Option<Factory<T>>,
    /// The last clone of the recycler is gone.
    pub(super) is_closed: bool,
    /// The taker that has been told to poll.
    pub(super) poller: Option<u64>,
    /// It has been told since it last looked, so it must look again before it sleeps.
    pub(super) has_news: bool,
    /// Polls for a task that is first in line. Dropping it stops that.
    watch: Option<Completion>,
    last_reminder: Option<Instant>,
}

/// What a visit to the state leaves to do once the lock is free.
#[derive(Default)]
pub(super) struct Afterwards {
    pub(super) completed: Completed,
    pub(super) wakers: Vec<Arc<Waker>>,
}

impl Drop for Afterwards {
    fn drop(&mut self) {
        // One task's waker must not cost another its wake-up.
        self.wakers.drain(..).for_each(|waker| _ = catch_panic(move || waker.wake_by_ref()));
    }
}

/// What this thread is doing with recyclers.
struct ThisThread {
    /// Where it last released a value, which is the best place to look for its next one.
    last_stream: Cell<Option<StreamPosition>>,
    /// It is inside a fence's closure. If that uses a recycler, it must not be called again.
    is_asking: Cell<bool>,
}

thread_local! {
    static THIS_THREAD: ThisThread = const {
        ThisThread { last_stream: Cell::new(None), is_asking: Cell::new(false) }
    };
}

pub(super) fn last_stream() -> Option<StreamPosition> {
    THIS_THREAD.try_with(|thread| thread.last_stream.get()).ok()?
}

/// Gives `None` instead of running one closure inside another.
fn ask(fence: &Awaited, effort: Effort) -> Option<Result<bool, Error>> {
    if fence.position().is_some() {
        return Some(fence.check(effort));
    }
    let set =
        |is_asking| THIS_THREAD.try_with(|it| it.is_asking.replace(is_asking)).unwrap_or(false);
    (!set(true)).then(|| {
        let answer = catch_panic(|| fence.check(effort));
        set(false);
        answer.unwrap_or_else(|| Err(Error::backend_panicked()))
    })
}

impl<T: Send + 'static> Store<T> {
    pub(super) fn new(budget: usize, factory: Factory<T>) -> Self {
        let state = State {
            stock: Stock::new(budget),
            line: Line::new(),
            factory: Some(factory),
            is_closed: false,
            poller: None,
            has_news: false,
            watch: None,
            last_reminder: None,
        };
        Self {
            state: CachePadded::new(Mutex::new(state)),
            has_waiters: AtomicBool::new(false),
            last_pool: AtomicU64::new(0),
            origin: Origin::here(),
        }
    }

    /// The lock is held for well under a microsecond, so we outwait its holder before we sleep. Once one
    /// thread sleeps on a standard mutex, the others stop spinning too, and each pays for a system call.
    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, State<T>> {
        let backoff = Backoff::new();
        for _ in 0..SPINS {
            match try_lock(&self.state) {
                Some(state) => return state,
                None => backoff.spin(),
            }
        }
        lock(&self.state)
    }

    /// Runs `change` under the lock, and then serves the line.
    #[inline]
    pub(super) fn update<R>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State<T>, &mut Afterwards) -> R,
    ) -> R {
        // Declared before the guard, so that it is dropped after it.
        let mut afterwards = Afterwards::default();
        let state = &mut *self.lock();
        let result = change(state, &mut afterwards);
        if !state.line.waiting.is_empty() || self.has_waiters.load(Relaxed) {
            state.line.serve(&mut state.stock, &mut afterwards.wakers);
            self.appoint_poller(state);
        }
        result
    }

    /// Lets a pool ask for the events that we hold.
    pub(super) fn register_with(self: &Arc<Self>, holders: &Holders) {
        if self.last_pool.load(Relaxed) != holders.id && !self.origin.is_inherited() {
            holders.add(Arc::clone(self) as _);
            self.last_pool.store(holders.id, Relaxed);
        }
    }

    /// Takes a value back. One that has been counted out is dropped if another has taken its place.
    pub(super) fn put(self: &Arc<Self>, size: usize, held: Held<T>, is_counted: bool) {
        // Somebody needs it soon, and may be waiting on a reactor, which cannot record.
        if self.has_waiters.load(Relaxed) && ThreadRole::may_record() {
            held.record_marks();
        }
        if let Some(stream) = held.position() {
            let _ = THIS_THREAD.try_with(|thread| thread.last_stream.set(Some(stream)));
        }
        let refused = self.update(|state, _| {
            if state.is_closed || !(is_counted || state.stock.count_in(size)) {
                return Some(held);
            }
            state.stock.put(size, held);
            // The first in line may be deep in a nap, so it is told afresh.
            if state.poller.is_some() {
                state.poller = None;
            }
            None
        });
        match refused {
            Some(held) if held.fences.is_empty() => drop(Disposable::new(held.into_value())),
            // Dropping a value reports nothing.
            Some(held) => ThreadRole::NoWaiting.run(|| _ = finish_or_defer(self.origin, held)),
            None => {}
        }
    }

    /// Asks the fence at the front of each queue of those sizes, and the ones behind it for as long as
    /// they complete, or until `has_enough` agrees. Gives whether it met a mark that
    /// had no event.
    pub(super) fn ask_fences(
        self: &Arc<Self>,
        sizes: RangeInclusive<usize>,
        has_enough: impl Fn(&State<T>) -> bool,
        effort: Effort,
        is_wanted: impl Fn(&Awaited) -> bool,
    ) -> bool {
        let state = self.lock();
        let (mut questions, now) = (state.stock.questions(sizes), state.stock.clock);
        drop(state);
        // We ask from the end, and a mark that has passed costs no query.
        questions.sort_by_cached_key(|question| question.fence.is_passed_mark());
        let mut has_met_unrecorded = false;
        while let Some(question) = questions.pop() {
            let mut effort = effort;
            if question.fence.needs_recording() {
                has_met_unrecorded = true;
                // Its record has failed, and only another try can show whether that is over.
                if question.is_failing && ThreadRole::may_record() {
                    effort = Effort::Record;
                } else if question.is_failing {
                    continue;
                }
            }
            let answer = is_wanted(&question.fence).then(|| ask(&question.fence, effort)).flatten();
            let Some(mut answer) =
                answer.filter(|it| question.is_failing || !matches!(it, Ok(false)))
            else {
                continue;
            };
            let next = self.update(|State { stock, .. }, afterwards| {
                stock.answer(&question, &mut answer, &mut afterwards.completed)
            });
            // Emptying other threads' queues would send each of them here in turn.
            if has_enough(&self.lock()) {
                break;
            }
            // Other threads go on releasing, and must not keep us here for ever.
            questions.extend(next.into_iter().filter(|it| it.released_at <= now));
        }
        has_met_unrecorded
    }

    /// Finds all that has finished, for a caller who has no time to wait for a new event.
    pub(super) fn settle_fences(self: &Arc<Self>) {
        if self.ask_fences(ALL_SIZES, |_| false, Effort::AskStream, |_| true) {
            self.ask_fences(ALL_SIZES, |_| false, Effort::Record, Awaited::needs_recording);
        }
    }

    /// Makes sure that the first in line is polling.
    fn appoint_poller(self: &Arc<Self>, state: &mut State<T>) {
        let first = state.line.waiting.first_key_value();
        self.has_waiters.store(first.is_some(), Relaxed);
        let first = first.filter(|(_, taker)| !matches!(taker.wake_up, WakeUp::None));
        let serial = first.map(|(&serial, _)| serial);
        if serial.is_some() && state.poller == serial {
            return;
        }
        (state.poller, state.has_news) = (serial, true);
        state.watch = first.and_then(|(_, taker)| match &taker.wake_up {
            WakeUp::Task(_, inbox) => {
                let store = Arc::downgrade(self);
                let poll = move || Ok(store.upgrade().map(|it| it.poll_for_tasks()).is_none());
                Some(Completion::new(inbox, FnFence::quick_to_drop(poll)))
            }
            thread => {
                thread.wake(&mut Vec::new());
                None
            }
        });
    }

    /// Serves the line from a reactor's thread.
    fn poll_for_tasks(self: &Arc<Self>) {
        // After a panic, too, a task must look for itself, so that the panic reaches somebody.
        let needs_task =
            catch_panic(|| self.ask_fences(ALL_SIZES, |_| false, Effort::AskEvent, |_| true));
        let mut state = self.lock();
        if state.last_reminder.is_some_and(|last| last.elapsed() < REMINDER_INTERVAL) {
            return;
        }
        state.last_reminder = Some(Instant::now());
        drop(state);
        if needs_task != Some(false) || is_anything_kept() {
            self.update(|state, Afterwards { wakers, .. }| {
                // The first may be a task that nobody is polling, so the last is woken too.
                let mut takers = state.line.waiting.values();
                let ends = [takers.next(), takers.next_back()];
                ends.into_iter().flatten().for_each(|taker| taker.wake_up.wake(wakers));
            });
        }
    }
}

/// A recycler as a pool sees it, which wants back the events that `release_after` was given.
impl<T: Send + 'static> EventHolder for Store<T> {
    fn release_finished(self: Arc<Self>) {
        if !self.origin.is_inherited() {
            self.ask_fences(ALL_SIZES, |_| false, Effort::AskEvent, Awaited::holds_lease);
        }
    }
}
