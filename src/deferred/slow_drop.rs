//! Values whose drop is too slow for a thread that futures wait for.

use std::mem::ManuallyDrop;
use std::ops::Deref;

use super::cleanup_thread::defer_drop;
use super::thread_role::ThreadRole;
use super::user_code::sparing_captures;

/// Drops a value that may own a context, or anything else as slow to destroy.
pub(crate) fn drop_or_defer(value: impl Send + 'static) {
    if ThreadRole::current() >= ThreadRole::NoTeardown { defer_drop(value) } else { drop(value) }
}

/// A field that is dropped by [`drop_or_defer`], and breaks no capture when it is.
pub(crate) struct SlowToDrop<T: Send + 'static> {
    /// Taken only by `drop`.
    value: ManuallyDrop<T>,
    may_defer: bool,
}

impl<T: Send + 'static> SlowToDrop<T> {
    pub(crate) fn new(value: T) -> Self {
        Self::unless(false, value)
    }

    /// A borrowed handle is dropped in place, because its lender may destroy it straight afterwards.
    pub(crate) fn unless(is_borrowed: bool, value: T) -> Self {
        Self { value: ManuallyDrop::new(value), may_defer: !is_borrowed }
    }
}

impl<T: Send + 'static> Deref for SlowToDrop<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Send + 'static> Drop for SlowToDrop<T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let value = unsafe { ManuallyDrop::take(&mut self.value) };
        sparing_captures(|| if self.may_defer { drop_or_defer(value) } else { drop(value) });
    }
}
