// A small libcuda.so.1 with no GPU behind it.
//
// Work runs in stream order, as far as it can, at the start of each call. Like the real driver it reuses
// handles and addresses at once, keeps a primary context's handle across a reset, orders the legacy stream
// against blocking ones, refuses a finished event in a capture, carves blocks from pages that start as
// zeros, and waits for the device in a plain free. Unlike it, it aborts when it is given a dead object.

#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

#define DECLARE(name, suffix, version, parameters) int name##suffix parameters;
COMMON_CALLS(DECLARE)
PER_THREAD_CALLS(DECLARE)

#define CAPACITY ((size_t)4 << 30)
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct { uint64_t id; } Context;  // The id is 0 once it has ended.
typedef struct { size_t page_bytes, used, reserved; } Heap;  // A pool, or all plain or all pinned memory.
typedef struct Block {
    char *start;
    size_t bytes;
    uint64_t id;  // 0 once the program has freed it.
    unsigned syncs_memops;
    struct Page *page;
    struct Block *next;  // In the order of addresses.
} Block;
typedef struct Page { char *start; size_t bytes; Heap *heap; Block *blocks; struct Page *next; unsigned flags; } Page;
typedef struct Queue Queue;
typedef struct { Queue *queue; uint64_t count; } Point;
typedef struct Work {
    enum { HOLD, SET, COPY, WAIT, FREE } kind;
    volatile unsigned *first;
    uint64_t second;
    Point point;
    Block *block;
    struct Work *next;
} Work;
struct Queue {
    uint64_t id, queued, finished;
    Context *context;
    unsigned capture;  // 1 while capturing, and 2 once invalidated.
    bool is_legacy, is_blocking;
    bool is_unjoined;  // It has entered a capture that has not waited for it since.
    unsigned mode, policy;
    int priority;
    pthread_t capturer;
    Work *oldest, *newest;
    Queue *next;
};
typedef struct {
    uint64_t context_id;  // 0 once destroyed.
    Context *context;
    unsigned flags;
    bool is_recorded;
    Queue *captured_on;
    Point points[16];
} Event;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pid_t process;
static uint64_t last_id, last_block_id;
static unsigned primary_users;
static size_t used_bytes;
static int fault;
static Context primary;
static Heap plain = {2 << 20}, pinned = {2 << 20}, default_pool = {32 << 20}, *current_pool = &default_pool;
static Page *pages;
static Queue *queues, *streams[256];
static Event events[1 << 15];
static __thread Context *current, *pushed_over;
static __thread unsigned capture_mode;

static bool has_passed(Point point) { return !point.queue || point.queue->finished >= point.count; }

static bool is_pool(Heap *heap) { return heap != &plain && heap != &pinned; }

static void release(Block *block) {
    Block **link = &block->page->blocks;
    while (*link != block) link = &(*link)->next;
    *link = block->next;
    block->page->heap->used -= block->bytes;
    free(block);
}

// Returns empty pages to the device. A pool does so only when the program synchronizes, trims or runs out.
static int trim(bool includes_pools) {
    for (Page **link = &pages, *page; (page = *link);) {
        if (page->blocks || (is_pool(page->heap) && !includes_pools)) {
            link = &page->next;
            continue;
        }
        *link = page->next;
        page->heap->reserved -= page->bytes;
        if (page->heap != &pinned) used_bytes -= page->bytes;
        munmap(page->start, page->bytes);
        free(page);
    }
    return 0;
}

static bool run(Queue *queue, Work *work) {
    switch (work->kind) {
    case HOLD: return *work->first;
    case WAIT: return has_passed(work->point);
    case SET: (uintptr_t)work->first < 4096 ? fault = ILLEGAL_ADDRESS : (*work->first = work->second); break;
    case COPY: *work->first = *(unsigned *)work->second; break;
    case FREE: release(work->block); break;
    }
    return true;
}

static void advance(void) {
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (Queue *queue = queues; queue; queue = queue->next)
            for (Work *work; (work = queue->oldest) && run(queue, work); has_moved = true) {
                queue->oldest = work->next;
                queue->finished++;
                free(work);
            }
    }
}

