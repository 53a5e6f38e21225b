// Replaces the few functions of libdrm that the runtime calls. A device's handle is its descriptor.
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
    *device = (amdgpu_device_handle)(intptr_t)descriptor;
    return 0;
}

EXPORTED int amdgpu_device_deinitialize(amdgpu_device_handle device) {
    (void)device;
    return 0;
}

EXPORTED int amdgpu_device_get_fd(amdgpu_device_handle device) { return dup((intptr_t)device); }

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
