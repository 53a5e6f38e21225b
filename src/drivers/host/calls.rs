//! Counting a host's calls, and failing chosen ones.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::Error;

const INJECTED_CODE: i64 = 2;

/// A kind of call that the pool makes on a [`Host`](super::Host).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Call {
    /// Creating one event.
    Create,
    /// Recording an event on a stream.
    Record,
    /// Making a stream wait for an event.
    EnqueueWait,
    /// Asking whether an event or a stream has finished.
    Query,
    /// Waiting for an event on the host, with or without a time limit.
    Synchronize,
    /// Resetting an event.
    Reset,
    /// Destroying one event. It is freed even if the call fails.
    Destroy,
    /// Getting pages for a memory pool.
    Allocate,
    /// Freeing such pages. They stay allocated if the call fails.
    Free,
}

const KINDS: usize = Call::Free as usize + 1;

impl Call {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Create => "host create",
            Self::Record => "host record",
            Self::EnqueueWait => "host enqueue_wait",
            Self::Query => "host query",
            Self::Synchronize => "host synchronize",
            Self::Reset => "host reset",
            Self::Destroy => "host destroy",
            Self::Allocate => "host allocate",
            Self::Free => "host free",
        }
    }
}

#[derive(Default)]
struct Counter {
    made: AtomicU64,
    /// The value of `made` that the doomed call reaches.
    doomed: AtomicU64,
}

#[derive(Default)]
pub(super) struct Calls([CachePadded<Counter>; KINDS]);

impl Calls {
    pub(super) fn count(&self, call: Call) -> u64 {
        self.0[call as usize].made.load(Relaxed)
    }

    pub(super) fn fail_nth(&self, call: Call, n: u64) {
        self.0[call as usize].doomed.store(self.count(call).saturating_add(n), Relaxed);
    }

    pub(super) fn make(&self, call: Call) -> Result<(), Error> {
        let counter = &self.0[call as usize];
        if counter.made.fetch_add(1, Relaxed) + 1 == counter.doomed.load(Relaxed) {
            return Err(Error::driver(call.name(), INJECTED_CODE, "HOST_INJECTED_FAILURE"));
        }
        Ok(())
    }
}
