//! Taking a value: at once if one is ready, and otherwise through the line.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::held::Awaited;
use super::line::{FactoryUser, Grant, Line, Taker, WakeUp};
use super::recycled::Recycled;
use super::stock::{Fenced, QueueId, RecyclerStats};
use super::store::{ALL_SIZES, Factory, State, Store, last_stream};
use super::waiting::{Permit, Take};
use crate::completion::fence::Effort;
use crate::completion::reactor::Reactor;
use crate::deferred::{
    Disposable, ThreadRole, finish_or_defer, for_each_despite_panics, retry_cleanup_thread,
    sparing_captures,
};
use crate::error::Error;
use crate::sync::thread_index;

/// Enough values for a lazy timeline's batch, and the wait for its event.
const PIPELINE: usize = 64;

/// What the clones of a recycler share. Its drop ends the recycler, whatever is still on loan.
pub(super) struct Lender<T: Send + 'static> {
    store: Arc<Store<T>>,
    pub(super) budget: usize,
    /// Whether values come in many sizes, and so may be dropped to make room.
    is_sized: bool,
}

/// How long a take may wait.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    /// For a turn at the factory, but for no value that is in use.
    FactoryOnly,
    For(Duration),
}

/// How far a take gets without waiting.
enum Start<'a, T: Send + 'static> {
    Ended(Result<Recycled<T>, Error>),
    Queued(Take<'a, T>),
    /// The factory has called its own recycler, which has nothing ready.
    Reentered,
}

/// A value of that size that has been taken out to be asked about. Dropping this puts it back.
struct Borrowed<'a, T: Send + 'static>(&'a Arc<Store<T>>, usize, Option<Fenced<T>>);

impl<T: Send + 'static> Drop for Borrowed<'_, T> {
    fn drop(&mut self) {
        self.2.take().map(|value| self.0.update(|state, _| state.stock.file(self.1, value)));
    }
}

fn factory_would_wait() -> Error {
    Error::unsupported("a factory cannot wait for its own recycler; use try_take there")
}

impl<T: Send + 'static> Lender<T> {
    pub(super) fn new(budget: usize, is_sized: bool, factory: Factory<T>) -> Arc<Self> {
        Arc::new(Self { store: Arc::new(Store::new(budget, factory)), budget, is_sized })
    }

    pub(super) fn take(&self, size: usize) -> Result<Recycled<T>, Error> {
        self.take_within(size, Patience::For(Duration::MAX))?.ok_or_else(factory_would_wait)
    }

    pub(super) fn take_within(
        &self,
        size: usize,
        patience: Patience,
    ) -> Result<Option<Recycled<T>>, Error> {
        let mut take = match self.start(size) {
            Start::Ended(outcome) => return outcome.map(Some),
            Start::Queued(take) => take,
            Start::Reentered => return Ok(None),
        };
        let grant = match patience {
            Patience::For(Duration::ZERO) => take.look(None),
            Patience::For(limit) => take.wait(limit),
            Patience::FactoryOnly => take.wait_for_factory(),
        };
        grant.map(|grant| self.redeem(size, grant)).transpose()
    }

    pub(super) async fn take_async(
        &self,
        size: usize,
        reactor: &Reactor,
    ) -> Result<Recycled<T>, Error> {
        let mut take = match self.start(size) {
            Start::Ended(outcome) => return outcome,
            Start::Queued(take) => take,
            Start::Reentered => return Err(factory_would_wait()),
        };
        let poll = |context: &mut std::task::Context<'_>| {
            if let Err(error) = self.store.origin.check("recycler").and(reactor.inbox().check()) {
                return Poll::Ready(Err(error));
            }
            let wake_up =
                WakeUp::Task(Arc::new(context.waker().clone()), Arc::clone(reactor.inbox()));
            take.look(Some(wake_up)).map_or(Poll::Pending, |it| Poll::Ready(self.redeem(size, it)))
        };
        poll_fn(poll).await
    }

    fn lend(&self, size: usize, value: T) -> Recycled<T> {
        Recycled::new(value, size, Arc::clone(&self.store))
    }

