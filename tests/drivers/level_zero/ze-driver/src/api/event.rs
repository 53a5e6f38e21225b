//! `zeEventPool*` and `zeEvent*`.

use super::discovery::check_device;
use super::pointers::{array, descriptor, output};
use crate::abi::{
    CounterBasedDesc, EventDesc, KernelTimestamps, PoolDesc, STYPE_COUNTER_BASED_DESC,
    STYPE_EVENT_DESC, STYPE_POOL_DESC, Status,
};
use crate::calls::Function;
use crate::context::Context;
use crate::handle::Handle;

pub unsafe extern "C" fn create_pool(
    context: Handle,
    desc: *const PoolDesc,
    device_count: u32,
    devices: *const Handle,
    created: *mut Handle,
) -> Status {
    Context::call(Function::EventPoolCreate, context, |_, mut state| {
        state.check_live_context(context)?;
        // SAFETY: each is null or valid for its use, by the API's contract.
        let (desc, devices, created) = unsafe {
            (descriptor(desc, STYPE_POOL_DESC)?, array(devices, device_count)?, output(created)?)
        };
        devices.iter().copied().try_for_each(check_device)?;
        let extension = desc.header.next.cast::<CounterBasedDesc>();
        let counter_flags = if extension.is_null() {
            None
        } else {
            // SAFETY: `pNext` points to a structure with a header, by the API's contract.
            Some(unsafe { descriptor(extension, STYPE_COUNTER_BASED_DESC) }?.flags)
        };
        created.write(state.create_pool(desc, counter_flags)?);
        Ok(())
    })
}

pub extern "C" fn destroy_pool(pool: Handle) -> Status {
    Context::call(Function::EventPoolDestroy, pool, |_, mut state| state.destroy_pool(pool))
}

pub unsafe extern "C" fn create(
    pool: Handle,
    desc: *const EventDesc,
    created: *mut Handle,
) -> Status {
    Context::call(Function::EventCreate, pool, |context, state| {
        // SAFETY: each is null or valid for its use, by the API's contract.
        let (desc, created) = unsafe { (descriptor(desc, STYPE_EVENT_DESC)?, output(created)?) };
        let mut state = context.exclude_racers(state, Function::EventCreate, |state| {
            Ok(&mut state.pools.get(pool)?.is_creating_event)
        })?;
        created.write(state.create_event(pool, desc.index)?);
        Ok(())
    })
}

pub extern "C" fn destroy(event: Handle) -> Status {
    Context::call(Function::EventDestroy, event, |context, mut state| {
        state.destroy_event(event)?;
        // A host thread still waiting on it must wake and report the use after destroy.
        context.progress.notify_all();
        Ok(())
    })
}

pub extern "C" fn host_reset(event: Handle) -> Status {
    Context::call(Function::EventHostReset, event, |_, mut state| state.reset_event(event))
}

pub extern "C" fn host_signal(event: Handle) -> Status {
    Context::call(Function::EventHostSignal, event, |context, mut state| {
        state.signal_from_host(event)?;
        context.progress.notify_all();
        Ok(())
    })
}

pub extern "C" fn query_status(event: Handle) -> Status {
    wait_from_host(Function::EventQueryStatus, event, 0)
}

pub extern "C" fn host_synchronize(event: Handle, timeout_ns: u64) -> Status {
    wait_from_host(Function::EventHostSynchronize, event, timeout_ns)
}

fn wait_from_host(function: Function, event: Handle, timeout_ns: u64) -> Status {
    Context::call(function, event, |context, mut state| {
        let reference = state.reference_from_host(event)?;
        context.wait_until(state, timeout_ns, |state| {
            Ok(state.events.get(event)?.is_complete(&reference))
        })
    })
}

pub unsafe extern "C" fn query_timestamps(event: Handle, answer: *mut KernelTimestamps) -> Status {
    Context::call(Function::EventQueryKernelTimestamp, event, |_, mut state| {
        // SAFETY: null or writable, by the API's contract.
        let answer = unsafe { output(answer) }?;
        let span = state.timestamps(event)?;
        answer.write(KernelTimestamps { global: span, context: span });
        Ok(())
    })
}
