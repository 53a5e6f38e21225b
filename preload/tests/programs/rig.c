// Usage: PROGRAM ROUTE SCENARIO. The route is `dlsym`, `proc-address` or, if built with -DLINKED, `link`.

#define _GNU_SOURCE
#include "rig.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

Driver cu, unseen;
struct PerThread per_thread;
Handle context;

static const char KERNELS[] =
    ".version 7.0\n.target sm_52\n.address_size 64\n"
    ".visible .entry hold(.param .u64 a, .param .u64 b) { .reg .b64 %a; .reg .b32 %v; .reg .pred %go;\n"
    "  ld.param.u64 %a, [a];\n"
    "again: ld.volatile.u32 %v, [%a]; setp.eq.u32 %go, %v, 0; @%go bra again; ret; }\n"
    ".visible .entry set(.param .u64 a, .param .u64 b) { .reg .b64 %a; .reg .b32 %v;\n"
    "  ld.param.u64 %a, [a]; ld.param.u32 %v, [b]; st.volatile.u32 [%a], %v; ret; }\n"
    ".visible .entry copy(.param .u64 a, .param .u64 b) { .reg .b64 %a, %b; .reg .b32 %v;\n"
    "  ld.param.u64 %a, [a]; ld.param.u64 %b, [b];\n"
    "  ld.volatile.u32 %v, [%b]; st.volatile.u32 [%a], %v; ret; }\n";

enum { WORDS = 4096, SECONDS_ALLOWED = 20 };
static Handle hold_kernel, set_kernel, copy_kernel;
static unsigned *words;
static _Atomic unsigned words_used;
static struct { const char *name; void (*run)(void); } scenarios[64], *scenarios_end = scenarios;

void add_scenario(const char *name, void (*run)(void)) {
    scenarios_end->name = name;
    scenarios_end++->run = run;
}

void expect(long long value, long long expected, const char *text, const char *file, int line) {
    if (value == expected) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, text, value, expected);
    _exit(1);
}

void load_kernels(void) {
    enum { PORTABLE_AND_MAPPED = 3 };
    Handle module;
    OK(cu.cuModuleLoadData(&module, KERNELS));
    OK(cu.cuModuleGetFunction(&hold_kernel, module, "hold"));
    OK(cu.cuModuleGetFunction(&set_kernel, module, "set"));
    OK(cu.cuModuleGetFunction(&copy_kernel, module, "copy"));
    OK(cu.cuMemHostAlloc((void **)&words, WORDS * sizeof *words, PORTABLE_AND_MAPPED));
    memset(words, 0, WORDS * sizeof *words);
}

void open_primary(void) {
    OK(cu.cuDevicePrimaryCtxRetain(&context, 0));
    OK(cu.cuCtxSetCurrent(context));
    load_kernels();
}

Handle new_stream(void) {
    Handle stream;
    OK(cu.cuStreamCreate(&stream, NON_BLOCKING));
    return stream;
}

Handle new_event(void) {
    Handle event;
    OK(cu.cuEventCreate(&event, DISABLE_TIMING));
    return event;
}

Address allocate(size_t bytes, Handle stream) {
    Address address;
    OK(cu.cuMemAllocAsync(&address, bytes, stream));
    return address;
}

uint64_t pool_bytes(Handle pool, unsigned attribute) {
    uint64_t bytes;
    OK(cu.cuMemPoolGetAttribute(pool, attribute, &bytes));
    return bytes;
}

Handle default_pool(void) {
    Handle pool;
    OK(cu.cuDeviceGetDefaultMemPool(&pool, 0));
    return pool;
}

void expect_a_trim_to_empty_the_pool(void) {
    OK(cu.cuCtxSynchronize());
    OK(cu.cuMemPoolTrimTo(default_pool(), 0));
    EXPECT(pool_bytes(default_pool(), RESERVED_BYTES), 0);
}

pthread_t spawn(void *(*run)(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run, argument));
    return thread;
}

void set_hook(const char *name, void (*hook)(void)) {
    *(void (**)(void))dlsym(dlopen("libcuda.so.1", RTLD_NOW), name) = hook;
}

