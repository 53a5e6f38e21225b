// A block must never be reused early, and a cached one must never be the reason for a failure.

#include <unistd.h>

#include "rig.h"

// Leaves the library with this much in the stream's cache.
static void fill_cache(Handle stream, int mebibytes) {
    Address blocks[mebibytes / 4];
    for (int i = 0; i < mebibytes / 4; i++) blocks[i] = allocate(4 * MIB, stream);
    for (int i = 0; i < mebibytes / 4; i++) OK(cu.cuMemFreeAsync(blocks[i], stream));
    OK(cu.cuStreamSynchronize(stream));
}

// Overwrites whatever blocks of that size the stream is given.
static void scribble(Handle stream, size_t bytes) {
    Address blocks[8];
    for (int i = 0; i < 8; i++) set(stream, blocks[i] = allocate(bytes, stream), 666);
    for (int i = 0; i < 8; i++) OK(cu.cuMemFreeAsync(blocks[i], stream));
    OK(cu.cuStreamSynchronize(stream));
}

// Writes 7 to the block, and queues a read of it behind a gate.
static Word read_later(Handle stream, Address block, Word result) {
    set(stream, block, 7);
    OK(cu.cuStreamSynchronize(stream));
    Word gate = hold(stream);
    copy(stream, result, block);
    return gate;
}

static void expect_read(Word gate, Word result) {
    *gate = 1;
    OK(cu.cuCtxSynchronize());
    EXPECT(*result, 7);
}

SCENARIO(a_free_on_another_stream_waits_for_that_stream) {
    Handle owner = new_stream(), user = new_stream();
    scribble(owner, 1024);
    Address block = allocate(1024, owner);
    OK(cu.cuStreamSynchronize(owner));
    Word result = new_word(), gate = read_later(user, block, result);
    OK(cu.cuMemFreeAsync(block, user));
    scribble(owner, 1024);
    expect_read(gate, result);
}

static void *open_soon(void *gate) {
    usleep(300000);
    *(Word)gate = 1;
    return NULL;
}

// The free is the only thing that puts the second stream behind the first.
SCENARIO(a_free_keeps_the_legacy_streams_order) {
    Handle blocking, other;
    OK(cu.cuStreamCreate(&blocking, 0));
    OK(cu.cuStreamCreate(&other, 0));
    struct { Handle held, freeing, behind; } cases[] = {
        {blocking, LEGACY_STREAM, other},
        {LEGACY_STREAM, blocking, blocking},
        {LEGACY_STREAM, PER_THREAD_STREAM, PER_THREAD_STREAM},
    };
    for (int i = 0; i < 3; i++) {
        scribble(cases[i].freeing, 1024);
        Address block = allocate(1024, cases[i].freeing);
        Word gate = hold(cases[i].held);
        OK(cu.cuMemFreeAsync(block, cases[i].freeing));
        if (cases[i].behind == other) set(other, (Address)new_word(), 1);
        EXPECT(cu.cuStreamQuery(cases[i].behind), NOT_READY);
        *gate = 1;
        OK(cu.cuCtxSynchronize());
    }
}

SCENARIO(a_plain_free_returns_the_block) {
    Handle stream = new_stream();
    for (int i = 0; i < 100; i++) {
        scribble(stream, MIB);
        Address block = allocate(MIB, stream);
        OK(cu.cuStreamSynchronize(stream));
        OK(cu.cuMemFree(block));
    }
    expect_a_trim_to_empty_the_pool();
}

SCENARIO(a_plain_free_keeps_an_earlier_owners_order) {
    for (int is_destroyed = 0; is_destroyed < 2; is_destroyed++) {
        Handle stream = new_stream(), other = new_stream();
        scribble(other, 4096);
        Address block = allocate(4096, stream);
        Word result = new_word(), gate = read_later(stream, block, result);
        OK(cu.cuMemFreeAsync(block, stream));
        Address unused = allocate(4096, stream);
        if (is_destroyed) OK(cu.cuStreamDestroy(stream));
        OK(cu.cuMemFree(unused));
        scribble(new_stream(), 4096);
        expect_read(gate, result);
        expect_a_trim_to_empty_the_pool();
    }
}

