//! Putting calls of our own behind a stream's work, from any thread and at any time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_event_pool::StreamId;

use crate::context::Life;
use crate::driver::{self, CAPTURE_UNSUPPORTED, EVENT_DISABLE_TIMING, Handle, NOT_FOUND, Status};
use crate::driver::{output, relaxed};
use crate::stream::{self, Name};

/// The work of one stream, which may outlast the stream.
#[derive(Clone)]
pub struct Queue {
    pub id: StreamId,
    pub name: Name,
    pub life: Life,
    spare: SpareStream,
    /// Relaxed: it is set under the caches' lock, which other threads hold when they use the queue.
    is_closed: Arc<AtomicBool>,
}

impl Queue {
    pub fn new(name: Name, life: Life, spare: SpareStream) -> Self {
        Self { id: StreamId::unique(), name, life, spare, is_closed: Arc::default() }
    }

    pub fn is_per_thread(&self) -> bool {
        self.name.handle == Handle::PER_THREAD_STREAM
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
        let handle = self.name.handle;
        let choose = || {
            if !self.is_open() {
                return self.spare.put_behind_all_work(self.life);
            }
            // SAFETY: a stream is closed before it is destroyed.
            match unsafe { stream::name_of(handle) } {
                Some(name) if name == self.name => Ok(handle),
                Some(_) => self.spare.put_behind_all_work(self.life),
                None => Err(CAPTURE_UNSUPPORTED),
            }
        };
        self.life.enter(|| relaxed(|| call(choose()?)))
    }
}

/// A stream of our own in one context, and an event to order it by. They end with the context.
#[derive(Clone, Copy)]
pub struct SpareStream {
    pub stream: Handle,
    event: Handle,
}

impl SpareStream {
    /// Makes one in the current context.
    pub fn new() -> Result<Self, Status> {
        const NON_BLOCKING: u32 = 1;
        // SAFETY: the outputs are ours.
        unsafe {
            let event = output(|event| driver::cuEventCreate(event, EVENT_DISABLE_TIMING))?;
            let stream = output(|stream| driver::cuStreamCreate(stream, NON_BLOCKING))
                .inspect_err(|_| _ = driver::cuEventDestroy_v2(event))?;
            Ok(Self { stream, event })
        }
    }

    /// The legacy stream would do for per-thread streams, but would make them wait for each other.
    fn put_behind_all_work(self, life: Life) -> Result<Handle, Status> {
        // SAFETY: the context is alive and current. If another thread records the event before our
        // wait, that covers our work too.
        unsafe {
            match driver::cuCtxRecordEvent(life.handle, self.event) {
                Ok(()) => driver::cuStreamWaitEvent(self.stream, self.event, 0)?,
                // Before CUDA 12.5.
                Err(NOT_FOUND) => driver::cuCtxSynchronize()?,
                Err(status) => return Err(status),
            }
        }
        Ok(self.stream)
    }
}