Word new_word(void) {
    unsigned index = words_used++;
    EXPECT(index < WORDS, true);
    return words + index;
}

static void launch(Handle kernel, LaunchAttribute *attribute, Handle stream, Address a, Address b) {
    LaunchConfig config = {{1, 1, 1}, {1, 1, 1}, 0, stream, attribute, attribute != NULL};
    OK(cu.cuLaunchKernelEx(&config, kernel, (void *[]){&a, &b}, NULL));
}

Word hold(Handle stream) {
    Word gate = new_word();
    launch(hold_kernel, NULL, stream, (Address)gate, 0);
    return gate;
}

void set_with(LaunchAttribute *attribute, Handle stream, Address to, unsigned value) {
    launch(set_kernel, attribute, stream, to, value);
}

void set(Handle stream, Address to, unsigned value) { set_with(NULL, stream, to, value); }
void copy(Handle stream, Word to, Address from) { launch(copy_kernel, NULL, stream, (Address)to, from); }

void churn_events(Handle stream) {
    for (int i = 0; i < MANY; i++) {
        Handle event = new_event();
        OK(cu.cuEventRecord(event, stream));
        OK(cu.cuEventDestroy(event));
    }
}

void use_every_event(void) {
    Handle stream = new_stream(), events[2 * MANY];
    for (int i = 0; i < 2 * MANY; i++) OK(cu.cuEventRecord(events[i] = new_event(), stream));
    OK(cu.cuStreamSynchronize(stream));
    for (int i = 0; i < 2 * MANY; i++) OK(cu.cuEventDestroy(events[i]));
    OK(cu.cuStreamDestroy(stream));
}

void expect_new_events_to_be_complete(void) {
    Handle events[4 * MANY];
    for (int i = 0; i < 4 * MANY; i++) OK(cu.cuEventQuery(events[i] = new_event()));
    for (int i = 0; i < 4 * MANY; i++) OK(cu.cuEventDestroy(events[i]));
}

static void bind(const char *route) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    EXPECT(driver != NULL, true);
    void *(*glibc_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
#define BY_GLIBC(name, suffix, version, parameters) unseen.name = glibc_dlsym(driver, #name #suffix);
    COMMON_CALLS(BY_GLIBC)
    GPU_CALLS(BY_GLIBC)

#ifdef LINKED
#define FIND(name, suffix, version, parameters, flags) \
    ({ extern int name##suffix parameters __attribute__((weak)); (void *)name##suffix; })
    EXPECT(strcmp(route, "link"), 0);
#else
    // As the CUDA runtime does: one `dlsym`, and then the driver is asked even for that function.
    __typeof__(cuGetProcAddress_v2) *ask = dlsym(driver, "cuGetProcAddress_v2");
    OK(ask("cuGetProcAddress", (void **)&ask, 12000, 0, NULL));
#define FIND(name, suffix, version, parameters, flags) \
    ({ \
        void *found = NULL; \
        if (!strcmp(route, "dlsym")) found = dlsym(driver, #name #suffix); \
        if (!strcmp(route, "proc-address")) ask(#name, &found, version, flags, NULL); \
        found; \
    })
#endif
#define BIND(name, ...) cu.name = FIND(name, __VA_ARGS__, 0);
#define BIND_PER_THREAD(name, ...) per_thread.name = FIND(name, __VA_ARGS__, PER_THREAD_DEFAULT);
    COMMON_CALLS(BIND)
    GPU_CALLS(BIND)
    PER_THREAD_CALLS(BIND_PER_THREAD)
}

int main(int count, char **arguments) {
    EXPECT(count, 3);
    setbuf(stdout, NULL);
    alarm(SECONDS_ALLOWED);
    bind(arguments[1]);
    OK(cu.cuInit(0));
    open_primary();
    for (__auto_type scenario = scenarios; scenario < scenarios_end; scenario++)
        if (!strcmp(scenario->name, arguments[2])) return scenario->run(), 0;
    fprintf(stderr, "there is no scenario %s\n", arguments[2]);
    return 1;
}
