//! An `Arc` that loom can see. Loom's own lacks `into_inner`.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc as StdArc;
use std::sync::atomic::Ordering::{Acquire, Release};

use loom::alloc::Track;
use loom::sync::atomic::AtomicUsize;

// `repr(C)` makes a pointer to this a pointer to `value`.
#[repr(C)]
struct Shared<T> {
    value: T,
    /// Carries the ordering that the real count does.
    departures: AtomicUsize,
    _leak_check: Track<()>,
}

/// Taken only by `leave`.
pub(crate) struct Arc<T>(ManuallyDrop<StdArc<Shared<T>>>);

impl<T> Arc<T> {
    pub(crate) fn new(value: T) -> Self {
        let shared = Shared { value, departures: AtomicUsize::new(0), _leak_check: Track::new(()) };
        Self(ManuallyDrop::new(StdArc::new(shared)))
    }

    pub(crate) fn strong_count(this: &Self) -> usize {
        StdArc::strong_count(&this.0)
    }

    pub(crate) fn as_ptr(this: &Self) -> *const T {
        StdArc::as_ptr(&this.0).cast()
    }

    pub(crate) fn ptr_eq(this: &Self, other: &Self) -> bool {
        StdArc::ptr_eq(&this.0, &other.0)
    }

    pub(crate) fn into_raw(this: Self) -> *const T {
        Self::as_ptr(&ManuallyDrop::new(this))
    }

    /// # Safety
    /// As for the standard `Arc`.
    pub(crate) unsafe fn from_raw(value: *const T) -> Self {
        // SAFETY: `into_raw` leaked one count of this `Shared`.
        Self(ManuallyDrop::new(unsafe { StdArc::from_raw(value.cast()) }))
    }

    /// # Safety
    /// As for the standard `Arc`.
    pub(crate) unsafe fn increment_strong_count(value: *const T) {
        // SAFETY: passed on from the caller.
        unsafe { StdArc::increment_strong_count(value.cast::<Shared<T>>()) };
    }

    pub(crate) fn into_inner(this: Self) -> Option<T> {
        // SAFETY: `this` is not dropped.
        unsafe { ManuallyDrop::new(this).leave() }
    }

    /// # Safety
    /// This is the last use of `self`.
    unsafe fn leave(&mut self) -> Option<T> {
        // Release, with the load below. Loom switches threads only before an operation, so the
        // real count falls in the same step.
        self.0.departures.fetch_add(1, Release);
        // SAFETY: the caller's promise.
        let shared = StdArc::into_inner(unsafe { ManuallyDrop::take(&mut self.0) })?;
        // Acquire, with every addition above.
        shared.departures.load(Acquire);
        Some(shared.value)
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> Drop for Arc<T> {
    fn drop(&mut self) {
        // SAFETY: nothing follows a drop.
        drop(unsafe { self.leave() });
    }
}
