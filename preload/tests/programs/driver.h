// The part of CUDA's driver API that the programs use, so that they build without a toolkit.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef void *Handle;
typedef unsigned long long Address;

enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    CONTEXT_IS_DESTROYED = 709,
    NOT_PERMITTED = 800,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_UNJOINED = 904,
    CAPTURE_ISOLATION = 905,
    CAPTURED_EVENT = 907,
};
enum { BLOCKING_SYNC = 1, DISABLE_TIMING = 2, INTERPROCESS = 4 };
enum { NON_BLOCKING = 1, EXTERNAL = 1, PER_THREAD_DEFAULT = 2 };
enum { GLOBAL_MODE, THREAD_LOCAL_MODE, RELAXED_MODE };
enum { RESERVED_BYTES = 5, USED_BYTES = 7 };
enum { MEMORY_TYPE = 2, SYNC_MEMOPS = 6, BUFFER_ID = 7 };
enum { PORTABLE = 1, MAPPED = 2, WRITE_COMBINED = 4 };
enum { SYNCHRONIZATION_POLICY = 3 };
enum { LAUNCH_COMPLETION_EVENT = 12, EVENT_RECORD_NODE = 7 };

#define LEGACY_STREAM ((Handle)1)
#define PER_THREAD_STREAM ((Handle)2)

typedef struct { unsigned id; Handle event; char rest[56]; } LaunchAttribute;
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    Handle stream;
    LaunchAttribute *attributes;
    unsigned attribute_count;
} LaunchConfig;
typedef struct { unsigned kind, reserved[3]; Handle event; long long rest[29]; } NodeParams;
typedef struct { char bytes[64]; } Export;
typedef struct { unsigned kind, handle_kinds, location_kind, location; char rest[72]; } PoolProperties;

// Each row has a name, its symbol's suffix, a CUDA version that selects that symbol, and the parameters.
// The stand-in has these.
#define COMMON_CALLS(X) \
    X(cuInit, , 12000, (unsigned)) \
    X(cuDevicePrimaryCtxRetain, , 12000, (Handle *, int)) \
    X(cuDevicePrimaryCtxRelease, _v2, 12000, (int)) \
    X(cuDevicePrimaryCtxReset, _v2, 12000, (int)) \
    X(cuCtxCreate, _v2, 3020, (Handle *, unsigned, int)) \
    X(cuCtxDestroy, _v2, 12000, (Handle)) \
    X(cuCtxSetCurrent, , 12000, (Handle)) \
    X(cuCtxSynchronize, , 12000, (void)) \
    X(cuCtxRecordEvent, , 12050, (Handle, Handle)) \
    X(cuModuleLoadData, , 12000, (Handle *, const void *)) \
    X(cuModuleUnload, , 12000, (Handle)) \
    X(cuModuleGetFunction, , 12000, (Handle *, Handle, const char *)) \
    X(cuFuncGetAttribute, , 12000, (int *, unsigned, Handle)) \
    X(cuLaunchKernelEx, , 12000, (const LaunchConfig *, Handle, void **, void **)) \
    X(cuLaunchHostFunc, , 12000, (Handle, void (*)(void *), void *)) \
    X(cuStreamCreate, , 12000, (Handle *, unsigned)) \
    X(cuStreamCreateWithPriority, , 12000, (Handle *, unsigned, int)) \
    X(cuStreamGetFlags, , 12000, (Handle, unsigned *)) \
    X(cuStreamGetPriority, , 12000, (Handle, int *)) \
    X(cuStreamGetId, , 12000, (Handle, uint64_t *)) \
    X(cuStreamGetAttribute, , 12000, (Handle, unsigned, unsigned *)) \
    X(cuStreamSetAttribute, , 12000, (Handle, unsigned, const unsigned *)) \
    X(cuStreamDestroy, _v2, 12000, (Handle)) \
    X(cuStreamQuery, , 12000, (Handle)) \
    X(cuStreamSynchronize, , 12000, (Handle)) \
    X(cuStreamWaitEvent, , 12000, (Handle, Handle, unsigned)) \
    X(cuStreamBeginCapture, _v2, 12000, (Handle, unsigned)) \
    X(cuStreamEndCapture, , 12000, (Handle, Handle *)) \
    X(cuStreamIsCapturing, , 12000, (Handle, unsigned *)) \
    X(cuEventCreate, , 12000, (Handle *, unsigned)) \
    X(cuEventDestroy, _v2, 12000, (Handle)) \
    X(cuEventRecord, , 12000, (Handle, Handle)) \
    X(cuEventQuery, , 12000, (Handle)) \
    X(cuEventSynchronize, , 12000, (Handle)) \
    X(cuEventElapsedTime, , 12000, (float *, Handle, Handle)) \
    X(cuMemHostAlloc, , 12000, (void **, size_t, unsigned)) \
    X(cuMemFreeHost, , 12000, (void *)) \
    X(cuMemHostGetFlags, , 12000, (unsigned *, void *)) \
    X(cuMemGetAddressRange, _v2, 12000, (Address *, size_t *, Address)) \
    X(cuPointerGetAttribute, , 12000, (void *, unsigned, Address)) \
    X(cuPointerSetAttribute, , 12000, (const void *, unsigned, Address)) \
    X(cuIpcGetMemHandle, , 12000, (void *, Address)) \
    X(cuMemsetD32, _v2, 12000, (Address, unsigned, size_t)) \
    X(cuGreenCtxGetId, , 13000, (Handle, uint64_t *)) \
    X(cuMemGetInfo, _v2, 12000, (size_t *, size_t *)) \
    X(cuMemAlloc, _v2, 12000, (Address *, size_t)) \
    X(cuMemFree, _v2, 12000, (Address)) \
    X(cuMemAllocAsync, , 12000, (Address *, size_t, Handle)) \
    X(cuMemAllocFromPoolAsync, , 12000, (Address *, size_t, Handle, Handle)) \
    X(cuMemFreeAsync, , 12000, (Address, Handle)) \
    X(cuDeviceGetDefaultMemPool, , 12000, (Handle *, int)) \
    X(cuDeviceSetMemPool, , 12000, (int, Handle)) \
    X(cuMemPoolCreate, , 12000, (Handle *, const PoolProperties *)) \
    X(cuMemPoolDestroy, , 12000, (Handle)) \
    X(cuMemPoolTrimTo, , 12000, (Handle, size_t)) \
    X(cuMemPoolGetAttribute, , 12000, (Handle, unsigned, void *))

