//! The constants and layouts of `ze_api.h` that this driver needs.

use std::ffi::c_void;

pub type Status = u32;

pub const SUCCESS: Status = 0;
pub const NOT_READY: Status = 1;
pub const DEVICE_LOST: Status = 0x7000_0001;
pub const OUT_OF_HOST_MEMORY: Status = 0x7000_0002;
pub const OUT_OF_DEVICE_MEMORY: Status = 0x7000_0003;
pub const UNINITIALIZED: Status = 0x7800_0001;
pub const UNSUPPORTED_VERSION: Status = 0x7800_0002;
pub const UNSUPPORTED_FEATURE: Status = 0x7800_0003;
pub const INVALID_ARGUMENT: Status = 0x7800_0004;
pub const INVALID_NULL_HANDLE: Status = 0x7800_0005;
pub const OBJECT_IN_USE: Status = 0x7800_0006;
pub const INVALID_NULL_POINTER: Status = 0x7800_0007;
pub const UNSUPPORTED_SIZE: Status = 0x7800_0009;
pub const INVALID_SYNCHRONIZATION_OBJECT: Status = 0x7800_000b;
pub const INVALID_COMMAND_LIST_TYPE: Status = 0x7800_0019;

pub const STYPE_DRIVER_PROPERTIES: u32 = 0x1;
pub const STYPE_DEVICE_PROPERTIES: u32 = 0x3;
pub const STYPE_QUEUE_GROUP_PROPERTIES: u32 = 0x6;
pub const STYPE_MEMORY_PROPERTIES: u32 = 0x7;
pub const STYPE_CONTEXT_DESC: u32 = 0xd;
pub const STYPE_QUEUE_DESC: u32 = 0xe;
pub const STYPE_POOL_DESC: u32 = 0x10;
pub const STYPE_EVENT_DESC: u32 = 0x11;
pub const STYPE_DEVICE_MEMORY_DESC: u32 = 0x15;
pub const STYPE_HOST_MEMORY_DESC: u32 = 0x16;
pub const STYPE_DEVICE_PROPERTIES_1_2: u32 = 0x2_0006;
pub const STYPE_COUNTER_BASED_DESC: u32 = 0x2_0014;
pub const STYPE_INIT_DRIVER_TYPE_DESC: u32 = 0x2_0021;

pub const INIT_GPU_ONLY: u32 = 1 << 0;
pub const DRIVER_TYPE_GPU: u32 = 1 << 0;
pub const DEVICE_TYPE_GPU: u32 = 1;
pub const GROUP_FLAG_COMPUTE: u32 = 1 << 0;
pub const GROUP_FLAG_COPY: u32 = 1 << 1;
pub const QUEUE_FLAG_IN_ORDER: u32 = 1 << 1;
pub const QUEUE_MODE_SYNCHRONOUS: u32 = 1;
pub const POOL_FLAG_HOST_VISIBLE: u32 = 1 << 0;
pub const POOL_FLAG_KERNEL_TIMESTAMP: u32 = 1 << 2;
pub const COUNTER_FLAG_IMMEDIATE: u32 = 1 << 0;

pub const COUNTER_BASED_EXTENSION: &str = "ZE_experimental_event_pool_counter_based";

pub const fn version(major: u32, minor: u32) -> u32 {
    (major << 16) | minor
}

/// The first two fields of every descriptor and properties structure.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Header {
    pub stype: u32,
    pub next: *const c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DriverTypeDesc {
    pub header: Header,
    pub flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct HostMemoryDesc {
    pub header: Header,
    pub flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceMemoryDesc {
    pub header: Header,
    pub flags: u32,
    pub ordinal: u32,
}

#[repr(C)]
pub struct DriverProperties {
    pub header: Header,
    pub uuid: [u8; 16],
    pub driver_version: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ExtensionProperties {
    pub name: [u8; 256],
    pub version: u32,
}

#[repr(C)]
pub struct MemoryProperties {
    pub header: Header,
    pub flags: u32,
    pub max_clock_rate: u32,
    pub max_bus_width: u32,
    pub total_size: u64,
    pub name: [u8; 256],
}

#[repr(C)]
pub struct DeviceProperties {
    pub header: Header,
    pub device_type: u32,
    pub vendor_id: u32,
    pub device_id: u32,
    pub flags: u32,
    pub subdevice_id: u32,
    pub core_clock_rate: u32,
    pub max_mem_alloc_size: u64,
    pub max_hardware_contexts: u32,
    pub max_command_queue_priority: u32,
    pub threads_per_eu: u32,
    pub physical_eu_simd_width: u32,
    pub eus_per_subslice: u32,
    pub subslices_per_slice: u32,
    pub slices: u32,
    pub timer_resolution: u64,
    pub timestamp_valid_bits: u32,
    pub kernel_timestamp_valid_bits: u32,
    pub uuid: [u8; 16],
    pub name: [u8; 256],
}

#[repr(C)]
pub struct QueueGroupProperties {
    pub header: Header,
    pub flags: u32,
    pub max_memory_fill_pattern_size: usize,
    pub queues: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ContextDesc {
    pub header: Header,
    pub flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct QueueDesc {
    pub header: Header,
    pub ordinal: u32,
    pub index: u32,
    pub flags: u32,
    pub mode: u32,
    pub priority: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PoolDesc {
    pub header: Header,
    pub flags: u32,
    pub count: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CounterBasedDesc {
    pub header: Header,
    pub flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct EventDesc {
    pub header: Header,
    pub index: u32,
    pub signal_scope: u32,
    pub wait_scope: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TickSpan {
    pub start: u64,
    pub end: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct KernelTimestamps {
    pub global: TickSpan,
    pub context: TickSpan,
}

/// What a kernel handle points to. This layout is the test driver's own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Kernel {
    pub run: extern "C" fn(*mut c_void),
    pub data: *mut c_void,
}

// SAFETY: whoever appends a kernel promises that `run(data)` may be called on the list's thread.
unsafe impl Send for Kernel {}
