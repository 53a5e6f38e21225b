// Whole programs: busy threads, bad arguments, and the ends of contexts and processes.

#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

SCENARIO(steady_work) { work(new_stream(), 2000); }

SCENARIO(steady_work_on_default_streams) {
    work(NULL, 1000);
    work(PER_THREAD_STREAM, 1000);
}

SCENARIO(every_kind) {
    for (int i = 0; i < 20; i++) {
        Handle stream = new_stream();
        work(stream, 50);
        OK(cu.cuStreamDestroy(stream));
        cycle_plain(4096);
    }
    Handle module, function;
    OK(cu.cuModuleLoadData(&module, KERNELS));
    for (int i = 0; i < 20; i++) OK(cu.cuModuleGetFunction(&function, module, "set"));
}

static _Atomic int workers_left;

static void *work_on(void *stream) {
    OK(cu.cuCtxSetCurrent(context));
    for (int i = 0; i < 10; i++) {
        work(stream, 100);
        Handle own = new_stream();
        work(own, 10);
        OK(cu.cuStreamDestroy(own));
    }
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
    cycle_plain(4096);
    SHOW(cu.cuMemAlloc(NULL, 4096));
    SHOW(cu.cuMemFree(0));
    SHOW(cu.cuStreamCreate(&event, 64));
    OK(cu.cuCtxSetCurrent(NULL));
    SHOW(cu.cuMemAlloc(&block, 4096));
    SHOW(cu.cuStreamCreate(&event, NON_BLOCKING));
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
    cycle_plain(4096);
    Address block, live = allocate(1024, stream);
    set(stream, 8, 1);
    SHOW(cu.cuStreamSynchronize(stream));
    SHOW(cu.cuEventCreate(&event, DISABLE_TIMING));
    SHOW(cu.cuEventDestroy(earlier));
    SHOW(cu.cuMemAllocAsync(&block, 1024, stream));
    SHOW(cu.cuMemFreeAsync(live, stream));
    SHOW(cu.cuMemAlloc(&block, 4096));
}

