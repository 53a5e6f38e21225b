// A recycled block of `cuMemAlloc` or of pinned memory must act as a new one, and its free as a real one.

#include <dlfcn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

static const size_t SIZES[] = {256, 65536, MIB + 512, 3 * MIB, 20 * MIB};
enum { SIZE_COUNT = sizeof SIZES / sizeof *SIZES };

// On the device, or else pinned.
static Address allocate_plain(bool is_pinned, size_t bytes) {
    Address block;
    OK(is_pinned ? cu.cuMemHostAlloc((void **)&block, bytes, 0) : cu.cuMemAlloc(&block, bytes));
    return block;
}

static int free_plain(bool is_pinned, Address block) {
    return is_pinned ? cu.cuMemFreeHost((void *)block) : cu.cuMemFree(block);
}

// Checks the first and last words, and then overwrites them.
static void expect_zeros(Handle stream, Word word, Address block, size_t bytes) {
    for (Address at = block; at < block + bytes; at += bytes - 4) {
        copy(stream, word, at);
        set(stream, at, 666);
        OK(cu.cuStreamSynchronize(stream));
        EXPECT(*word, 0);
    }
}

SCENARIO(a_plain_free_waits_for_the_whole_device) {
    Handle stream = new_stream();
    cycle_plain(4096);
    for (int round = 0; round < 4; round++) {
        bool is_pinned = round % 2;
        // Even where another block keeps the page in use.
        if (round >= 2) allocate_plain(is_pinned, 512);
        Address block = allocate_plain(is_pinned, 4096);
        Word result = new_word(), gate = hold(stream);
        set(stream, (Address)result, 7);
        open_soon(gate);
        OK(free_plain(is_pinned, block));
        EXPECT(*result, 7);
    }
}

// Sets of blocks come and go, some with sizes that never come again.
SCENARIO(blocks_read_as_zeros_where_the_drivers_do) {
    Handle stream = new_stream();
    Word word = new_word();
    for (int is_pinned = 0; is_pinned < 2; is_pinned++)
        for (int round = 0; round < 60; round++) {
            Address blocks[4];
            int count = round / 4 % 4 + 1;
            for (int i = 0; i < count; i++) {
                size_t bytes = i == 3 ? 1024 + 512 * round : SIZES[(round / 12 + i) % SIZE_COUNT];
                expect_zeros(stream, word, blocks[i] = allocate_plain(is_pinned, bytes), bytes);
            }
            for (int i = 0; i < count; i++) OK(free_plain(is_pinned, blocks[(i + round) % count]));
        }
}

// The kept block pushes the second lasting one out of its page, so the first keeps that page in use.
SCENARIO(a_block_reads_as_zeros_though_keeping_it_has_moved_its_neighbours) {
    Handle stream = new_stream();
    Word word = new_word();
    cycle_plain(MIB);
    for (int is_pinned = 0; is_pinned < 2; is_pinned++) {
        for (int i = 0; i < 2; i++) allocate_plain(is_pinned, 768 << 10);
        for (int round = 0; round < 4; round++) {
            Address block = allocate_plain(is_pinned, MIB);
            expect_zeros(stream, word, block, MIB);
            OK(free_plain(is_pinned, block));
        }
    }
}

// The lasting blocks nearly fill one of the driver's own pages, so it maps another for even the smallest block
// that we promise to zero.
SCENARIO(a_block_of_just_64_kib_reads_as_zeros_beside_moved_neighbours) {
    enum { BYTES = 64 << 10 };
    Handle stream = new_stream();
    Word word = new_word();
    cycle_plain(BYTES);
    cycle_plain(MIB);
    cycle_plain(BYTES);
    for (int i = 0; i < 3; i++) allocate_plain(false, 672 << 10);
    for (int round = 0; round < 4; round++) {
        Address block = allocate_plain(false, BYTES);
        expect_zeros(stream, word, block, BYTES);
        OK(cu.cuMemFree(block));
    }
}

static void (**before_memset)(void);

// Leaves old data beside the block that is being zeroed.
static void make_a_hole(void) {
    *before_memset = NULL;
    Address block = allocate_plain(false, 8192);
    *(unsigned *)block = 666;
    OK(cu.cuMemFree(block));
}

