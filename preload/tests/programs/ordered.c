// A stream-ordered block must never be reused early, and a cached one must never be the reason for a failure.

#include <unistd.h>

#include "rig.h"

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

// Driver 580 faults in this without the library.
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

SCENARIO(a_new_stream_inherits_nothing_with_its_handle) {
    Handle old = new_stream();
    scribble(old, 1024);
    Address block = allocate(1024, old), survivor = allocate(1024, old);
    Word result = new_word(), gate = read_later(old, block, result);
    OK(cu.cuMemFreeAsync(block, old));
    churn_events(old);
    OK(cu.cuStreamGetId(old, &(uint64_t){0}));
    OK(cu.cuStreamDestroy(old));
    // The real driver may make the new stream wait for the old one.
    pthread_t opener = open_soon(gate);
    Handle new = new_stream();
    scribble(new, 1024);
    churn_events(new);
    expect_new_events_to_be_complete();
    OK(pthread_join(opener, NULL));
    expect_read(gate, result);
    OK(cu.cuMemFreeAsync(survivor, new));
    OK(cu.cuStreamGetId(new, &(uint64_t){0}));
    OK(cu.cuStreamDestroy(new));
    OK(cu.cuCtxSynchronize());
    EXPECT(pool_bytes(default_pool(), USED_BYTES), 0);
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
    scribble(PER_THREAD_STREAM, 1024);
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
    for (int i = 0; i < 2; i++) scribble(PER_THREAD_STREAM, 1024);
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
    scribble(PER_THREAD_STREAM, 1024);
    fill_cache(PER_THREAD_STREAM, 16);
    fill_cache(PER_THREAD_STREAM, 16);
    churn_events(PER_THREAD_STREAM);
    return NULL;
}

SCENARIO(threads_that_end_keep_no_more_than_the_bound) {
    for (int i = 0; i < 40; i++) OK(pthread_join(spawn(fill_own_cache, NULL), NULL));
    OK(cu.cuCtxSynchronize());
    EXPECT(pool_bytes(default_pool(), RESERVED_BYTES) <= 256 * MIB, true);
    expect_a_trim_to_empty_the_pool();
}

