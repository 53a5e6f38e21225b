// Replaces the few functions of libdrm that the runtime calls. A device's handle is a descriptor.
#include <errno.h>
#include <libdrm/amdgpu.h>
#include <libdrm/amdgpu_drm.h>
#include <unistd.h>

#include "gpu.h"
#include "memory.h"

EXPORTED int drmOpenRender(int minor) {
    (void)minor;
    return memory_open();
}

EXPORTED int amdgpu_device_initialize(int descriptor, uint32_t *major_version,
                                      uint32_t *minor_version, amdgpu_device_handle *device) {
    *major_version = 3;
    *minor_version = 57;
    *device = (amdgpu_device_handle)(intptr_t)dup(descriptor);
    return 0;
}

EXPORTED int amdgpu_device_deinitialize(amdgpu_device_handle device) {
    (void)device;
    return 0;
}

EXPORTED int amdgpu_device_get_fd(amdgpu_device_handle device) { return (intptr_t)device; }

EXPORTED const char *amdgpu_get_marketing_name(amdgpu_device_handle device) {
    (void)device;
    return "Simulated MI210";
}

EXPORTED int amdgpu_query_gpu_info(amdgpu_device_handle device, struct amdgpu_gpu_info *info) {
    (void)device;
    uint32_t ticks_per_millisecond = 1000000 / NANOSECONDS_PER_TICK;
    *info = (struct amdgpu_gpu_info){.family_id = AMDGPU_FAMILY_AI,
                                     .gpu_counter_freq = ticks_per_millisecond};
    return 0;
}

// The rest give device memory an address of the runtime's choosing. Only kernels would use that
// address, so these have nothing to do.
#pragma GCC diagnostic ignored "-Wunused-parameter"

EXPORTED int amdgpu_bo_import(amdgpu_device_handle device, enum amdgpu_bo_handle_type type,
                              uint32_t shared, struct amdgpu_bo_import_result *result) {
    *result = (struct amdgpu_bo_import_result){.buf_handle = (amdgpu_bo_handle)device};
    return 0;
}

EXPORTED int amdgpu_bo_export(amdgpu_bo_handle buffer, enum amdgpu_bo_handle_type type,
                              uint32_t *shared) {
    *shared = 1;
    return 0;
}

EXPORTED int amdgpu_bo_va_op(amdgpu_bo_handle buffer, uint64_t offset, uint64_t size,
                             uint64_t address, uint64_t flags, uint32_t operation) {
    return 0;
}

EXPORTED int amdgpu_bo_free(amdgpu_bo_handle buffer) { return 0; }

EXPORTED int drmCommandWriteRead(int descriptor, unsigned long command, void *data,
                                 unsigned long size) {
    if (command != DRM_AMDGPU_GEM_MMAP)
        return -EINVAL;
    // Far beyond every allocation in the memory file.
    ((union drm_amdgpu_gem_mmap *)data)->out.addr_ptr = 1ull << 45;
    return 0;
}