SCENARIO(a_page_goes_back_if_it_gets_a_hole_while_it_is_zeroed) {
    Handle stream = new_stream();
    Word word = new_word();
    cycle_plain(4096);
    Address block = allocate_plain(false, 4096);
    before_memset = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "before_memset");
    *before_memset = make_a_hole;
    OK(cu.cuMemFree(block));
    EXPECT(*before_memset == NULL, getenv("LD_PRELOAD") != NULL);
    *before_memset = NULL;
    expect_zeros(stream, word, allocate_plain(false, 16384), 16384);
}

// The page outlives its last block's free, and so takes the next block, which the library would keep.
SCENARIO(a_block_freed_behind_a_kernel_leaves_no_old_data) {
    Handle stream = new_stream(), held = new_stream();
    Word word = new_word();
    Address blocks[40];
    for (int count = 1; count <= 40; count += 39) {
        OK(cu.cuMemFree(allocate_plain(false, 4096 * count)));
        for (int i = 0; i < count; i++) set(stream, blocks[i] = allocate_plain(false, 512), 666);
        OK(cu.cuStreamSynchronize(stream));
        for (int i = 1; i < count; i++) OK(cu.cuMemFree(blocks[i]));
        Word gate = hold(held);
        OK(cu.cuMemFreeAsync(blocks[0], held));
        Address next = allocate_plain(false, 4096 * count);
        *gate = 1;
        OK(cu.cuCtxSynchronize());
        OK(cu.cuMemFree(next));
        expect_zeros(stream, word, next = allocate_plain(false, 1024 + count), 1024);
        OK(cu.cuMemFree(next));
    }
}

static void (**after_free)(void);
static Address crowded;

// The block's first owner still has work pending when its second frees it for good.
static void reuse_an_ordered_block(void) {
    *after_free = NULL;
    Handle stream = new_stream();
    Word gate = hold(stream);
    Address block = allocate(4096, stream);
    EXPECT(block, crowded);
    set(stream, block, 1);
    OK(cu.cuMemFreeAsync(block, stream));
    OK(cu.cuMemFree(allocate(4096, stream)));
    *gate = 1;
    OK(cu.cuCtxSynchronize());
}

SCENARIO(a_pool_may_take_a_crowded_page_as_it_empties) {
    Address blocks[40];
    new_word();
    // The crowd must lie where a pool's page can start.
    while ((allocate_plain(false, 2 * MIB) + 2 * MIB) % (32 * MIB)) continue;
    for (int i = 0; i < 40; i++) blocks[i] = allocate_plain(false, 512);
    for (int i = 1; i < 40; i++) OK(cu.cuMemFree(blocks[i]));
    after_free = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "after_free");
    *after_free = reuse_an_ordered_block;
    OK(cu.cuMemFree(crowded = blocks[0]));
}

// Some of the blocks are freed on a stream.
static void *come_and_go_in_crowds(void *unused) {
    enum { BLOCKS = 100 };
    OK(cu.cuCtxSetCurrent(context));
    Handle stream = new_stream();
    Address blocks[BLOCKS];
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < BLOCKS; i++) blocks[i] = allocate_plain(false, 512 << i % 3);
        for (int i = 0; i < BLOCKS; i++) set(stream, blocks[i], 666);
        OK(cu.cuStreamSynchronize(stream));
        for (int i = 0; i < BLOCKS; i++) OK(i % 7 ? cu.cuMemFree(blocks[i]) : cu.cuMemFreeAsync(blocks[i], stream));
        OK(cu.cuStreamSynchronize(stream));
    }
    return NULL;
}

// Only the last part can save a call, and it uses the crowd's page.
SCENARIO(a_crowded_page_is_recycled_again_once_it_has_emptied) {
    enum { BLOCKS = 100 };
    Handle stream = new_stream();
    Word word = new_word();
    Address blocks[BLOCKS];
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < BLOCKS; i++) expect_zeros(stream, word, blocks[i] = allocate_plain(false, 512), 512);
        for (int i = 0; i < BLOCKS; i++) {
            OK(i % 7 ? cu.cuMemFree(blocks[i]) : cu.cuMemFreeAsync(blocks[i], stream));
            OK(cu.cuStreamSynchronize(stream));
            EXPECT(cu.cuMemFree(blocks[i]), INVALID_VALUE);
        }
    }
    for (int round = 0; round < 4; round++) {
        Address block = allocate_plain(false, 4096);
        expect_zeros(stream, word, block, 4096);
        OK(cu.cuMemFree(block));
    }
}

