//! Contexts. Each has one lock over all its objects, which makes every check exact.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use crate::abi::{
    DEVICE_LOST, INVALID_ARGUMENT, INVALID_NULL_HANDLE, NOT_READY, OBJECT_IN_USE, Status,
};
use crate::calls::{Calls, Function};
use crate::clock::Clock;
use crate::error::{Error, Outcome, report, require};
use crate::event::Event;
use crate::handle::Handle;
use crate::list::List;
use crate::pool::Pool;

/// Contexts are never freed: tests read their counters after destroying them.
static CONTEXTS: RwLock<Vec<&'static Context>> = RwLock::new(Vec::new());

pub struct Context {
    state: Mutex<State>,
    /// Notified whenever a wait on an event or on a list may have ended.
    pub progress: Condvar,
}

pub type Locked = MutexGuard<'static, State>;

pub struct State {
    handle: Handle,
    newest_handle: Handle,
    destroyed: bool,
    pub lost: bool,
    pub breaches: u64,
    pub calls: Calls,
    pub clock: Clock,
    pub pools: Objects<Pool>,
    pub events: Objects<Event>,
    pub lists: Objects<List>,
    /// Each block's resident bytes and its storage, by its address.
    pub memory: HashMap<usize, (usize, Vec<u8>)>,
}

impl Context {
    pub fn create() -> Handle {
        let mut contexts = CONTEXTS.write().unwrap();
        let handle = Handle::of_context(contexts.len());
        contexts.push(Box::leak(Box::new(Self {
            state: Mutex::new(State::new(handle)),
            progress: Condvar::new(),
        })));
        handle
    }

    pub fn owning(handle: Handle) -> Outcome<&'static Self> {
        let contexts = CONTEXTS.read().unwrap();
        let context = handle.context_index().and_then(|index| contexts.get(index));
        context.copied().ok_or_else(|| {
            Error::Breach(INVALID_NULL_HANDLE, format!("{handle:?} is in no context"))
        })
    }

    /// Runs an API function on the context that owns `handle`, and charges any breach to it.
    pub fn call(
        function: Function,
        handle: Handle,
        body: impl FnOnce(&'static Self, Locked) -> Outcome,
    ) -> Status {
        Self::enter(function.name(), handle, |context, mut state| {
            state.calls.admit(function)?;
            body(context, state)
        })
    }

    /// As [`Self::call`], but neither counted nor open to injected failures.
    pub fn enter(
        name: &str,
        handle: Handle,
        body: impl FnOnce(&'static Self, Locked) -> Outcome,
    ) -> Status {
        report(name, || {
            let context = Self::owning(handle)?;
            let outcome = body(context, context.lock());
            if let Err(Error::Breach(..)) = outcome {
                context.lock().breaches += 1;
            }
            outcome
        })
    }

    pub fn lock(&'static self) -> Locked {
        self.state.lock().unwrap()
    }

    /// Drops the lock for a moment while holding `flag`, so that a racing call meets the flag.
    pub fn exclude_racers(
        &'static self,
        mut state: Locked,
        function: Function,
        flag: impl Fn(&mut State) -> Outcome<&mut bool>,
    ) -> Outcome<Locked> {
        let raced = std::mem::replace(flag(&mut state)?, true);
        require!(!raced, INVALID_ARGUMENT, "another thread is using the same handle");
        // On a busy machine a yield costs a whole time slice, so long runs only take samples.
        let calls = state.calls.count(function);
        drop(state);
        if calls <= 256 || calls.is_multiple_of(64) {
            thread::yield_now();
        }
        let mut state = self.lock();
        *flag(&mut state)? = false;
        Ok(state)
    }

    /// Blocks the host until `is_done`, the loss of the device or the timeout.
    pub fn wait_until(
        &self,
        mut state: Locked,
        timeout_ns: u64,
        is_done: impl Fn(&mut State) -> Outcome<bool>,
    ) -> Outcome {
        let started = Instant::now();
        loop {
            state.check_not_lost()?;
            if is_done(&mut state)? {
                return Ok(());
            }
            // `u64::MAX` means no timeout, and is 584 years.
            let left = Duration::from_nanos(timeout_ns).saturating_sub(started.elapsed());
            if left.is_zero() {
                return Err(Error::Status(NOT_READY));
            }
            state = self.progress.wait_timeout(state, left).unwrap().0;
        }
    }

    pub fn lose_device(&self, state: &mut State) {
        state.lost = true;
        self.progress.notify_all();
        for list in state.lists.live.values() {
            list.doorbell.notify_one();
        }
    }
}

impl State {
    fn new(handle: Handle) -> Self {
        Self {
            handle,
            newest_handle: handle,
            destroyed: false,
            lost: false,
            breaches: 0,
            calls: Calls::default(),
            clock: Clock::starting_at(0),
            pools: Objects::new("event pool"),
            events: Objects::new("event"),
            lists: Objects::new("command list"),
            memory: HashMap::new(),
        }
    }

    pub fn new_handle(&mut self) -> Handle {
        self.newest_handle = self.newest_handle.successor();
        self.newest_handle
    }

    pub fn owns(&self, handle: Handle) -> bool {
        handle.context_index() == self.handle.context_index()
    }

    pub fn live_objects(&self) -> usize {
        self.pools.live.len() + self.events.live.len() + self.lists.live.len() + self.memory.len()
    }

    pub fn check_not_lost(&self) -> Outcome {
        if self.lost {
            return Err(Error::Status(DEVICE_LOST));
        }
        Ok(())
    }

    pub fn check_live_context(&self, handle: Handle) -> Outcome {
        require!(
            handle == self.handle && !self.destroyed,
            INVALID_NULL_HANDLE,
            "{handle:?} is not a live context"
        );
        Ok(())
    }

    pub fn destroy(&mut self, handle: Handle) -> Outcome {
        self.check_live_context(handle)?;
        let live = self.live_objects();
        require!(live == 0, OBJECT_IN_USE, "context {handle:?} still has {live} objects");
        self.destroyed = true;
        self.pools.live.shrink_to_fit();
        self.events.live.shrink_to_fit();
        Ok(())
    }
}

/// The live objects of one kind. Asking for any other handle is a breach.
pub struct Objects<T> {
    kind: &'static str,
    live: HashMap<Handle, T>,
}

impl<T> Objects<T> {
    fn new(kind: &'static str) -> Self {
        Self { kind, live: HashMap::new() }
    }

    pub fn insert(&mut self, handle: Handle, object: T) {
        self.live.insert(handle, object);
    }

    pub fn get(&mut self, handle: Handle) -> Outcome<&mut T> {
        let object = self.live.get_mut(&handle);
        object.ok_or_else(|| not_live(self.kind, handle))
    }

    pub fn remove(&mut self, handle: Handle) -> Outcome<T> {
        let object = self.live.remove(&handle);
        object.ok_or_else(|| not_live(self.kind, handle))
    }
}

fn not_live(kind: &str, handle: Handle) -> Error {
    Error::Breach(INVALID_NULL_HANDLE, format!("{handle:?} is not a live {kind}"))
}
