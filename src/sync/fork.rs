//! Telling a forked child from the process that made an object.
//!
//! A child has the parent's memory but none of its other threads and no usable driver, so it must
//! leak what the parent would wait for, lock or destroy.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use crate::Error;

/// Changes at each fork. Only a lone thread in a new child writes it.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process that made an object.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin(u32);

impl Origin {
    pub(crate) fn here() -> Self {
        #[cfg(all(unix, not(miri)))]
        {
            use std::sync::atomic::AtomicBool;

            extern "C" fn count_fork() {
                FORKS.fetch_add(1, Relaxed);
            }
            // A child could inherit a `Once` half run. Racing threads register twice, harmlessly.
            static IS_WATCHING: AtomicBool = AtomicBool::new(false);
            // Acquire, with the store below: the handler is in place before our object exists.
            if !IS_WATCHING.load(Acquire) {
                // SAFETY: the handler is async-signal-safe.
                let is_registered =
                    unsafe { libc::pthread_atfork(None, None, Some(count_fork)) } == 0;
                // Release, with the load above.
                IS_WATCHING.store(is_registered, Release);
            }
        }
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }

    /// Refuses the use of an inherited `object` that needs a thread of the parent.
    #[inline]
    pub(crate) fn check(self, object: &str) -> Result<(), Error> {
        if self.is_inherited() { Err(stayed_in_parent(object)) } else { Ok(()) }
    }
}

#[cold]
fn stayed_in_parent(object: &str) -> Error {
    Error::unavailable(format!("this {object} stayed in the parent process; make a new one"))
}

/// A static that each process makes afresh, because a child may inherit its locks locked.
pub(crate) struct PerProcess<T: 'static> {
    /// Null, or a leaked box.
    current: AtomicPtr<(Origin, T)>,
    _shares: PhantomData<&'static T>,
}

impl<T: Default> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), _shares: PhantomData }
    }

    pub(crate) fn get(&self) -> &'static T {
        loop {
            // Acquire, with the swap below.
            let current = self.current.load(Acquire);
            // SAFETY: a published box is never freed.
            if let Some((origin, value)) = unsafe { current.as_ref() }
                && !origin.is_inherited()
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((Origin::here(), T::default())));
            // Release, with the load above: publishes the value.
            if self.current.compare_exchange(current, fresh, Release, Relaxed).is_err() {
                // SAFETY: nobody else has seen `fresh`.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
