//! Every function of the driver's that we replace, and what handles it.
//!
//! The list follows `cuda.h` of CUDA 13.0: all that can record an event or put it in a graph, all that can run out of device
//! memory, and all that free, trim or destroy something that we hold on to.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::driver::{Address, Handle, NOT_FOUND, Status, UNKNOWN};
use crate::events::arguments::{self, LaunchConfig, NodeParams};
use crate::events::give_way;
use crate::memory::{allocated_by_driver, retrying};
use crate::routes::{self, Export, c_name};
use crate::{capture, context, events, memory, process, stream};

/// An argument that we only pass on.
type Pointer = *mut c_void;

/// The program's call, as its handler sees it.
struct Call<F, Real> {
    /// Makes the call as the program made it.
    forward: F,
    /// The driver's function, for a call with other arguments.
    real: Real,
    /// What a null stream means to this function.
    default_stream: Handle,
}

impl<F, Real> Call<F, Real> {
    #[inline]
    fn stream(&self, stream: Handle) -> Handle {
        if stream == Handle::NULL { self.default_stream } else { stream }
    }
}

/// Defines the functions, and lists them in `EXPORTS`. The names in a row share its signature.
macro_rules! exports {
    ($($($name:ident)|+ ($($signature:tt)*) => |$call:ident| $handler:expr;)*) => {
        $(define_row!([$($name)+] ($($signature)*) |$call| $handler);)*
        pub static EXPORTS: &[&Export] = &[$($(&$name::EXPORT,)+)*];
    };
}

macro_rules! define_row {
    ([$($name:ident)+] $signature:tt |$call:ident| $handler:expr) => {
        $(define!($name $signature |$call| $handler);)+
    };
}

macro_rules! define {
    ($name:ident ($($argument:ident: $type:ty),* $(,)?) |$call:ident| $handler:expr) => {
        #[allow(non_snake_case, unused_unsafe)]
        mod $name {
            use super::*;

            type Real = unsafe extern "C" fn($($type),*) -> Status;

            pub static EXPORT: Export = Export::new(c_name!($name), replacement as _, $name as _);

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> Status {
                // SAFETY: these are the program's arguments.
                unsafe { replacement($($argument),*) }
            }

            unsafe extern "C" fn replacement($($argument: $type),*) -> Status {
                // SAFETY: the signature follows `cuda.h`, and null becomes `None`.
                let typed = |address| unsafe { std::mem::transmute::<Pointer, Option<Real>>(address) };
                let Some(real) = typed(EXPORT.real()) else {
                    let Some(next) = typed(EXPORT.hidden()) else { return NOT_FOUND };
                    // SAFETY: these are the program's arguments.
                    return unsafe { next($($argument),*) };
                };
                // SAFETY: these are the program's arguments.
                let forward = move || unsafe { real($($argument),*) };
                let is_per_thread = stringify!($name).ends_with("_ptsz");
                let default_stream =
                    if is_per_thread { Handle::PER_THREAD_STREAM } else { Handle::LEGACY_STREAM };
                let $call = Call { forward, real, default_stream };
                // A lookup does not start the library: a process may fork after it, and use CUDA there.
                let is_lookup = stringify!($name).starts_with("cuGetProcAddress");
                // SAFETY: a handler needs only that its arguments are those of the program's call.
                let handle = || if is_lookup || process::is_running() { unsafe { $handler } } else { forward() };
                process::contain_panic(handle).unwrap_or(UNKNOWN)
            }
        }
    };
}

#[inline(always)]
fn launch(call: impl Fn() -> Status) -> Status {
    give_way::before_launch();
    retrying(call)
}

fn refer_to(event: Handle, call: impl FnOnce() -> Status) -> Status {
    events::never_reissue(event);
    call()
}

