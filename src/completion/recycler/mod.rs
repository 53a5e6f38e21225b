mod held;

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use super::Fence;
use crate::Error;
use crate::deferred::{defer_cleanup, finish_or_defer};
use crate::sync::Origin;
use crate::sync::Pace;
use crate::sync::lock;
use held::{Held, Holds, Spent};

type FactoryError = Box<dyn std::error::Error + Send + Sync>;
type Factory<T> = Box<dyn FnMut() -> Result<T, FactoryError> + Send>;

/// A bounded set of values that the device may still be using, such as staging buffers.
///
/// A value is handed out again, with its contents, only after its fences have completed. Clones
/// share the values, and dropping the last one waits for those that are released but still fenced.
///
/// ```
/// use gpu_event_pool::{EventPool, Recycler, host::Host};
///
/// let host = Host::new();
/// let stream = host.stream()?;
/// let pool = EventPool::new(host)?;
/// let buffers = Recycler::new(2, || Ok(vec![0u8; 4096]));
///
/// for round in 0..10 {
///     let mut buffer = buffers.take()?; // waits while both are in use
///     buffer.fill(round);
///     stream.launch(|| { /* reads the buffer */ })?;
///     buffer.release_after(pool.record(&stream)?);
/// }
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
pub struct Recycler<T: Send + 'static> {
    owner: Arc<Owner<T>>,
}

/// What all clones share, so that the last one's drop can be told from a `Recycled`'s.
struct Owner<T: Send + 'static> {
    store: Arc<Store<T>>,
    capacity: usize,
    factory: Mutex<Factory<T>>,
}

struct Store<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
    origin: Origin,
}

struct State<T> {
    free: Vec<T>,
    held: Holds<T>,
    /// Values that exist or are being made.
    count: usize,
    /// Threads in `take` that sleep on `changed`.
    sleepers: usize,
    is_closed: bool,
}

impl<T> Store<T> {
    /// Changes the state, and wakes every sleeper: each must either take a value or start polling.
    fn change(&self, mut state: MutexGuard<'_, State<T>>, change: impl FnOnce(&mut State<T>)) {
        change(&mut state);
        if state.sleepers > 0 {
            self.changed.notify_all();
        }
    }
}

impl<T: Send + 'static> Recycler<T> {
    /// Makes a recycler of at most `capacity` values, which `factory` makes as they are needed.
    /// One thread runs it at a time, so a take that needs a new value waits its turn.
    /// With a capacity of zero, every take gives [`Error::InvalidConfig`].
    pub fn new(
        capacity: usize,
        factory: impl FnMut() -> Result<T, Box<dyn std::error::Error + Send + Sync>> + Send + 'static,
    ) -> Self {
        let state =
            State { free: Vec::new(), held: Holds::new(), count: 0, sleepers: 0, is_closed: false };
        let store = Arc::new(Store {
            state: Mutex::new(state),
            changed: Condvar::new(),
            origin: Origin::here(),
        });
        Self { owner: Arc::new(Owner { store, capacity, factory: Mutex::new(Box::new(factory)) }) }
    }

    /// Takes a value, and waits while all are in use.
    ///
    /// If it would have to wait while some value's fence gives an error, it returns that error. That
    /// value stays out of use for as long as its fence fails.
    pub fn take(&self) -> Result<Recycled<T>, Error> {
        let store = &self.owner.store;
        let mut pace = Pace::new();
        loop {
            if let Some(value) = self.try_take()? {
                return Ok(value);
            }
            let mut state = lock(&store.state);
            let nap = pace.nap();
            if !state.free.is_empty() || state.count < self.owner.capacity {
                continue;
            }
            if nap.is_none() && !state.held.is_empty() {
                drop(state);
                pace.pause();
                continue;
            }
            state.sleepers += 1;
            // Fences ring no bell, so only their absence allows a sleep without a limit.
            match nap.filter(|_| !state.held.is_empty()) {
                Some(nap) => drop(store.changed.wait_timeout(state, nap)),
                None => drop(store.changed.wait(state)),
            }
            lock(&store.state).sleepers -= 1;
        }
    }

    /// Like [`take`](Self::take), but gives `None` instead of waiting for a value in use.
    pub fn try_take(&self) -> Result<Option<Recycled<T>>, Error> {
        let Owner { store, capacity, .. } = &*self.owner;
        if *capacity == 0 {
            return Err(Error::InvalidConfig {
                reason: "capacity is 0; set it to 1 or more".into(),
            });
        }
        store.origin.check("recycler")?;
        // Declared first, so dropped after the lock: a fence's drop may tear down its pool.
        let mut spent = Spent::default();
        let mut guard = lock(&store.state);
        let state = &mut *guard;
        let outcome = if state.free.is_empty() {
            state.held.collect(&mut state.free, &mut spent)
        } else {
            Ok(())
        };
        let value = match state.free.pop() {
            Some(value) => value,
            None if state.count == *capacity => return outcome.map(|()| None),
            None => {
                state.count += 1;
                drop(guard);
                self.create()?
            }
        };
        Ok(Some(Recycled { value: Some(value), store: Arc::clone(store) }))
    }

    /// Makes a value that is already counted.
    fn create(&self) -> Result<T, Error> {
        /// Gives the place back if the factory fails or panics.
        struct Reservation<'a, T>(&'a Store<T>);
        impl<T> Drop for Reservation<'_, T> {
            fn drop(&mut self) {
                self.0.change(lock(&self.0.state), |state| state.count -= 1);
            }
        }
        let reservation = Reservation(&self.owner.store);
        let value =
            lock(&self.owner.factory)().map_err(|error| Error::Create { source: error.into() })?;
        mem::forget(reservation);
        Ok(value)
    }
}