static void reuse_a_handle(int (*destroy)(Handle)) {
    Handle old = new_stream();
    scribble(old, 1024);
    Address block = allocate(1024, old), survivor = allocate(1024, old);
    Word result = new_word(), gate = read_later(old, block, result);
    OK(cu.cuMemFreeAsync(block, old));
    churn_events(old);
    OK(destroy(old));
    // The real driver may make the new stream wait for the old one.
    pthread_t opener = spawn(open_soon, (void *)gate);
    Handle new = new_stream();
    scribble(new, 1024);
    churn_events(new);
    expect_new_events_to_be_complete();
    OK(pthread_join(opener, NULL));
    expect_read(gate, result);
    OK(cu.cuMemFreeAsync(survivor, new));
    OK(cu.cuStreamDestroy(new));
    OK(cu.cuCtxSynchronize());
}

SCENARIO(a_new_stream_inherits_nothing_with_its_handle) {
    reuse_a_handle(cu.cuStreamDestroy);
    EXPECT(pool_bytes(default_pool(), USED_BYTES), 0);
}

SCENARIO(nor_after_an_unseen_destroy) {
    reuse_a_handle(unseen.cuStreamDestroy);
    expect_a_trim_to_empty_the_pool();
}

SCENARIO(a_trim_uses_no_handle_that_was_destroyed_unseen) {
    Handle stream = new_stream(), other;
    fill_cache(stream, 4);
    fill_cache(stream, 4);
    OK(unseen.cuStreamDestroy(stream));
    expect_a_trim_to_empty_the_pool();

    OK(cu.cuCtxCreate(&other, 0, 0));
    fill_cache(stream = new_stream(), 4);
    churn_events(stream);
    OK(unseen.cuCtxDestroy(other));
    OK(cu.cuCtxSetCurrent(context));
    expect_a_trim_to_empty_the_pool();
}

SCENARIO(a_trim_in_an_unseen_capture_loses_nothing) {
    Handle stream = new_stream(), graph;
    for (int i = 0; i < 4; i++) {
        fill_cache(stream, 64);
        fill_cache(stream, 64);
        OK(unseen.cuStreamBeginCapture(stream, RELAXED_MODE));
        SHOW(cu.cuMemPoolTrimTo(default_pool(), 0));
        SHOW(unseen.cuStreamEndCapture(stream, &graph));
    }
    expect_a_trim_to_empty_the_pool();
}

SCENARIO(a_trim_leaves_a_capture_valid) {
    Handle stream = new_stream(), graph;
    fill_cache(stream, 20);
    fill_cache(stream, 20);
    OK(cu.cuStreamBeginCapture(stream, RELAXED_MODE));
    SHOW(cu.cuMemPoolTrimTo(default_pool(), 0));
    SHOW(cu.cuStreamEndCapture(stream, &graph));
    expect_a_trim_to_empty_the_pool();
}

SCENARIO(caching_resumes_after_an_abandoned_capture) {
    Handle stream = new_stream(), abandoned = new_stream();
    OK(cu.cuStreamBeginCapture(abandoned, RELAXED_MODE));
    OK(cu.cuStreamDestroy(abandoned));
    for (int i = 0; i < 10; i++) scribble(stream, 1024);
}

// A free on the legacy stream would put the second of these streams behind the first.
SCENARIO(emptying_makes_no_stream_wait_for_another) {
    Handle held, running, capturing = new_stream(), others[] = {new_stream(), new_stream(), new_stream()}, graph;
    OK(cu.cuStreamCreate(&held, 0));
    OK(cu.cuStreamCreate(&running, 0));
    for (int cause = 0; cause < 3; cause++) {
        fill_cache(NULL, 20);
        fill_cache(NULL, 20);
        Word gate = hold(held);
        if (cause == 0) for (int i = 0; i < 3; i++) fill_cache(others[i], 128);
        if (cause == 1) OK(cu.cuMemPoolTrimTo(default_pool(), 0));
        if (cause == 2) OK(cu.cuStreamBeginCapture(capturing, GLOBAL_MODE));
        if (cause == 2) OK(cu.cuStreamEndCapture(capturing, &graph));
        set(running, (Address)new_word(), 1);
        OK(cu.cuStreamSynchronize(running));
        *gate = 1;
        expect_a_trim_to_empty_the_pool();
    }
}

