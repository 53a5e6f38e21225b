// Replaces the C library's ways into the kernel driver: its device nodes and its folder in sysfs.
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/kfd_ioctl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "gpu.h"
#include "memory.h"
#include "requests.h"

#define REAL(function) ((typeof(&function))dlsym(RTLD_NEXT, #function))

static _Atomic int kfd = -1;

EXPORTED int open(const char *path, int flags, ...) {
    if (strcmp(path, "/dev/kfd") == 0)
        return kfd = memory_open();
    unsigned minor;
    if (sscanf(path, "/dev/dri/renderD%u", &minor) == 1 && minor - FIRST_RENDER_MINOR < GPU_COUNT)
        return memory_open();
    va_list rest;
    va_start(rest, flags);
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return REAL(open)(path, flags, mode);
}

EXPORTED int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (descriptor != kfd || _IOC_TYPE(request) != AMDKFD_IOCTL_BASE)
        return REAL(ioctl)(descriptor, request, argument);
    int error = requests_serve(request, argument);
    if (error == 0)
        return 0;
    errno = error;
    return -1;
}

// Leads from the driver's folder in sysfs to the one that write-topology made.
static const char *redirect(const char *path, char buffer[static PATH_MAX]) {
    static const char SYSFS[] = "/sys/devices/virtual/kfd/kfd/topology";
    if (strncmp(path, SYSFS, strlen(SYSFS)) != 0)
        return path;
    snprintf(buffer, PATH_MAX, "%s%s", TOPOLOGY, path + strlen(SYSFS));
    return buffer;
}

EXPORTED FILE *fopen(const char *path, const char *mode) {
    char buffer[PATH_MAX];
    return REAL(fopen)(redirect(path, buffer), mode);
}

EXPORTED DIR *opendir(const char *path) {
    char buffer[PATH_MAX];
    return REAL(opendir)(redirect(path, buffer));
}

// On x86-64 these are the same functions under other names.
EXPORTED int open64(const char *path, int flags, ...) __attribute__((alias("open")));
EXPORTED FILE *fopen64(const char *path, const char *mode) __attribute__((alias("fopen")));