static void share_a_page(int count) {
    Address blocks[count];
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < count; i++) blocks[i] = allocate_plain(false, 512);
        for (int i = 0; i < count; i++) OK(cu.cuMemFree(blocks[i]));
    }
}

SCENARIO(a_page_of_32_blocks) { share_a_page(32); }
SCENARIO(a_page_of_33_blocks) { share_a_page(33); }

SCENARIO(threads_may_crowd_a_page_together) {
    pthread_t threads[4];
    cycle_plain(1024);
    for (int i = 0; i < 4; i++) threads[i] = spawn(come_and_go_in_crowds, NULL);
    for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
    // A block that was listed twice would be lent twice.
    Address blocks[30];
    for (int i = 0; i < 30; i++) {
        blocks[i] = allocate_plain(false, 512 << i % 3);
        for (int other = 0; other < i; other++) EXPECT(blocks[i] != blocks[other], true);
        set(NULL, blocks[i], 7);
    }
    OK(cu.cuCtxSynchronize());
}

SCENARIO(a_block_whose_free_was_refused_still_counts_in_its_page) {
    Handle stream = new_stream(), capturing = new_stream(), graph;
    Word word = new_word();
    for (int round = 0; round < 8; round++) {
        Address first = allocate_plain(false, 4096), second = allocate_plain(false, 8192);
        expect_zeros(stream, word, first, 4096);
        OK(cu.cuMemFree(first));
        if (round == 6) {
            OK(cu.cuStreamBeginCapture(capturing, GLOBAL_MODE));
            EXPECT(cu.cuMemFree(second), CAPTURE_UNSUPPORTED);
            SHOW(cu.cuStreamEndCapture(capturing, &graph));
        }
        OK(cu.cuMemFree(second));
    }
}

static void *expect_own_zeros(void *word) {
    OK(cu.cuCtxSetCurrent(context));
    Handle stream = new_stream();
    for (int i = 0; i < 100; i++) {
        Address block = allocate_plain(i % 2, 2 * MIB);
        expect_zeros(stream, word, block, 2 * MIB);
        OK(free_plain(i % 2, block));
    }
    return NULL;
}

SCENARIO(no_thread_gets_a_block_before_it_is_zeroed) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) threads[i] = spawn(expect_own_zeros, (void *)new_word());
    for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
}

SCENARIO(a_freed_block_is_gone) {
    Handle stream = new_stream();
    unsigned kind;
    Address start;
    size_t bytes;
    for (int round = 0; round < 8; round++) {
        for (int is_pinned = 0; is_pinned < 2; is_pinned++) {
            Address block = allocate_plain(is_pinned, 5000);
            OK(cu.cuPointerGetAttribute(&kind, MEMORY_TYPE, block + 100));
            EXPECT(kind, is_pinned ? 1 : 2);
            OK(cu.cuMemGetAddressRange(&start, &bytes, block + 100));
            EXPECT(start == block && bytes == 5000, true);
            EXPECT(free_plain(!is_pinned, block), INVALID_VALUE);
            OK(free_plain(is_pinned, block));
            EXPECT(cu.cuPointerGetAttribute(&kind, MEMORY_TYPE, block + 100), INVALID_VALUE);
            SHOW(cu.cuMemGetAddressRange(&start, &bytes, block));
            SHOW(cu.cuMemHostGetFlags(&kind, (void *)block));
            EXPECT(free_plain(is_pinned, block), INVALID_VALUE);
            if (!is_pinned) EXPECT(cu.cuMemFreeAsync(block, stream), INVALID_VALUE);
        }
        Address block = allocate(5000, stream);
        OK(cu.cuMemFreeAsync(block, stream));
        EXPECT(cu.cuPointerGetAttribute(&kind, MEMORY_TYPE, block), INVALID_VALUE);
        EXPECT(cu.cuMemFreeAsync(block, stream), INVALID_VALUE);
        EXPECT(cu.cuMemFree(block), INVALID_VALUE);
    }
}