static Word thread_result, thread_gate;
static Address thread_survivor;
static pthread_barrier_t barrier;

static void *use_own_stream(void *unused) {
    OK(cu.cuCtxSetCurrent(context));
    Address block;
    OK(per_thread.cuMemAllocAsync(&block, 1024, NULL));
    OK(per_thread.cuMemAllocAsync(&thread_survivor, 1024, NULL));
    thread_gate = read_later(PER_THREAD_STREAM, block, thread_result = new_word());
    OK(per_thread.cuMemFreeAsync(block, NULL));
    for (int i = 0; i < MANY; i++) {
        Handle event = new_event();
        OK(per_thread.cuEventRecord(event, NULL));
        OK(cu.cuEventDestroy(event));
    }
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return NULL;
}

SCENARIO(per_thread_streams_share_nothing) {
    scribble(PER_THREAD_STREAM, 1024);
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t thread = spawn(use_own_stream, NULL);
    pthread_barrier_wait(&barrier);
    scribble(PER_THREAD_STREAM, 1024);
    churn_events(PER_THREAD_STREAM);
    expect_new_events_to_be_complete();
    // This frees the other thread's block, which must not make our stream wait for that thread's.
    OK(cu.cuMemPoolTrimTo(default_pool(), 0));
    scribble(PER_THREAD_STREAM, 1024);
    expect_read(thread_gate, thread_result);
    pthread_barrier_wait(&barrier);
    OK(pthread_join(thread, NULL));
    OK(per_thread.cuMemFreeAsync(thread_survivor, NULL));
}

static void *fill_own_cache(void *unused) {
    OK(cu.cuCtxSetCurrent(context));
    fill_cache(PER_THREAD_STREAM, 16);
    fill_cache(PER_THREAD_STREAM, 16);
    churn_events(PER_THREAD_STREAM);
    return NULL;
}

SCENARIO(a_thread_that_ends_keeps_nothing) {
    for (int i = 0; i < 20; i++) OK(pthread_join(spawn(fill_own_cache, NULL), NULL));
    OK(cu.cuCtxSynchronize());
    EXPECT(pool_bytes(default_pool(), USED_BYTES), 0);
}

static void *end_with_work_pending(void *unused) {
    OK(cu.cuCtxSetCurrent(context));
    fill_cache(PER_THREAD_STREAM, 8);
    Address block = allocate(4 * MIB, PER_THREAD_STREAM);
    spawn(open_soon, (void *)read_later(PER_THREAD_STREAM, block, thread_result = new_word()));
    OK(cu.cuMemFreeAsync(block, PER_THREAD_STREAM));
    return NULL;
}

// Driver 580 hangs in this even without the library.
SCENARIO(a_thread_may_end_with_work_pending) {
    OK(pthread_join(spawn(end_with_work_pending, NULL), NULL));
    expect_a_trim_to_empty_the_pool();
    EXPECT(*thread_result, 7);
}

static void *fill_own_cache_and_stay(void *unused) {
    fill_own_cache(NULL);
    pthread_barrier_wait(&barrier);
    pause();
    return NULL;
}

SCENARIO(a_trim_empties_every_cache) {
    pthread_barrier_init(&barrier, NULL, 2);
    spawn(fill_own_cache_and_stay, NULL);
    pthread_barrier_wait(&barrier);
    fill_cache(new_stream(), 32);
    fill_cache(NULL, 32);
    expect_a_trim_to_empty_the_pool();
}

// Takes all of the device's free memory but this much.
static Address leave_free(size_t bytes) {
    size_t free, total;
    Address ballast;
    OK(cu.cuMemGetInfo(&free, &total));
    OK(cu.cuMemAlloc(&ballast, free - bytes));
    return ballast;
}

