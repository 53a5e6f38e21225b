//! Putting calls of our own behind a stream's work, from any thread and at any time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use gpu_event_pool::StreamId;

use crate::context::{Context, Life};
use crate::driver::{
    self, CAPTURE_UNSUPPORTED, EVENT_DISABLE_TIMING, Handle, Status, output, relaxed,
};
use crate::{lock, stream};

/// The work of one stream, which may outlast the stream.
#[derive(Clone)]
pub struct Queue {
    pub handle: Handle,
    /// The driver's id for the stream.
    pub id: u64,
    pub id_for_pools: StreamId,
    pub context: Arc<Context>,
    /// Relaxed: it is set under the caches' lock, and the program orders the end of a stream against
    /// its own calls on it.
    is_closed: Arc<AtomicBool>,
}

impl Queue {
    pub fn new(handle: Handle, id: u64, context: Arc<Context>) -> Self {
        Self { handle, id, id_for_pools: StreamId::unique(), context, is_closed: Arc::default() }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        !self.is_closed.load(Relaxed)
    }

    /// The stream's handle must not be used again.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    /// Makes `call` on the stream. If that has gone or is another thread's own, it gets the spare.
    ///
    /// The caller is inside the program's call on this stream, or holds the caches' lock with no
    /// capture under way. Otherwise a capture could begin meanwhile, which crashes the driver.
    pub fn reach<R>(&self, call: impl FnOnce(Handle) -> Result<R, Status>) -> Result<R, Status> {
        let Context { life, spare, .. } = &*self.context;
        // SAFETY: a stream is closed before it is destroyed.
        let choose = || match self.is_open().then(|| unsafe { stream::id_of(self.handle) }) {
            Some(Some(id)) if id == self.id => Ok(self.handle),
            Some(None) => Err(CAPTURE_UNSUPPORTED),
            _ => spare.put_behind_all_work(*life),
        };
        life.enter(|| relaxed(|| call(choose()?)))
    }
}

/// A stream of our own in one context, made when it is first needed. It ends with the context.
#[derive(Default)]
pub struct SpareStream(Mutex<Option<Handle>>);

impl SpareStream {
    /// The legacy stream would do for per-thread streams, but would make them wait for each other.
    fn put_behind_all_work(&self, life: Life) -> Result<Handle, Status> {
        const NON_BLOCKING: u32 = 1;
        let mut spare = lock(&self.0);
        // SAFETY: the context is alive and current, and the stream, the event and the outputs are ours.
        unsafe {
            let create = || output(|stream| driver::cuStreamCreate(stream, NON_BLOCKING));
            let stream = spare.map_or_else(create, Ok)?;
            *spare = Some(stream);
            let event = output(|event| driver::cuEventCreate(event, EVENT_DISABLE_TIMING))?;
            let ordered = match driver::cuCtxRecordEvent(life.handle, event) {
                Ok(()) => driver::cuStreamWaitEvent(stream, event, 0),
                // Before CUDA 12.5.
                Err(driver::NOT_FOUND) => driver::cuCtxSynchronize(),
                Err(status) => Err(status),
            };
            ordered.and(driver::cuEventDestroy_v2(event)).map(|()| stream)
        }
    }
}
