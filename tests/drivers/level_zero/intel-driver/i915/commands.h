// The command streamer: runs one batch of GPU commands on the calling thread.
#pragma once

#include <stdint.h>

#include "buffers.h"

// One submission, and the buffers that it may touch.
struct batch {
    struct batch *next;
    uint64_t start_address;
    uint32_t binding_count;
    struct binding {
        uint64_t address;
        struct buffer *buffer;
    } bindings[];
};

// An engine's register page. Its values last from one batch to the next.
struct registers {
    uint32_t words[1024];
};

void run_batch(const struct batch *batch, struct registers *registers, uint32_t context_id);
