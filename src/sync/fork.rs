//! Telling a forked child from the process that made an object.
//!
//! A child has the parent's memory but none of its other threads and no usable driver, so it must
//! leak what the parent would wait for, lock or destroy.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::Error;

/// Forks between the first process and this one. Only a lone thread in a new child writes it.
static FORKS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin(u32);

impl Origin {
    pub(crate) fn here() -> Self {
        #[cfg(all(unix, not(miri)))]
        {
            extern "C" fn count_fork() {
                FORKS.fetch_add(1, Relaxed);
            }
            static WATCH: std::sync::Once = std::sync::Once::new();
            // SAFETY: the handler is async-signal-safe.
            WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        }
        Self(FORKS.load(Relaxed))
    }

    pub(crate) fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }

    /// Refuses the use of an inherited `object` that needs a thread of the parent.
    pub(crate) fn check(self, object: &str) -> Result<(), Error> {
        if self.is_inherited() {
            let reason = format!("this {object} stayed in the parent process; make a new one");
            return Err(Error::unavailable(reason));
        }
        Ok(())
    }
}
