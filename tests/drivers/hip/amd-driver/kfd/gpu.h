// What the parts of the stand-in share: the GPUs' numbers, their clock, and reporting.
#pragma once

#include <stdint.h>

// The library is built with hidden symbols, apart from these.
#define EXPORTED __attribute__((visibility("default")))

// These agree with write-topology.
enum { GPU_COUNT = 2, FIRST_GPU_ID = 1000, FIRST_RENDER_MINOR = 128 };
#define MEMORY_PER_GPU (8ull << 30)

enum { NANOSECONDS_PER_SECOND = 1000000000, NANOSECONDS_PER_TICK = 10 };

uint64_t gpu_nanoseconds(void);
uint64_t gpu_ticks(void);

// From the kernel's id of a GPU to a number below GPU_COUNT.
unsigned gpu_index(uint32_t gpu_id);

// Prints a line if KFDSIM_TRACE is set.
void gpu_trace(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Ends the process, for what is not simulated.
_Noreturn void gpu_fail(const char *what, long value);
