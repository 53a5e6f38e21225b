//! Every call of the driver's that we stand in front of, and what handles it.
//!
//! The list follows `cuda.h` of CUDA 13.0. Besides the calls that we may answer, it has all that could tell
//! a recycled object from a new one, all that queue work on a stream, and all that can run out of memory.
//! The rest are in `attach/harmless.txt`. A row also covers its call's form for per-thread default streams.

mod arguments;
#[macro_use]
mod call;

use std::ffi::{c_char, c_int, c_uint};
use std::time::Duration;

use arguments::{Exported, LaunchConfig, NodeParams};
use call::checked;

use crate::driver::{Address, Handle, Output, Status};
use crate::memory::ledger::{self, Waited};
use crate::memory::ordered;
use crate::memory::plain::{DEVICE, PINNED};
use crate::{capture, events, functions, lifecycle, memory, order, redirects, streams};

/// Stands for the flags of a call that takes none, and matches no others.
const NO_FLAGS: usize = 1 << c_uint::BITS;
/// How long a trim waits for the work on our blocks, if the program has not waited for it.
const TRIM_PATIENCE: Duration = Duration::from_millis(2);

fn begin_capture(stream: Handle, mode: c_uint, call: impl FnOnce() -> Status) -> Status {
    ledger::before_capture();
    capture::begin(stream, mode, call)
}

