// Answers just enough for the driver to start. It takes EINVAL to mean an older kernel.
#include "properties.h"

#include <errno.h>
#include <string.h>

#include "gpu.h"

#ifndef I915_PARAM_OA_TIMESTAMP_FREQUENCY
#define I915_PARAM_OA_TIMESTAMP_FREQUENCY 57
#endif

int get_version(struct drm_version *request) {
    static const char NAME[] = "i915";
    if (request->name)
        strncpy(request->name, NAME, request->name_len);
    request->name_len = strlen(NAME);
    return 0;
}

int get_parameter(const struct drm_i915_getparam *request) {
    enum { MMAP_VERSION_WITH_OFFSETS = 4 };
    switch (request->param) {
    case I915_PARAM_CHIPSET_ID: *request->value = gpu->pci_id; return 0;
    case I915_PARAM_REVISION: *request->value = gpu->revision; return 0;
    case I915_PARAM_HAS_EXEC_SOFTPIN: *request->value = true; return 0;
    case I915_PARAM_MMAP_GTT_VERSION: *request->value = MMAP_VERSION_WITH_OFFSETS; return 0;
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY:
    case I915_PARAM_OA_TIMESTAMP_FREQUENCY: *request->value = TICKS_PER_SECOND; return 0;
    case I915_PARAM_HAS_SCHEDULER:
        *request->value = I915_SCHEDULER_CAP_ENABLED | I915_SCHEDULER_CAP_PRIORITY |
                          I915_SCHEDULER_CAP_PREEMPTION;
        return 0;
    default: return EINVAL;
    }
}

int get_context_parameter(struct drm_i915_gem_context_param *request) {
    enum { FIRST_ADDRESS_SPACE = 1 };
    switch (request->param) {
    case I915_CONTEXT_PARAM_GTT_SIZE: request->value = 1ull << gpu->address_bits; return 0;
    case I915_CONTEXT_PARAM_VM: request->value = FIRST_ADDRESS_SPACE; return 0;
    case I915_CONTEXT_PARAM_PERSISTENCE: request->value = true; return 0;
    default: return EINVAL;
    }
}

// Each of these fills zeroed memory, and gives the length of its answer.

// One slice, with 4 of its 8 subslices present and 16 execution units in each.
static int describe_topology(struct drm_i915_query_topology_info *topology) {
    enum { SUBSLICES = 8, PRESENT = 4, UNITS = 16, UNIT_MASK_BYTES = UNITS / 8 };
    *topology = (struct drm_i915_query_topology_info){
        .max_slices = 1,
        .max_subslices = SUBSLICES,
        .max_eus_per_subslice = UNITS,
        .subslice_offset = 1,
        .subslice_stride = 1,
        .eu_offset = 2,
        .eu_stride = UNIT_MASK_BYTES,
    };
    topology->data[0] = 1;
    topology->data[topology->subslice_offset] = (1 << PRESENT) - 1;
    memset(&topology->data[topology->eu_offset], 0xff, PRESENT * UNIT_MASK_BYTES);
    return sizeof *topology + topology->eu_offset + SUBSLICES * UNIT_MASK_BYTES;
}

static int describe_engines(struct drm_i915_query_engine_info *info) {
    info->engines[info->num_engines++].engine.engine_class = I915_ENGINE_CLASS_RENDER;
    info->engines[info->num_engines++].engine.engine_class = I915_ENGINE_CLASS_COPY;
    for (int i = 0; i < gpu->compute_engines; i++)
        info->engines[info->num_engines++].engine =
            (struct i915_engine_class_instance){I915_ENGINE_CLASS_COMPUTE, i};
    return sizeof *info + info->num_engines * sizeof *info->engines;
}

static int describe_memory(struct drm_i915_query_memory_regions *memory) {
    const uint64_t size = 8ull << 30;
    memory->num_regions = gpu->is_discrete ? 2 : 1;
    for (uint32_t i = 0; i < memory->num_regions; i++)
        memory->regions[i] = (struct drm_i915_memory_region_info){
            .region.memory_class = i == 0 ? I915_MEMORY_CLASS_SYSTEM : I915_MEMORY_CLASS_DEVICE,
            .probed_size = size,
            .unallocated_size = size,
            .probed_cpu_visible_size = size,
        };
    return sizeof *memory + memory->num_regions * sizeof *memory->regions;
}

static int describe(uint64_t topic, void *answer) {
    switch (topic) {
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES: return describe_topology(answer);
    case DRM_I915_QUERY_ENGINE_INFO: return describe_engines(answer);
    case DRM_I915_QUERY_MEMORY_REGIONS: return describe_memory(answer);
    default: return -EINVAL;
    }
}

int answer_queries(const struct drm_i915_query *request) {
    struct drm_i915_query_item *items = (void *)request->items_ptr;
    for (uint32_t i = 0; i < request->num_items; i++) {
        uint64_t answer[128] = {0};
        int length = describe(items[i].query_id, answer);
        // The driver first asks with no room, to learn the length.
        if (length > 0 && items[i].length >= length)
            memcpy((void *)items[i].data_ptr, answer, length);
        items[i].length = length;
    }
    return 0;
}
