//! Device memory and pinned host memory.

use std::ptr;

use super::abi::*;
use super::device::Device;
use super::loader::{Handle, LOADER, create};
use crate::Error;
use crate::backend::MEMORY_ALIGNMENT;

/// `None` if the device has no room, or allows no block this large.
pub(super) fn allocate(device: &Device, bytes: usize) -> Result<Option<u64>, Error> {
    let description = ze_device_mem_alloc_desc_t {
        stype: ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
        ..Default::default()
    };
    let (context, handle) = (device.context, device.handle);
    // SAFETY: the handles and the description are valid.
    address_of(create(|out| unsafe {
        LOADER.zeMemAllocDevice(context, &description, bytes, MEMORY_ALIGNMENT, handle, out)
    }))
}

/// Like `allocate`, for pinned memory.
pub(super) fn allocate_pinned(device: &Device, bytes: usize) -> Result<Option<u64>, Error> {
    let description = ze_host_mem_alloc_desc_t {
        stype: ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
        ..Default::default()
    };
    // SAFETY: the context and the description are valid.
    address_of(create(|out| unsafe {
        LOADER.zeMemAllocHost(device.context, &description, bytes, MEMORY_ALIGNMENT, out)
    }))
}

fn address_of(outcome: Result<Handle, Error>) -> Result<Option<u64>, Error> {
    const NO_ROOM: [u32; 3] = [
        ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
        ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY,
        ZE_RESULT_ERROR_UNSUPPORTED_SIZE,
    ];
    match outcome {
        Err(Error::Driver { code, .. }) if NO_ROOM.map(i64::from).contains(&code) => Ok(None),
        outcome => outcome.map(|block| Some(block.0.expose_provenance() as u64)),
    }
}

/// # Safety
/// The block came from `allocate` or `allocate_pinned` on this device, and nothing uses it any more.
pub(super) unsafe fn free(device: &Device, address: u64) -> Result<(), Error> {
    // SAFETY: passed on from the caller.
    unsafe { LOADER.zeMemFree(device.context, ptr::with_exposed_provenance_mut(address as usize)) }
}
