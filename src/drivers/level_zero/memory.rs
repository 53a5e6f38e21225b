//! Device memory and pinned host memory.
//!
//! `zeMemAllocDevice` checks only that one block is no larger than the device, so a full device would
//! show at some later launch. We make two checks in its place. A count of what the process holds keeps
//! our own blocks within the device, and making each new block resident shows whether other programs
//! have left room for it.
//!
//! An extension lifts the limit on a block's size, but we do not use it. The pool cuts its allocations
//! into smaller blocks, and Intel's driver gives an ordinary kernel only 32 bits of a block's offset in
//! its allocation. A block above 4 GiB would then name the wrong bytes.

use std::collections::HashMap;
use std::ptr;

use super::abi::*;
use super::device::Device;
use super::loader::{Handle, create, loader};
use crate::Error;
use crate::backend::MEMORY_ALIGNMENT;
use crate::sync::{Mutex, PerProcess, lock};

/// Intel's driver may cut blocks of up to 2 MiB from one allocation, and evicting one then unmaps all of that,
/// under whatever kernels use it. So a larger *trial* block is made resident in their place.
const LARGEST_SHARED_BLOCK: usize = 2 << 20;
const TRIAL_BYTES: usize = LARGEST_SHARED_BLOCK + (256 << 10);

/// The bytes that we hold on each device. All contexts and pools of the process share its memory.
static HELD: PerProcess<Mutex<HashMap<Handle, u64>>> = PerProcess::new();

/// The trial block stays until the last small one has gone, because its free may wait for the device. A
/// successful allocation must not do that.
#[derive(Default)]
pub(super) struct Trial {
    block: Option<Handle>,
    small_blocks: usize,
}

/// Gives `None` if the device has no room.
pub(super) fn allocate(device: &Device, bytes: usize) -> Result<Option<u64>, Error> {
    let Some(claim) = Claim::new(device, bytes)? else { return Ok(None) };
    check_size(device, bytes)?;
    let block = if bytes > LARGEST_SHARED_BLOCK {
        create_where_resident(device, bytes)
    } else {
        create_small(device, bytes)
    };
    Ok(address_of(block)?.inspect(|_| std::mem::forget(claim)))
}

fn create_block(device: &Device, bytes: usize) -> Result<Handle, Error> {
    let description = ze_device_mem_alloc_desc_t {
        stype: ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
        ..Default::default()
    };
    let (context, handle) = (device.context, device.handle);
    // SAFETY: the handles and the description are valid.
    create(|out| unsafe {
        loader().zeMemAllocDevice(context, &description, bytes, MEMORY_ALIGNMENT, handle, out)
    })
}

fn create_where_resident(device: &Device, bytes: usize) -> Result<Handle, Error> {
    debug_assert!(bytes > LARGEST_SHARED_BLOCK);
    let block = create_block(device, bytes)?;
    // SAFETY: the block is new, has that size, and is too large to share its allocation.
    unsafe { try_room(device, block, bytes).inspect_err(|_| free_unused(device, block)) }?;
    Ok(block)
}

fn create_small(device: &Device, bytes: usize) -> Result<Handle, Error> {
    let mut trial = lock(&device.trial);
    match trial.block {
        // SAFETY: it has that size, and the lock keeps it alive and to ourselves.
        Some(block) => unsafe { try_room(device, block, TRIAL_BYTES) }?,
        None => trial.block = Some(create_where_resident(device, TRIAL_BYTES)?),
    }
    trial.small_blocks += 1;
    drop(trial);
    create_block(device, bytes).inspect_err(|_| count_out_small(device))
}

fn count_out_small(device: &Device) {
    let mut trial = lock(&device.trial);
    trial.small_blocks -= 1;
    let is_last = trial.small_blocks == 0;
    if let Some(block) = trial.block.take_if(|_| is_last) {
        drop(trial);
        // SAFETY: no work ever uses it, and we have taken it.
        unsafe { free_unused(device, block) };
    }
}

