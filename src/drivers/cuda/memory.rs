//! The driver's stream-ordered allocator. Blocks come from the device's current memory pool.

use std::ffi::c_int;
use std::sync::LazyLock;
use std::time::Duration;

use super::context::Context;
use super::driver::{DRIVER, Handle, LIBRARY, has_code};
use super::event::Event;
use super::stream::Stream;
use crate::backend::{BlockSpec, WaitSpec};
use crate::drivers::symbols::driver_functions;
use crate::error::Error;

const OUT_OF_MEMORY: u32 = 2;
const TIME_FOR_FREES: Duration = Duration::from_millis(1);

driver_functions!(MemoryDriver {
    fn cuMemAllocAsync(address: *mut u64, bytes: usize, stream: Handle);
    fn cuMemFreeAsync(address: u64, stream: Handle);
    fn cuCtxGetDevice(device: *mut c_int);
    fn cuDeviceGetMemPool(pool: *mut Handle, device: c_int);
    fn cuMemPoolTrimTo(pool: Handle, bytes_to_keep: usize);
});

// SAFETY: the declarations follow `cuda.h`.
static MEMORY: LazyLock<MemoryDriver> = LazyLock::new(|| unsafe { MemoryDriver::bind(*LIBRARY) });

impl MemoryDriver {
    fn error(&self, call: &'static str, code: u32) -> Error {
        DRIVER.error(call, code)
    }
}

/// Our error for a result code that cudarc has met.
#[cfg(feature = "cuda")]
pub(crate) fn error(call: &'static str, code: u32) -> Error {
    DRIVER.error(call, code)
}

/// Runs `call` with the context current. Outside relaxed mode, any of these calls would invalidate
/// another thread's capture.
fn in_context<R>(context: &Context, call: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
    context.check_alive()?;
    // SAFETY: the context is alive.
    unsafe { DRIVER.in_context(context.handle, || DRIVER.relaxed(call)) }
}

pub(crate) fn allocate(
    context: &Context,
    bytes: usize,
    stream: Stream<'_>,
) -> Result<Option<u64>, Error> {
    let ask = || {
        let mut address = 0;
        // SAFETY: the stream is valid, and `address` is ours.
        let call = |stream| unsafe { MEMORY.cuMemAllocAsync(&mut address, bytes, stream) };
        match stream.with_handle(call) {
            Err(error) if has_code(&error, OUT_OF_MEMORY) => Ok(None),
            outcome => outcome.map(|()| Some(address)),
        }
    };
    in_context(context, || match ask()? {
        // The driver's pool may have enough memory in pieces. It can join them only after a trim,
        // and trims only those whose frees the host has seen finish.
        None if stream.capture_id()?.is_none() => {
            let_frees_finish(context, stream)?;
            trim_current_pool().and_then(|()| ask())
        }
        address => Ok(address),
    })
}

/// Gives the stream a moment, which is enough for its frees unless it has other work.
fn let_frees_finish(context: &Context, stream: Stream<'_>) -> Result<(), Error> {
    let event = Event::create(context, &BlockSpec { len: 1, timing: false, blocking_sync: false })?;
    // SAFETY: the event is from this context, and is destroyed last.
    let wait =
        |timeout| unsafe { event.wait(context, &WaitSpec { timeout, blocking_sync: false }) };
    // SAFETY: as above.
    let outcome = unsafe { event.record(context, stream) }.and_then(|()| {
        // A timed wait only queries. The second is a synchronization, which then returns at once.
        Ok(wait(Some(TIME_FOR_FREES))? && wait(None)?)
    });
    // SAFETY: as above.
    outcome.and(unsafe { event.destroy(context) })
}

fn trim_current_pool() -> Result<(), Error> {
    let (mut device, mut pool) = (0, Handle::NULL);
    // SAFETY: the outputs are ours, and each is set before it is used.
    unsafe {
        MEMORY.cuCtxGetDevice(&mut device)?;
        MEMORY.cuDeviceGetMemPool(&mut pool, device)?;
        MEMORY.cuMemPoolTrimTo(pool, 0)
    }
}

/// # Safety
/// The block came from `allocate`, and nothing uses it after the stream's work so far.
pub(crate) unsafe fn free(
    context: &Context,
    address: u64,
    stream: Stream<'_>,
) -> Result<(), Error> {
    // SAFETY: passed on from the caller.
    let call = |stream| unsafe { MEMORY.cuMemFreeAsync(address, stream) };
    in_context(context, || stream.with_handle(call))
}

/// The memory methods of `Backend`, for a `CudaBackend` that has a `legacy_stream` function.
macro_rules! memory_methods {
    () => {
        fn frees_in_stream_order(&self) -> bool {
            true
        }

        unsafe fn allocate_memory(
            &self,
            bytes: usize,
            stream: &Self::Stream,
        ) -> Result<Option<u64>, Error> {
            use $crate::drivers::cuda::memory::allocate;
            allocate(self.core_context(), bytes, Self::core_stream(stream))
        }

        unsafe fn free_memory(
            &self,
            address: u64,
            _: usize,
            stream: &Self::Stream,
        ) -> Result<(), Error> {
            use $crate::drivers::cuda::memory::free;
            // SAFETY: passed on from the caller.
            unsafe { free(self.core_context(), address, Self::core_stream(stream)) }
        }

        // Work on the legacy stream waits for every per-thread stream, even one whose thread has ended.
        fn stream_after_all_threads(
            &self,
            stream: &Self::Stream,
        ) -> Result<std::sync::Arc<Self::Stream>, Error> {
            Self::legacy_stream(stream)
        }
    };
}
pub(crate) use memory_methods;
