// The small libraries and programs that surround the scenarios of `loader.c`. A macro chooses one.

#define _GNU_SOURCE
#include <dlfcn.h>

#include "driver.h"

#if defined PLUGIN

void in_plugins_constructor(void);
__attribute__((constructor)) static void construct(void) { in_plugins_constructor(); }

// It has a name of the driver's, by chance.
int cuEventCreate(void) { return 12345; }
int call_own_function(void) { return cuEventCreate(); }

#elif defined QUOTA

// A wrapper in LD_PRELOAD that limits a program's memory. It expects one block at a time.
static size_t used;

int cuMemAlloc_v2(Address *address, size_t bytes) {
    __typeof__(cuMemAlloc_v2) *next = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
    return used + bytes > 10 << 20 ? OUT_OF_MEMORY : (used += bytes, next(address, bytes));
}

int cuMemFree_v2(Address address) {
    __typeof__(cuMemFree_v2) *next = dlsym(RTLD_NEXT, "cuMemFree_v2");
    return used = 0, next(address);
}

#elif defined DEEP_HOST

// It runs the scenarios from a library that prefers its own dependencies to anything preloaded.
int main(int count, char **arguments) {
    __typeof__(main) *run = dlsym(dlopen("$ORIGIN/linked.so", RTLD_NOW | RTLD_DEEPBIND), "main");
    return run(count, arguments);
}

#endif