exports! {
    cuGetProcAddress(name: *const c_char, answer: *mut Pointer, version: c_int, flags: u64)
        => |call| routes::swap_answer((call.forward)(), answer);
    cuGetProcAddress_v2(
        name: *const c_char, answer: *mut Pointer, version: c_int, flags: u64, outcome: Pointer,
    ) => |call| routes::swap_answer((call.forward)(), answer);

    // Events.
    cuEventCreate(event: *mut Handle, flags: c_uint)
        => |call| events::create(event, flags, call.forward);
    cuEventDestroy | cuEventDestroy_v2(event: Handle) => |call| events::destroy(event, call.forward);
    cuEventRecord | cuEventRecord_ptsz(event: Handle, stream: Handle)
        => |call| events::record(event, call.stream(stream), 0, call.forward);
    cuEventRecordWithFlags | cuEventRecordWithFlags_ptsz(event: Handle, stream: Handle, flags: c_uint)
        => |call| events::record(event, call.stream(stream), flags, call.forward);
    cuCtxRecordEvent | cuGreenCtxRecordEvent(context: Handle, event: Handle)
        => |call| events::record_unusually(event, call.forward);
    cuStreamWaitEvent | cuStreamWaitEvent_ptsz(stream: Handle, event: Handle, flags: c_uint)
        => |call| events::wait(call.stream(stream), event, flags, |event| (call.real)(stream, event, flags));

    // Graphs that refer to events.
    cuGraphAddEventRecordNode | cuGraphAddEventWaitNode(
        node: Pointer, graph: Handle, after: Pointer, count: usize, event: Handle,
    ) => |call| refer_to(event, call.forward);
    cuGraphEventRecordNodeSetEvent | cuGraphEventWaitNodeSetEvent(node: Handle, event: Handle)
        => |call| refer_to(event, call.forward);
    cuGraphExecEventRecordNodeSetEvent | cuGraphExecEventWaitNodeSetEvent(
        graph: Handle, node: Handle, event: Handle,
    ) => |call| refer_to(event, call.forward);
    cuGraphAddNode(node: Pointer, graph: Handle, after: Pointer, count: usize, params: *mut NodeParams)
        => |call| arguments::after_node((call.forward)(), params);
    cuGraphAddNode_v2(
        node: Pointer, graph: Handle, after: Pointer, edges: Pointer, count: usize,
        params: *mut NodeParams,
    ) => |call| arguments::after_node((call.forward)(), params);
    cuGraphNodeSetParams(node: Handle, params: *mut NodeParams)
        => |call| arguments::after_node((call.forward)(), params);
    cuGraphExecNodeSetParams(graph: Handle, node: Handle, params: *mut NodeParams)
        => |call| arguments::after_node((call.forward)(), params);
    cuGraphKernelNodeSetAttribute(node: Handle, attribute: c_uint, value: *const Handle)
        => |call| arguments::after_node_attribute((call.forward)(), attribute, value);

    // Captures.
    cuStreamBeginCapture | cuStreamBeginCapture_ptsz(stream: Handle)
        => |call| capture::begin(call.stream(stream), call.forward);
    cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz(stream: Handle, mode: c_uint)
        => |call| capture::begin(call.stream(stream), call.forward);
    cuStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph_ptsz(
        stream: Handle, graph: Handle, after: Pointer, edges: Pointer, count: usize, mode: c_uint,
    ) => |call| capture::begin(call.stream(stream), call.forward);
    cuStreamEndCapture | cuStreamEndCapture_ptsz(stream: Handle, graph: Pointer)
        => |call| capture::end(call.stream(stream), call.forward);

    // Stream-ordered memory.
    cuMemAllocAsync | cuMemAllocAsync_ptsz(address: *mut Address, bytes: usize, stream: Handle)
        => |call| memory::allocate(address, bytes, call.stream(stream), call.forward);
    cuMemFreeAsync | cuMemFreeAsync_ptsz(address: Address, stream: Handle)
        => |call| memory::free(address, call.stream(stream), call.forward);
    cuMemFree_v2(address: Address) => |call| memory::free_now(address, call.forward);
    cuMemPoolTrimTo(pool: Handle, bytes_to_keep: usize) => |call| memory::with_empty_caches(call.forward);
    cuMemPoolDestroy(pool: Handle) => |call| memory::change_pool(call.forward);
    cuDeviceSetMemPool(device: c_int, pool: Handle) => |call| memory::change_pool(call.forward);
    cuMemSetMemPool(location: Pointer, kind: c_uint, pool: Handle)
        => |call| memory::change_pool(call.forward);

    // The ends of streams and contexts.
    cuStreamDestroy | cuStreamDestroy_v2(stream: Handle) => |call| stream::destroy(stream, call.forward);
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2
    | cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(device: c_int)
        => |call| context::end_primary(call.forward);

    // Other allocations.
    cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz(
        address: *mut Address, bytes: usize, pool: Handle, stream: Handle,
    ) => |call| allocated_by_driver(retrying(call.forward), address);
    cuMemAlloc_v2(address: *mut Address, bytes: usize)
        => |call| allocated_by_driver(retrying(call.forward), address);
    cuMemAllocManaged(address: *mut Address, bytes: usize, flags: c_uint)
        => |call| allocated_by_driver(retrying(call.forward), address);
    cuMemAllocPitch_v2(address: *mut Address, pitch: Pointer, width: usize, height: usize, item: c_uint)
        => |call| allocated_by_driver(retrying(call.forward), address);
    cuMemCreate(memory: Pointer, bytes: usize, properties: Pointer, flags: u64)
        => |call| retrying(call.forward);
    cuMemMap(address: Address, bytes: usize, offset: usize, memory: u64, flags: u64)
        => |call| retrying(call.forward);
    cuMemSetAccess(address: Address, bytes: usize, rights: Pointer, count: usize)
        => |call| retrying(call.forward);
    cuMemPoolCreate | cuMulticastCreate(created: Pointer, properties: Pointer)
        => |call| retrying(call.forward);
    cuMemPoolImportPointer(address: *mut Address, pool: Handle, shared: Pointer)
        => |call| allocated_by_driver(retrying(call.forward), address);
    cuMulticastAddDevice(group: u64, device: c_int) => |call| retrying(call.forward);
    cuMulticastBindMem(group: u64, at: usize, memory: u64, offset: usize, bytes: usize, flags: u64)
        => |call| retrying(call.forward);
    cuMulticastBindAddr(group: u64, at: usize, address: Address, bytes: usize, flags: u64)
        => |call| retrying(call.forward);
    cuArrayCreate_v2 | cuArray3DCreate_v2(array: Pointer, shape: Pointer) => |call| retrying(call.forward);
    cuMipmappedArrayCreate(array: Pointer, shape: Pointer, levels: c_uint) => |call| retrying(call.forward);

    // Calls that need device memory for a context, a graph, code or a kernel's stack.
    cuDevicePrimaryCtxRetain(context: Pointer, device: c_int) => |call| retrying(call.forward);
    cuCtxCreate_v2(context: Pointer, flags: c_uint, device: c_int) => |call| retrying(call.forward);
    cuCtxCreate_v3(context: Pointer, affinities: Pointer, count: c_int, flags: c_uint, device: c_int)
        => |call| retrying(call.forward);
    cuCtxCreate_v4(context: Pointer, params: Pointer, flags: c_uint, device: c_int)
        => |call| retrying(call.forward);
    cuGreenCtxCreate(context: Pointer, resources: Handle, device: c_int, flags: c_uint)
        => |call| retrying(call.forward);
    cuCtxSetLimit(limit: c_uint, value: usize) => |call| retrying(call.forward);
    cuStreamCreate(stream: Pointer, flags: c_uint) => |call| retrying(call.forward);
    cuStreamCreateWithPriority(stream: Pointer, flags: c_uint, priority: c_int)
        => |call| retrying(call.forward);
    cuGreenCtxStreamCreate(stream: Pointer, context: Handle, flags: c_uint, priority: c_int)
        => |call| retrying(call.forward);
    cuGraphInstantiate | cuGraphInstantiate_v2(
        instance: Pointer, graph: Handle, culprit: Pointer, log: Pointer, log_size: usize,
    ) => |call| retrying(call.forward);
    cuGraphInstantiateWithFlags(instance: Pointer, graph: Handle, flags: u64)
        => |call| retrying(call.forward);
    cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz(
        instance: Pointer, graph: Handle, params: Pointer,
    ) => |call| retrying(call.forward);
    cuGraphUpload | cuGraphUpload_ptsz | cuGraphLaunch | cuGraphLaunch_ptsz(graph: Handle, stream: Handle)
        => |call| launch(call.forward);
    cuModuleLoad | cuModuleLoadData | cuModuleLoadFatBinary(module: Pointer, source: Pointer)
        => |call| retrying(call.forward);
    cuModuleLoadDataEx(module: Pointer, source: Pointer, count: c_uint, keys: Pointer, values: Pointer)
        => |call| retrying(call.forward);
    cuLibraryLoadData | cuLibraryLoadFromFile(
        library: Pointer, source: Pointer, jit_keys: Pointer, jit_values: Pointer, jit_count: c_uint,
        keys: Pointer, values: Pointer, count: c_uint,
    ) => |call| retrying(call.forward);
    cuModuleGetFunction(function: Pointer, module: Handle, name: *const c_char)
        => |call| retrying(call.forward);
    cuModuleGetGlobal_v2 | cuLibraryGetGlobal(
        address: Pointer, bytes: Pointer, owner: Handle, name: *const c_char,
    ) => |call| retrying(call.forward);
    cuKernelGetFunction | cuLibraryGetModule(loaded: Pointer, source: Handle)
        => |call| retrying(call.forward);
    cuKernelSetAttribute(attribute: c_uint, value: c_int, kernel: Handle, device: c_int)
        => |call| retrying(call.forward);
    cuFuncSetAttribute(function: Handle, attribute: c_uint, value: c_int) => |call| retrying(call.forward);
    cuFuncLoad(function: Handle) => |call| retrying(call.forward);
    cuLaunchKernel | cuLaunchKernel_ptsz(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: Handle, params: Pointer, extra: Pointer,
    ) => |call| launch(call.forward);
    cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: Handle, params: Pointer,
    ) => |call| launch(call.forward);
    cuLaunchKernelEx | cuLaunchKernelEx_ptsz(
        config: *const LaunchConfig, function: Handle, params: Pointer, extra: Pointer,
    ) => |call| arguments::after_launch(launch(call.forward), config);
}
