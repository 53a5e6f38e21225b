// GEM buffer objects: memory that the GPU can address. Every call is made under kernel_lock.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct buffer {
    char *memory;
    uint64_t size;
    // Where the driver maps it from the device file. Zero if the memory is the driver's own.
    uint64_t file_offset;
    // Submitted batches that name it and have not finished.
    int batches;
    // Engines read this without the lock.
    atomic_bool is_closed;
};

// Makes the file that stands for the device node and backs the buffers. Gives -1 on failure.
int buffers_open_file(void);

// Both give the new buffer's handle.
uint32_t buffer_allocate(uint64_t size);
uint32_t buffer_wrap(void *memory, uint64_t size);

// Null if the handle is unknown or closed.
struct buffer *buffer_find(uint32_t handle);
void buffer_close(uint32_t handle);
void buffer_end_batch(struct buffer *buffer);
