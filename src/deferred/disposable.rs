//! The one rule for dropping something at a moment that the user did not choose.
//!
//! A destructor can do anything. It may hold a pool's last lease and wait for a stream, free memory
//! while another thread captures a graph, or own the next of 20,000 links in a chain. So whatever the
//! crate holds for a user is stored in a [`Disposable`], and no call site has to remember any of that.

use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};

use super::cleanup_thread::defer_drop;
use super::thread_role::ThreadRole;
use super::user_code::{catch_panic, sparing_captures};
use crate::sync::thread_local;

/// Drops nest this deep in the usual order. The rest of a chain is left to the outermost one.
const DEEPEST: usize = 16;

/// A value whose drop never waits for the device, breaks no capture and takes a bounded stack. On a
/// thread that may not run destructors, such as a reactor's, it moves to the cleanup thread.
///
/// Only the caller knows its locks, so it must still drop this with none held.
pub(crate) struct Disposable<T: Send + 'static> {
    /// Taken only by `drop` and `dispose_here`.
    value: ManuallyDrop<T>,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Value,
    Part,
    Handle,
}

impl<T: Send + 'static> Disposable<T> {
    /// For a value of the user's, or one that may own a context.
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), kind: Kind::Value }
    }

    /// For a part of something that the user drops, such as a recycler's factory. The user chose that
    /// moment, so this alone may wait, if the thread may.
    #[inline]
    pub(crate) fn part(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), kind: Kind::Part }
    }

    /// For one of the crate's own handles, whose drop already knows what each thread may do. It is only
    /// told not to wait. It never moves to another thread, so a lease is back when its drop returns.
    #[inline]
    pub(crate) fn handle(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), kind: Kind::Handle }
    }

    /// Drops it on this thread whatever its role, for a call whose purpose is to free the value.
    pub(crate) fn dispose_here(self) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is not dropped, so this is the only `take`.
        dispose(unsafe { ManuallyDrop::take(&mut this.value) }, this.kind);
    }
}

impl<T: Send + 'static> Drop for Disposable<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let value = unsafe { ManuallyDrop::take(&mut self.value) };
        match self.kind {
            Kind::Handle => ThreadRole::NoWaiting.run(|| drop(value)),
            _ if ThreadRole::current() >= ThreadRole::NoTeardown => defer_drop(value),
            kind => dispose(value, kind),
        }
    }
}

impl<T: Send + 'static> Deref for Disposable<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Send + 'static> DerefMut for Disposable<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Clone + Send + 'static> Clone for Disposable<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), kind: self.kind }
    }
}

/// The drops that are running on this thread, one inside another.
struct Nest {
    depth: Cell<usize>,
    /// The outermost drop empties this. It has no destructor, so that it can still be used while the
    /// thread's other thread-locals are being destroyed.
    too_deep: RefCell<ManuallyDrop<Vec<Box<dyn Send>>>>,
}

thread_local! {
    static NEST: Nest = const {
        Nest { depth: Cell::new(0), too_deep: RefCell::new(ManuallyDrop::new(Vec::new())) }
    };
}

/// Whether this thread is inside the drop of a [`Disposable`].
pub(crate) fn is_disposing() -> bool {
    depth() > 0
}

fn depth() -> usize {
    NEST.try_with(|nest| nest.depth.get()).unwrap_or(0)
}

#[inline(never)]
fn dispose<T: Send + 'static>(value: T, kind: Kind) {
    /// Goes back to this depth, even after a panic.
    struct Return(usize);
    impl Drop for Return {
        fn drop(&mut self) {
            let take = |nest: &Nest| mem::take(&mut **nest.too_deep.borrow_mut());
            while self.0 == 0
                && let Some(values) = NEST.try_with(take).ok().filter(|it| !it.is_empty())
            {
                values.into_iter().for_each(|value| _ = catch_panic(|| drop(value)));
            }
            let _ = NEST.try_with(|nest| nest.depth.set(self.0));
        }
    }
    let depth = depth();
    if depth == DEEPEST {
        let _ = NEST.try_with(|nest| nest.too_deep.borrow_mut().push(Box::new(value)));
        return;
    }
    let run_destructor = || {
        let _return = Return(depth);
        let _ = NEST.try_with(|nest| nest.depth.set(depth + 1));
        drop(value);
    };
    let role = if let Kind::Part = kind { ThreadRole::Caller } else { ThreadRole::NoWaiting };
    role.run(|| sparing_captures(run_destructor));
}