SCENARIO(a_failure_waits_for_frees_behind_a_kernel) {
    enum { NOTHING, TRIM, DESTROY, CAPTURE, RELEASE, CAUSES };
    Handle streams[CAUSES], capturing = new_stream(), graph, retained;
    for (int cause = 0; cause < CAUSES; cause++) scribble(streams[cause] = new_stream(), 1024);
    expect_a_trim_to_empty_the_pool();
    leave_free(192 * MIB);
    for (int cause = 0; cause < CAUSES; cause++) {
        // The last 12 MiB have no record behind them, and the request needs those too.
        fill_cache(streams[cause], 124);
        pthread_t opener = spawn(open_soon, (void *)hold(streams[cause]));
        if (cause == TRIM) OK(cu.cuMemPoolTrimTo(default_pool(), 0));
        if (cause == DESTROY) OK(cu.cuStreamDestroy(streams[cause]));
        if (cause == CAPTURE) OK(cu.cuStreamBeginCapture(capturing, GLOBAL_MODE));
        if (cause == CAPTURE) OK(cu.cuStreamEndCapture(capturing, &graph));
        if (cause == RELEASE) OK(cu.cuDevicePrimaryCtxRetain(&retained, 0));
        if (cause == RELEASE) OK(cu.cuDevicePrimaryCtxRelease(0));
        Address block;
        size_t free, total;
        int status = cu.cuMemAlloc(&block, 182 * MIB);
        OK(cu.cuMemGetInfo(&free, &total));
        fprintf(stderr, "cause %d: %zu MiB free, %llu in the pool\n", cause, free / MIB,
                (unsigned long long)pool_bytes(default_pool(), RESERVED_BYTES) / MIB);
        OK(status);
        OK(cu.cuMemFree(block));
        OK(pthread_join(opener, NULL));
        OK(cu.cuCtxSynchronize());
    }
}

static Handle racing_stream;
static Address racing_block;
static _Atomic enum { STARTING, STOPPED, RELEASED, FREED } racing_free;

static void stop_the_free(void) {
    for (racing_free = STOPPED; racing_free == STOPPED;) usleep(100);
}

static void finish_the_free(void) {
    if (racing_free == STOPPED) racing_free = RELEASED;
    while (racing_free != FREED) usleep(100);
}

static void *free_racing_block(void *unused) {
    OK(cu.cuCtxSetCurrent(context));
    OK(cu.cuMemFreeAsync(racing_block, racing_stream));
    racing_free = FREED;
    return NULL;
}

// The free moves its stream's fence behind a kernel, just as the first cached block has gone back.
SCENARIO(a_racing_free_hides_no_cached_memory) {
    Address block;
    racing_block = allocate(16 * MIB, racing_stream = new_stream());
    leave_free(128 * MIB);
    fill_cache(racing_stream, 96);
    Word gate = hold(racing_stream);
    set_hook("before_next_buffer_id", stop_the_free);
    pthread_t freer = spawn(free_racing_block, NULL);
    while (racing_free == STARTING) usleep(100);
    set_hook("after_next_record", finish_the_free);
    spawn(open_soon, (void *)gate);
    OK(cu.cuMemAlloc(&block, 128 * MIB));
    OK(pthread_join(freer, NULL));
}

static void *fill_much_and_stay(void *unused) {
    OK(cu.cuCtxSetCurrent(context));
    fill_cache(new_stream(), 120);
    pthread_barrier_wait(&barrier);
    pause();
    return NULL;
}

SCENARIO(an_idle_threads_cache_does_not_wait_for_other_streams) {
    Handle unrelated = new_stream();
    Address block;
    pthread_barrier_init(&barrier, NULL, 2);
    spawn(fill_much_and_stay, NULL);
    pthread_barrier_wait(&barrier);
    leave_free(64 * MIB);
    Word gate = hold(unrelated);
    // The bare driver has had the blocks back already, so it leaves as little free as we do.
    size_t cached = pool_bytes(default_pool(), RESERVED_BYTES);
    OK(cu.cuMemAlloc(&block, cached ? 128 * MIB : 32 * MIB));
    *gate = 1;
}