/// Fails unless the block can be made resident. It does not stay so: on i915 the driver would name it in
/// every submission, and its free would then wait for the work of every stream.
///
/// # Safety
/// The block has this size, is of this device and shares no allocation, and nothing else is using it.
unsafe fn try_room(device: &Device, block: Handle, bytes: usize) -> Result<(), Error> {
    let (context, handle) = (device.context, device.handle);
    // SAFETY: passed on from the caller.
    unsafe {
        loader().zeContextMakeMemoryResident(context, handle, block.0, bytes)?;
        loader().zeContextEvictMemory(context, handle, block.0, bytes)
    }
}

/// # Safety
/// The block is of this device, and is not used again.
unsafe fn free_unused(device: &Device, block: Handle) {
    // SAFETY: passed on from the caller.
    if unsafe { loader().zeMemFree(device.context, block.0) }.is_err() {
        device.leak(block);
    }
}

/// # Safety
/// The block came from `allocate` on this device with this size, and nothing uses it any more.
pub(super) unsafe fn free(device: &Device, address: u64, bytes: usize) -> Result<(), Error> {
    // SAFETY: passed on from the caller.
    unsafe { free_block(device, address) }?;
    drop(Claim { device: device.handle, bytes: bytes as u64 });
    if bytes <= LARGEST_SHARED_BLOCK {
        count_out_small(device);
    }
    Ok(())
}

/// Gives `None` if the host has no room.
pub(super) fn allocate_pinned(device: &Device, bytes: usize) -> Result<Option<u64>, Error> {
    check_size(device, bytes)?;
    let description = ze_host_mem_alloc_desc_t {
        stype: ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
        ..Default::default()
    };
    // SAFETY: the context and the description are valid.
    address_of(create(|out| unsafe {
        loader().zeMemAllocHost(device.context, &description, bytes, MEMORY_ALIGNMENT, out)
    }))
}

/// Frees a block of either kind, and counts nothing.
///
/// # Safety
/// The block was allocated in this device's context, and nothing uses it any more.
pub(super) unsafe fn free_block(device: &Device, address: u64) -> Result<(), Error> {
    // SAFETY: passed on from the caller.
    unsafe {
        loader().zeMemFree(device.context, ptr::with_exposed_provenance_mut(address as usize))
    }
}

/// The device's memory less what we hold. Other programs may be using some of that.
pub(super) fn available(device: &Device) -> Result<u64, Error> {
    let capacity = device.memory_size()?;
    Ok(capacity - lock(HELD.get()).get(&device.handle).unwrap_or(&0))
}

/// Counts bytes in `HELD` until it is dropped.
struct Claim {
    device: Handle,
    bytes: u64,
}

impl Claim {
    /// Gives `None` if the device cannot hold that much more.
    fn new(device: &Device, bytes: usize) -> Result<Option<Self>, Error> {
        let (capacity, bytes) = (device.memory_size()?, bytes as u64);
        let mut all = lock(HELD.get());
        let held = all.entry(device.handle).or_default();
        if bytes > capacity - *held {
            return Ok(None);
        }
        *held += bytes;
        Ok(Some(Self { device: device.handle, bytes }))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(HELD.get()).entry(self.device).and_modify(|held| *held -= self.bytes);
    }
}

/// The driver applies the device's limit to pinned memory too.
fn check_size(device: &Device, bytes: usize) -> Result<(), Error> {
    let limit = device.largest_allocation;
    if bytes as u64 <= limit {
        return Ok(());
    }
    Err(Error::unsupported(format!(
        "in whole pages this needs one allocation of {bytes} bytes, and the device's maxMemAllocSize is \
         {limit}; use several smaller blocks"
    )))
}

fn address_of(outcome: Result<Handle, Error>) -> Result<Option<u64>, Error> {
    const NO_ROOM: [u32; 2] =
        [ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY];
    match outcome {
        Err(Error::Driver { code, .. }) if NO_ROOM.map(i64::from).contains(&code) => Ok(None),
        outcome => outcome.map(|block| Some(block.0.expose_provenance() as u64)),
    }
}
