// Replaces free, to catch writes to freed memory in code that was built with no sanitizer.
//
// A freed block is filled with a pattern and held back. The pattern is checked when the block is
// really freed, or at exit, and a change aborts the process.
#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PATTERN = 0xdd, BLOCKS_HELD = 1 << 16, LARGEST_BLOCK = 1 << 16 };

extern void __libc_free(void *block);

static unsigned char *_Atomic held[BLOCKS_HELD];
static atomic_size_t blocks_freed;

static void check_and_free(unsigned char *block) {
    if (!block)
        return;
    size_t size = malloc_usable_size(block);
    if (block[0] != PATTERN || memcmp(block, block + 1, size - 1) != 0) {
        fprintf(stderr, "WRITE AFTER FREE in a block of %zu bytes\n", size);
        abort();
    }
    __libc_free(block);
}

void free(void *block) {
    size_t size = malloc_usable_size(block);
    if (!block || size > LARGEST_BLOCK) {
        __libc_free(block);
        return;
    }
    memset(block, PATTERN, size);
    check_and_free(atomic_exchange(&held[blocks_freed++ % BLOCKS_HELD], block));
}

// Tests also look this up by name, so that a damaged block is blamed on the right one.
__attribute__((destructor)) void check_freed_memory(void) {
    for (size_t i = 0; i < BLOCKS_HELD; i++)
        check_and_free(atomic_exchange(&held[i], NULL));
}