SCENARIO(other_calls_get_cached_memory_too) {
    Handle stream = new_stream(), created;
    for (int i = 0; i < 2; i++) {
        Address block = allocate(4 * MIB, stream), ballast = leave_free(0);
        OK(cu.cuMemFreeAsync(block, stream));
        OK(cu.cuStreamSynchronize(stream));
        if (i == 0) OK(cu.cuEventCreate(&created, DISABLE_TIMING));
        if (i == 1) OK(cu.cuMemPoolCreate(&created, &(PoolProperties){.kind = 1, .location_kind = 1}));
        OK(cu.cuMemFree(ballast));
    }
}

SCENARIO(cached_memory_goes_back_before_a_failure) {
    Handle stream = new_stream(), other = new_stream(), pool;
    OK(cu.cuMemPoolCreate(&pool, &(PoolProperties){.kind = 1, .location_kind = 1}));
    OK(cu.cuMemFreeAsync(allocate(1024, other), other));
    OK(cu.cuStreamSynchronize(other));
    Address block;
    leave_free(192 * MIB);
    // Each request fits only once the 128 MiB in the cache have gone back.
    for (int kind = 0; kind < 4; kind++) {
        fill_cache(stream, 128);
        Address second = 0;
        if (kind == 0) OK(cu.cuMemAlloc(&block, 128 * MIB));
        if (kind == 1) block = allocate(128 * MIB, other);
        if (kind == 2) block = allocate(64 * MIB, other), second = allocate(64 * MIB, other);
        if (kind == 3) OK(cu.cuMemAllocFromPoolAsync(&block, 128 * MIB, pool, other));
        OK(cu.cuStreamSynchronize(other));
        OK(cu.cuMemFree(block));
        OK(cu.cuMemFree(second));
        OK(cu.cuCtxSynchronize());
    }
    EXPECT(cu.cuMemAlloc(&block, 256 * MIB), OUT_OF_MEMORY);
    EXPECT(cu.cuMemAllocAsync(&block, 256 * MIB, stream), OUT_OF_MEMORY);
    scribble(stream, 1024);
}

SCENARIO(blocks_keep_to_their_pool) {
    Handle stream = new_stream(), pool;
    OK(cu.cuMemPoolCreate(&pool, &(PoolProperties){.kind = 1, .location_kind = 1}));
    fill_cache(stream, 16);
    Address from_default = allocate(4 * MIB, stream), named;
    OK(cu.cuMemAllocFromPoolAsync(&named, 4 * MIB, pool, stream));
    OK(cu.cuDeviceSetMemPool(0, pool));
    OK(cu.cuMemFreeAsync(from_default, stream));
    Address from_current = allocate(4 * MIB, stream);
    OK(cu.cuStreamSynchronize(stream));
    EXPECT(pool_bytes(pool, USED_BYTES), 8 * MIB);
    EXPECT(pool_bytes(default_pool(), USED_BYTES), 0);
    OK(cu.cuMemFreeAsync(named, stream));
    OK(cu.cuMemFreeAsync(from_current, stream));
    OK(cu.cuStreamSynchronize(stream));
    EXPECT(pool_bytes(pool, USED_BYTES), 0);
    OK(cu.cuMemPoolDestroy(pool));
    for (int i = 0; i < 10; i++) scribble(stream, 4 * MIB);
}

// Run with a bound of 32 MiB.
SCENARIO(the_cache_is_bounded) {
    for (int i = 0; i < 16; i++) {
        fill_cache(new_stream(), 64);
        EXPECT(pool_bytes(default_pool(), USED_BYTES) <= 32 * MIB, true);
    }
    // These sizes round up by a quarter, and are never freed.
    Handle stream = new_stream();
    size_t requested = 0;
    for (size_t bytes = 4 * MIB; bytes >= MIB / 4; bytes /= 4)
        for (int i = 0; i < 100; i++, requested += bytes + 512) allocate(bytes + 512, stream);
    OK(cu.cuStreamSynchronize(stream));
    EXPECT(pool_bytes(default_pool(), USED_BYTES) <= requested + 32 * MIB, true);
}

