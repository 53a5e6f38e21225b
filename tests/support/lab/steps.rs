//! Counting and intercepting the calls on an audited back end. Unlike `Host::fail_nth`, this reaches
//! every method, and can make a call panic, stall or keep failing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use gpu_event_pool::Error;

use super::ledger::Count;
use super::{INJECTED, panic_quietly};

/// A method of `Backend` that can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    StreamInfo,
    IsIdle,
    CreateBlock,
    CreateEvent,
    MayDestroy,
    DestroyEvent,
    DestroyBlock,
    Reset,
    Record,
    EnqueueWait,
    HasPassed,
    Query,
    Wait,
    Elapsed,
}

impl Step {
    pub const ALL: [Self; 14] = [
        Self::StreamInfo,
        Self::IsIdle,
        Self::CreateBlock,
        Self::CreateEvent,
        Self::MayDestroy,
        Self::DestroyEvent,
        Self::DestroyBlock,
        Self::Reset,
        Self::Record,
        Self::EnqueueWait,
        Self::HasPassed,
        Self::Query,
        Self::Wait,
        Self::Elapsed,
    ];
}

type Hook = Arc<dyn Fn(usize) -> Result<(), Error> + Send + Sync>;

#[derive(Default)]
struct Entry {
    calls: Count,
    /// Keeps the lock, and the ordering that it would add, out of the stress tests.
    is_hooked: AtomicBool,
    hook: Mutex<Option<Hook>>,
}

#[derive(Default)]
pub struct Steps {
    entries: [Entry; Step::ALL.len()],
    /// Makes every stream claim to be in a graph capture.
    pub is_capturing: AtomicBool,
    /// How many captures `capture` has ended, and what the current one keeps.
    pub(super) captures: Count,
    pub(super) graph: Mutex<Vec<Box<dyn Send>>>,
}

/// What a capture keeps. The driver lets go of that on a thread of its own, where it may not be called.
pub struct Graph(pub Vec<Box<dyn Send>>);

impl Drop for Graph {
    fn drop(&mut self) {
        let values = std::mem::take(&mut self.0);
        let let_go = move || drop(values);
        #[cfg(feature = "cuda-raw")]
        let let_go = || gpu_event_pool::cuda_raw::in_host_function(let_go);
        std::thread::spawn(let_go).join().unwrap();
    }
}

fn failure() -> Result<(), Error> {
    Err(Error::driver("audited call", -2, INJECTED))
}

impl Steps {
    pub fn calls(&self, step: Step) -> usize {
        self.entries[step as usize].calls.get()
    }

    /// Runs `code` in a capture. Dropping the result destroys the graph.
    pub fn capture(&self, code: impl FnOnce()) -> Graph {
        self.is_capturing.store(true, Relaxed);
        code();
        self.is_capturing.store(false, Relaxed);
        self.captures.raise();
        Graph(std::mem::take(&mut *self.graph.lock().unwrap()))
    }

    /// How often `code` makes such a call.
    pub fn calls_in(&self, step: Step, code: impl FnOnce()) -> usize {
        let before = self.calls(step);
        code();
        self.calls(step) - before
    }

    /// Runs `hook` ahead of each such call, with the call's number. The next call is 1.
    pub fn intercept(
        &self,
        step: Step,
        hook: impl Fn(usize) -> Result<(), Error> + Send + Sync + 'static,
    ) {
        let (entry, before) = (&self.entries[step as usize], self.calls(step));
        *entry.hook.lock().unwrap() = Some(Arc::new(move |n| hook(n.saturating_sub(before))));
        entry.is_hooked.store(true, Relaxed);
    }

    pub fn fail_nth(&self, step: Step, nth: usize) {
        self.intercept(step, move |n| if n == nth { failure() } else { Ok(()) });
    }

    pub fn panic_nth(&self, step: Step, nth: usize) {
        self.intercept(step, move |n| if n == nth { panic_quietly() } else { Ok(()) });
    }

    pub fn fail_always(&self, step: Step) {
        self.intercept(step, |_| failure());
    }

    pub fn restore(&self, step: Step) {
        self.intercept(step, |_| Ok(()));
    }

    pub(super) fn enter(&self, step: Step) -> Result<(), Error> {
        let entry = &self.entries[step as usize];
        let n = entry.calls.raise();
        if !entry.is_hooked.load(Relaxed) {
            return Ok(());
        }
        let hook = entry.hook.lock().unwrap().clone();
        hook.map_or(Ok(()), |hook| hook(n))
    }
}