hooks! {
    cuGetProcAddress(name: *const c_char, answer: Output<usize>, version, flags)
        => |call| redirects::swap_answer(call.forward(), arguments::string(name), answer);
    cuGetProcAddress_v2(name: *const c_char, answer: Output<usize>, version, flags, outcome)
        => |call| redirects::swap_answer(call.forward(), arguments::string(name), answer);

    // Contexts.
    cuDevicePrimaryCtxRetain(context: Output<Handle>, device: c_int)
        => |call| lifecycle::retain_primary(context, device, || call.forward());
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(device: c_int)
        => |call| lifecycle::release_primary(device, || call.forward());
    cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(device: c_int)
        => |call| lifecycle::reset_primary(device, || call.forward());
    cuCtxCreate_v2(context, flags, device) => |call| lifecycle::after_create_context(call.forward());
    cuCtxCreate_v3(context, affinities, count, flags, device)
        => |call| lifecycle::after_create_context(call.forward());
    cuCtxCreate_v4(context, params, flags, device) => |call| lifecycle::after_create_context(call.forward());
    cuCtxDestroy_v2(context) => |call| lifecycle::destroy_context(context, || call.forward());
    cuCtxSynchronize() => |call| ledger::synchronize(Waited::Context(Handle::NULL), || call.forward());
    cuCtxSynchronize_v2(context) => |call| ledger::synchronize(Waited::Context(context), || call.forward());

    // Events.
    cuEventCreate(event: Output<Handle>, flags: c_uint) => |call| events::create(event, flags, || call.forward());
    cuEventDestroy | cuEventDestroy_v2(event) => |call| events::destroy(event, || call.forward());
    cuEventRecord(event, stream) => |call| events::record(event, call.stream(stream), || call.queue(stream));
    cuEventRecordWithFlags(event, stream, flags: c_uint) => |call| {
        // It becomes a graph's node, and leaves the event as it is until the first replay.
        if flags != 0 { events::share(event) }
        events::record(event, call.stream(stream), || call.queue(stream))
    };
    cuStreamWaitEvent(stream, event, flags: c_uint) => |call| events::wait(call.stream(stream), event, flags, |event| {
        let status = checked(|| (call.real)(stream, event, flags));
        order::take_turn(call.stream(stream));
        status
    });
    cuCtxWaitEvent(context, event) => |call| {
        let status = checked(|| (call.real)(context, events::or_blank(event)));
        order::end_turn();
        status
    };
    cuEventQuery(event) => |call| checked(|| (call.real)(events::or_blank(event)));
    cuEventSynchronize(event)
        => |call| ledger::synchronize(Waited::Event, || checked(|| (call.real)(events::or_blank(event))));
    cuEventElapsedTime | cuEventElapsedTime_v2(time, start, end)
        => |call| checked(|| (call.real)(time, events::or_blank(start), events::or_blank(end)));

    // Calls that give an event to something other than a stream.
    cuCtxRecordEvent(context, event) => |call| { events::share(event); call.forward() };
    cuGraphAddEventRecordNode | cuGraphAddEventWaitNode(node, graph, after, count, event)
        => |call| { events::share(event); call.forward() };
    cuGraphEventRecordNodeSetEvent | cuGraphEventWaitNodeSetEvent(node, event)
        => |call| { events::share(event); call.forward() };
    cuGraphExecEventRecordNodeSetEvent | cuGraphExecEventWaitNodeSetEvent(graph, node, event)
        => |call| { events::share(event); call.forward() };
    cuGraphAddNode(node, graph, after, count, params: *const NodeParams)
        => |call| { arguments::inspect_node(params); call.forward() };
    cuGraphAddNode_v2(node, graph, after, edges, count, params: *const NodeParams)
        => |call| { arguments::inspect_node(params); call.forward() };
    cuGraphNodeSetParams(node, params: *const NodeParams)
        => |call| { arguments::inspect_node(params); call.forward() };
    cuGraphExecNodeSetParams(graph, node, params: *const NodeParams)
        => |call| { arguments::inspect_node(params); call.forward() };
    cuGraphKernelNodeSetAttribute(node, id: c_uint, value: *const Handle)
        => |call| { arguments::inspect_attribute(id, value); call.forward() };

    // Streams.
    cuStreamCreate(stream: Output<Handle>, flags: c_uint)
        => |call| streams::create(stream, flags, 0, || call.forward());
    cuStreamCreateWithPriority(stream: Output<Handle>, flags: c_uint, priority: c_int)
        => |call| streams::create(stream, flags, priority, || call.forward());
    cuStreamDestroy | cuStreamDestroy_v2(stream) => |call| streams::destroy(stream, || call.forward());
    cuStreamGetId | cuStreamCopyAttributes(stream, other) => |call| { streams::make_unique(stream); call.forward() };
    cuStreamSetAttribute(stream, id, value) => |call| { streams::make_unique(stream); call.forward() };
    cuStreamAttachMemAsync(stream, address, bytes, flags)
        => |call| { streams::make_unique(stream); call.queue(stream) };
    cuStreamQuery(stream) => |call| call.forward();
    cuStreamSynchronize(stream)
        => |call| ledger::synchronize(Waited::Stream(call.stream(stream)), || call.forward());

    // Captures.
    cuStreamBeginCapture(stream)
        => |call| begin_capture(call.stream(stream), capture::GLOBAL_MODE, || call.forward());
    cuStreamBeginCapture_v2(stream, mode: c_uint)
        => |call| begin_capture(call.stream(stream), mode, || call.forward());
    cuStreamBeginCaptureToGraph(stream, graph, after, edges, count, mode: c_uint)
        => |call| begin_capture(call.stream(stream), mode, || call.forward());
    cuStreamEndCapture(stream, graph) => |call| capture::end(call.stream(stream), call.as_made);

    // Functions.
    cuModuleGetFunction(function: Output<Handle>, module, name: *const c_char)
        => |call| functions::get(function, module, arguments::string(name), || call.forward());
    cuModuleUnload | cuLibraryUnload(code) => |call| { functions::forget_all(); call.forward() };

    // Stream-ordered memory.
    cuMemAllocAsync(address: Output<Address>, bytes: usize, stream)
        => |call| ordered::allocate(address, bytes, None, call.stream(stream), || call.allocate(bytes, Some(stream)));
    cuMemAllocFromPoolAsync(address: Output<Address>, bytes: usize, pool, stream)
        => |call| ordered::allocate(address, bytes, Some(pool), call.stream(stream), || {
            // The pool may be on the host, or on another device, so its size says nothing.
            call.allocate(0, Some(stream))
        });
    cuMemFreeAsync(address: Address, stream)
        => |call| memory::free_async(address, call.stream(stream), || call.queue(stream));
    cuMemPoolTrimTo(pool, bytes) => |call| { ledger::give_back_all(TRIM_PATIENCE); call.forward() };
    cuMemPoolDestroy(pool) => |call| ordered::change_pools(|| call.forward());
    cuDeviceSetMemPool(device, pool) => |call| ordered::change_pools(|| call.forward());
    cuMemSetMemPool(location, kind, pool) => |call| ordered::change_pools(|| call.forward());

    // Plain and pinned memory.
    cuMemAlloc_v2(address: Output<Address>, bytes: usize)
        => |call| DEVICE.allocate(address, bytes, 0, || call.allocate(bytes, None));
    cuMemAllocPitch_v2(address: Output<Address>, pitch: Output<usize>, width, height: usize, item) => |call| {
        let status = call.forward();
        if let Some((address, pitch)) = address.written(status).zip(pitch.written(status)) {
            DEVICE.list_unique(address, pitch * height);
        }
        status
    };
    cuMemFree_v2(address: Address) => |call| memory::free(address, || call.forward());
    cuMemHostAlloc(address: Output<Address>, bytes: usize, flags: c_uint)
        => |call| PINNED.allocate(address, bytes, flags as usize, || call.forward());
    cuMemAllocHost_v2(address: Output<Address>, bytes: usize)
        => |call| PINNED.allocate(address, bytes, NO_FLAGS, || call.forward());
    cuMemFreeHost(address: Address) => |call| memory::free_pinned(address, || call.forward());

    // Calls that ask about a block, change it or export it.
    cuPointerGetAttribute(value, attribute: c_uint, address: Address) => |call| {
        checked(|| (call.real)(value, attribute, arguments::inspect_query(&attribute, 1, address)))
    };
    cuPointerGetAttributes(count: c_uint, attributes: *const c_uint, values, address: Address) => |call| {
        checked(|| (call.real)(count, attributes, values, arguments::inspect_query(attributes, count, address)))
    };
    cuMemGetAddressRange_v2(start, bytes, address: Address)
        => |call| checked(|| (call.real)(start, bytes, memory::or_nowhere(address)));
    cuMemHostGetDevicePointer_v2(pointer, address: Address, flags)
        => |call| checked(|| (call.real)(pointer, memory::or_nowhere(address), flags));
    cuMemHostGetFlags(flags: Output<c_uint>, address: Address) => |call| {
        PINNED.correct_flags(checked(|| (call.real)(flags, memory::or_nowhere(address))), flags, address)
    };
    cuIpcGetMemHandle | cuMemPoolExportPointer(exported, address: Address) => |call| {
        memory::make_unique(address);
        checked(|| (call.real)(exported, memory::or_nowhere(address)))
    };
    cuMemGetHandleForAddressRange(exported, address: Address, bytes, kind, flags)
        => |call| { memory::make_unique(address); call.forward() };
    cuPointerSetAttribute(value, attribute, address: Address)
        => |call| { memory::make_unique(address); call.forward() };

    // Launches.
    cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, params, extra)
        => |call| call.launch(stream);
    cuLaunchCooperativeKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, params)
        => |call| call.launch(stream);
    cuLaunchKernelEx(config: *const LaunchConfig, function, params, extra)
        => |call| call.launch(arguments::inspect_launch(config));
    cuGraphLaunch | cuGraphUpload(graph, stream) => |call| call.launch(stream);
    // Its parameters may name a stream for an upload.
    cuGraphInstantiateWithParams(a, b, c) => |call| { let status = call.forward(); order::end_turn(); status };

    // Other work on a stream. These rows are grouped by where the stream stands, so `a` to `h` mean nothing.
    cuLaunchHostFunc(stream, a, b) => |call| call.queue(stream);
    cuStreamAddCallback
    | cuStreamWaitValue32 | cuStreamWaitValue32_v2 | cuStreamWaitValue64 | cuStreamWaitValue64_v2
    | cuStreamWriteValue32 | cuStreamWriteValue32_v2 | cuStreamWriteValue64 | cuStreamWriteValue64_v2
    (stream, a, b, c) => |call| call.queue(stream);
    cuMemcpy2DAsync_v2 | cuMemcpy3DAsync_v2 | cuMemcpy3DPeerAsync(a, stream) => |call| call.queue(stream);
    cuGraphicsMapResources | cuGraphicsUnmapResources(a, b, stream)
        => |call| call.queue(stream);
    cuMemcpyAsync | cuMemcpyHtoDAsync_v2 | cuMemcpyDtoHAsync_v2 | cuMemcpyDtoDAsync_v2
    | cuMemsetD8Async | cuMemsetD16Async | cuMemsetD32Async | cuMemPrefetchAsync
    | cuSignalExternalSemaphoresAsync | cuWaitExternalSemaphoresAsync
    (a, b, c, stream) => |call| call.queue(stream);
    cuMemcpyHtoAAsync_v2 | cuMemcpyAtoHAsync_v2 | cuMemPrefetchAsync_v2
    (a, b, c, d, stream) => |call| call.queue(stream);
    cuMemcpyPeerAsync | cuMemsetD2D8Async | cuMemsetD2D16Async | cuMemsetD2D32Async
    (a, b, c, d, e, stream) => |call| call.queue(stream);

    // Batches.
    cuStreamBatchMemOp | cuStreamBatchMemOp_v2(stream, a, b, c) => |call| call.queue_once(stream);
    cuMemMapArrayAsync(a, b, stream) => |call| call.queue_once(stream);
    cuMemcpy3DBatchAsync_v2(a, b, c, stream) => |call| call.queue_once(stream);
    cuMemcpy3DBatchAsync | cuMemBatchDecompressAsync | cuMemDiscardBatchAsync(a, b, c, d, stream)
        => |call| call.queue_once(stream);
    cuMemcpyBatchAsync_v2 | cuMemPrefetchBatchAsync | cuMemDiscardAndPrefetchBatchAsync
    (a, b, c, d, e, f, g, stream) => |call| call.queue_once(stream);
    cuMemcpyBatchAsync(a, b, c, d, e, f, g, h, stream) => |call| call.queue_once(stream);

    // Work on the default stream.
    cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2 | cuMemcpy3D_v2 | cuMemcpy3DPeer(a) => |call| call.queue(Handle::NULL);
    cuMemcpy | cuMemcpyHtoD_v2 | cuMemcpyDtoH_v2 | cuMemcpyDtoD_v2 | cuMemsetD8_v2 | cuMemsetD16_v2 | cuMemsetD32_v2
    (a, b, c) => |call| call.queue(Handle::NULL);
    cuMemcpyHtoA_v2 | cuMemcpyAtoH_v2 | cuMemcpyDtoA_v2 | cuMemcpyAtoD_v2(a, b, c, d)
        => |call| call.queue(Handle::NULL);
    cuMemcpyAtoA_v2 | cuMemsetD2D8_v2 | cuMemsetD2D16_v2 | cuMemsetD2D32_v2(a, b, c, d, e)
        => |call| call.queue(Handle::NULL);
    // This one waits for the legacy streams of other contexts too.
    cuMemcpyPeer(a, b, c, d, e) => |call| { let status = call.forward(); order::end_turn(); status };

    // Other calls that can run out of memory, grouped by how many arguments they have.
    cuIpcOpenMemHandle | cuIpcOpenMemHandle_v2(address, exported: Exported, flags) => |call| call.forward();
    cuFuncLoad
    (a) => |call| call.forward();
    cuArray3DCreate_v2 | cuArrayCreate_v2 | cuCtxEnablePeerAccess | cuCtxSetLimit | cuFuncSetCacheConfig
    | cuGraphKernelNodeSetParams | cuGraphKernelNodeSetParams_v2 | cuImportExternalMemory
    | cuImportExternalSemaphore | cuKernelGetFunction | cuLibraryGetModule | cuMemPoolCreate | cuModuleLoad
    | cuModuleLoadData | cuModuleLoadFatBinary | cuMulticastAddDevice | cuMulticastCreate | cuSurfObjectCreate
    (a, b) => |call| call.forward();
    cuExternalMemoryGetMappedBuffer | cuExternalMemoryGetMappedMipmappedArray | cuFuncGetAttribute
    | cuFuncSetAttribute | cuGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams_v2
    | cuGraphExecUpdate_v2 | cuGraphInstantiateWithFlags
    | cuGraphicsEGLRegisterImage | cuGraphicsGLRegisterBuffer | cuGraphicsVDPAURegisterOutputSurface
    | cuGraphicsVDPAURegisterVideoSurface | cuKernelSetCacheConfig | cuLibraryGetKernel
    | cuLibraryGetUnifiedFunction | cuMemAllocManaged | cuMemHostRegister_v2 | cuMemImportFromShareableHandle
    | cuMemPoolImportPointer | cuMemPoolSetAccess | cuMipmappedArrayCreate | cuModuleEnumerateFunctions
    | cuOccupancyMaxActiveClusters | cuOccupancyMaxPotentialClusterSize
    (a, b, c) => |call| call.forward();
    cuGraphExecUpdate | cuGraphicsGLRegisterImage | cuKernelGetAttribute | cuKernelSetAttribute
    | cuLibraryGetGlobal | cuLibraryGetManaged | cuMemCreate | cuMemPoolImportFromShareableHandle
    | cuMemSetAccess | cuModuleGetGlobal_v2 | cuOccupancyAvailableDynamicSMemPerBlock
    | cuOccupancyMaxActiveBlocksPerMultiprocessor | cuTexObjectCreate
    (a, b, c, d) => |call| call.forward();
    cuGraphAddKernelNode | cuGraphAddKernelNode_v2 | cuGraphAddMemAllocNode | cuGraphInstantiate
    | cuGraphInstantiate_v2 | cuMemMap | cuModuleLoadDataEx | cuMulticastBindAddr
    | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    (a, b, c, d, e) => |call| call.forward();
    cuMulticastBindMem | cuOccupancyMaxPotentialBlockSize
    (a, b, c, d, e, f) => |call| call.forward();
    cuOccupancyMaxPotentialBlockSizeWithFlags
    (a, b, c, d, e, f, g) => |call| call.forward();
    cuLibraryLoadData | cuLibraryLoadFromFile
    (a, b, c, d, e, f, g, h) => |call| call.forward();
}
