// Nothing about the loader may change, except that the driver's functions lead to the library.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "rig.h"

static void *use_every_kind(void *unused) {
    Handle stream, graph;
    OK(cu.cuCtxSetCurrent(context));
    work(PER_THREAD_STREAM, 100);
    work(stream = new_stream(), 100);
    cycle_plain(4096);
    OK(cu.cuStreamBeginCapture(stream, GLOBAL_MODE));
    OK(cu.cuStreamEndCapture(stream, &graph));
    OK(cu.cuStreamDestroy(stream));
    return NULL;
}

static bool has_constructor_work;

// The plugin's constructor calls this, while the loader holds its lock.
void in_plugins_constructor(void) {
    if (has_constructor_work) OK(pthread_join(spawn(use_every_kind, NULL), NULL));
}

static void *load_plugin(void) {
    void *plugin = dlopen("$ORIGIN/plugin.so", RTLD_NOW);
    EXPECT(plugin != NULL, true);
    return plugin;
}

SCENARIO(a_constructor_may_wait_for_a_thread_that_calls_the_driver) {
    // The real driver loads libraries of its own at some first calls.
    use_every_kind(NULL);
    has_constructor_work = true;
    load_plugin();
}

SCENARIO(lookups_find_what_they_always_do) {
    void *plugin = load_plugin();
    EXPECT(((int (*)(void))dlsym(plugin, "cuEventCreate"))(), 12345);
    EXPECT(((int (*)(void))dlsym(plugin, "call_own_function"))(), 12345);
    // The driver was loaded locally, so its names are nobody else's business.
    EXPECT(dlsym(RTLD_DEFAULT, "cuEventCreate") == NULL, true);
    use_every_kind(NULL);
    const char *error = dlerror();
    SHOW(error && strstr(error, "cuEventCreate"));
    EXPECT(dlerror() == NULL, true);
}

// Run with the quota wrapper, which allows 10 MiB.
SCENARIO(a_quota_holds) {
    Address first, second;
    for (int round = 0; round < 10; round++) {
        OK(cu.cuMemAlloc(&first, 8 * MIB));
        EXPECT(cu.cuMemAlloc(&second, 8 * MIB), OUT_OF_MEMORY);
        OK(cu.cuMemFree(first));
    }
}

// Run on the stand-in, with a copy of it under another name.
SCENARIO(a_second_driver_is_loaded) {
    work(new_stream(), 100);
    EXPECT(dlopen("$ORIGIN/old/libcuda.so.1", RTLD_NOW) != NULL, true);
    work(new_stream(), 100);
}
