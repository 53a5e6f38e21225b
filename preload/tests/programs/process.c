// Whole programs: busy threads, bad arguments, and the ends of contexts and processes.

#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

// Each step allocates, launches and takes a fresh event, and the last one's value is checked.
static void work(Handle stream, unsigned steps) {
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

SCENARIO(steady_work) { work(new_stream(), 2000); }

static _Atomic int workers_left;

static void *work_on(void *stream) {
    OK(cu.cuCtxSetCurrent(context));
    work(stream, 1000);
    workers_left--;
    return NULL;
}

SCENARIO(threads_work_beside_captures_and_trims) {
    enum { THREADS = 8 };
    Handle shared = new_stream(), capturing = new_stream(), graph;
    pthread_t threads[THREADS];
    workers_left = THREADS;
    for (int i = 0; i < THREADS; i++)
        threads[i] = spawn(work_on, i % 3 == 0 ? shared : i % 3 == 1 ? new_stream() : PER_THREAD_STREAM);
    for (Word word = new_word(); workers_left; usleep(2000)) {
        OK(cu.cuStreamBeginCapture(capturing, THREAD_LOCAL_MODE));
        Handle event = new_event();
        OK(cu.cuStreamWaitEvent(capturing, event, 0));
        OK(cu.cuEventDestroy(event));
        set(capturing, (Address)word, 1);
        OK(cu.cuStreamEndCapture(capturing, &graph));
        OK(cu.cuMemPoolTrimTo(default_pool(), 0));
    }
    for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
}

SCENARIO(errors_are_the_drivers) {
    Handle stream = new_stream(), event;
    Address block;
    work(stream, 200);
    SHOW(cu.cuEventCreate(NULL, DISABLE_TIMING));
    SHOW(cu.cuEventCreate(&event, DISABLE_TIMING | 64));
    SHOW(cu.cuEventDestroy(NULL));
    SHOW(cu.cuMemAllocAsync(NULL, 1024, stream));
    SHOW(cu.cuMemAllocAsync(&block, SIZE_MAX, stream));
    SHOW(cu.cuMemAllocAsync(&block, 0, stream));
    SHOW(cu.cuMemFreeAsync(0, stream));
    block = allocate(1024, stream);
    OK(cu.cuMemFreeAsync(block, stream));
    SHOW(cu.cuMemFreeAsync(block, stream));
    OK(cu.cuCtxSetCurrent(NULL));
    SHOW(cu.cuEventCreate(&event, DISABLE_TIMING));
    SHOW(cu.cuMemAllocAsync(&block, 1024, NULL));
    SHOW(cu.cuMemAllocAsync(&block, 1024, stream));
    OK(cu.cuCtxSetCurrent(context));
    work(stream, 200);
}

typedef struct { Handle stream, event; Address block; int destroyed, freed; } Leftovers;

static void release_leftovers(void *argument) {
    Leftovers *left = argument;
    left->destroyed = cu.cuEventDestroy(left->event);
    left->freed = cu.cuMemFreeAsync(left->block, left->stream);
}

// CUDA forbids these calls, but a runtime's destructors make them. They may be refused, and no worse.
SCENARIO(calls_from_a_host_function_lose_nothing) {
    Handle stream = new_stream();
    for (int i = 0; i < 100; i++) {
        work(stream, 10);
        Leftovers left = {stream, new_event(), allocate(4 * MIB, stream)};
        OK(cu.cuEventRecord(left.event, stream));
        OK(cu.cuLaunchHostFunc(stream, release_leftovers, &left));
        OK(cu.cuStreamSynchronize(stream));
        if (i == 0) fprintf(stderr, "destroy gave %d, free gave %d\n", left.destroyed, left.freed);
        OK(left.destroyed == NOT_PERMITTED ? cu.cuEventDestroy(left.event) : left.destroyed);
        OK(left.freed == NOT_PERMITTED ? cu.cuMemFreeAsync(left.block, stream) : left.freed);
    }
    expect_new_events_to_be_complete();
    expect_a_trim_to_empty_the_pool();
}

SCENARIO(a_fault_is_reported) {
    Handle stream = new_stream(), event, earlier = new_event();
    work(stream, 200);
    Address block, live = allocate(1024, stream);
    set(stream, 8, 1);
    SHOW(cu.cuStreamSynchronize(stream));
    SHOW(cu.cuEventCreate(&event, DISABLE_TIMING));
    SHOW(cu.cuEventDestroy(earlier));
    SHOW(cu.cuMemAllocAsync(&block, 1024, stream));
    SHOW(cu.cuMemFreeAsync(live, stream));
}

SCENARIO(a_context_may_end_and_start_again) {
    int (*ends[])(int) = {cu.cuDevicePrimaryCtxRelease, cu.cuDevicePrimaryCtxReset, unseen.cuDevicePrimaryCtxReset};
    for (int i = 0; i < 3; i++) {
        work(new_stream(), 200);
        work(PER_THREAD_STREAM, 200);
        new_event();
        Address survivor = allocate(1024, NULL);
        OK(cu.cuCtxSynchronize());
        OK(ends[i](0));
        Handle event;
        SHOW(cu.cuEventCreate(&event, DISABLE_TIMING));
        open_primary();
        SHOW(cu.cuMemFreeAsync(survivor, NULL));
        expect_new_events_to_be_complete();
        expect_a_trim_to_empty_the_pool();
    }
    work(PER_THREAD_STREAM, 200);
}

SCENARIO(contexts_share_nothing) {
    Handle stream = new_stream(), other;
    for (int i = 0; i < 2; i++) {
        work(stream, 200);
        Handle foreign = new_event();
        OK(cu.cuCtxCreate(&other, 0, 0));
        load_kernels();
        work(new_stream(), 200);
        work(NULL, 200);
        SHOW(cu.cuEventRecord(foreign, NULL));
        OK(cu.cuEventDestroy(foreign));
        OK(cu.cuCtxDestroy(other));
        open_primary();
    }
    // This release is not the last, so the context lives on.
    Handle event = new_event();
    OK(cu.cuDevicePrimaryCtxRelease(0));
    OK(cu.cuEventRecord(event, stream));
    work(stream, 200);
}

SCENARIO(green_contexts_are_left_to_the_driver) {
    enum { MULTIPROCESSORS = 1, DEFAULT_STREAM = 1 };
    uint64_t resource[128] = {0};
    Handle description, green, as_context;
    work(new_stream(), 200);
    OK(cu.cuDeviceGetDevResource(0, resource, MULTIPROCESSORS));
    OK(cu.cuDevResourceGenerateDesc(&description, resource, 1));
    OK(cu.cuGreenCtxCreate(&green, description, 0, DEFAULT_STREAM));
    OK(cu.cuCtxFromGreenCtx(&as_context, green));
    OK(cu.cuCtxSetCurrent(as_context));
    Handle stream = new_stream();
    work(stream, 200);
    OK(cu.cuCtxSetCurrent(context));
    work(stream, 200);
    OK(cu.cuStreamDestroy(stream));
    OK(cu.cuGreenCtxDestroy(green));
    OK(cu.cuMemPoolTrimTo(default_pool(), 0));
    expect_new_events_to_be_complete();
    work(new_stream(), 200);
}

SCENARIO(a_forked_child_gets_the_drivers_answers) {
    work(PER_THREAD_STREAM, 200);
    Handle event = new_event();
    Address block = allocate(1024, PER_THREAD_STREAM);
    pid_t child = fork();
    if (child == 0) {
        SHOW(cu.cuEventDestroy(event));
        SHOW(cu.cuEventCreate(&event, DISABLE_TIMING));
        SHOW(cu.cuMemFreeAsync(block, PER_THREAD_STREAM));
        SHOW(cu.cuMemAllocAsync(&block, 1024, PER_THREAD_STREAM));
        exit(0);
    }
    int status;
    EXPECT(waitpid(child, &status, 0), child);
    // The real driver crashes in a child that calls `exit`.
    SHOW(status);
    work(PER_THREAD_STREAM, 200);
}

static Handle event_at_exit;
static Address block_at_exit;

static void clean_up(void) {
    SHOW(cu.cuEventDestroy(event_at_exit));
    SHOW(cu.cuMemFreeAsync(block_at_exit, PER_THREAD_STREAM));
    SHOW(cu.cuEventCreate(&event_at_exit, DISABLE_TIMING));
    SHOW(cu.cuMemAllocAsync(&block_at_exit, 1024, PER_THREAD_STREAM));
}

// This runs after the real driver has shut down.
__attribute__((destructor)) static void clean_up_late(void) {
    if (event_at_exit) clean_up();
}

SCENARIO(a_program_may_clean_up_at_exit) {
    work(PER_THREAD_STREAM, 200);
    event_at_exit = new_event();
    block_at_exit = allocate(1024, PER_THREAD_STREAM);
    atexit(clean_up);
}
