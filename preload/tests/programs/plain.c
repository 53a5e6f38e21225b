// A recycled block of `cuMemAlloc` or of pinned memory must act as a new one, and its free as a real one.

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
    for (int round = 0; round < 4; round++) {
        cycle_plain(4096);
        Address block = allocate_plain(false, 4096);
        OK(cu.cuMemFreeAsync(block, stream));
        OK(cu.cuStreamSynchronize(stream));
        EXPECT(cu.cuMemFree(block), INVALID_VALUE);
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
