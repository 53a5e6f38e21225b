//! `zeMem*`. Memory of both kinds is heap memory.

use std::ffi::c_void;

use super::discovery::check_device;
use super::pointers::{descriptor, output};
use crate::abi::{
    DeviceMemoryDesc, HostMemoryDesc, INVALID_ARGUMENT, OUT_OF_DEVICE_MEMORY,
    STYPE_DEVICE_MEMORY_DESC, STYPE_HOST_MEMORY_DESC, Status,
};
use crate::calls::Function;
use crate::context::{Context, State};
use crate::error::{Error, require};
use crate::handle::Handle;

/// The bytes that each context may allocate.
const CAPACITY: usize = 1 << 30;

pub unsafe extern "C" fn allocate(
    context: Handle,
    desc: *const DeviceMemoryDesc,
    size: usize,
    alignment: usize,
    device: Handle,
    created: *mut *mut c_void,
) -> Status {
    Context::call(Function::MemAllocDevice, context, |_, mut state| {
        state.check_live_context(context)?;
        check_device(device)?;
        // SAFETY: null or a descriptor, by the API's contract.
        unsafe { descriptor(desc, STYPE_DEVICE_MEMORY_DESC) }?;
        // SAFETY: null or writable, by the API's contract.
        unsafe { output(created) }?.write(new_block(&mut state, size, alignment)?);
        Ok(())
    })
}

pub unsafe extern "C" fn allocate_host(
    context: Handle,
    desc: *const HostMemoryDesc,
    size: usize,
    alignment: usize,
    created: *mut *mut c_void,
) -> Status {
    Context::call(Function::MemAllocHost, context, |_, mut state| {
        state.check_live_context(context)?;
        // SAFETY: null or a descriptor, by the API's contract.
        unsafe { descriptor(desc, STYPE_HOST_MEMORY_DESC) }?;
        // SAFETY: null or writable, by the API's contract.
        unsafe { output(created) }?.write(new_block(&mut state, size, alignment)?);
        Ok(())
    })
}

fn new_block(state: &mut State, size: usize, alignment: usize) -> Result<*mut c_void, Error> {
    let alignment = alignment.max(1);
    require!(size > 0 && alignment.is_power_of_two(), INVALID_ARGUMENT, "a bad size or alignment");
    state.check_not_lost()?;
    if size > CAPACITY - state.memory.values().map(|(size, _)| size).sum::<usize>() {
        return Err(Error::Status(OUT_OF_DEVICE_MEMORY));
    }
    let mut bytes = Vec::<u8>::with_capacity(size + alignment);
    let block = bytes.as_mut_ptr().map_addr(|start| start.next_multiple_of(alignment));
    state.memory.insert(block.addr(), (size, bytes));
    Ok(block.cast())
}

pub extern "C" fn free(context: Handle, block: *mut c_void) -> Status {
    Context::call(Function::MemFree, context, |_, mut state| {
        state.check_live_context(context)?;
        let was_live = state.memory.remove(&block.addr()).is_some();
        require!(was_live, INVALID_ARGUMENT, "{block:?} is not a live block of memory");
        Ok(())
    })
}
