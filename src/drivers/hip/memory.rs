//! Device memory: `hipMalloc` and `hipFree` in effect, without `hipFree`'s wait for every stream.
//!
//! HIP's stream-ordered allocator cannot be given a block that is still in use. `hipFreeAsync` waits
//! if the block's previous free is pending, and once a stream has waited on any event of the freeing
//! stream, however old, it may have the block at once. So `MemoryPool` holds each free back until the
//! work is done, and we make both calls on a stream of our own, which has no other work.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::c_int;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use super::abi::{self, hipMemLocation, hipMemPool_t, hipMemPoolProps};
use super::runtime::{has_code, hip};
use super::stream::Stream;
use crate::backend::WaitSpec;
use crate::error::Error;

/// Streams share hardware queues only with others of their priority, and few use this one.
const LOW_PRIORITY: c_int = 1;

/// A device's pool of the driver's, and our stream. Neither is ever destroyed.
struct Heap {
    pool: hipMemPool_t,
    stream: Stream,
}

// SAFETY: only the runtime looks behind the handle, and it takes it from any thread.
unsafe impl Send for Heap {}

/// Gives `None` if the device has no room.
pub(super) fn allocate(device: c_int, bytes: usize) -> Result<Option<u64>, Error> {
    let outcome = with_heap(device, |heap| {
        let mut block = ptr::null_mut();
        // SAFETY: the pool and the stream are alive, and `block` is ours.
        unsafe { hip().hipMallocFromPoolAsync(&mut block, bytes, heap.pool, heap.stream.handle) }?;
        heap.wait().map(|()| block.expose_provenance() as u64)
    });
    match outcome {
        Err(error) if has_code(&error, abi::hipErrorOutOfMemory) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// # Safety
/// The block came from `allocate` for this device, and all work that used it has finished.
pub(super) unsafe fn free(device: c_int, address: u64) -> Result<(), Error> {
    with_heap(device, |heap| {
        let block = ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: passed on from the caller.
        unsafe { hip().hipFreeAsync(block, heap.stream.handle) }?;
        // HIP would give a block that stayed in its pool to a request of any smaller size. An error
        // here must not have the block freed again.
        // SAFETY: the pool is alive.
        let _ = heap.wait().and_then(|()| unsafe { hip().hipMemPoolTrimTo(heap.pool, 0) });
        Ok(())
    })
}

/// One call runs at a time, so that none finds a block that another has freed and not yet trimmed.
fn with_heap<R>(device: c_int, call: impl FnOnce(&Heap) -> Result<R, Error>) -> Result<R, Error> {
    static HEAPS: Mutex<BTreeMap<c_int, Heap>> = Mutex::new(BTreeMap::new());
    let mut heaps = HEAPS.lock().unwrap_or_else(PoisonError::into_inner);
    let call_on_heap = || match heaps.entry(device) {
        Entry::Occupied(heap) => call(heap.get()),
        Entry::Vacant(place) => call(place.insert(Heap::create(device)?)),
    };
    hip().on_device(device, || hip().relaxed(call_on_heap))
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