impl<T: Send + 'static> Drop for Owner<T> {
    fn drop(&mut self) {
        if self.store.origin.is_inherited() {
            return mem::forget(Arc::clone(&self.store));
        }
        let mut state = lock(&self.store.state);
        state.is_closed = true;
        let (free, held) =
            (mem::take(&mut state.free), mem::replace(&mut state.held, Holds::new()));
        drop(state);
        finish_or_defer(held, Holds::drop_ready, Holds::wait_and_drop);
        drop(free);
    }
}

impl<T: Send + 'static> Clone for Recycler<T> {
    fn clone(&self) -> Self {
        Self { owner: Arc::clone(&self.owner) }
    }
}

impl<T: Send + 'static> fmt::Debug for Recycler<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Recycler")
            .field("capacity", &self.owner.capacity)
            .finish_non_exhaustive()
    }
}

/// A value on loan from a [`Recycler`]. Simply dropping it makes the value reusable at once.
pub struct Recycled<T: Send + 'static> {
    /// `None` only while being released.
    value: Option<T>,
    store: Arc<Store<T>>,
}

impl<T: Send + 'static> Recycled<T> {
    /// Returns the value, which is not reissued or dropped before `fence` completes. If the fence
    /// never stops failing, the value is leaked. This call does not wait.
    pub fn release_after(self, fence: impl Fence) {
        self.release_after_all([fence]);
    }

    /// Like [`release_after`](Self::release_after), for a value used on several streams. Use
    /// `Arc<dyn Fence>` to mix kinds of fence.
    pub fn release_after_all(mut self, fences: impl IntoIterator<Item = impl Fence>) {
        // From here, even a panic in the iterator leaks the value rather than reissue it.
        let Some(value) = self.value.take().map(ManuallyDrop::new) else { return };
        let fences: Vec<_> =
            fences.into_iter().map(|fence| Box::new(fence) as Box<dyn Fence>).collect();
        if fences.is_empty() {
            self.value = Some(ManuallyDrop::into_inner(value));
        } else if !self.store.origin.is_inherited() {
            let held = Held::new(value, fences);
            let state = lock(&self.store.state);
            if state.is_closed {
                drop(state);
                let mut alone = Holds::new();
                alone.push(held);
                if !alone.drop_ready() {
                    defer_cleanup(|| alone.wait_and_drop());
                }
            } else {
                self.store.change(state, |state| state.held.push(held));
            }
        }
    }
}

impl<T: Send + 'static> Drop for Recycled<T> {
    fn drop(&mut self) {
        if self.value.is_some() && !self.store.origin.is_inherited() {
            let state = lock(&self.store.state);
            if !state.is_closed {
                self.store.change(state, |state| state.free.extend(self.value.take()));
            }
        }
    }
}

impl<T: Send + 'static> Deref for Recycled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("a value is only taken by its release")
    }
}

impl<T: Send + 'static> DerefMut for Recycled<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("a value is only taken by its release")
    }
}

impl<T: Send + fmt::Debug + 'static> fmt::Debug for Recycled<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Recycled").field(&**self).finish()
    }
}
