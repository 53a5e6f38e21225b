// Usage: PROGRAM ROUTE SCENARIO. The route is `dlsym`, `next`, `path`, `proc-address` or, if built with
// -DLINKED, `link`.

#define _GNU_SOURCE
#include "rig.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

Driver cu;
struct Future future;
struct PerThread per_thread;
Handle context;

const char KERNELS[] =
    ".version 7.0\n.target sm_52\n.address_size 64\n"
    ".visible .entry hold(.param .u64 a, .param .u64 b) { .reg .b64 %a; .reg .b32 %v; .reg .pred %go;\n"
    "  ld.param.u64 %a, [a];\n"
    "again: ld.volatile.u32 %v, [%a]; setp.eq.u32 %go, %v, 0; @%go bra again; ret; }\n"
    ".visible .entry set(.param .u64 a, .param .u64 b) { .reg .b64 %a; .reg .b32 %v;\n"
    "  ld.param.u64 %a, [a]; ld.param.u32 %v, [b]; st.volatile.u32 [%a], %v; ret; }\n"
    ".visible .entry copy(.param .u64 a, .param .u64 b) { .reg .b64 %a, %b; .reg .b32 %v;\n"
    "  ld.param.u64 %a, [a]; ld.param.u64 %b, [b];\n"
    "  ld.volatile.u32 %v, [%b]; st.volatile.u32 [%a], %v; ret; }\n";

enum { WORDS = 4096, SECONDS_ALLOWED = 30 };
static Handle hold_kernel, set_kernel, copy_kernel;
static unsigned *words;
static _Atomic unsigned words_used;
static struct { const char *name; void (*run)(void); } scenarios[128], *scenarios_end = scenarios;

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
    Handle module;
    OK(cu.cuModuleLoadData(&module, KERNELS));
    OK(cu.cuModuleGetFunction(&hold_kernel, module, "hold"));
    OK(cu.cuModuleGetFunction(&set_kernel, module, "set"));
    OK(cu.cuModuleGetFunction(&copy_kernel, module, "copy"));
    // A whole page, which it shares with no block of a scenario's.
    OK(cu.cuMemHostAlloc((void **)&words, 2 * MIB, PORTABLE | MAPPED));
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

static void *open_after_a_while(void *gate) {
    usleep(200000);
    *(Word)gate = 1;
    return NULL;
}

pthread_t open_soon(Word gate) { return spawn(open_after_a_while, (void *)gate); }

Address leave_free(size_t bytes) {
    size_t free, total;
    Address ballast;
    OK(cu.cuMemGetInfo(&free, &total));
    OK(cu.cuMemAlloc(&ballast, free - bytes));
    return ballast;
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

void work(Handle stream, unsigned steps) {
    Word result = new_word();
    for (unsigned step = 1; step <= steps; step++) {
        Address block = allocate(1000 + step % 7 * 3000, stream);
        set(stream, block, step);
        copy(stream, result, block);
        OK(cu.cuMemFreeAsync(block, stream));
        Handle event = new_event();
        OK(cu.cuEventRecord(event, stream));
        if (step % 50 == 0) {
            OK(cu.cuEventSynchronize(event));
            EXPECT(*result, step);
        }
        OK(cu.cuEventDestroy(event));
    }
}

void fill_cache(Handle stream, int mebibytes) {
    Address blocks[mebibytes / 4];
    for (int i = 0; i < mebibytes / 4; i++) blocks[i] = allocate(4 * MIB, stream);
    for (int i = 0; i < mebibytes / 4; i++) OK(cu.cuMemFreeAsync(blocks[i], stream));
    OK(cu.cuStreamSynchronize(stream));
}

void scribble(Handle stream, size_t bytes) {
    Address blocks[8];
    for (int i = 0; i < 8; i++) set(stream, blocks[i] = allocate(bytes, stream), 666);
    for (int i = 0; i < 8; i++) OK(cu.cuMemFreeAsync(blocks[i], stream));
    OK(cu.cuStreamSynchronize(stream));
}

void cycle_plain(size_t bytes) {
    for (int i = 0; i < 8; i++) {
        Address block;
        void *pinned;
        OK(cu.cuMemAlloc(&block, bytes));
        OK(cu.cuMemHostAlloc(&pinned, bytes, 0));
        OK(cu.cuMemFree(block));
        OK(cu.cuMemFreeHost(pinned));
    }
}

static void bind(const char *route) {
#ifdef LINKED
#define FIND(name, suffix, version, parameters, flags) \
    ({ extern int name##suffix parameters __attribute__((weak)); (void *)name##suffix; })
    EXPECT(strcmp(route, "link"), 0);
#else
    bool is_next = !strcmp(route, "next");
    void *driver = dlopen(strcmp(route, "path") ? "libcuda.so.1" : "libcuda.so", RTLD_NOW | (is_next ? RTLD_GLOBAL : 0));
    EXPECT(driver != NULL, true);
    // As the CUDA runtime does: one `dlsym`, and then the driver is asked even for that function.
    __typeof__(cuGetProcAddress_v2) *ask = dlsym(driver, "cuGetProcAddress_v2");
    OK(ask("cuGetProcAddress", (void **)&ask, 12000, 0, NULL));
#define FIND(name, suffix, version, parameters, flags) \
    ({ \
        void *found = NULL; \
        if (!strcmp(route, "proc-address")) ask(#name, &found, version, flags, NULL); \
        else found = dlsym(is_next ? RTLD_NEXT : driver, #name #suffix); \
        found; \
    })
#endif
#define BIND(name, ...) cu.name = FIND(name, __VA_ARGS__, 0);
#define BIND_PER_THREAD(name, ...) per_thread.name = FIND(name, __VA_ARGS__, PER_THREAD_DEFAULT);
#define BIND_FUTURE(name, ...) future.name = FIND(name, __VA_ARGS__, 0);
    COMMON_CALLS(BIND)
    FUTURE_CALLS(BIND_FUTURE)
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
