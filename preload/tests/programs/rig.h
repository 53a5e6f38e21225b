// What the scenarios share. Each is run with and without the library, and must print the same.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

#define FIELD(name, suffix, version, parameters) int (*name) parameters;
typedef struct { COMMON_CALLS(FIELD) GPU_CALLS(FIELD) } Driver;

// The driver, by the route under test.
extern Driver cu;
extern struct Future { FUTURE_CALLS(FIELD) } future;
extern struct PerThread { PER_THREAD_CALLS(FIELD) } per_thread;
extern Handle context;
// The PTX of the kernels `hold`, `set` and `copy`.
extern const char KERNELS[];

// Defines a scenario, which the command line names.
#define SCENARIO(name) \
    static void name(void); \
    __attribute__((constructor)) static void add_##name(void) { add_scenario(#name, name); } \
    static void name(void)
void add_scenario(const char *name, void (*run)(void));

#define EXPECT(value, expected) expect(value, expected, #value, __FILE__, __LINE__)
#define OK(call) EXPECT(call, 0)
void expect(long long value, long long expected, const char *text, const char *file, int line);

// For an outcome that only has to be the same as on the bare driver.
#define SHOW(value) printf("%s: %lld\n", #value, (long long)(value))

#define MIB ((size_t)1 << 20)
// Enough repeats for the library to be recycling by the end of them.
#define MANY 300

// Makes the primary context current, or prepares the one that is current.
void open_primary(void);
void load_kernels(void);

Handle new_stream(void);
Handle new_event(void);
Address allocate(size_t bytes, Handle stream);
uint64_t pool_bytes(Handle pool, unsigned attribute);
Handle default_pool(void);
void expect_a_trim_to_empty_the_pool(void);
pthread_t spawn(void *(*run)(void *), void *argument);
// Opens a gate from another thread, for a call that must wait for it.
pthread_t open_soon(volatile unsigned *gate);
// Takes all of the device's free memory but this much.
Address leave_free(size_t bytes);

// A word that both the host and the device can use. It starts as 0.
typedef volatile unsigned *Word;
Word new_word(void);

// Holds the stream shut until the word is set.
Word hold(Handle stream);
void set(Handle stream, Address to, unsigned value);
void copy(Handle stream, Word to, Address from);
void set_with(LaunchAttribute *attribute, Handle stream, Address to, unsigned value);

// Records and destroys many events, as a runtime would.
void churn_events(Handle stream);
// Leaves the library with only finished, recorded events to give out.
void use_every_event(void);
void expect_new_events_to_be_complete(void);

// Allocates, launches and takes a fresh event at each step, and checks the results.
void work(Handle stream, unsigned steps);
// Leaves the library with this much on the stream's shelves.
void fill_cache(Handle stream, int mebibytes);
// Overwrites whatever stream-ordered blocks of that size the stream is given.
void scribble(Handle stream, size_t bytes);
// Leaves the library with a plain and a pinned block of that size.
void cycle_plain(size_t bytes);