static void unlock(int *unused) { pthread_mutex_unlock(&mutex); }

// Starts a call: holds the lock to the end of the block, and runs what can run.
#define ENTER \
    if (process != getpid()) return NOT_INITIALIZED; \
    __attribute__((cleanup(unlock))) int guard = pthread_mutex_lock(&mutex); \
    advance(); \
    if (fault) return fault
#define ENTER_CONTEXT \
    ENTER; \
    if (!current) return INVALID_CONTEXT; \
    if (!current->id) return CONTEXT_IS_DESTROYED

static int push(Queue *queue, Work work) {
    Work *copy = memcpy(malloc(sizeof work), &work, sizeof work);
    *(queue->oldest ? &queue->newest->next : &queue->oldest) = copy;
    queue->newest = copy;
    queue->queued++;
    return 0;
}

static void follow_other_side(Queue *queue) {
    for (Queue *other = queues; other; other = other->next)
        if (other->oldest && ((queue->is_legacy && other->is_blocking) || (queue->is_blocking && other->is_legacy)))
            push(queue, (Work){WAIT, .point = {other, other->queued}});
}

static int enqueue(Queue *queue, Work work) {
    if (queue->capture) return 0;
    follow_other_side(queue);
    return push(queue, work);
}

// Invalidates the captures that forbid this thread an unsafe call, or all if it concerns the whole context.
static int check_captures(bool is_whole_context) {
    int status = 0;
    for (Queue *queue = queues; queue; queue = queue->next) {
        bool is_own = pthread_equal(queue->capturer, pthread_self());
        bool is_strict = queue->mode == GLOBAL_MODE || (queue->mode == THREAD_LOCAL_MODE && is_own);
        if (queue->capture && (is_whole_context || (is_strict && capture_mode != RELAXED_MODE)))
            queue->capture = 2, status = CAPTURE_UNSUPPORTED;
    }
    return status;
}

#define REFUSE_IN_CAPTURE if (check_captures(false)) return CAPTURE_UNSUPPORTED

static Queue *new_queue(bool is_legacy, bool is_blocking) {
    Queue *queue = malloc(sizeof *queue);
    *queue = (Queue){.id = ++last_id, .context = current, .is_legacy = is_legacy, .is_blocking = is_blocking, .next = queues};
    return queues = queue;
}

static Queue *queue_of(Handle stream) {
    static Queue *legacy[4096];
    static __thread Queue *own[4096];
    if (stream > PER_THREAD_STREAM) return assert(*(Queue **)stream), *(Queue **)stream;
    assert(current->id < COUNT(legacy));
    Queue **queue = &(stream == PER_THREAD_STREAM ? own : legacy)[current->id];
    return *queue ? *queue : (*queue = new_queue(stream != PER_THREAD_STREAM, stream == PER_THREAD_STREAM));
}

static bool is_alive(Event *event) { return event->context_id && event->context_id == event->context->id; }

static Event *event_of(Handle event) { return assert(is_alive(event)), event; }

static int wait_until(int (*query)(Handle), Handle object) {
    int status;
    while ((status = query(object)) == NOT_READY) sched_yield();
    return status;
}

#define SYNCHRONIZE(query, object) \
    int status = wait_until(query, object); \
    ENTER; \
    return status ? status : trim(true)

// Contexts.

static Context *context_of(Context *context) { return assert(context == &primary || context->id), context; }

static int end_context(Context *context) {
    for (size_t i = 0; i < COUNT(streams); i++)
        if (streams[i] && streams[i]->context == context) streams[i] = NULL;
    for (Queue *queue = queues; queue; queue = queue->next)
        if (queue->context == context) queue->capture = 0;
    for (Page *page = pages; page && context == &primary; page = page->next)
        while (!is_pool(page->heap) && page->blocks) release(page->blocks);
    trim(false);
    context->id = 0;
    return 0;
}

