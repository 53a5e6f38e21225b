//! The one error type.

use std::sync::Arc;

/// Why a call failed. Match the variants with `{ .. }`.
///
/// ```
/// use gpu_event_pool::{Error, EventPool, Recycler, host::Host};
///
/// let host = Host::new();
/// let (stream, pool) = (host.stream()?, EventPool::new(host.clone())?);
/// assert!(matches!(pool.acquire()?.synchronize(), Err(Error::NotRecorded { .. })));
/// let (start, end) = (pool.record(&stream)?, pool.record(&stream)?);
/// assert!(matches!(end.elapsed_since(&start), Err(Error::TimingDisabled { .. })));
/// assert!(matches!(EventPool::builder(host).block_size(0).build(), Err(Error::InvalidConfig { .. })));
/// let broken = Recycler::<u8>::new(1, || Err("no memory".into()));
/// assert!(matches!(broken.take(), Err(Error::Create { .. })));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No event is to be had: every one that the pool may have is leased, parked or retired, or
    /// the batch is above the cap.
    #[error("{}", describe_exhaustion(*max_events, *requested))]
    #[non_exhaustive]
    Exhausted {
        /// The pool's cap.
        max_events: usize,
        /// How many events were asked for.
        requested: usize,
    },

    /// The lease has not been recorded, or its last record failed.
    #[error("the event has not been recorded; record it on a stream first")]
    #[non_exhaustive]
    NotRecorded,

    /// The event's pool keeps no timestamps.
    #[error("the pool's events keep no time; build it with .timing(true)")]
    #[non_exhaustive]
    TimingDisabled,

    /// The end of an interval came before its start.
    #[error("the end event came before the start event; swap them")]
    #[non_exhaustive]
    Reversed,

    /// The stream or the other event belongs to another context.
    #[error("the stream or event belongs to another context; use a pool made for that context")]
    #[non_exhaustive]
    WrongContext,

    /// The call has no meaning in a graph capture, or would have invalidated one.
    #[error(
        "the event or stream is part of a graph capture that this call does not fit; \
         make the call outside the capture, or use an external record or wait"
    )]
    #[non_exhaustive]
    Captured,

    /// A setting is out of range, or a request is larger than a setting allows.
    #[error("invalid setting: {reason}")]
    #[non_exhaustive]
    InvalidConfig {
        /// The setting and the values that it allows.
        reason: String,
    },

    /// [`close`](crate::EventPool::close) or [`shutdown`](crate::Reactor::shutdown) found other
    /// users. The last of them ends the pool or the reactor.
    #[error("it still has clones or leases, and ends when the last one is dropped")]
    #[non_exhaustive]
    InUse,

    /// A library, a device or a thread cannot be had.
    #[error("unavailable: {reason}")]
    #[non_exhaustive]
    Unavailable {
        /// What is missing and how to get it.
        reason: String,
    },

    /// The driver or the stream cannot do this.
    #[error("unsupported: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// What was asked and what to do instead.
        reason: String,
    },

    /// A [`Recycler`](crate::Recycler)'s factory failed.
    #[error("the recycler's factory failed: {source}; the next take calls it again")]
    #[non_exhaustive]
    Create {
        /// The factory's error.
        source: Arc<dyn std::error::Error + Send + Sync>,
    },

    /// A driver call failed, or reported a device fault.
    #[error("{call} failed with {name} ({code}){}", advice(name))]
    #[non_exhaustive]
    Driver {
        /// The name of the call.
        call: &'static str,
        /// The driver's result code.
        code: i64,
        /// The name of the code.
        name: &'static str,
    },

    /// [`shutdown`](crate::Reactor::shutdown) ran out of time. Pending futures still resolve.
    #[error(
        "work was still pending at the time limit; it goes on, and wait_for_cleanup sees it end"
    )]
    #[non_exhaustive]
    TimedOut,

    /// A [`MemoryPool`](crate::MemoryPool)'s budget or its device has no room for a request.
    #[error(
        "out of memory: {requested} bytes were requested, with {in_use} in use, {cached} cached \
         and {}",
        describe_budget(*budget)
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// The bytes that were asked for.
        requested: usize,
        /// The bytes that the pool's allocations hold.
        in_use: usize,
        /// The bytes that are still cached: they would not have helped, or a capture holds them.
        cached: usize,
        /// The pool's budget, if it has one.
        budget: Option<usize>,
    },
}

fn describe_exhaustion(max_events: usize, requested: usize) -> String {
    const CURE: &str = "drop some, let work finish or raise max_events";
    match (max_events, requested) {
        (cap, 1) => format!("all {cap} events are in use; {CURE}"),
        (cap, batch) if batch > cap => {
            format!(
                "a batch of {batch} is more than all {cap} events of the pool; raise max_events"
            )
        }
        (cap, batch) => format!("fewer than {batch} of the pool's {cap} events are free; {CURE}"),
    }
}

fn describe_budget(budget: Option<usize>) -> String {
    match budget {
        Some(bytes) => format!("a budget of {bytes}; drop some allocations, or raise the budget"),
        None => "no budget; drop some allocations, or ask for less".to_owned(),
    }
}

/// What to do about a driver's error, going by the words that drivers use in their names.
fn advice(name: &str) -> &'static str {
    const SHORTAGES: &[&str] = &["MEMORY", "OUT_OF_RESOURCES", "OutOfMemory", "OutOfResources"];
    const FAULTS: &[&str] = &[
        "ILLEGAL_ADDRESS",
        "ILLEGAL_INSTRUCTION",
        "MISALIGNED",
        "INVALID_ADDRESS_SPACE",
        "INVALID_PC",
        "LAUNCH_FAILED",
        "LAUNCH_TIMEOUT",
        "ASSERT",
        "HARDWARE_STACK",
        "UNCORRECTABLE",
        "CONTAINED",
        "TENSOR_MEMORY_LEAK",
        "CLIENT_TERMINATED",
        "EXTERNAL_DEVICE",
        "DEVICE_LOST",
        "REQUIRES_RESET",
        "CONTEXT_IS_DESTROYED",
        "WORK_PANICKED",
        "IllegalAddress",
        "LaunchFailure",
        "LaunchTimeOut",
        "Assert",
        "NotCorrectable",
    ];
    const DEAD_HANDLES: &[&str] =
        &["_HANDLE", "INVALID_CONTEXT", "DEINITIALIZED", "InvalidHandle", "ContextIsDestroyed"];
    let is_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    if is_any(FAULTS) {
        "; the device has faulted, so replace the context"
    } else if is_any(SHORTAGES) {
        "; free some memory, trim the pool or lower max_events, then try again"
    } else if is_any(DEAD_HANDLES) {
        "; check that the stream and its context are still alive"
    } else {
        ""
    }
}

impl Error {
    /// Builds [`Error::Driver`], for a [`Backend`](crate::Backend) to return.
    pub fn driver(call: &'static str, code: i64, name: &'static str) -> Self {
        Self::Driver { call, code, name }
    }

    /// A query panicked on one of our threads, where nobody could catch that.
    pub(crate) fn backend_panicked() -> Self {
        Self::driver("Backend::query", -1, "BACKEND_PANICKED")
    }

    pub(crate) fn closure_panicked() -> Self {
        Self::driver("an FnFence's closure", -1, "CLOSURE_PANICKED")
    }

    /// Builds [`Error::Unavailable`], for a [`Backend`](crate::Backend) to return.
    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::Unavailable { reason: reason.into() }
    }

    /// Builds [`Error::Unsupported`], for a [`Backend`](crate::Backend) to return.
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self::Unsupported { reason: reason.into() }
    }
}
