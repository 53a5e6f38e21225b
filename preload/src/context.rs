//! The primary contexts, which are the only ones that we serve. The CUDA runtime and cudarc use no other.
//!
//! Every atomic here is relaxed. They change only inside the program's own retain, release or reset,
//! which it must order against its use of that context.

use std::hint;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::driver::{
    self, EVENT_DISABLE_TIMING, Handle, INVALID_HANDLE, NOT_READY, STREAM_NON_BLOCKING, Status,
    output, relaxed,
};
use crate::process;

pub const MOST_DEVICES: usize = 32;

static CONTEXTS: [Context; MOST_DEVICES] = {
    let mut contexts = [const { Context::closed() }; MOST_DEVICES];
    let mut device = 0;
    while device < MOST_DEVICES {
        contexts[device].device = device;
        device += 1;
    }
    contexts
};

/// How many contexts are alive, whether we serve them or not.
static ALIVE: AtomicUsize = AtomicUsize::new(0);
static MOST_ALIVE: AtomicUsize = AtomicUsize::new(0);

/// One device's primary context. It keeps its handle when it ends and starts again, but not its id.
pub struct Context {
    pub device: usize,
    /// Zero while it is closed.
    handle: AtomicUsize,
    id: AtomicU64,
    idle_stream: AtomicUsize,
    checkpoint: AtomicUsize,
}

/// The calling thread's context, if we are recycling in it.
///
/// A call that we answer starts here. The driver gives no context once it has shut down at exit, so
/// such a call then goes to the driver, and gets its error.
#[inline(always)]
pub fn current() -> Option<&'static Context> {
    process::is_recycling().then(current_even_if_aside)?
}

#[inline(always)]
pub fn current_even_if_aside() -> Option<&'static Context> {
    // SAFETY: the output is ours.
    with_handle(output(|handle| unsafe { driver::cuCtxGetCurrent(handle) }).ok()?)
}

#[inline(always)]
pub fn with_handle(handle: Handle) -> Option<&'static Context> {
    CONTEXTS.iter().find(|context| context.handle() == handle).filter(|_| handle != Handle::NULL)
}

pub fn all() -> impl Iterator<Item = &'static Context> {
    CONTEXTS.iter().filter(|context| context.is_open())
}

pub fn of_device(device: usize) -> &'static Context {
    &CONTEXTS[device]
}

pub fn is_only_one() -> bool {
    ALIVE.load(Relaxed) == 1
}

pub fn most_alive() -> usize {
    MOST_ALIVE.load(Relaxed)
}

pub fn count_start() {
    MOST_ALIVE.fetch_max(ALIVE.fetch_add(1, Relaxed) + 1, Relaxed);
}

pub fn count_end() {
    ALIVE.fetch_sub(1, Relaxed);
}

impl Context {
    const fn closed() -> Self {
        Self {
            device: 0,
            handle: AtomicUsize::new(0),
            id: AtomicU64::new(0),
            idle_stream: AtomicUsize::new(0),
            checkpoint: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub fn handle(&self) -> Handle {
        Handle(self.handle.load(Relaxed))
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    /// A stream of our own. It is non-blocking and never waits, so it orders nothing of the program's.
    pub fn idle_stream(&self) -> Handle {
        Handle(self.idle_stream.load(Relaxed))
    }

    /// An event of our own, for `memory::checkpoints` to record on the whole context.
    pub fn checkpoint(&self) -> Handle {
        Handle(self.checkpoint.load(Relaxed))
    }

    pub fn is_open(&self) -> bool {
        self.handle() != Handle::NULL
    }

    /// Asks the driver whether it is still the context that was opened.
    pub fn is_alive(&self) -> bool {
        // SAFETY: the output is ours, and a primary context's handle never dangles.
        self.is_open()
            && output(|id| unsafe { driver::cuCtxGetId(self.handle(), id) }) == Ok(self.id())
    }

    /// Our own objects are made now, since they are needed most when the device is full.
    ///
    /// # Safety
    /// The program has just retained `handle` as this device's primary context.
    pub unsafe fn open(&self, handle: Handle) -> Result<(), Status> {
        // SAFETY: the handle is alive, and the outputs are ours.
        let (id, stream, event) = unsafe {
            with_current(handle, || {
                Ok((
                    output(|id| driver::cuCtxGetId(handle, id))?,
                    output(|stream| driver::cuStreamCreate(stream, STREAM_NON_BLOCKING))?,
                    output(|event| driver::cuEventCreate(event, EVENT_DISABLE_TIMING))?,
                ))
            })
        }?;
        self.id.store(id, Relaxed);
        self.idle_stream.store(stream.0, Relaxed);
        self.checkpoint.store(event.0, Relaxed);
        self.handle.store(handle.0, Relaxed);
        Ok(())
    }

    pub fn close(&self) {
        self.handle.store(0, Relaxed);
    }

    /// Makes calls of our own in this context, from any thread, and beside any capture.
    pub fn enter<R>(&self, calls: impl FnOnce() -> Result<R, Status>) -> Result<R, Status> {
        self.is_alive().then_some(()).ok_or(INVALID_HANDLE)?;
        // SAFETY: it is alive.
        unsafe { with_current(self.handle(), calls) }
    }

    /// Waits for our stream, though not for long: it may share a hardware queue with one of the
    /// program's, whose kernel may be waiting for this very thread.
    ///
    /// # Safety
    /// The context is alive, and the thread's calls are relaxed.
    pub unsafe fn finish_idle_stream(&self) -> Result<(), Status> {
        const PATIENCE: Duration = Duration::from_millis(10);
        let start = Instant::now();
        // SAFETY: the stream lives as long as the context.
        unsafe {
            while driver::cuStreamQuery(self.idle_stream()) == Err(NOT_READY) {
                (start.elapsed() < PATIENCE).then(hint::spin_loop).ok_or(NOT_READY)?;
            }
        }
        Ok(())
    }
}

/// # Safety
/// `context` is alive.
unsafe fn with_current<R>(
    context: Handle,
    calls: impl FnOnce() -> Result<R, Status>,
) -> Result<R, Status> {
    // SAFETY: passed on from the caller.
    unsafe { driver::cuCtxPushCurrent_v2(context) }?;
    let result = relaxed(calls);
    // SAFETY: the output is ours, and this undoes our push.
    let _ = output(|popped| unsafe { driver::cuCtxPopCurrent_v2(popped) });
    result
}
