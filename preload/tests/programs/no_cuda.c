// A program that never uses CUDA, though a driver is there to be loaded. It wraps a function of libc's
// from a library that comes after the preloaded one, which works only if `RTLD_NEXT` does.

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stddef.h>
#include <unistd.h>

#ifdef WRAPPER
pid_t getppid(void) {
    pid_t (*next)(void) = dlsym(RTLD_NEXT, "getppid");
    assert(next && next != getppid);
    return -next();
}
#else
extern int cuEventCreate(void) __attribute__((weak));

int main(void) {
    assert(!cuEventCreate);
    assert(getppid() < 0);
    assert(dlsym(RTLD_DEFAULT, "getpid") && !dlerror());
    assert(!dlsym(RTLD_DEFAULT, "no_such_function") && dlerror());
    assert(!dlsym(RTLD_DEFAULT, "cuEventCreate") && dlerror());
    assert(!dlsym(dlopen(NULL, RTLD_NOW), "cuGetProcAddress_v2") && dlerror());
    assert(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}
#endif
