//! The arguments that we look inside. Each structure of `cuda.h` is declared only as far as we read it, and
//! is read field by field, since the rest may be uninitialised. A null pointer is left for the driver to refuse.

use std::ffi::{CStr, c_char, c_uint};

use crate::driver::{Address, Handle};
use crate::{events, memory};

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    _dimensions: [c_uint; 7],
    stream: Handle,
    attributes: *const LaunchAttribute,
    attribute_count: c_uint,
}

/// `CUlaunchAttribute`. Both kinds of event stand first in its union of 64 bytes.
#[repr(C)]
struct LaunchAttribute {
    id: c_uint,
    event: Handle,
    _rest: [u8; 56],
}

/// `CUipcMemHandle`, which is passed by value.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Exported([u8; 64]);

/// `CUgraphNodeParams`.
#[repr(C)]
pub struct NodeParams {
    kind: c_uint,
    _reserved: [c_uint; 3],
    event: Handle,
}

/// # Safety
/// The name is null, or a C string that outlives the result.
#[inline]
pub unsafe fn string<'a>(name: *const c_char) -> Option<&'a CStr> {
    // SAFETY: passed on from the caller.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })
}

/// Shares the events that a launch will record, and gives its stream.
///
/// # Safety
/// It is the argument of the call in progress.
#[inline]
pub unsafe fn inspect_launch(config: *const LaunchConfig) -> Handle {
    if config.is_null() {
        return Handle::NULL;
    }
    // SAFETY: the driver is about to read the same fields.
    unsafe {
        let count = if (*config).attributes.is_null() { 0 } else { (*config).attribute_count };
        for attribute in (0..count as usize).map(|index| (*config).attributes.add(index)) {
            inspect_attribute((*attribute).id, &raw const (*attribute).event);
        }
        (*config).stream
    }
}

/// # Safety
/// They are arguments of the call in progress.
#[inline]
pub unsafe fn inspect_attribute(id: c_uint, value: *const Handle) {
    const PROGRAMMATIC_EVENT: c_uint = 7;
    const LAUNCH_COMPLETION_EVENT: c_uint = 12;
    if matches!(id, PROGRAMMATIC_EVENT | LAUNCH_COMPLETION_EVENT) && !value.is_null() {
        // SAFETY: such a value starts with its event.
        events::share(unsafe { *value });
    }
}

/// # Safety
/// It is the argument of the call in progress.
pub unsafe fn inspect_node(node: *const NodeParams) {
    const WAIT_EVENT: c_uint = 6;
    const EVENT_RECORD: c_uint = 7;
    // SAFETY: the driver is about to read the same fields, and `kind` names its union's.
    unsafe {
        if !node.is_null() && matches!((*node).kind, WAIT_EVENT | EVENT_RECORD) {
            events::share((*node).event);
        }
    }
}

/// Gives the address to put to the driver, for a query of these attributes.
///
/// # Safety
/// They are arguments of the call in progress.
pub unsafe fn inspect_query(attributes: *const c_uint, count: c_uint, address: Address) -> Address {
    const P2P_TOKENS: c_uint = 5;
    const BUFFER_ID: c_uint = 7;
    const MEMORY_BLOCK_ID: c_uint = 20;
    let count = if attributes.is_null() { 0 } else { count as usize };
    // SAFETY: the driver is about to read as many.
    let mut asked = (0..count).map(|index| unsafe { *attributes.add(index) });
    if asked.any(|attribute| matches!(attribute, P2P_TOKENS | BUFFER_ID | MEMORY_BLOCK_ID)) {
        memory::make_unique(address);
    }
    memory::or_nowhere(address)
}
