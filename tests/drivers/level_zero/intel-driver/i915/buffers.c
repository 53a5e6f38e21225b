// Buffers live in one sparse memory file, so the driver's own mmap of the device node just works.
#include "buffers.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu.h"

static const uint64_t FILE_SIZE = 1ull << 42;
enum { FILE_ALIGNMENT = 1 << 16 };

static int file = -1;
static uint64_t next_file_offset = FILE_ALIGNMENT;

// Indexed by handle. Handles start at 1 and are never reused.
static struct buffer **buffers;
static uint32_t next_handle = 1, capacity;

int buffers_open_file(void) {
    file = memfd_create("i915sim", MFD_CLOEXEC);
    return ftruncate(file, FILE_SIZE) == 0 ? file : -1;
}

uint32_t buffer_wrap(void *memory, uint64_t size) {
    if (next_handle >= capacity) {
        capacity = 2 * next_handle;
        buffers = realloc(buffers, capacity * sizeof *buffers);
    }
    struct buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffers || !buffer)
        gpu_fail("out of memory");
    buffer->memory = memory;
    buffer->size = size;
    buffers[next_handle] = buffer;
    return next_handle++;
}

uint32_t buffer_allocate(uint64_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, next_file_offset);
    if (memory == MAP_FAILED)
        gpu_fail("cannot map a buffer of %lu bytes", size);
    uint32_t handle = buffer_wrap(memory, size);
    buffers[handle]->file_offset = next_file_offset;
    next_file_offset += (size + FILE_ALIGNMENT - 1) / FILE_ALIGNMENT * FILE_ALIGNMENT;
    return handle;
}

struct buffer *buffer_find(uint32_t handle) {
    return handle > 0 && handle < next_handle ? buffers[handle] : NULL;
}

static void free_if_unused(struct buffer *buffer) {
    if (!buffer->is_closed || buffer->batches > 0)
        return;
    if (buffer->file_offset) {
        munmap(buffer->memory, buffer->size);
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, buffer->file_offset,
                  buffer->size);
    }
    free(buffer);
}

void buffer_close(uint32_t handle) {
    struct buffer *buffer = buffers[handle];
    buffers[handle] = NULL;
    buffer->is_closed = true;
    free_if_unused(buffer);
}

void buffer_end_batch(struct buffer *buffer) {
    buffer->batches--;
    free_if_unused(buffer);
}
