// The simulated GPU: which model it is, its clock, and what tests may ask of it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The library is built with hidden symbols, apart from these.
#define EXPORTED __attribute__((visibility("default")))

enum { TICKS_PER_SECOND = 19200000 };

struct gpu_model {
    const char *name;
    int pci_id;
    int revision;
    int address_bits;
    bool is_discrete;
    int compute_engines;
};

// Valid once gpu_choose_model has run.
extern const struct gpu_model *gpu;
extern bool gpu_is_traced;

void gpu_choose_model(void);
uint64_t gpu_ticks(void);
void gpu_count_cache_flush(void);

// Ends the process, for what would crash a real GPU or is not simulated.
_Noreturn void gpu_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
