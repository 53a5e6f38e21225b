// Routes each ioctl, and answers those that only ask about the GPUs.
#include "requests.h"

#include <errno.h>
#include <linux/kfd_ioctl.h>

#include "events.h"
#include "gpu.h"
#include "memory.h"
#include "queues.h"

static int get_version(struct kfd_ioctl_get_version_args *request) {
    request->major_version = 1;
    request->minor_version = 16;
    return 0;
}

static int get_clocks(struct kfd_ioctl_get_clock_counters_args *request) {
    uint64_t now = gpu_nanoseconds();
    request->cpu_clock_counter = request->system_clock_counter = now;
    request->system_clock_freq = NANOSECONDS_PER_SECOND;
    request->gpu_clock_counter = now / NANOSECONDS_PER_TICK;
    return 0;
}

// Only images use tiles, but the runtime does not start without an answer.
static int get_tiles(struct kfd_ioctl_get_tile_config_args *request) {
    request->num_tile_configs = request->num_macro_tile_configs = 0;
    request->gb_addr_config = 0x2a114042;
    return 0;
}

// A GPU shares the process's addresses. Its two private ranges lie above them.
static int get_address_ranges(struct kfd_ioctl_get_process_apertures_new_args *request) {
    struct kfd_process_device_apertures *ranges = (void *)request->kfd_process_device_apertures_ptr;
    for (unsigned gpu = 0; gpu < GPU_COUNT && gpu < request->num_of_nodes; gpu++)
        ranges[gpu] = (struct kfd_process_device_apertures){
            .gpu_id = FIRST_GPU_ID + gpu,
            .gpuvm_base = 1 << 24,
            .gpuvm_limit = (1ull << 47) - 1,
            .lds_base = 1ull << 48,
            .lds_limit = (1ull << 48) + UINT32_MAX,
            .scratch_base = 2ull << 48,
            .scratch_limit = (2ull << 48) + UINT32_MAX,
        };
    request->num_of_nodes = GPU_COUNT;
    return 0;
}

// The GPUs cannot retry an access after a page fault.
static int set_retry_mode(struct kfd_ioctl_set_xnack_mode_args *request) {
    request->xnack_enabled = 0;
    return 0;
}

// The queues are threads of this process, so they see all its memory already.
static int map(struct kfd_ioctl_map_memory_to_gpu_args *request) {
    request->n_success = request->n_devices;
    return 0;
}

static int unmap(struct kfd_ioctl_unmap_memory_from_gpu_args *request) {
    request->n_success = request->n_devices;
    return 0;
}

// HIP 7's memory pools pass each allocation to libdrm this way, which here ignores it.
static int export_memory(struct kfd_ioctl_export_dmabuf_args *request) {
    request->dmabuf_fd = memory_open();
    return 0;
}

// A request's code includes the size of its argument, which grows from one kernel to the next.
#define NUMBER(name) _IOC_NR(AMDKFD_IOC_##name)

int requests_serve(unsigned long request, void *argument) {
    switch (_IOC_NR(request)) {
    case NUMBER(GET_VERSION):
        return get_version(argument);
    case NUMBER(GET_CLOCK_COUNTERS):
        return get_clocks(argument);
    case NUMBER(GET_TILE_CONFIG):
        return get_tiles(argument);
    case NUMBER(GET_PROCESS_APERTURES_NEW):
        return get_address_ranges(argument);
    case NUMBER(SET_XNACK_MODE):
        return set_retry_mode(argument);

    case NUMBER(ALLOC_MEMORY_OF_GPU):
        return memory_allocate(argument);
    case NUMBER(FREE_MEMORY_OF_GPU):
        return memory_free(argument);
    case NUMBER(AVAILABLE_MEMORY):
        return memory_available(argument);
    case NUMBER(MAP_MEMORY_TO_GPU):
        return map(argument);
    case NUMBER(UNMAP_MEMORY_FROM_GPU):
        return unmap(argument);
    case NUMBER(EXPORT_DMABUF):
        return export_memory(argument);

    case NUMBER(CREATE_EVENT):
        return events_create(argument);
    case NUMBER(DESTROY_EVENT):
        return events_destroy(((struct kfd_ioctl_destroy_event_args *)argument)->event_id);
    case NUMBER(SET_EVENT):
        return events_set(((struct kfd_ioctl_set_event_args *)argument)->event_id);
    case NUMBER(RESET_EVENT):
        return events_reset(((struct kfd_ioctl_reset_event_args *)argument)->event_id);
    case NUMBER(WAIT_EVENTS):
        return events_wait(argument);

    case NUMBER(CREATE_QUEUE):
        return queues_create(argument);
    case NUMBER(DESTROY_QUEUE):
        return queues_destroy(((struct kfd_ioctl_destroy_queue_args *)argument)->queue_id);

    // These set up hardware that only kernels use.
    case NUMBER(ACQUIRE_VM):
    case NUMBER(RUNTIME_ENABLE):
    case NUMBER(SET_CU_MASK):
    case NUMBER(SET_MEMORY_POLICY):
    case NUMBER(SET_SCRATCH_BACKING_VA):
    case NUMBER(SET_TRAP_HANDLER):
    case NUMBER(UPDATE_QUEUE):
        return 0;

    default:
        gpu_trace("refused ioctl %#lx", _IOC_NR(request));
        return EINVAL;
    }
}
