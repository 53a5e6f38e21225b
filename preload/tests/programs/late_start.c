// A program that reaches the driver late: through an import library that loads it at the first call
// (built with -DIMPORT_LIBRARY), and then only in a forked child, as a server's workers do.

#include <assert.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

#ifdef IMPORT_LIBRARY

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, unsigned *outcome) {
    __typeof__(cuGetProcAddress_v2) *real = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    return real(name, function, version, flags, outcome);
}

#else

#define FIND(name, suffix, version, parameters) \
    int (*name) parameters; \
    assert(cuGetProcAddress_v2(#name, (void **)&name, version, 0, NULL) == 0);

int main(void) {
    // As a program does that only looks whether there is a driver.
    assert(!dlclose(dlopen("libcuda.so.1", RTLD_NOW)));
    COMMON_CALLS(FIND)
    int status;
    if (fork()) return wait(&status) < 0 || status != 0;

    Handle context, event;
    assert(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    for (int i = 0; i < 1000; i++) assert(!cuEventCreate(&event, DISABLE_TIMING) && !cuEventDestroy(event));
}

#endif