SCENARIO(an_unseen_free_confuses_nothing) {
    Handle stream = new_stream();
    Address ours = allocate(4096, stream), theirs;
    OK(unseen.cuMemFreeAsync(ours, stream));
    OK(cu.cuStreamSynchronize(stream));
    // It is likely to get the same address, and must not be cached as the larger block.
    OK(cu.cuMemAllocFromPoolAsync(&theirs, 3584, default_pool(), stream));
    OK(cu.cuMemFreeAsync(theirs, stream));
    OK(cu.cuStreamSynchronize(stream));
    EXPECT(pool_bytes(default_pool(), USED_BYTES), 0);
}

// Gives a smaller block, which the library has not seen, in the place of one that it has recycled.
static Address replace_unseen(Handle stream) {
    OK(cu.cuMemFreeAsync(allocate(4096, stream), stream));
    Address ours = allocate(4096, stream), theirs;
    OK(unseen.cuMemFreeAsync(ours, stream));
    OK(cu.cuStreamSynchronize(stream));
    OK(unseen.cuMemAllocAsync(&theirs, 3584, stream));
    OK(cu.cuStreamSynchronize(stream));
    EXPECT(theirs, ours);
    return theirs;
}

SCENARIO(an_unseen_block_at_our_address_is_not_cached) {
    Handle stream = new_stream();
    OK(cu.cuMemFreeAsync(replace_unseen(stream), stream));
    OK(cu.cuStreamSynchronize(stream));
    EXPECT(pool_bytes(default_pool(), USED_BYTES), 0);
    for (int i = 0; i < 10; i++) scribble(stream, 4096);
}

SCENARIO(nor_after_a_plain_free) {
    OK(cu.cuMemFree(replace_unseen(new_stream())));
    EXPECT(pool_bytes(default_pool(), USED_BYTES), 0);
}

SCENARIO(a_free_of_what_was_freed_unseen_is_refused) {
    Handle stream = new_stream();
    Address block = allocate(4096, stream);
    OK(unseen.cuMemFreeAsync(block, stream));
    EXPECT(cu.cuMemFreeAsync(block, stream), INVALID_VALUE);
}

SCENARIO(a_graph_owns_what_its_capture_allocates) {
    Handle stream = new_stream(), graph, instance;
    scribble(stream, 1024);
    Word result = new_word();
    Address earlier = allocate(1024, stream);
    OK(cu.cuStreamBeginCapture(stream, 0));
    Address block = allocate(1024, stream);
    set(stream, block, 7);
    copy(stream, result, block);
    OK(cu.cuMemFreeAsync(block, stream));
    OK(cu.cuStreamEndCapture(stream, &graph));
    OK(cu.cuGraphInstantiateWithFlags(&instance, graph, 0));
    Address later[8];
    for (int i = 0; i < 8; i++) set(stream, later[i] = allocate(1024, stream), 100 + i);
    OK(cu.cuGraphLaunch(instance, stream));
    for (int i = 0; i < 8; i++) {
        Word kept = new_word();
        copy(stream, kept, later[i]);
        OK(cu.cuStreamSynchronize(stream));
        EXPECT(*kept, 100 + i);
    }
    EXPECT(*result, 7);

    OK(cu.cuStreamBeginCapture(stream, 0));
    EXPECT(cu.cuMemFreeAsync(earlier, stream), INVALID_VALUE);
    SHOW(cu.cuStreamEndCapture(stream, &graph));
    OK(cu.cuMemFreeAsync(earlier, stream));

    // The driver's rules for other streams hold too.
    Handle other = new_stream();
    scribble(other, 1024);
    OK(cu.cuStreamBeginCapture(stream, 0));
    SHOW(cu.cuMemAllocAsync(&block, 1024, other));
    SHOW(cu.cuStreamEndCapture(stream, &graph));
}
