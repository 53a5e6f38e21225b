//! The ways to get a fence for each launch, behind one trait, so that all run the very same loops.
//!
//! The rivals call the driver directly. cudarc's own methods also bind the context, which would
//! slow them.

use std::sync::Mutex;

use cudarc::driver::{CudaStream, result, sys};
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{EventPool, Mark, PooledEvent, Timeline};

pub trait Tracker {
    type Fence;

    fn record(&self) -> Self::Fence;
    fn is_complete(fence: &Self::Fence) -> bool;
    fn synchronize(fence: &Self::Fence);
    fn retire(&self, _fence: Self::Fence) {}

    /// Checks a fence that is older than one known to be complete. For an event that would be a
    /// driver call, which a careful user leaves out, so only marks pay for it.
    fn check_passed(_fence: &Self::Fence) {}
}

impl Tracker for Timeline<Cuda> {
    type Fence = Mark<Cuda>;

    fn record(&self) -> Mark<Cuda> {
        self.mark().unwrap()
    }

    fn is_complete(mark: &Mark<Cuda>) -> bool {
        mark.is_complete().unwrap()
    }

    fn synchronize(mark: &Mark<Cuda>) {
        mark.synchronize().unwrap();
    }

    fn check_passed(mark: &Mark<Cuda>) {
        assert!(mark.is_complete().unwrap());
    }
}

pub struct Pooled<'a>(pub &'a EventPool<Cuda>, pub &'a CudaStream);

impl Tracker for Pooled<'_> {
    type Fence = PooledEvent<Cuda>;

    fn record(&self) -> PooledEvent<Cuda> {
        self.0.record(self.1).unwrap()
    }

    fn is_complete(event: &PooledEvent<Cuda>) -> bool {
        event.is_complete().unwrap()
    }

    fn synchronize(event: &PooledEvent<Cuda>) {
        event.synchronize().unwrap();
    }
}

/// An untimed event of the current context.
pub struct BareEvent(sys::CUevent);

// SAFETY: the driver lets any thread use an event.
unsafe impl Send for BareEvent {}

impl BareEvent {
    pub fn new() -> Self {
        Self(result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).unwrap())
    }

    pub fn record(&self, stream: &CudaStream) {
        // SAFETY: both are alive.
        unsafe { result::event::record(self.0, stream.cu_stream()) }.unwrap();
    }

    pub fn synchronize(&self) {
        // SAFETY: the event is alive.
        unsafe { result::event::synchronize(self.0) }.unwrap();
    }
}

impl Drop for BareEvent {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and the context outlives every benchmark.
        unsafe { result::event::destroy(self.0) }.unwrap();
    }
}

/// Where a rival keeps its idle events.
pub trait Store {
    fn pop(&self) -> Option<BareEvent>;
    fn push(&self, event: BareEvent);
}

/// Keeps none, so each launch creates an event and destroys it.
pub struct Fresh;

impl Store for Fresh {
    fn pop(&self) -> Option<BareEvent> {
        None
    }

    fn push(&self, _: BareEvent) {}
}

/// The pool that most runtimes write.
pub type MutexPool = Mutex<Vec<BareEvent>>;

impl Store for MutexPool {
    fn pop(&self) -> Option<BareEvent> {
        self.lock().unwrap().pop()
    }

    fn push(&self, event: BareEvent) {
        self.lock().unwrap().push(event);
    }
}

pub struct Rival<'a, S>(pub &'a S, pub &'a CudaStream);

impl<S: Store> Tracker for Rival<'_, S> {
    type Fence = BareEvent;

    fn record(&self) -> BareEvent {
        let event = self.0.pop().unwrap_or_else(BareEvent::new);
        event.record(self.1);
        event
    }

    fn is_complete(event: &BareEvent) -> bool {
        // SAFETY: the event is alive.
        unsafe { result::event::query(event.0) }.is_ok()
    }

    fn synchronize(event: &BareEvent) {
        event.synchronize();
    }

    fn retire(&self, event: BareEvent) {
        self.0.push(event);
    }
}
