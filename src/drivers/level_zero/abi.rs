//! The constants and structures of `ze_api.h` that we use. A test checks them against the header.

#![allow(non_camel_case_types, non_snake_case)]

use std::ffi::c_void;

macro_rules! constants {
    ($($name:ident = $value:expr;)*) => {
        $(pub(super) const $name: u32 = $value;)*

        #[cfg(test)]
        const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

macro_rules! structures {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub(super) struct $name { $(pub(super) $field: $type,)* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is made of integers or raw pointers.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        /// Each structure's name and size, with its fields' names, offsets and sizes.
        #[cfg(test)]
        const STRUCTURES: &[(&str, usize, &[(&str, usize, usize)])] = &[$((
            stringify!($name),
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())),*],
        )),*];
    };
}

constants! {
    ZE_RESULT_NOT_READY = 1;
    ZE_RESULT_ERROR_DEVICE_LOST = 0x7000_0001;
    ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x7000_0002;
    ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x7000_0003;
    ZE_RESULT_ERROR_UNINITIALIZED = 0x7800_0001;
    ZE_RESULT_ERROR_UNSUPPORTED_FEATURE = 0x7800_0003;
    ZE_RESULT_ERROR_INVALID_ARGUMENT = 0x7800_0004;
    ZE_RESULT_ERROR_INVALID_NULL_HANDLE = 0x7800_0005;
    ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE = 0x7800_0006;
    ZE_RESULT_ERROR_INVALID_NULL_POINTER = 0x7800_0007;
    ZE_RESULT_ERROR_INVALID_SIZE = 0x7800_0008;
    ZE_RESULT_ERROR_UNSUPPORTED_SIZE = 0x7800_0009;
    ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT = 0x7800_000b;
    ZE_RESULT_ERROR_INVALID_ENUMERATION = 0x7800_000c;

    ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES = 0x6;
    ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES = 0x7;
    ZE_STRUCTURE_TYPE_CONTEXT_DESC = 0xd;
    ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC = 0xe;
    ZE_STRUCTURE_TYPE_EVENT_POOL_DESC = 0x10;
    ZE_STRUCTURE_TYPE_EVENT_DESC = 0x11;
    ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC = 0x15;
    ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC = 0x16;
    ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 = 0x2_0006;
    ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC = 0x2_0014;
    ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC = 0x2_0021;
    ZE_STRUCTURE_TYPE_EVENT_COUNTER_BASED_DESC = 0x2_003a;

    ZE_API_VERSION_1_15 = 0x1_000f;
    ZE_INIT_FLAG_GPU_ONLY = 1;
    ZE_INIT_DRIVER_TYPE_FLAG_GPU = 1;
    ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1;
    ZE_COMMAND_QUEUE_FLAG_IN_ORDER = 2;
    ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2;
    ZE_EVENT_POOL_FLAG_HOST_VISIBLE = 1;
    ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP = 4;
    ZE_EVENT_POOL_COUNTER_BASED_EXP_FLAG_IMMEDIATE = 1;
    ZE_EVENT_COUNTER_BASED_FLAG_IMMEDIATE = 1;
    ZE_EVENT_COUNTER_BASED_FLAG_HOST_VISIBLE = 4;
    ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP = 16;
    ZE_EVENT_SCOPE_FLAG_HOST = 4;
}

structures! {
    ze_init_driver_type_desc_t {
        stype: u32,
        pNext: *const c_void,
        flags: u32,
    }
    ze_driver_extension_properties_t {
        name: [u8; 256],
        version: u32,
    }
    ze_device_properties_t {
        stype: u32,
        pNext: *mut c_void,
        r#type: u32,
        vendorId: u32,
        deviceId: u32,
        flags: u32,
        subdeviceId: u32,
        coreClockRate: u32,
        maxMemAllocSize: u64,
        maxHardwareContexts: u32,
        maxCommandQueuePriority: u32,
        numThreadsPerEU: u32,
        physicalEUSimdWidth: u32,
        numEUsPerSubslice: u32,
        numSubslicesPerSlice: u32,
        numSlices: u32,
        timerResolution: u64,
        timestampValidBits: u32,
        kernelTimestampValidBits: u32,
        uuid: [u8; 16],
        name: [u8; 256],
    }
    ze_device_memory_properties_t {
        stype: u32,
        pNext: *mut c_void,
        flags: u32,
        maxClockRate: u32,
        maxBusWidth: u32,
        totalSize: u64,
        name: [u8; 256],
    }
    ze_command_queue_group_properties_t {
        stype: u32,
        pNext: *mut c_void,
        flags: u32,
        maxMemoryFillPatternSize: usize,
        numQueues: u32,
    }
    ze_context_desc_t {
        stype: u32,
        pNext: *const c_void,
        flags: u32,
    }
    ze_command_queue_desc_t {
        stype: u32,
        pNext: *const c_void,
        ordinal: u32,
        index: u32,
        flags: u32,
        mode: u32,
        priority: u32,
    }
    ze_event_pool_desc_t {
        stype: u32,
        pNext: *const c_void,
        flags: u32,
        count: u32,
    }
    ze_event_pool_counter_based_exp_desc_t {
        stype: u32,
        pNext: *const c_void,
        flags: u32,
    }
    ze_event_desc_t {
        stype: u32,
        pNext: *const c_void,
        index: u32,
        signal: u32,
        wait: u32,
    }
    ze_event_counter_based_desc_t {
        stype: u32,
        pNext: *const c_void,
        flags: u32,
        signal: u32,
        wait: u32,
    }
    ze_device_mem_alloc_desc_t {
        stype: u32,
        pNext: *const c_void,
        flags: u32,
        ordinal: u32,
    }
    ze_host_mem_alloc_desc_t {
        stype: u32,
        pNext: *const c_void,
        flags: u32,
    }
    ze_kernel_timestamp_data_t {
        kernelStart: u64,
        kernelEnd: u64,
    }
    ze_kernel_timestamp_result_t {
        global: ze_kernel_timestamp_data_t,
        context: ze_kernel_timestamp_data_t,
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::{CONSTANTS, STRUCTURES};

    fn compile(code: &str) -> Result<(), String> {
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("a C compiler named cc");
        let source = format!("#include <stddef.h>\n#include <level_zero/ze_api.h>\n{code}");
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        let output = compiler.wait_with_output().unwrap();
        output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
    }

    fn check(name: &str, conditions: &[String]) {
        let code: String =
            conditions.iter().map(|test| format!("_Static_assert({test}, \"\");\n")).collect();
        assert_eq!(compile(&code), Ok(()), "{name}");
    }

    #[test]
    #[ignore = "needs a C compiler and the Level Zero headers; run .ci/intel-driver"]
    fn the_binding_matches_the_header() {
        assert!(compile("_Static_assert(ZE_RESULT_NOT_READY == 2, \"\");").is_err());
        for (name, value) in CONSTANTS {
            check(name, &[format!("{name} == {value}")]);
        }
        for (name, size, fields) in STRUCTURES {
            let mut conditions = vec![format!("sizeof({name}) == {size}")];
            for (field, offset, size) in *fields {
                let field = field.trim_start_matches("r#");
                conditions.push(format!("offsetof({name}, {field}) == {offset}"));
                conditions.push(format!("sizeof((({name} *)0)->{field}) == {size}"));
            }
            check(name, &conditions);
        }
    }
}