// Only a real driver has these.
#define GPU_CALLS(X) \
    X(cuEventRecordWithFlags, , 12000, (Handle, Handle, unsigned)) \
    X(cuIpcGetEventHandle, , 12000, (void *, Handle)) \
    X(cuIpcOpenMemHandle, _v2, 12000, (Address *, Export, unsigned)) \
    X(cuGraphCreate, , 12000, (Handle *, unsigned)) \
    X(cuGraphAddEventRecordNode, , 12000, (Handle *, Handle, Handle *, size_t, Handle)) \
    X(cuGraphAddEventWaitNode, , 12000, (Handle *, Handle, Handle *, size_t, Handle)) \
    X(cuGraphAddNode, , 12020, (Handle *, Handle, Handle *, size_t, NodeParams *)) \
    X(cuGraphExecEventRecordNodeSetEvent, , 12000, (Handle, Handle, Handle)) \
    X(cuGraphInstantiateWithFlags, , 12000, (Handle *, Handle, unsigned long long)) \
    X(cuGraphLaunch, , 12000, (Handle, Handle)) \
    X(cuDeviceGetDevResource, , 12040, (int, void *, unsigned)) \
    X(cuDevResourceGenerateDesc, , 12040, (Handle *, void *, unsigned)) \
    X(cuGreenCtxCreate, , 12040, (Handle *, Handle, int, unsigned)) \
    X(cuGreenCtxDestroy, , 12040, (Handle)) \
    X(cuCtxFromGreenCtx, , 12040, (Handle *, Handle))

// Only the stand-in has these, which are newer than any that the library knows.
#define FUTURE_CALLS(X) \
    X(cuStreamBeginRecaptureToGraph, , 13030, (Handle, unsigned)) \
    X(cuGraphAddNode, _v3, 13030, (Handle, NodeParams *, int, int, int, int, int, double)) \
    X(cuMemFreeSoon, , 13030, (Address))

// These also have a form in which a null stream means the thread's own.
#define PER_THREAD_CALLS(X) \
    X(cuEventRecord, _ptsz, 12000, (Handle, Handle)) \
    X(cuMemAllocAsync, _ptsz, 12000, (Address *, size_t, Handle)) \
    X(cuMemFreeAsync, _ptsz, 12000, (Address, Handle))

int cuGetProcAddress_v2(const char *, void **, int, uint64_t, unsigned *);