SCENARIO(a_context_may_end_and_start_again) {
    int (*ends[])(int) = {cu.cuDevicePrimaryCtxRelease, cu.cuDevicePrimaryCtxReset};
    for (int i = 0; i < 2; i++) {
        cycle_plain(4096);
        OK(cu.cuStreamDestroy(new_stream()));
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
    cycle_plain(4096);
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
}

// Its last work could be a copy between the two, whose end the library could not learn.
SCENARIO(no_block_is_kept_beside_a_second_context) {
    Handle stream = new_stream(), other;
    OK(cu.cuCtxCreate(&other, 0, 0));
    OK(cu.cuCtxSetCurrent(context));
    fill_cache(stream, 16);
    EXPECT(pool_bytes(default_pool(), USED_BYTES), 0);
    OK(cu.cuCtxDestroy(other));
    OK(cu.cuCtxSetCurrent(context));
    work(stream, 200);
}

SCENARIO(a_release_that_is_not_the_last_changes_nothing) {
    Handle stream = new_stream(), event = new_event(), retained;
    for (int i = 0; i < 100; i++) {
        work(stream, 20);
        // It must not wait for the device either.
        Word gate = hold(stream);
        OK(cu.cuDevicePrimaryCtxRetain(&retained, 0));
        OK(cu.cuDevicePrimaryCtxRelease(0));
        OK(cu.cuEventRecord(event, stream));
        *gate = 1;
    }
}

static void *abandon_capture(void *stream) {
    OK(cu.cuCtxSetCurrent(context));
    OK(cu.cuStreamBeginCapture(stream, stream == PER_THREAD_STREAM ? GLOBAL_MODE : RELAXED_MODE));
    return NULL;
}

// The work at the end is the only work, so the report shows whether it was recycled.
SCENARIO(recycling_resumes_after_a_capture_loses_its_stream_thread_or_context) {
    OK(cu.cuStreamBeginCapture(new_stream(), GLOBAL_MODE));
    OK(cu.cuDevicePrimaryCtxReset(0));
    open_primary();
    Handle abandoned = new_stream();
    OK(cu.cuStreamBeginCapture(abandoned, RELAXED_MODE));
    OK(cu.cuStreamDestroy(abandoned));
    OK(pthread_join(spawn(abandon_capture, PER_THREAD_STREAM), NULL));
    cycle_plain(4096);
    // This one stays open, but forbids nothing on other streams.
    OK(pthread_join(spawn(abandon_capture, new_stream()), NULL));
    work(new_stream(), 200);
}

SCENARIO(a_capture_refuses_what_it_always_does) {
    Handle stream = new_stream(), capturing = new_stream(), graph;
    for (int call = 0; call < 4; call++) {
        work(stream, 50);
        cycle_plain(4096);
        Address block, plain;
        OK(cu.cuMemAlloc(&plain, 4096));
        OK(cu.cuStreamBeginCapture(capturing, call < 3 ? GLOBAL_MODE : RELAXED_MODE));
        if (call == 0) EXPECT(cu.cuMemAllocAsync(&block, 4000, stream), CAPTURE_UNSUPPORTED);
        if (call == 1) EXPECT(cu.cuMemHostAlloc((void **)&block, 4096, 0), CAPTURE_UNSUPPORTED);
        if (call >= 2) SHOW(cu.cuMemFree(plain));
        if (call == 3) cycle_plain(4096);
        SHOW(cu.cuStreamEndCapture(capturing, &graph));
    }
}

// The library leaves green contexts alone, so to it any call on one is unknown.
SCENARIO(an_unknown_call_leaves_everything_to_the_driver) {
    Handle held = new_stream(), stream = new_stream(), graph;
    work(stream, 200);
    Word gate = hold(held);
    churn_events(held);
    Handle event = new_event();
    SHOW(cu.cuGreenCtxGetId(NULL, &(uint64_t){0}));
    OK(cu.cuEventSynchronize(event));
    OK(cu.cuStreamBeginCapture(stream, GLOBAL_MODE));
    OK(cu.cuStreamWaitEvent(stream, event, 0));
    OK(cu.cuStreamEndCapture(stream, &graph));
    *gate = 1;
    work(stream, 200);
    OK(cu.cuCtxSynchronize());
    EXPECT(pool_bytes(default_pool(), USED_BYTES), 0);
}

SCENARIO(an_unknown_call_may_record_an_event) {
    use_every_event();
    Handle first = new_stream(), second = new_stream();
    NodeParams node = {EVENT_RECORD_NODE, .event = new_event()};
    Word gate = hold(first);
    OK(future.cuGraphAddNode(first, &node, 1, 2, 3, 4, 5, 6.5));
    EXPECT(cu.cuEventQuery(node.event), NOT_READY);
    OK(cu.cuStreamWaitEvent(second, node.event, 0));
    EXPECT(cu.cuStreamQuery(second), NOT_READY);
    *gate = 1;
}

SCENARIO(an_unknown_call_may_begin_a_capture) {
    Handle stream = new_stream(), side = new_stream(), graph;
    use_every_event();
    cycle_plain(4096);
    Handle unrecorded = new_event();
    NodeParams node = {EVENT_RECORD_NODE, .event = new_event()};
    Address block;
    OK(cu.cuMemAlloc(&block, 4096));
    OK(future.cuStreamBeginRecaptureToGraph(stream, RELAXED_MODE));
    OK(cu.cuStreamWaitEvent(stream, unrecorded, 0));
    OK(future.cuGraphAddNode(stream, &node, 1, 2, 3, 4, 5, 6.5));
    OK(cu.cuStreamWaitEvent(stream, node.event, 0));
    OK(cu.cuMemFree(block));
    OK(cu.cuStreamEndCapture(stream, &graph));
    work(side, 200);
}

SCENARIO(an_unknown_call_may_free_a_block) {
    Address block, next;
    cycle_plain(4096);
    OK(cu.cuMemAlloc(&block, 4096));
    OK(future.cuMemFreeSoon(block));
    OK(cu.cuMemAlloc(&next, 512));
    EXPECT(next, block);
    OK(cu.cuMemFree(next));
    EXPECT(cu.cuMemFree(next), INVALID_VALUE);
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
    SHOW(cu.cuMemAlloc(&(Address){0}, 4096));
    SHOW(cu.cuEventCreate(&event_at_exit, DISABLE_TIMING));
    SHOW(cu.cuMemAllocAsync(&block_at_exit, 1024, PER_THREAD_STREAM));
}

// This runs after the real driver has shut down.
__attribute__((destructor)) static void clean_up_late(void) {
    if (event_at_exit) clean_up();
}

SCENARIO(a_program_may_clean_up_at_exit) {
    work(PER_THREAD_STREAM, 200);
    cycle_plain(4096);
    event_at_exit = new_event();
    block_at_exit = allocate(1024, PER_THREAD_STREAM);
    atexit(clean_up);
}
