//! Device memory: `hipMalloc` and `hipFree` in effect, without `hipFree`'s wait for every stream.
//!
//! HIP's stream-ordered allocator cannot be given a block that is still in use. `hipFreeAsync` waits
//! if the block's previous free is pending, and once a stream has waited on any event of the freeing
//! stream, however old, it may have the block at once. So `MemoryPool` holds each free back until the
//! work is done, and we make both calls on a stream of our own, which has no other work.
//!
//! HIP 7 makes no pool while any stream is capturing. A block that would need one then is a plain
//! `hipMalloc`, and its free does wait.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, Mutex, Weak};

use super::abi::{self, hipMemLocation, hipMemPool_t, hipMemPoolProps};
use super::runtime::{has_code, hip};
use super::stream::Stream;
use crate::backend::WaitSpec;
use crate::error::Error;
use crate::sync::{lock, try_lock};

/// Streams share hardware queues only with others of their priority, and few use this one.
const LOW_PRIORITY: c_int = 1;

/// A pool of the driver's, and our stream. They last only while a block does, because
/// `hipDeviceReset` would destroy them without telling us.
///
/// One call uses it at a time, so that none finds a block that another has freed and not yet trimmed.
/// That trim can wait for the whole device, so an allocation that finds every heap busy makes another.
struct Heap {
    pool: hipMemPool_t,
    stream: Stream,
}

// SAFETY: only the runtime looks behind the handle, and it takes it from any thread.
unsafe impl Send for Heap {}

type SharedHeap = Arc<Mutex<Heap>>;

/// Each heap with its device, and the heap of each block that has one. Neither lock is held across a call
/// of HIP's.
static HEAPS: Mutex<Vec<(c_int, Weak<Mutex<Heap>>)>> = Mutex::new(Vec::new());
static HOMES: Mutex<BTreeMap<u64, SharedHeap>> = Mutex::new(BTreeMap::new());

fn on_device<R>(device: c_int, call: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
    hip().on_device(device, || hip().relaxed(call))
}

/// `None` if there was no room. HIP 6.0 and 6.1 can say that with success and a null pointer.
fn address_of(outcome: Result<*mut c_void, Error>) -> Result<Option<u64>, Error> {
    match outcome {
        Err(error) if has_code(&error, abi::hipErrorOutOfMemory) => Ok(None),
        outcome => {
            outcome.map(|block| (!block.is_null()).then(|| block.expose_provenance() as u64))
        }
    }
}

/// Gives `None` if the device has no room.
pub(super) fn allocate(device: c_int, bytes: usize) -> Result<Option<u64>, Error> {
    let allocate_from = |shared: &SharedHeap, heap: &Heap| {
        let mut block = ptr::null_mut();
        // SAFETY: the pool and the stream are alive, and `block` is ours.
        let outcome = unsafe {
            hip().hipMallocFromPoolAsync(&mut block, bytes, heap.pool, heap.stream.handle)
        };
        let address = address_of(outcome.and_then(|()| heap.wait()).map(|()| block))?;
        lock(&HOMES).extend(address.map(|address| (address, Arc::clone(shared))));
        Ok(address)
    };
    on_device(device, || {
        let heaps = lock(&HEAPS).clone();
        let heaps = heaps.iter().filter(|(other, _)| *other == device);
        for shared in heaps.filter_map(|(_, heap)| heap.upgrade()) {
            if let Some(heap) = try_lock(&shared) {
                return allocate_from(&shared, &heap);
            }
        }
        let shared = match Heap::create(device) {
            Err(Error::Captured) => return allocate_plain(bytes),
            heap => Arc::new(Mutex::new(heap?)),
        };
        let heap = lock(&shared);
        lock(&HEAPS).retain(|(_, heap)| heap.strong_count() > 0);
        lock(&HEAPS).push((device, Arc::downgrade(&shared)));
        allocate_from(&shared, &heap)
    })
}

/// Allocates on the current device.
fn allocate_plain(bytes: usize) -> Result<Option<u64>, Error> {
    let mut block = ptr::null_mut();
    // SAFETY: `block` is ours.
    address_of(unsafe { hip().hipMalloc(&mut block, bytes) }.map(|()| block))
}