SCENARIO(a_plain_block_may_be_freed_on_a_stream) {
    Handle stream = new_stream();
    Word word = new_word();
    for (int round = 0; round < 16; round++) {
        Address first = allocate_plain(false, 1024), second = allocate_plain(false, 2048);
        expect_zeros(stream, word, first, 1024);
        expect_zeros(stream, word, second, 2048);
        OK(cu.cuMemFree(first));
        OK(round % 4 == 3 ? cu.cuMemFreeAsync(second, stream) : cu.cuMemFree(second));
        OK(cu.cuCtxSynchronize());
        EXPECT(cu.cuMemFree(second), INVALID_VALUE);
    }
}

SCENARIO(pinned_blocks_keep_to_their_flags) {
    for (unsigned round = 0; round < 40; round++) {
        void *block;
        unsigned flags;
        OK(cu.cuMemHostAlloc(&block, 4096, round % 8));
        OK(cu.cuMemHostGetFlags(&flags, block));
        EXPECT(flags, round % 8 | MAPPED);
        // This one may share its page, and with it some flags.
        void *second;
        OK(cu.cuMemHostAlloc(&second, 4096, round % 8 ^ PORTABLE));
        OK(cu.cuMemHostGetFlags(&flags, second));
        SHOW(flags);
        OK(cu.cuMemFreeHost(second));
        OK(cu.cuMemFreeHost(block));
    }
}

SCENARIO(a_block_inherits_no_id_attribute_or_export) {
    uint64_t last_id = 0, last_export[8] = {0};
    for (int round = 0; round < 12; round++) {
        cycle_plain(4 * MIB);
        Address block = allocate_plain(false, 4 * MIB);
        uint64_t id, export[8] = {0};
        unsigned is_synchronous = 0;
        OK(cu.cuPointerGetAttribute(&is_synchronous, SYNC_MEMOPS, block));
        EXPECT(is_synchronous, 0);
        if (round / 4 == 0) OK(cu.cuPointerSetAttribute(&(unsigned){1}, SYNC_MEMOPS, block));
        if (round / 4 == 1) {
            OK(cu.cuPointerGetAttribute(&id, BUFFER_ID, block + 8));
            EXPECT(id != last_id, true);
            last_id = id;
        }
        if (round / 4 == 2) {
            OK(cu.cuIpcGetMemHandle(export, block));
            EXPECT(memcmp(export, last_export, sizeof export) != 0, true);
            memcpy(last_export, export, sizeof export);
        }
        OK(cu.cuMemFree(block));
    }
}

// The child's half of the next scenario.
SCENARIO(read_the_export_on_stdin) {
    enum { LAZY_PEER_ACCESS = 1 };
    Export export;
    Address block;
    Word result = new_word();
    EXPECT(read(STDIN_FILENO, &export, sizeof export), sizeof export);
    OK(cu.cuIpcOpenMemHandle(&block, export, LAZY_PEER_ACCESS));
    copy(NULL, result, block);
    OK(cu.cuCtxSynchronize());
    EXPECT(*result, 7);
}

SCENARIO(another_process_can_open_a_recycled_block) {
    cycle_plain(4 * MIB);
    Address block = allocate_plain(false, 4 * MIB);
    set(NULL, block, 7);
    OK(cu.cuCtxSynchronize());
    Export export;
    int ends[2], status;
    OK(cu.cuIpcGetMemHandle(&export, block));
    OK(pipe(ends));
    EXPECT(write(ends[1], &export, sizeof export), sizeof export);
    unsetenv("GPU_EVENT_POOL_REPORT");
    if (fork() == 0) {
        dup2(ends[0], STDIN_FILENO);
        _exit(execl("/proc/self/exe", "child", "dlsym", "read_the_export_on_stdin", NULL));
    }
    wait(&status);
    EXPECT(status, 0);
    OK(cu.cuMemFree(block));
}

