#include "gpu.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static bool is_traced;

__attribute__((constructor)) static void read_settings(void) {
    is_traced = getenv("KFDSIM_TRACE") != NULL;
}

uint64_t gpu_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec;
}

uint64_t gpu_ticks(void) { return gpu_nanoseconds() / NANOSECONDS_PER_TICK; }

unsigned gpu_index(uint32_t gpu_id) {
    if (gpu_id - FIRST_GPU_ID >= GPU_COUNT)
        gpu_fail("there is no GPU with the id", gpu_id);
    return gpu_id - FIRST_GPU_ID;
}

void gpu_trace(const char *format, ...) {
    if (!is_traced)
        return;
    char line[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "kfdsim: %s\n", line);
}

void gpu_fail(const char *what, long value) {
    fprintf(stderr, "kfdsim: %s %ld\n", what, value);
    abort();
}
