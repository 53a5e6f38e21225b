// The models that can be simulated, and the controls that tests look up by name.
#include "gpu.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const struct gpu_model MODELS[] = {
    {"iris-xe", .pci_id = 0x9a49, .revision = 1, .address_bits = 48},
    {"arc-a770", .pci_id = 0x56a0, .revision = 8, .address_bits = 48, .is_discrete = true,
     .compute_engines = 1},
    {"max-1550", .pci_id = 0x0bd5, .revision = 8, .address_bits = 57, .is_discrete = true,
     .compute_engines = 4},
};

const struct gpu_model *gpu;
bool gpu_is_traced;

static _Atomic uint64_t cache_flushes;

void gpu_choose_model(void) {
    const char *name = getenv("I915SIM_GPU") ?: "arc-a770";
    gpu_is_traced = getenv("I915SIM_TRACE") != NULL;
    for (size_t i = 0; i < sizeof MODELS / sizeof *MODELS; i++)
        if (strcmp(name, MODELS[i].name) == 0)
            gpu = &MODELS[i];
    if (!gpu)
        gpu_fail("I915SIM_GPU is %s; use iris-xe, arc-a770 or max-1550", name);
}

uint64_t gpu_ticks(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * TICKS_PER_SECOND +
           (uint64_t)now.tv_nsec * TICKS_PER_SECOND / 1000000000;
}

void gpu_count_cache_flush(void) { cache_flushes++; }

void gpu_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("i915sim: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

// The number of commands run so far that flush the data cache.
EXPORTED uint64_t i915sim_cache_flushes(void) { return cache_flushes; }