/// # Safety
/// The block came from `allocate` for this device, and all work that used it has finished.
pub(super) unsafe fn free(device: c_int, address: u64) -> Result<(), Error> {
    let block = ptr::with_exposed_provenance_mut(address as usize);
    // It is taken out first, since another heap may have the address as soon as it is free.
    let Some(shared) = lock(&HOMES).remove(&address) else {
        // SAFETY: passed on from the caller. A block with no heap is a plain one.
        return on_device(device, || unsafe { hip().hipFree(block) });
    };
    let outcome = on_device(device, || {
        let heap = lock(&shared);
        // SAFETY: passed on from the caller.
        unsafe { hip().hipFreeAsync(block, heap.stream.handle) }?;
        // HIP would give a block that stayed in its pool to a request of any smaller size. An error
        // here must not have the block freed again.
        // SAFETY: the pool is alive.
        let _ = heap.wait().and_then(|()| unsafe { hip().hipMemPoolTrimTo(heap.pool, 0) });
        Ok(())
    });
    outcome.inspect_err(|_| _ = lock(&HOMES).insert(address, shared))
}

pub(super) fn allocate_pinned(device: c_int, bytes: usize) -> Result<Option<u64>, Error> {
    let mut block = ptr::null_mut();
    // SAFETY: `block` is ours.
    let call = || unsafe { hip().hipHostMalloc(&mut block, bytes, abi::hipHostMallocDefault) };
    address_of(on_device(device, call).map(|()| block))
}

/// It waits for every stream of the device.
///
/// # Safety
/// The block came from `allocate_pinned`, and all work that used it has finished.
pub(super) unsafe fn free_pinned(device: c_int, address: u64) -> Result<(), Error> {
    // SAFETY: passed on from the caller.
    on_device(device, || unsafe {
        hip().hipHostFree(ptr::with_exposed_provenance_mut(address as usize))
    })
}

pub(super) fn available(device: c_int) -> Result<usize, Error> {
    let (mut free, mut total) = (0, 0);
    // SAFETY: the outputs are ours.
    on_device(device, || unsafe { hip().hipMemGetInfo(&mut free, &mut total) }).map(|()| free)
}

impl Heap {
    /// `device` is current.
    fn create(device: c_int) -> Result<Self, Error> {
        let properties = hipMemPoolProps {
            allocType: abi::hipMemAllocationTypePinned,
            // We export nothing. But on HIP 7.2 any other pool waits for the default stream when it
            // grows, and after a refusal keeps all the memory that the device had left.
            handleTypes: if cfg!(windows) {
                abi::hipMemHandleTypeWin32
            } else {
                abi::hipMemHandleTypePosixFileDescriptor
            },
            location: hipMemLocation { r#type: abi::hipMemLocationTypeDevice, id: device },
            win32SecurityAttributes: ptr::null_mut(),
            maxSize: 0,
            reserved: [0; 56],
        };
        let (mut pool, mut handle) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the outputs are ours, and nobody else has seen the pool that a failure destroys.
        unsafe {
            hip().hipMemPoolCreate(&mut pool, &properties)?;
            hip()
                .hipStreamCreateWithPriority(&mut handle, abi::hipStreamNonBlocking, LOW_PRIORITY)
                .inspect_err(|_| _ = hip().hipMemPoolDestroy(pool))?;
        }
        Ok(Self { pool, stream: Stream { handle, device } })
    }

    /// `hipStreamSynchronize` would also trim the application's pools, which can wait for its work.
    fn wait(&self) -> Result<(), Error> {
        WaitSpec { timeout: None, blocking_sync: false }.poll(|| self.stream.is_idle()).map(drop)
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // During a capture HIP 7 refuses to destroy the pool, which by now holds no memory.
        // SAFETY: both are ours. Every block has been freed, and the stream has no other work.
        let _ = on_device(self.stream.device, || unsafe {
            hip().hipStreamDestroy(self.stream.handle).and(hip().hipMemPoolDestroy(self.pool))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs HIP and an AMD GPU; or run .ci/amd-driver"]
    fn memory_comes_and_goes_while_a_trim_holds_another_heap() {
        let first = allocate(0, 1 << 20).unwrap().unwrap();
        let heap = Arc::clone(&lock(&HOMES)[&first]);
        let trimming = lock(&heap);
        // SAFETY: nothing has used either block.
        unsafe {
            free(0, allocate(0, 1 << 20).unwrap().unwrap()).unwrap();
            drop(trimming);
            free(0, first).unwrap();
        }
    }

    #[test]
    fn success_with_a_null_pointer_means_no_room() {
        assert_eq!(address_of(Ok(ptr::null_mut())).unwrap(), None);
        assert_eq!(address_of(Ok(ptr::without_provenance_mut(4096))).unwrap(), Some(4096));
    }
}