static int query_all(Handle unused) {
    ENTER;
    for (Queue *queue = queues; queue; queue = queue->next)
        if (queue->oldest) return NOT_READY;
    return 0;
}

static int query_context(Handle unused) {
    { ENTER; if (check_captures(true)) return CAPTURE_UNSUPPORTED; }
    return query_all(NULL);
}

int cuInit(unsigned flags) { return process = process ? process : getpid(), 0; }
int cuCtxSetCurrent(Handle context) { return current = context, 0; }
int cuCtxGetCurrent(Handle *context) { return *context = current, 0; }
int cuCtxPushCurrent_v2(Handle context) { return pushed_over = current, current = context_of(context), 0; }
int cuCtxPopCurrent_v2(Handle *context) { return *context = current, current = pushed_over, 0; }
int cuGreenCtxGetId(Handle context, uint64_t *id) { return INVALID_CONTEXT; }
int cuCtxSynchronize(void) { SYNCHRONIZE(query_context, NULL); }
int cuThreadExchangeStreamCaptureMode(unsigned *mode) { unsigned old = capture_mode; return capture_mode = *mode, *mode = old, 0; }
int cuCtxDestroy_v2(Handle context) { ENTER; return end_context(context); }
int cuDevicePrimaryCtxReset_v2(int device) { ENTER; return end_context(&primary); }
int cuDevicePrimaryCtxRelease_v2(int device) { ENTER; return --primary_users ? 0 : end_context(&primary); }

int cuDevicePrimaryCtxRetain(Handle *context, int device) {
    ENTER;
    primary_users++;
    if (!primary.id) primary.id = ++last_id;
    return *context = &primary, 0;
}

int cuCtxCreate_v2(Handle *context, unsigned flags, int device) {
    ENTER;
    *context = current = malloc(sizeof *current);
    return current->id = ++last_id, 0;
}

int cuCtxGetId(Context *context, uint64_t *id) {
    ENTER;
    if (!(context = context ? context_of(context) : current)) return INVALID_CONTEXT;
    return (*id = context->id) ? 0 : CONTEXT_IS_DESTROYED;
}

// Streams.

int cuStreamCreateWithPriority(Handle *stream, unsigned flags, int priority) {
    ENTER_CONTEXT;
    if (!stream || flags > NON_BLOCKING) return INVALID_VALUE;
    Queue **slot = streams;
    while (*slot) assert(++slot < streams + COUNT(streams));
    *slot = new_queue(false, flags != NON_BLOCKING);
    return (*slot)->priority = priority, *stream = slot, 0;
}

int cuStreamCreate(Handle *stream, unsigned flags) { return cuStreamCreateWithPriority(stream, flags, 0); }
int cuStreamDestroy_v2(Handle stream) { ENTER; return queue_of(stream)->capture = 0, *(Queue **)stream = NULL, 0; }
int cuStreamQuery(Handle stream) { ENTER; REFUSE_IN_CAPTURE; return queue_of(stream)->oldest ? NOT_READY : 0; }
int cuStreamSynchronize(Handle stream) { SYNCHRONIZE(cuStreamQuery, stream); }
int cuStreamGetFlags(Handle stream, unsigned *flags) { ENTER; return *flags = !queue_of(stream)->is_blocking, 0; }
int cuStreamGetPriority(Handle stream, int *priority) { ENTER; return *priority = queue_of(stream)->priority, 0; }
int cuStreamGetId(Handle stream, uint64_t *id) { ENTER; return *id = queue_of(stream)->id, 0; }
int cuStreamGetAttribute(Handle stream, unsigned id, unsigned *value) { ENTER; return *value = queue_of(stream)->policy, 0; }
int cuStreamSetAttribute(Handle stream, unsigned id, const unsigned *value) { ENTER; return queue_of(stream)->policy = *value, 0; }
int cuStreamIsCapturing(Handle stream, unsigned *status) { ENTER_CONTEXT; return *status = queue_of(stream)->capture, 0; }

static void end_own_capture(void *queue) {
    pthread_mutex_lock(&mutex);
    ((Queue *)queue)->capture = 0;
    pthread_mutex_unlock(&mutex);
}