    #[inline]
    fn start(&self, size: usize) -> Start<'_, T> {
        if let Err(error) = self.store.origin.check("recycler") {
            return Start::Ended(Err(error));
        }
        let own = last_stream().map(|stream| QueueId::on_stream(size, stream));
        let mut state = self.store.lock();
        let is_our_turn = state.line.waiting.is_empty();
        let oldest = own.and_then(|own| state.stock.pop_likely(own));
        if is_our_turn
            && oldest.is_none()
            && let Some(value) = state.stock.pop_idle(size)
        {
            return Start::Ended(Ok(self.lend(size, value)));
        }
        drop(state);
        // We hold the value itself while we ask about it, which saves coming back for it.
        let mut oldest = Borrowed(&self.store, size, oldest);
        let is_complete =
            |it: &mut Fenced<T>| matches!(it.held.fences[0].check(Effort::AskEvent), Ok(true));
        if let Some(Fenced { mut held, .. }) = oldest.2.take_if(is_complete) {
            // The fence is dropped after the loan is made, so that its panic would lose nothing.
            let _fence = held.fences.pop();
            if is_our_turn {
                return Start::Ended(Ok(self.lend(size, held.into_value())));
            }
            // Others are waiting, so put this finished value back as idle and queue behind them. Left behind
            // its fence it would serve nobody, and the line would keep making new values.
            self.store.put(size, held, true);
            return self.join_line(size);
        }
        let pending = oldest.2.as_ref().map(|it| it.held.fences[0].clone());
        drop(oldest);
        self.search(size, pending)
    }

    /// `own` is the fence of the oldest value on this thread's stream.
    #[inline(never)]
    fn search(&self, size: usize, own: Option<Awaited>) -> Start<'_, T> {
        retry_cleanup_thread();
        let store = &self.store;
        // A thread needs enough values to keep launching until its oldest comes back. Until it has those,
        // it gets new ones if there is plenty of room. Taking another thread's finished values would only
        // make that one come here next.
        let state = store.lock();
        let room = (self.budget - state.stock.used).checked_sub(size);
        let should_grow = room.is_some_and(|room| room >= self.budget / 2)
            && own.is_some()
            && state.stock.fenced_by_this_thread(size) < PIPELINE;
        drop(state);
        if !should_grow {
            let sizes = if room.is_some() { size..=size } else { ALL_SIZES };
            store.ask_fences(sizes, |state| state.stock.has_idle(size), Effort::AskEvent, |_| true);
        }
        // We may be about to make a value because our oldest has no event yet. Unless it gets one now,
        // the next take may find the same, and make yet another.
        if let Some(own) = own.filter(|own| own.needs_recording() && room.is_some()) {
            let _ = ThreadRole::may_record().then(|| own.check(Effort::Record));
        }
        self.join_line(size)
    }

    fn join_line(&self, size: usize) -> Start<'_, T> {
        let thread = thread_index();
        let mut start = self.store.update(|State { stock, line, .. }, _| {
            // The whole line may be waiting for the factory, so its own takes cannot queue.
            if line.factory_user == FactoryUser::Thread(thread) {
                let value = stock.pop_idle(size).map(|value| Ok(self.lend(size, value)));
                return value.map_or(Start::Reentered, Start::Ended);
            }
            let serial = line.join(Taker { size, thread, wake_up: WakeUp::None });
            Start::Queued(Take::new(&self.store, size, serial))
        });
        if let Start::Queued(take) = &mut start
            && let Some(grant) = take.pick_up()
        {
            return Start::Ended(self.redeem(size, grant));
        }
        start
    }

    fn redeem(&self, size: usize, grant: Grant<T>) -> Result<Recycled<T>, Error> {
        let evicted = match grant {
            Grant::Value(value) => return Ok(self.lend(size, value)),
            Grant::Failure(error) => return Err(error),
            Grant::Permit(evicted) => evicted,
        };
        let mut permit = Permit::take_up(&self.store, size);
        evicted.dispose_here();
        let factory = permit.factory.as_mut().expect("a permit is the sole use of the factory");
        let mut value = sparing_captures(|| factory(size));
        // We cannot tell why it failed, but memory that is short is the usual reason.
        while value.is_err() && self.is_sized && self.trim() > 0 {
            value = sparing_captures(|| factory(size));
        }
        permit.is_used = value.is_ok();
        value.map(|it| self.lend(size, it)).map_err(|error| Error::Create { source: error.into() })
    }

    pub(super) fn stats(&self) -> RecyclerStats {
        if self.store.origin.is_inherited() {
            return RecyclerStats::default();
        }
        let State { stock, line, .. } = &*self.store.lock();
        let waiting = line.waiting.values().filter(|it| !matches!(it.wake_up, WakeUp::None));
        RecyclerStats { waiting: waiting.count(), ..stock.stats() }
    }

    /// Drops the values that nothing is using, and gives their total size.
    pub(super) fn trim(&self) -> usize {
        /// Frees the room only after the values are gone, even if one of them panics.
        struct Freed<'a, T: Send + 'static>(&'a Arc<Store<T>>, usize, usize);
        impl<T: Send + 'static> Drop for Freed<'_, T> {
            fn drop(&mut self) {
                self.0.update(|state, _| state.stock.count_out(self.1, self.2));
            }
        }
        if self.store.origin.is_inherited() {
            return 0;
        }
        self.store.settle_fences();
        let idle = self.store.lock().stock.take_idle();
        let size = idle.iter().map(|(size, _)| size).sum();
        let _freed = Freed(&self.store, idle.len(), size);
        Disposable::new(idle).dispose_here();
        size
    }
}

impl<T: Send + 'static> Drop for Lender<T> {
    fn drop(&mut self) {
        let store = &self.store;
        if store.origin.is_inherited() {
            return mem::forget(Arc::clone(store));
        }
        let (fenced, rest) = store.update(|State { stock, line, factory, is_closed, .. }, _| {
            *is_closed = true;
            // Only forgotten futures can still be in line. The factory may own a context, so it goes last.
            let rest = (stock.take_idle(), mem::replace(line, Line::new()), factory.take());
            (stock.take_fenced(), Disposable::part(rest))
        });
        // Dropping a value reports nothing.
        for_each_despite_panics(fenced, |held| _ = finish_or_defer(store.origin, held));
        drop(rest);
    }
}
