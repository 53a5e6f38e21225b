//! The part of `hip_runtime_api.h` that we use, under its own names.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use std::ffi::{c_char, c_int, c_uint, c_ulonglong, c_void};

use crate::drivers::symbols::driver_functions;

/// Declares the binding, and for the test below, what must be true of it in C.
macro_rules! binding {
    (
        $(type $alias:ident = $aliased:ty;)*
        $(const $constant:ident: $constant_type:ty = $value:literal;)*
        $(struct $structure:ident { $($field:ident: $field_type:ty,)* })*
        $(fn $function:ident($($argument:ident: $type:ty),* $(,)?);)*
    ) => {
        $(pub(super) type $alias = $aliased;)*
        $(pub(super) const $constant: $constant_type = $value;)*
        $(#[repr(C)] pub(super) struct $structure { $(pub(super) $field: $field_type,)* })*
        driver_functions!(Runtime { $(fn $function($($argument: $type),*);)* });

        #[cfg(test)]
        fn claims() -> Vec<String> {
            vec![
                $(format!("sizeof({}) == {}", stringify!($alias), size_of::<$alias>()),)*
                $(format!("(long){} == {}", stringify!($constant), $constant),)*
                $(
                    format!("sizeof({}) == {}", stringify!($structure), size_of::<$structure>()),
                    $(format!(
                        "offsetof({}, {}) == {}",
                        stringify!($structure),
                        stringify!($field).trim_start_matches("r#"),
                        std::mem::offset_of!($structure, $field),
                    ),)*
                )*
                $(tests::has_type(stringify!($function), &[$(stringify!($type)),*]),)*
            ]
        }
    };
}

binding! {
    type hipError_t = u32;
    type hipEvent_t = *mut c_void;
    type hipGraph_t = *mut c_void;
    type hipGraphNode_t = *mut c_void;
    type hipHostFn_t = unsafe extern "system" fn(*mut c_void);
    type hipMemPool_t = *mut c_void;
    type hipStream_t = *mut c_void;
    type hipStreamCaptureMode = u32;
    type hipStreamCaptureStatus = u32;
    type hipUserObject_t = *mut c_void;

    const hipErrorOutOfMemory: hipError_t = 2;
    const hipErrorNoDevice: hipError_t = 100;
    const hipErrorECCNotCorrectable: hipError_t = 214;
    const hipErrorNotReady: hipError_t = 600;
    const hipErrorIllegalAddress: hipError_t = 700;
    const hipErrorLaunchTimeOut: hipError_t = 702;
    const hipErrorAssert: hipError_t = 710;
    const hipErrorLaunchFailure: hipError_t = 719;
    const hipErrorStreamCaptureUnsupported: hipError_t = 900;
    const hipErrorStreamCaptureWrongThread: hipError_t = 908;
    const hipEventDefault: c_uint = 0;
    const hipHostMallocDefault: c_uint = 0;
    const hipMemAllocationTypePinned: u32 = 1;
    const hipMemHandleTypePosixFileDescriptor: u32 = 1;
    const hipMemHandleTypeWin32: u32 = 2;
    const hipMemLocationTypeDevice: u32 = 1;
    const hipStreamNonBlocking: c_uint = 1;
    const hipStreamCaptureModeRelaxed: hipStreamCaptureMode = 2;
    const hipStreamCaptureStatusNone: hipStreamCaptureStatus = 0;
    const hipStreamCaptureStatusActive: hipStreamCaptureStatus = 1;
    const hipStreamLegacy: usize = 1;
    const hipStreamPerThread: usize = 2;
    const hipGraphUserObjectMove: c_uint = 1;
    const hipUserObjectNoDestructorSync: c_uint = 1;

    struct hipMemLocation {
        r#type: u32,
        id: c_int,
    }
    struct hipMemPoolProps {
        allocType: u32,
        handleTypes: u32,
        location: hipMemLocation,
        win32SecurityAttributes: *mut c_void,
        maxSize: usize,
        reserved: [u8; 56],
    }

    fn hipRuntimeGetVersion(version: *mut c_int);
    fn hipDrvGetErrorName(code: hipError_t, name: *mut *const c_char);
    fn hipGetLastError();
    fn hipGetDeviceCount(count: *mut c_int);
    fn hipGetDevice(device: *mut c_int);
    fn hipSetDevice(device: c_int);
    fn hipEventCreateWithFlags(event: *mut hipEvent_t, flags: c_uint);
    fn hipEventDestroy(event: hipEvent_t);
    fn hipEventRecord(event: hipEvent_t, stream: hipStream_t);
    fn hipEventElapsedTime(milliseconds: *mut f32, start: hipEvent_t, end: hipEvent_t);
    fn hipStreamCreateWithPriority(stream: *mut hipStream_t, flags: c_uint, priority: c_int);
    fn hipStreamDestroy(stream: hipStream_t);
    fn hipStreamGetDevice(stream: hipStream_t, device: *mut c_int);
    fn hipStreamQuery(stream: hipStream_t);
    fn hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint);
    fn hipStreamGetCaptureInfo(
        stream: hipStream_t,
        status: *mut hipStreamCaptureStatus,
        id: *mut c_ulonglong,
    );
    fn hipStreamGetCaptureInfo_v2(
        stream: hipStream_t,
        status: *mut hipStreamCaptureStatus,
        id: *mut c_ulonglong,
        graph: *mut hipGraph_t,
        last_nodes: *mut *const hipGraphNode_t,
        last_node_count: *mut usize,
    );
    fn hipUserObjectCreate(
        object: *mut hipUserObject_t,
        data: *mut c_void,
        destroy: hipHostFn_t,
        references: c_uint,
        flags: c_uint,
    );
    fn hipGraphRetainUserObject(
        graph: hipGraph_t,
        object: hipUserObject_t,
        references: c_uint,
        flags: c_uint,
    );
    fn hipThreadExchangeStreamCaptureMode(mode: *mut hipStreamCaptureMode);
    fn hipMemPoolCreate(pool: *mut hipMemPool_t, properties: *const hipMemPoolProps);
    fn hipMemPoolDestroy(pool: hipMemPool_t);
    fn hipMemPoolTrimTo(pool: hipMemPool_t, bytes_to_keep: usize);
    fn hipMallocFromPoolAsync(
        block: *mut *mut c_void,
        bytes: usize,
        pool: hipMemPool_t,
        stream: hipStream_t,
    );
    fn hipFreeAsync(block: *mut c_void, stream: hipStream_t);
    fn hipMalloc(block: *mut *mut c_void, bytes: usize);
    fn hipFree(block: *mut c_void);
    fn hipHostMalloc(block: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn hipHostFree(block: *mut c_void);
    fn hipMemGetInfo(free: *mut usize, total: *mut usize);
}

impl Runtime {
    /// With no library, every function is missing.
    ///
    /// # Safety
    /// The library is HIP's runtime.
    pub(super) unsafe fn of(library: Option<&'static libloading::Library>) -> Self {
        // SAFETY: the declarations follow its header.
        unsafe { Self::bind(library) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    const PRELUDE: &str = "
        #define __HIP_PLATFORM_AMD__
        #include <stddef.h>
        #include <hip/hip_runtime_api.h>
        typedef char c_char; typedef int c_int; typedef unsigned c_uint; typedef void c_void;
        typedef unsigned long long c_ulonglong; typedef float f32; typedef size_t usize;
    ";

    fn in_c(rust_type: &str) -> String {
        match rust_type.split_once(' ') {
            Some(("*mut", target)) => format!("{} *", in_c(target)),
            Some(("*const", target)) => format!("{} const *", in_c(target)),
            _ => rust_type.to_owned(),
        }
    }

    pub(super) fn has_type(function: &str, arguments: &[&str]) -> String {
        let arguments: Vec<_> = arguments.iter().map(|argument| in_c(argument)).collect();
        let arguments = if arguments.is_empty() { "void".into() } else { arguments.join(", ") };
        format!("__builtin_types_compatible_p(__typeof__({function}), hipError_t({arguments}))")
    }

    /// Gives the compiler's complaints if a claim is false.
    fn check(claims: &[String]) -> Result<(), String> {
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("a C compiler named cc");
        let mut source = compiler.stdin.take().unwrap();
        writeln!(source, "{PRELUDE}").unwrap();
        for claim in claims {
            writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
        }
        drop(source);
        let output = compiler.wait_with_output().unwrap();
        output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
    }

    #[test]
    #[ignore = "needs a C compiler and HIP's headers; run .ci/amd-driver"]
    fn the_binding_matches_the_header() {
        assert_eq!(check(&super::claims()), Ok(()));
        assert!(check(&[has_type("hipEventRecord", &["hipStream_t", "hipEvent_t"])]).is_err());
    }
}
