//! `zeMem*`. Memory of both kinds is heap memory.

use std::ffi::c_void;

use super::discovery::check_device;
use super::pointers::{descriptor, output};
use crate::abi::{
    DeviceMemoryDesc, HostMemoryDesc, INVALID_ARGUMENT, OUT_OF_DEVICE_MEMORY,
    STYPE_DEVICE_MEMORY_DESC, STYPE_HOST_MEMORY_DESC, Status, UNSUPPORTED_SIZE,
};
use crate::calls::Function;
use crate::context::{Context, State};
use crate::error::{Error, require};
use crate::handle::Handle;

/// What the device says that it has.
pub const DEVICE_MEMORY: u64 = 1 << 40;
/// The bytes that each context may have resident. It is as if other programs held the rest.
const CAPACITY: usize = 1 << 30;
/// Intel's driver may cut blocks up to this size from one allocation, which it evicts as a whole.
const LARGEST_SHARED_BLOCK: usize = 2 << 20;
pub const LARGEST_BLOCK: usize = 3 << 29;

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
        unsafe { output(created) }?.write(new_block(&mut state, size, alignment, 0)?);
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
        unsafe { output(created) }?.write(new_block(&mut state, size, alignment, size)?);
        Ok(())
    })
}

/// Device memory takes room only between this call and `evict`.
pub extern "C" fn make_resident(
    context: Handle,
    device: Handle,
    block: *mut c_void,
    size: usize,
) -> Status {
    set_resident(Function::ContextMakeMemoryResident, context, device, block, size)
}

pub extern "C" fn evict(context: Handle, device: Handle, block: *mut c_void, _: usize) -> Status {
    set_resident(Function::ContextEvictMemory, context, device, block, 0)
}

fn set_resident(
    function: Function,
    context: Handle,
    device: Handle,
    block: *mut c_void,
    size: usize,
) -> Status {
    Context::call(function, context, |_, mut state| {
        state.check_live_context(context)?;
        check_device(device)?;
        let is_live = state.memory.contains_key(&block.addr());
        require!(is_live, INVALID_ARGUMENT, "{block:?} is not a live block of memory");
        let is_shared = (1..=LARGEST_SHARED_BLOCK).contains(&size);
        require!(!is_shared, INVALID_ARGUMENT, "evicting {block:?} would evict its neighbours too");
        check_room(&state, size.saturating_sub(state.memory[&block.addr()].0))?;
        state.memory.entry(block.addr()).and_modify(|(resident, _)| *resident = size);
        Ok(())
    })
}

fn check_room(state: &State, size: usize) -> Result<(), Error> {
    let resident: usize = state.memory.values().map(|(resident, _)| resident).sum();
    if size > CAPACITY - resident { Err(Error::Status(OUT_OF_DEVICE_MEMORY)) } else { Ok(()) }
}

fn new_block(
    state: &mut State,
    size: usize,
    alignment: usize,
    resident: usize,
) -> Result<*mut c_void, Error> {
    let alignment = alignment.max(1);
    require!(size > 0 && alignment.is_power_of_two(), INVALID_ARGUMENT, "a bad size or alignment");
    state.check_not_lost()?;
    if size > LARGEST_BLOCK {
        return Err(Error::Status(UNSUPPORTED_SIZE));
    }
    check_room(state, resident)?;
    let mut bytes = Vec::<u8>::with_capacity(size + alignment);
    let block = bytes.as_mut_ptr().map_addr(|start| start.next_multiple_of(alignment));
    state.memory.insert(block.addr(), (resident, bytes));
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