SCENARIO(plain_blocks_go_back_before_a_failure) {
    Handle stream = new_stream();
    scribble(stream, 1024);
    expect_a_trim_to_empty_the_pool();
    leave_free(192 * MIB);
    for (int is_ordered = 0; is_ordered < 2; is_ordered++) {
        cycle_plain(62 * MIB);
        cycle_plain(60 * MIB);
        Address block = is_ordered ? allocate(128 * MIB, stream) : allocate_plain(false, 160 * MIB);
        OK(cu.cuStreamSynchronize(stream));
        OK(cu.cuMemFree(block));
    }
}

static pthread_barrier_t start;

static void *allocate_much(void *block) {
    OK(cu.cuCtxSetCurrent(context));
    pthread_barrier_wait(&start);
    *(Address *)block = allocate_plain(false, 40 * MIB);
    return NULL;
}

// One thread finds the shelves empty, while the other is still giving their blocks back.
SCENARIO(two_threads_may_run_short_together) {
    enum { BLOCKS = 1400 };
    leave_free(100 * MIB);
    pthread_barrier_init(&start, NULL, 2);
    for (int round = 0; round < 4; round++) {
        Address blocks[BLOCKS];
        for (int repeat = 0; repeat < 2; repeat++) {
            for (int i = 0; i < BLOCKS; i++) blocks[i] = allocate_plain(false, 65536);
            for (int i = 0; i < BLOCKS; i++) OK(cu.cuMemFree(blocks[i]));
        }
        pthread_t threads[] = {spawn(allocate_much, &blocks[0]), spawn(allocate_much, &blocks[1])};
        for (int i = 0; i < 2; i++) OK(pthread_join(threads[i], NULL));
        for (int i = 0; i < 2; i++) OK(cu.cuMemFree(blocks[i]));
    }
}

// If each try waited for the held stream, the scenario would run out of time.
SCENARIO(a_hopeless_request_is_refused_at_once) {
    cycle_plain(4096);
    Handle stream = new_stream();
    leave_free(1024 * MIB);
    Word gate = hold(stream);
    for (int i = 0; i < 5; i++) EXPECT(cu.cuMemAlloc(&(Address){0}, 2048 * MIB), OUT_OF_MEMORY);
    *gate = 1;
}

SCENARIO(an_unknown_call_in_a_capture_waits_for_no_kernel) {
    Handle held = new_stream(), capturing = new_stream(), graph;
    cycle_plain(4096);
    OK(cu.cuStreamBeginCapture(capturing, RELAXED_MODE));
    Word gate = hold(held);
    SHOW(cu.cuGreenCtxGetId(NULL, &(uint64_t){0}));
    *gate = 1;
    OK(cu.cuStreamEndCapture(capturing, &graph));
}

SCENARIO(a_capture_gets_plain_blocks_back_too) {
    Handle capturing = new_stream(), graph;
    leave_free(128 * MIB);
    cycle_plain(60 * MIB);
    OK(cu.cuStreamBeginCapture(capturing, RELAXED_MODE));
    allocate_plain(false, 100 * MIB);
    OK(cu.cuStreamEndCapture(capturing, &graph));
}

SCENARIO(a_capture_gets_them_back_though_the_last_one_began_behind_a_kernel) {
    Handle capturing = new_stream(), held = new_stream(), graph;
    leave_free(128 * MIB);
    cycle_plain(60 * MIB);
    Word gate = hold(held);
    OK(cu.cuStreamBeginCapture(capturing, RELAXED_MODE));
    OK(cu.cuStreamEndCapture(capturing, &graph));
    OK(cu.cuStreamBeginCapture(capturing, RELAXED_MODE));
    *gate = 1;
    OK(cu.cuStreamSynchronize(held));
    allocate_plain(false, 100 * MIB);
    OK(cu.cuStreamEndCapture(capturing, &graph));
}

static void *ask_for_too_much(void *unused) {
    OK(cu.cuCtxSetCurrent(context));
    OK(pthread_cancel(pthread_self()));
    cu.cuMemAlloc(&(Address){0}, 130 * MIB);
    pthread_testcancel();
    return NULL;
}

SCENARIO(a_thread_that_is_short_of_memory_may_be_cancelled) {
    void *outcome;
    leave_free(128 * MIB);
    cycle_plain(4096);
    open_soon(hold(new_stream()));
    OK(pthread_join(spawn(ask_for_too_much, NULL), &outcome));
    EXPECT(outcome == PTHREAD_CANCELED, true);
}