static void *end_with_work_pending(void *unused) {
    OK(cu.cuCtxSetCurrent(context));
    scribble(PER_THREAD_STREAM, 1024);
    fill_cache(PER_THREAD_STREAM, 8);
    Address block = allocate(4 * MIB, PER_THREAD_STREAM);
    open_soon(read_later(PER_THREAD_STREAM, block, thread_result = new_word()));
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

SCENARIO(a_failure_waits_for_frees_behind_a_kernel) {
    enum { NOTHING, TRIM, DESTROY, CAPTURE, RELEASE, CAUSES };
    Handle streams[CAUSES], capturing = new_stream(), event = new_event(), graph, retained;
    for (int cause = 0; cause < CAUSES; cause++) scribble(streams[cause] = new_stream(), 1024);
    expect_a_trim_to_empty_the_pool();
    leave_free(192 * MIB);
    for (int cause = 0; cause < CAUSES; cause++) {
        fill_cache(streams[cause], 124);
        // This way of waiting does not tell the library that the stream has finished.
        OK(cu.cuMemFreeAsync(allocate(4 * MIB, streams[cause]), streams[cause]));
        OK(cu.cuEventRecord(event, streams[cause]));
        OK(cu.cuEventSynchronize(event));
        pthread_t opener = open_soon(hold(streams[cause]));
        if (cause == TRIM) OK(cu.cuMemPoolTrimTo(default_pool(), 0));
        if (cause == DESTROY) OK(cu.cuStreamDestroy(streams[cause]));
        if (cause == CAPTURE) OK(cu.cuStreamBeginCapture(capturing, GLOBAL_MODE));
        if (cause == CAPTURE) OK(cu.cuStreamEndCapture(capturing, &graph));
        if (cause == RELEASE) OK(cu.cuDevicePrimaryCtxRetain(&retained, 0));
        if (cause == RELEASE) OK(cu.cuDevicePrimaryCtxRelease(0));
        Address block;
        OK(cu.cuMemAlloc(&block, 182 * MIB));
        OK(cu.cuMemFree(block));
        OK(pthread_join(opener, NULL));
        OK(cu.cuCtxSynchronize());
    }
}

static void *fill_much_and_stay(void *unused) {
    OK(cu.cuCtxSetCurrent(context));
    scribble(PER_THREAD_STREAM, 1024);
    fill_cache(PER_THREAD_STREAM, 120);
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
    for (int i = 0; i < 3; i++) {
        Address block = allocate(4 * MIB, stream), ballast = leave_free(0);
        OK(cu.cuMemFreeAsync(block, stream));
        OK(cu.cuStreamSynchronize(stream));
        if (i == 0) OK(cu.cuEventCreate(&created, DISABLE_TIMING));
        if (i == 1) OK(cu.cuMemPoolCreate(&created, &(PoolProperties){.kind = 1, .location_kind = 1}));
        if (i == 2) OK(cu.cuFuncGetAttribute(&(int){0}, 0, NULL));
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

SCENARIO(a_busy_stream_gets_its_own_blocks_back_at_once) {
    Handle stream = new_stream();
    Address block = allocate(60 * MIB, stream);
    OK(cu.cuStreamSynchronize(stream));
    leave_free(16 * MIB);
    Word gate = hold(stream);
    OK(cu.cuMemFreeAsync(block, stream));
    allocate(50 * MIB, stream);
    *gate = 1;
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
    OK(cu.cuMemPoolDestroy(pool));
    allocate(4 * MIB, stream);
    OK(cu.cuStreamSynchronize(stream));
    EXPECT(pool_bytes(default_pool(), USED_BYTES), 4 * MIB);
    for (int i = 0; i < 10; i++) scribble(stream, 4 * MIB);
}

SCENARIO(named_pools_are_recycled) {
    Handle stream = new_stream(), pool;
    OK(cu.cuMemPoolCreate(&pool, &(PoolProperties){.kind = 1, .location_kind = 1}));
    for (int i = 0; i < MANY; i++) {
        Address block;
        OK(cu.cuMemAllocFromPoolAsync(&block, 1000, pool, stream));
        OK(cu.cuMemFreeAsync(block, stream));
    }
    EXPECT(pool_bytes(default_pool(), RESERVED_BYTES), 0);
}

// Each block that is kept could pin a page of the pool that is 32 times its size.
SCENARIO(frees_in_a_random_order_keep_no_more_than_the_bound) {
    enum { BLOCKS = 1536 };
    Handle streams[] = {new_stream(), new_stream()};
    // In the last round each block is freed on one of two streams, so most frees are the driver's.
    for (int round = 0; round < 8; round++) {
        Address blocks[BLOCKS];
        for (int i = 0; i < BLOCKS; i++) blocks[i] = allocate(MIB, streams[0]);
        OK(cu.cuStreamSynchronize(streams[0]));
        for (int left = BLOCKS; left > 0; left--) {
            int chosen = rand() % left;
            OK(cu.cuMemFreeAsync(blocks[chosen], streams[round == 7 && left < BLOCKS - 100]));
            blocks[chosen] = blocks[left - 1];
        }
        OK(cu.cuStreamSynchronize(streams[0]));
        OK(cu.cuStreamSynchronize(streams[1]));
        EXPECT(pool_bytes(default_pool(), RESERVED_BYTES) <= 256 * MIB, true);
    }
}

// Run with a bound of 96 MiB.
SCENARIO(the_cache_is_bounded) {
    size_t before, after, total;
    scribble(new_stream(), 1024);
    expect_a_trim_to_empty_the_pool();
    OK(cu.cuMemGetInfo(&before, &total));
    Handle stream = new_stream();
    for (int i = 0; i < 16; i++) {
        fill_cache(i % 2 ? stream : NULL, 16 * (i % 8 + 1));
        cycle_plain((i + 2) * MIB);
        OK(cu.cuMemGetInfo(&after, &total));
        EXPECT(before <= after + 96 * MIB, true);
    }
}

// The free, the allocation or the wait is the only thing that puts the last stream behind the held one.
SCENARIO(a_call_that_is_answered_keeps_the_legacy_streams_order) {
    Handle blocking, other, event = new_event();
    OK(cu.cuStreamCreate(&blocking, 0));
    OK(cu.cuStreamCreate(&other, 0));
    enum { FREE, ALLOCATE, WAIT };
    struct { int call; Handle held, calling, behind; } cases[] = {
        {FREE, blocking, LEGACY_STREAM, other},
        {FREE, PER_THREAD_STREAM, NULL, other},
        {WAIT, blocking, LEGACY_STREAM, other},
        {FREE, LEGACY_STREAM, blocking, blocking},
        {FREE, NULL, PER_THREAD_STREAM, PER_THREAD_STREAM},
        {ALLOCATE, LEGACY_STREAM, blocking, blocking},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        Handle calling = cases[i].calling;
        for (int warm_up = 0; warm_up < 3; warm_up++) scribble(calling, 1024);
        Address block = allocate(1024, calling);
        OK(cu.cuEventRecord(event, calling));
        Word gate = hold(cases[i].held);
        if (cases[i].call == FREE) OK(cu.cuMemFreeAsync(block, calling));
        if (cases[i].call == ALLOCATE) allocate(1024, calling);
        if (cases[i].call == WAIT) OK(cu.cuStreamWaitEvent(calling, event, 0));
        if (cases[i].behind == other) set(other, (Address)new_word(), 1);
        pthread_t opener = open_soon(gate);
        OK(cu.cuStreamSynchronize(cases[i].behind));
        fprintf(stderr, "case %zu\n", i);
        EXPECT(*gate, 1);
        OK(pthread_join(opener, NULL));
    }
}

// The stream that opens the gate must not be put behind the one that waits for it.
SCENARIO(a_shortage_on_the_legacy_stream_orders_no_other) {
    Handle held, opening;
    OK(cu.cuStreamCreate(&held, 0));
    OK(cu.cuStreamCreate(&opening, 0));
    leave_free(128 * MIB);
    for (int i = 0; i < 8; i++) OK(cu.cuMemFreeAsync(allocate(64 * MIB, NULL), NULL));
    OK(cu.cuCtxSynchronize());
    Word gate = hold(held);
    allocate(100 * MIB, NULL);
    set(opening, (Address)gate, 1);
    OK(cu.cuCtxSynchronize());
}

// Here the legacy stream's work comes from a call that names no stream.
SCENARIO(a_memset_counts_as_the_legacy_streams_work) {
    Handle held, calling;
    OK(cu.cuStreamCreate(&held, 0));
    OK(cu.cuStreamCreate(&calling, 0));
    Address target;
    OK(cu.cuMemAlloc(&target, 4));
    Word gate = hold(held);
    for (int warm_up = 0; warm_up < 3; warm_up++) scribble(calling, 1024);
    Address block = allocate(1024, calling);
    open_soon(gate);
    OK(cu.cuMemsetD32(target, 7, 1));
    OK(cu.cuMemFreeAsync(block, calling));
    OK(cu.cuStreamSynchronize(calling));
    EXPECT(*gate, 1);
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