int cuStreamBeginCapture_v2(Handle stream, unsigned mode) {
    ENTER;
    Queue *queue = queue_of(stream);
    pthread_key_t key;
    if (stream == PER_THREAD_STREAM) pthread_key_create(&key, end_own_capture), pthread_setspecific(key, queue);
    return queue->capture = 1, queue->mode = mode, queue->capturer = pthread_self(), 0;
}

int cuStreamEndCapture(Handle stream, Handle *graph) {
    ENTER;
    int status = queue_of(stream)->capture == 1 ? 0 : CAPTURE_INVALIDATED;
    for (Queue *queue = queues; queue; queue = queue->next) {
        if (queue->is_unjoined) status = CAPTURE_UNJOINED;
        queue->capture = queue->is_unjoined = false;
    }
    return status;
}

// Events.

static int record(Event *event, Queue *queue) {
    memset(event->points, 0, sizeof event->points);
    event->is_recorded = true;
    if (queue && queue->is_legacy) follow_other_side(queue);
    event->captured_on = queue && queue->capture ? queue : NULL;
    Point *point = event->points;
    for (Queue *other = queues; other; other = other->next)
        if ((!queue || queue == other) && other->oldest) {
            assert(point < event->points + COUNT(event->points));
            *point++ = (Point){other, other->queued};
        }
    return 0;
}

int cuEventCreate(Handle *handle, unsigned flags) {
    ENTER_CONTEXT;
    if (!handle || flags > 7) return INVALID_VALUE;
    if (used_bytes == CAPACITY) return OUT_OF_MEMORY;
    Event *event = events;
    while (is_alive(event)) assert(++event < events + COUNT(events));
    *event = (Event){.context_id = current->id, .context = current, .flags = flags};
    return *handle = event, 0;
}

int cuEventDestroy_v2(Handle event) { ENTER; return event ? (event_of(event)->context_id = 0) : INVALID_HANDLE; }
int cuEventRecord_ptsz(Handle event, Handle stream) { return cuEventRecord(event, stream ? stream : PER_THREAD_STREAM); }
int cuEventSynchronize(Handle event) { SYNCHRONIZE(cuEventQuery, event); }

int cuCtxRecordEvent(Handle context, Handle event) {
    ENTER;
    return check_captures(true) ? CAPTURE_UNSUPPORTED : record(event_of(event), NULL);
}

int cuEventRecord(Handle event, Handle stream) {
    ENTER;
    Queue *queue = queue_of(stream);
    return event_of(event)->context == queue->context ? record(event, queue) : INVALID_HANDLE;
}

int cuEventQuery(Handle handle) {
    ENTER;
    Event *event = event_of(handle);
    if (event->captured_on) return event->captured_on->capture *= 2, CAPTURED_EVENT;
    for (size_t i = 0; i < COUNT(event->points); i++)
        if (!has_passed(event->points[i])) return NOT_READY;
    return 0;
}

int cuEventElapsedTime(float *time, Handle first, Handle second) {
    ENTER;
    Event *start = event_of(first), *end = event_of(second);
    if (start->captured_on || end->captured_on) return CAPTURED_EVENT;
    bool has_times = start->is_recorded && end->is_recorded && !((start->flags | end->flags) & DISABLE_TIMING);
    return has_times ? (*time = 0) : INVALID_HANDLE;
}

int cuStreamWaitEvent(Handle stream, Handle handle, unsigned flags) {
    ENTER;
    Queue *queue = queue_of(stream);
    Event *event = event_of(handle);
    if (event->captured_on) {
        if (queue->capture) event->captured_on->is_unjoined = false;
        else queue->capture = queue->is_unjoined = true, queue->mode = RELAXED_MODE;
        return 0;
    }
    if (queue->capture && event->is_recorded) return queue->capture = 2, CAPTURE_ISOLATION;
    if (queue->is_legacy && event->is_recorded) follow_other_side(queue);
    for (size_t i = 0; i < COUNT(event->points) && event->points[i].queue; i++)
        enqueue(queue, (Work){WAIT, .point = event->points[i]});
    return 0;
}

