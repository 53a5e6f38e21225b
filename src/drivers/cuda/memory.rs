//! The driver's plain allocations, for a device with no virtual memory, and how much room is left.
//!
//! The stream-ordered allocator would spare their frees a stall, but the devices that lack virtual
//! memory mostly lack that too.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::LazyLock;

use super::context::Context;
use super::driver::{DRIVER, LIBRARY, has_code};
use crate::backend::MemoryKind;
use crate::drivers::symbols::driver_functions;
use crate::error::Error;

const OUT_OF_MEMORY: u32 = 2;
const HOST_ALLOC_PORTABLE_AND_MAPPED: c_uint = 1 | 2;

driver_functions!(MemoryDriver {
    fn cuCtxGetDevice(device: *mut c_int);
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemFreeHost(address: *mut c_void);
});

// SAFETY: the declarations follow `cuda.h`.
static MEMORY: LazyLock<MemoryDriver> = LazyLock::new(|| unsafe { MemoryDriver::bind(*LIBRARY) });

impl MemoryDriver {
    fn error(&self, call: &'static str, code: u32) -> Error {
        DRIVER.error(call, code)
    }
}

/// Runs `call` with the context current. Outside relaxed mode, most of these calls would invalidate
/// another thread's capture.
fn in_context<R>(context: &Context, call: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
    context.check_alive()?;
    // SAFETY: the context is alive.
    unsafe { DRIVER.in_context(context.handle, || DRIVER.relaxed(call)) }
}

pub(super) fn unless_full<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if has_code(&error, OUT_OF_MEMORY) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(super) fn device_of(context: &Context) -> Result<c_int, Error> {
    let mut device = 0;
    // SAFETY: `device` is ours.
    in_context(context, || unsafe { MEMORY.cuCtxGetDevice(&mut device) }).map(|()| device)
}

/// The most that could be allocated now.
pub(crate) fn available(context: &Context, kind: MemoryKind) -> Option<usize> {
    if kind == MemoryKind::Pinned {
        return host_memory();
    }
    let (mut free, mut total) = (0, 0);
    // SAFETY: the outputs are ours.
    in_context(context, || unsafe { MEMORY.cuMemGetInfo_v2(&mut free, &mut total) }).ok()?;
    Some(free)
}

/// All that the machine has, since the system can empty its caches for us.
fn host_memory() -> Option<usize> {
    #[cfg(unix)]
    {
        // SAFETY: it takes any name.
        let ask = |name| usize::try_from(unsafe { libc::sysconf(name) }).ok();
        ask(libc::_SC_PHYS_PAGES)?.checked_mul(ask(libc::_SC_PAGESIZE)?)
    }
    #[cfg(not(unix))]
    None
}

pub(crate) fn allocate(
    context: &Context,
    kind: MemoryKind,
    bytes: usize,
) -> Result<Option<u64>, Error> {
    let (mut address, mut pointer) = (0, ptr::null_mut());
    // SAFETY: the outputs are ours.
    unless_full(in_context(context, || unsafe {
        match kind {
            MemoryKind::Device => MEMORY.cuMemAlloc_v2(&mut address, bytes).map(|()| address),
            MemoryKind::Pinned => MEMORY
                .cuMemHostAlloc(&mut pointer, bytes, HOST_ALLOC_PORTABLE_AND_MAPPED)
                .map(|()| pointer.expose_provenance() as u64),
        }
    }))
}

/// # Safety
/// The block came from `allocate`, and all work that used it has finished.
pub(crate) unsafe fn free(context: &Context, kind: MemoryKind, address: u64) -> Result<(), Error> {
    // A reset has freed it for us.
    if context.check_alive().is_err() {
        return Ok(());
    }
    // SAFETY: passed on from the caller.
    in_context(context, || unsafe {
        match kind {
            MemoryKind::Device => MEMORY.cuMemFree_v2(address),
            MemoryKind::Pinned => {
                MEMORY.cuMemFreeHost(ptr::with_exposed_provenance_mut(address as usize))
            }
        }
    })
}

/// The memory methods of `Backend`, for a `CudaBackend` that has a `legacy_stream` function.
macro_rules! memory_methods {
    () => {
        unsafe fn allocate_memory(
            &self,
            bytes: usize,
            _: &Self::Stream,
        ) -> Result<Option<u64>, Error> {
            memory::allocate(self.core_context(), MemoryKind::Device, bytes)
        }

        unsafe fn free_memory(
            &self,
            address: u64,
            _: usize,
            _: &Self::Stream,
        ) -> Result<(), Error> {
            // SAFETY: passed on from the caller.
            unsafe { memory::free(self.core_context(), MemoryKind::Device, address) }
        }

        unsafe fn allocate_pinned(&self, bytes: usize) -> Result<Option<u64>, Error> {
            memory::allocate(self.core_context(), MemoryKind::Pinned, bytes)
        }

        unsafe fn free_pinned(&self, address: u64, _: usize) -> Result<(), Error> {
            // SAFETY: passed on from the caller.
            unsafe { memory::free(self.core_context(), MemoryKind::Pinned, address) }
        }

        fn available_memory(&self, kind: MemoryKind) -> Option<usize> {
            memory::available(self.core_context(), kind)
        }

        fn virtual_memory(&self, kind: MemoryKind) -> Option<Box<dyn VirtualMemory>> {
            Some(Box::new($crate::drivers::cuda::virtual_memory::Pages::open(self, kind)?))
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
