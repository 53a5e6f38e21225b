//! The crate's own threads. None is ever detached, so a library can be unloaded once they are joined.

use super::thread_role::ThreadRole;
use crate::Error;
use crate::sync::thread::{self, JoinHandle};
use crate::sync::{Mutex, Origin, PerProcess, lock};

static UNOWNED: PerProcess<Mutex<Unowned>> = PerProcess::new();

/// Threads whose owners are gone, and which end by themselves.
#[derive(Default)]
struct Unowned {
    threads: Vec<JoinHandle<()>>,
    /// Callers that have taken some out to join. They hold no lock meanwhile, because a thread's
    /// last destructors may start another.
    joiners: usize,
}

/// Dropping this does not wait. The thread is joined later, by [`join_ended`].
pub(crate) struct ServiceThread {
    /// `None` once joined.
    handle: Option<JoinHandle<()>>,
    origin: Origin,
}

impl ServiceThread {
    pub(crate) fn spawn(
        name: &str,
        role: ThreadRole,
        serve: impl FnOnce() + Send + 'static,
    ) -> Result<Self, Error> {
        let run = move || {
            role.assume();
            serve();
            // Otherwise a program that never waits for cleanup would keep every thread's stack.
            join_ended();
        };
        let handle = (thread::Builder::new().name(name.into()).spawn(run))
            .map_err(|error| Error::unavailable(format!("cannot start {name}: {error}")))?;
        Ok(Self { handle: Some(handle), origin: Origin::here() })
    }

    pub(crate) fn is_current(&self) -> bool {
        self.handle.as_ref().is_some_and(|handle| handle.thread().id() == thread::current().id())
    }

    /// Joins the thread if it has ended, and gives whether it is joined.
    pub(crate) fn try_join(&mut self) -> bool {
        if let Some(handle) = self.handle.take_if(|handle| handle.is_finished()) {
            // The panic hook has already reported a panic.
            let _ = handle.join();
        }
        self.handle.is_none()
    }
}

impl Drop for ServiceThread {
    fn drop(&mut self) {
        match self.handle.take() {
            Some(handle) if !self.origin.is_inherited() => lock(UNOWNED.get()).threads.push(handle),
            // A forked child does not have the thread.
            handle => std::mem::forget(handle),
        }
    }
}

/// Joins the unowned threads that have ended, and gives whether no others are left.
pub(super) fn join_ended() -> bool {
    let mut unowned = lock(UNOWNED.get());
    let ended: Vec<_> = unowned.threads.extract_if(.., |handle| handle.is_finished()).collect();
    if !ended.is_empty() {
        unowned.joiners += 1;
        drop(unowned);
        ended.into_iter().for_each(|handle| _ = handle.join());
        unowned = lock(UNOWNED.get());
        unowned.joiners -= 1;
    }
    unowned.threads.is_empty() && unowned.joiners == 0
}