// Kernels, which are known by name. A module is its text, and a function is its name in there.

static const char *modules[64];

int cuModuleLoadData(Handle *module, const void *image) {
    ENTER_CONTEXT;
    const char **slot = modules;
    while (*slot) assert(++slot < modules + COUNT(modules));
    return *slot = image, *module = slot, 0;
}

int cuModuleUnload(Handle module) { ENTER; return *(const char **)module = NULL, 0; }

int cuModuleGetFunction(Handle *function, Handle module, const char *name) {
    ENTER_CONTEXT;
    if (!function || !name) return INVALID_VALUE;
    for (const char *entry = *(const char **)module; (entry = strstr(entry, ".entry "));)
        if (!strncmp(entry += strlen(".entry "), name, strlen(name))) return *function = (Handle)entry, 0;
    return NOT_FOUND;
}

int cuLaunchKernelEx(const LaunchConfig *config, Handle name, void **arguments, void **extra) {
    ENTER;
    Queue *queue = queue_of(config->stream);
    if (config->attribute_count) record(event_of(config->attributes->event), queue);
    int kind = !strncmp(name, "hold", 4) ? HOLD : !strncmp(name, "set", 3) ? SET : COPY;
    return enqueue(queue, (Work){kind, *(unsigned **)arguments[0], *(uint64_t *)arguments[1]});
}

typedef struct { void (*function)(void *), *argument; Point start; unsigned is_done; } HostCall;

static int query_point(Handle point) { ENTER; return has_passed(*(Point *)point) ? 0 : NOT_READY; }

