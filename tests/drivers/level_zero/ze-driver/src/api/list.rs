//! `zeCommandList*`.

use super::discovery::check_device;
use super::pointers::{array, descriptor, input, output};
use crate::abi::{Kernel, QueueDesc, STYPE_QUEUE_DESC, Status};
use crate::calls::Function;
use crate::context::Context;
use crate::error::Outcome;
use crate::handle::Handle;
use crate::list::Request;

pub unsafe extern "C" fn create_immediate(
    handle: Handle,
    device: Handle,
    desc: *const QueueDesc,
    created: *mut Handle,
) -> Status {
    Context::call(Function::CommandListCreateImmediate, handle, |context, mut state| {
        state.check_live_context(handle)?;
        check_device(device)?;
        // SAFETY: each is null or valid for its use, by the API's contract.
        let (desc, created) = unsafe { (descriptor(desc, STYPE_QUEUE_DESC)?, output(created)?) };
        created.write(context.create_list(&mut state, desc)?);
        Ok(())
    })
}

pub extern "C" fn destroy(list: Handle) -> Status {
    Context::call(Function::CommandListDestroy, list, |context, state| {
        context.destroy_list(state, list)
    })
}

pub extern "C" fn host_synchronize(list: Handle, timeout_ns: u64) -> Status {
    Context::call(Function::CommandListHostSynchronize, list, |context, state| {
        context.synchronize_list(state, list, timeout_ns)
    })
}

fn append<'a>(
    function: Function,
    list: Handle,
    request: impl FnOnce() -> Outcome<Request<'a>>,
) -> Status {
    Context::call(function, list, |context, state| {
        context.append(state, function, list, request()?)
    })
}

pub extern "C" fn append_signal(list: Handle, event: Handle) -> Status {
    append(Function::CommandListAppendSignalEvent, list, || {
        Ok(Request { signal: Some(event), ..Request::default() })
    })
}

pub unsafe extern "C" fn append_waits(
    list: Handle,
    wait_count: u32,
    waits: *const Handle,
) -> Status {
    append(Function::CommandListAppendWaitOnEvents, list, || {
        // SAFETY: null or `wait_count` handles, by the API's contract.
        let waits = unsafe { array(waits, wait_count) }?;
        Ok(Request { waits, ..Request::default() })
    })
}

pub unsafe extern "C" fn append_barrier(
    list: Handle,
    signal: Handle,
    wait_count: u32,
    waits: *const Handle,
) -> Status {
    append(Function::CommandListAppendBarrier, list, || {
        // SAFETY: null or `wait_count` handles, by the API's contract.
        let waits = unsafe { array(waits, wait_count) }?;
        Ok(Request { waits, kernel: None, signal: signal.non_null() })
    })
}

pub unsafe extern "C" fn append_launch(
    list: Handle,
    kernel: *const Kernel,
    group_counts: *const [u32; 3],
    signal: Handle,
    wait_count: u32,
    waits: *const Handle,
) -> Status {
    append(Function::CommandListAppendLaunchKernel, list, || {
        // SAFETY: each is null or valid for its use, by the API's contract.
        let (kernel, _, waits) =
            unsafe { (input(kernel)?, input(group_counts)?, array(waits, wait_count)?) };
        Ok(Request { waits, kernel: Some(kernel), signal: signal.non_null() })
    })
}
