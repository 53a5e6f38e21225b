// Replaces the C library's open and ioctl, so that the driver finds a render node that is not there.
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "buffers.h"
#include "engines.h"
#include "gpu.h"
#include "properties.h"

static const char NODE_PATH[] = "/dev/dri/renderD128";
static atomic_int node = -1;

static int get_mapping_offset(struct drm_i915_gem_mmap_offset *request) {
    const struct buffer *buffer = buffer_find(request->handle);
    request->offset = buffer ? buffer->file_offset : 0;
    return request->offset ? 0 : ENODEV;
}

static int close_buffer(const struct drm_gem_close *request) {
    if (!buffer_find(request->handle))
        return EINVAL;
    buffer_close(request->handle);
    return 0;
}

// Gives 0 or an errno. It goes by number alone, since some requests come in several sizes.
static int serve(unsigned long request, void *argument) {
#define REQUEST(name) _IOC_NR(DRM_IOCTL_##name)
    static uint32_t address_spaces;
    switch (_IOC_NR(request)) {
    case REQUEST(VERSION): return get_version(argument);
    case REQUEST(I915_GETPARAM): return get_parameter(argument);
    case REQUEST(I915_QUERY): return answer_queries(argument);
    case REQUEST(I915_GEM_CONTEXT_GETPARAM): return get_context_parameter(argument);
    case REQUEST(I915_GEM_MMAP_OFFSET): return get_mapping_offset(argument);
    case REQUEST(GEM_CLOSE): return close_buffer(argument);
    case REQUEST(I915_GEM_EXECBUFFER2): return engine_submit(argument);
    case REQUEST(I915_GEM_WAIT): return engine_wait_for_buffer(argument);
    case REQUEST(I915_GET_RESET_STATS): return engine_get_reset_stats(argument);
    case REQUEST(I915_GEM_CREATE):
    case REQUEST(I915_GEM_CREATE_EXT): {
        struct drm_i915_gem_create *create = argument;
        create->handle = buffer_allocate(create->size);
        return 0;
    }
    case REQUEST(I915_GEM_USERPTR): {
        struct drm_i915_gem_userptr *wrap = argument;
        wrap->handle = buffer_wrap((void *)wrap->user_ptr, wrap->user_size);
        return 0;
    }
    case REQUEST(I915_GEM_CONTEXT_CREATE):
        ((struct drm_i915_gem_context_create *)argument)->ctx_id = engine_create();
        return 0;
    case REQUEST(I915_GEM_VM_CREATE):
        ((struct drm_i915_gem_vm_control *)argument)->vm_id = ++address_spaces;
        return 0;
    case REQUEST(I915_REG_READ):
        ((struct drm_i915_reg_read *)argument)->val = gpu_ticks();
        return 0;
    case REQUEST(I915_GEM_CONTEXT_SETPARAM):
    case REQUEST(I915_GEM_CONTEXT_DESTROY):
    case REQUEST(I915_GEM_VM_DESTROY):
    case REQUEST(I915_GEM_SET_DOMAIN): return 0;
    default:
        if (gpu_is_traced)
            fprintf(stderr, "i915sim: refused ioctl %lx\n", request);
        return EINVAL;
    }
}

EXPORTED int ioctl(int file, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (file < 0 || file != node)
        return syscall(SYS_ioctl, file, request, argument);

    pthread_mutex_lock(&kernel_lock);
    int error = serve(request, argument);
    pthread_mutex_unlock(&kernel_lock);
    if (error == 0)
        return 0;
    errno = error;
    return -1;
}

EXPORTED int open(const char *path, int flags, ...) {
    if (strcmp(path, NODE_PATH) == 0) {
        gpu_choose_model();
        return node = buffers_open_file();
    }
    va_list arguments;
    va_start(arguments, flags);
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

// The other names under which programs reach open.
EXPORTED int open64(const char *path, int flags, ...) __attribute__((alias("open")));
EXPORTED int __open_2(const char *path, int flags) { return open(path, flags, 0); }
EXPORTED int __open64_2(const char *path, int flags) { return open(path, flags, 0); }