static void *run_host_call(void *argument) {
    HostCall *call = argument;
    current = call->start.queue->context;
    wait_until(query_point, &call->start);
    call->function(call->argument);
    __atomic_store_n(&call->is_done, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

int cuLaunchHostFunc(Handle stream, void (*function)(void *), void *argument) {
    ENTER;
    Queue *queue = queue_of(stream);
    HostCall *call = malloc(sizeof *call);
    *call = (HostCall){function, argument, {queue, queue->queued}};
    pthread_create(&(pthread_t){0}, NULL, run_host_call, call);
    return enqueue(queue, (Work){HOLD, &call->is_done});
}

// Memory.

static Page *new_page(Heap *heap, size_t least) {
    size_t bytes = (least + heap->page_bytes - 1) / heap->page_bytes * heap->page_bytes;
    if (bytes > CAPACITY - used_bytes) trim(true);
    if (heap != &pinned && bytes > CAPACITY - used_bytes) return NULL;
    // The lowest gap, in a range that nothing else uses.
    char *start = (char *)((uintptr_t)1 << 44);
    Page **link = &pages;
    for (; *link && start + bytes > (*link)->start; link = &(*link)->next)
        start = (char *)(((uintptr_t)(*link)->start + (*link)->bytes + heap->page_bytes - 1) & -heap->page_bytes);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    assert(mmap(start, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) == start);
    Page *page = malloc(sizeof *page);
    *page = (Page){start, bytes, heap, NULL, *link};
    heap->reserved += bytes;
    if (heap != &pinned) used_bytes += bytes;
    return *link = page;
}

static Block *carve(Page *page, size_t bytes) {
    char *start = page->start;
    Block **link = &page->blocks;
    for (; *link && start + bytes > (*link)->start; link = &(*link)->next)
        start = (*link)->start + ((*link)->bytes + 511) / 512 * 512;
    if (start + bytes > page->start + page->bytes) return NULL;
    Block *block = malloc(sizeof *block);
    *block = (Block){.start = start, .bytes = bytes, .id = ++last_block_id, .page = page, .next = *link};
    page->heap->used += bytes;
    return *link = block;
}

static int allocate(Address *address, size_t bytes, Heap *heap, unsigned flags) {
    if (!address) return INVALID_VALUE;
    if (bytes > CAPACITY) return OUT_OF_MEMORY;
    if (!bytes) return *address = 0;
    Block *block = NULL;
    Page *page;
    for (page = pages; page && !block; page = page->next)
        if (page->heap == heap && page->bytes == heap->page_bytes && !((page->flags ^ flags) & WRITE_COMBINED)) block = carve(page, bytes);
    if (!block && (page = new_page(heap, bytes))) page->flags = flags, block = carve(page, bytes);
    return block ? (*address = (Address)block->start, 0) : OUT_OF_MEMORY;
}

static Block *block_at(Address address) {
    for (Page *page = pages; page; page = page->next)
        for (Block *block = address - (Address)page->start < page->bytes ? page->blocks : NULL; block; block = block->next)
            if (block->id && address - (Address)block->start < block->bytes) return block;
    return NULL;
}

#define FIND_BLOCK(address) \
    ENTER; \
    Block *block = block_at((Address)(address)); \
    if (!block) return INVALID_VALUE

static int free_now(Address address, bool is_pinned) {
    if (!address) return 0;
    if (!current || !current->id) return INVALID_CONTEXT;
    bool waits;
    {
        FIND_BLOCK(address);
        REFUSE_IN_CAPTURE;
        if ((Address)block->start != address || (block->page->heap == &pinned) != is_pinned) return INVALID_VALUE;
        waits = !is_pool(block->page->heap);
    }
    if (waits) wait_until(query_all, NULL);
    FIND_BLOCK(address);
    return release(block), trim(!waits);
}

int cuMemAllocFromPoolAsync(Address *address, size_t bytes, Handle pool, Handle stream) {
    ENTER_CONTEXT;
    Queue *queue = queue_of(stream);
    if (!queue->capture) REFUSE_IN_CAPTURE;
    int status = allocate(address, bytes, pool, 0);
    // Where memory is short, a stream takes over a block whose free it has not reached yet.
    for (Work *work = queue->oldest; work && status == OUT_OF_MEMORY; work = work->next)
        if (work->kind == FREE && work->block->page->heap == pool && work->block->bytes >= bytes) {
            work->kind = WAIT, work->block->id = ++last_block_id;
            *address = (Address)work->block->start, status = 0;
        }
    // The real driver does not always order an allocation. Here it is those that fill no hole.
    if (!status && bytes && queue->is_blocking && !block_at(*address)->next) follow_other_side(queue);
    return status;
}

int cuMemFreeAsync(Address address, Handle stream) {
    if (!address) return 0;
    FIND_BLOCK(address);
    if (!queue_of(stream)->capture) REFUSE_IN_CAPTURE;
    block->id = 0;
    return enqueue(queue_of(stream), (Work){FREE, .block = block});
}

int cuPointerGetAttribute(void *value, unsigned attribute, Address address) {
    FIND_BLOCK(address);
    if (attribute == BUFFER_ID) return *(uint64_t *)value = block->id, 0;
    return *(unsigned *)value = attribute == SYNC_MEMOPS ? block->syncs_memops : block->page->heap == &pinned ? 1 : 2, 0;
}

// A scenario may set this, to act in the middle of the library's zeroing.
void (*before_memset)(void);

int cuMemsetD8Async(Address address, unsigned char value, size_t bytes, Handle stream) {
    if (before_memset) before_memset();
    FIND_BLOCK(address);
    assert(!queue_of(stream)->oldest && bytes <= block->bytes);
    return memset((void *)address, value, bytes), 0;
}

int cuMemsetD32_v2(Address address, unsigned value, size_t count) {
    FIND_BLOCK(address);
    assert(count == 1);
    return enqueue(queue_of(LEGACY_STREAM), (Work){SET, (unsigned *)address, value});
}

int cuPointerSetAttribute(const void *value, unsigned attribute, Address address) { FIND_BLOCK(address); return block->syncs_memops = *(unsigned *)value, 0; }
int cuMemGetAddressRange_v2(Address *start, size_t *bytes, Address address) { FIND_BLOCK(address); return *start = (Address)block->start, *bytes = block->bytes, 0; }
int cuIpcGetMemHandle(void *handle, Address address) { FIND_BLOCK(address); return *(uint64_t *)handle = block->id, 0; }
int cuMemHostGetFlags(unsigned *flags, void *memory) { FIND_BLOCK(memory); return *flags = block->page->flags | MAPPED, 0; }
int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) { ENTER_CONTEXT; REFUSE_IN_CAPTURE; return allocate((Address *)memory, bytes, &pinned, flags); }
int cuMemFreeHost(void *memory) { return free_now((Address)memory, true); }
int cuMemGetInfo_v2(size_t *free, size_t *total) { ENTER; return *free = CAPACITY - used_bytes, *total = CAPACITY, 0; }
int cuMemAlloc_v2(Address *address, size_t bytes) { ENTER_CONTEXT; REFUSE_IN_CAPTURE; return allocate(address, bytes, &plain, 0); }
// A scenario may set this, to act before the library has learnt of a free.
void (*after_free)(void);

int cuMemFree_v2(Address address) {
    int status = free_now(address, false);
    if (after_free) after_free();
    return status;
}
int cuMemAllocAsync(Address *address, size_t bytes, Handle stream) { return cuMemAllocFromPoolAsync(address, bytes, current_pool, stream); }
int cuMemAllocAsync_ptsz(Address *address, size_t bytes, Handle stream) { return cuMemAllocAsync(address, bytes, stream ? stream : PER_THREAD_STREAM); }
int cuMemFreeAsync_ptsz(Address address, Handle stream) { return cuMemFreeAsync(address, stream ? stream : PER_THREAD_STREAM); }
int cuDeviceGetDefaultMemPool(Handle *pool, int device) { return *pool = &default_pool, 0; }
int cuDeviceSetMemPool(int device, Handle pool) { ENTER; return current_pool = pool, 0; }
int cuMemPoolDestroy(Handle pool) { ENTER; return current_pool = current_pool == pool ? &default_pool : current_pool, 0; }
int cuMemPoolTrimTo(Handle pool, size_t bytes) { ENTER; return trim(true); }
int cuMemPoolGetAttribute(Handle pool, unsigned attribute, void *value) { ENTER; return *(uint64_t *)value = attribute == USED_BYTES ? ((Heap *)pool)->used : ((Heap *)pool)->reserved, 0; }

int cuFuncGetAttribute(int *value, unsigned attribute, Handle function) { ENTER; return used_bytes == CAPACITY ? OUT_OF_MEMORY : (*value = 0); }

int cuMemPoolCreate(Handle *pool, const PoolProperties *properties) {
    ENTER;
    if (used_bytes == CAPACITY) return OUT_OF_MEMORY;
    return *pool = memcpy(malloc(sizeof(Heap)), &(Heap){default_pool.page_bytes}, sizeof(Heap)), 0;
}

// Calls from the future. The first two are exported, and only `cuGetProcAddress` gives the third.

int cuStreamBeginRecaptureToGraph(Handle stream, unsigned mode) { return cuStreamBeginCapture_v2(stream, mode); }

// It records the node's event at once. Its other arguments show that registers and the stack arrive intact.
int cuGraphAddNode_v3(Handle stream, NodeParams *node, int a, int b, int c, int d, int e, double f) {
    assert(a == 1 && b == 2 && c == 3 && d == 4 && e == 5 && f == 6.5);
    return cuEventRecord(node->event, stream);
}

static int cuMemFreeSoon(Address address) { return cuMemFree_v2(address); }

int cuGetProcAddress_v2(const char *wanted, void **function, int version, uint64_t flags, unsigned *outcome) {
#define OFFER(name, suffix, version, parameters) \
    if (!strcmp(wanted, #name)) return *function = name##suffix, 0;
    if (flags == PER_THREAD_DEFAULT) { PER_THREAD_CALLS(OFFER) }
    COMMON_CALLS(OFFER)
    FUTURE_CALLS(OFFER)
    OFFER(cuGetProcAddress, _v2, , )
    return *function = NULL, 0;
}
