//! The structures of `cuda.h` that can hold an event. Each is declared only as far as we read it.

use std::ffi::c_uint;

use super::{never_reissue, record_unusually};
use crate::driver::{Handle, SUCCESS, Status};

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    _dimensions: [c_uint; 7],
    _stream: Handle,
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

/// `CUgraphNodeParams`.
#[repr(C)]
pub struct NodeParams {
    kind: c_uint,
    _reserved: [c_uint; 3],
    event: Handle,
}

fn names_event(attribute: c_uint) -> bool {
    const PROGRAMMATIC_EVENT: c_uint = 7;
    const LAUNCH_COMPLETION_EVENT: c_uint = 12;
    matches!(attribute, PROGRAMMATIC_EVENT | LAUNCH_COMPLETION_EVENT)
}

/// A launch can record events, which then finish before its kernel does.
///
/// # Safety
/// `config` is the argument of a launch that gave `status`.
#[inline]
pub unsafe fn after_launch(status: Status, config: *const LaunchConfig) -> Status {
    // SAFETY: the driver has accepted the structure, so it is valid, and each id names its union's
    // field. Other fields may be uninitialised, so no reference to a whole attribute is made.
    unsafe {
        if status == SUCCESS && !(*config).attributes.is_null() {
            for index in 0..(*config).attribute_count as usize {
                let attribute = (*config).attributes.add(index);
                if names_event((*attribute).id) {
                    record_unusually((*attribute).event, || status);
                }
            }
        }
    }
    status
}

/// # Safety
/// `attribute` and `value` are the arguments of a call that gave `status`.
pub unsafe fn after_node_attribute(
    status: Status,
    attribute: c_uint,
    value: *const Handle,
) -> Status {
    if status == SUCCESS && names_event(attribute) {
        // SAFETY: the driver has accepted the value, which starts with the event.
        never_reissue(unsafe { *value });
    }
    status
}

/// # Safety
/// `node` is the argument of a call that gave `status`.
pub unsafe fn after_node(status: Status, node: *const NodeParams) -> Status {
    const WAIT_EVENT: c_uint = 6;
    const EVENT_RECORD: c_uint = 7;
    // SAFETY: the driver has accepted the structure, and `kind` names its union's field.
    unsafe {
        if status == SUCCESS && matches!((*node).kind, WAIT_EVENT | EVENT_RECORD) {
            never_reissue((*node).event);
        }
    }
    status
}
