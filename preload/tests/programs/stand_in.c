// A small libcuda.so.1 with no GPU behind it.
//
// Work runs in stream order, as far as it can, at the start of each call. Like the real driver it
// reuses handles and addresses at once, keeps a primary context's handle across a reset, orders the
// legacy stream against blocking ones, and refuses a finished event in a capture. Unlike it, it aborts
// when it is given a dead event, stream or context.

#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define DECLARE(name, suffix, version, parameters) int name##suffix parameters;
COMMON_CALLS(DECLARE)
PER_THREAD_CALLS(DECLARE)

#define CAPACITY ((size_t)4 << 30)
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct { uint64_t id; } Context;  // The id is 0 once it has ended.
typedef struct { size_t used; } Pool;
typedef struct Block { void *start; size_t bytes; Pool *pool; uint64_t id; struct Block *next; } Block;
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
    size_t freed_bytes;  // The device gets these back only when the stream is synchronized.
    Work *oldest, *newest;
    Queue *next;
};
typedef struct {
    uint64_t context_id;  // 0 once destroyed.
    Context *context;
    unsigned flags;
    bool is_recorded;
    Queue *recorded_on, *captured_on;  // The first is null for a whole context's record.
    Point points[16];
} Event;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pid_t process;
static uint64_t last_id, last_block_id;
static unsigned primary_users;
static size_t used_bytes;
static Context primary;
static Pool default_pool, *current_pool = &default_pool;
static Block *blocks, last_released;
static Queue *queues, *streams[256];
static Event events[1 << 14];
static __thread Context *current, *pushed_over;

static bool has_passed(Point point) { return !point.queue || point.queue->finished >= point.count; }

static void release(Block *block) {
    if (block->pool) block->pool->used -= block->bytes;
    free(last_released.start);
    last_released = *block;
    free(block);
}

static bool run(Queue *queue, Work *work) {
    switch (work->kind) {
    case HOLD: return *work->first;
    case WAIT: return has_passed(work->point);
    case SET: *work->first = work->second; break;
    case COPY: *work->first = *(unsigned *)work->second; break;
    case FREE: queue->freed_bytes += work->block->bytes, release(work->block); break;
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
    advance()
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

static int enqueue(Queue *queue, Work work) {
    if (queue->capture) return 0;
    for (Queue *other = queues; other; other = other->next)
        if (other->oldest && ((queue->is_legacy && other->is_blocking) || (queue->is_blocking && other->is_legacy)))
            push(queue, (Work){WAIT, .point = {other, other->queued}});
    return push(queue, work);
}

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

// Ends a synchronization with that queue, or with all if it is null.
static int notice_frees(Queue *synchronized) {
    for (Queue *queue = queues; queue; queue = queue->next)
        if (!synchronized || queue == synchronized) used_bytes -= queue->freed_bytes, queue->freed_bytes = 0;
    return 0;
}

#define SYNCHRONIZE(query, object, queue) \
    int status = wait_until(query, object); \
    ENTER; \
    return status ? status : notice_frees(queue)

// Contexts.

static Context *context_of(Context *context) { return assert(context == &primary || context->id), context; }

static int end_context(Context *context) {
    for (size_t i = 0; i < COUNT(streams); i++)
        if (streams[i] && streams[i]->context == context) streams[i] = NULL;
    context->id = 0;
    return 0;
}

static int query_all(Handle unused) {
    ENTER;
    for (Queue *queue = queues; queue; queue = queue->next)
        if (queue->oldest) return NOT_READY;
    return 0;
}

int cuInit(unsigned flags) { return process = process ? process : getpid(), 0; }
int cuCtxSetCurrent(Handle context) { return current = context, 0; }
int cuCtxGetCurrent(Handle *context) { return *context = current, 0; }
int cuCtxPushCurrent_v2(Handle context) { return pushed_over = current, current = context_of(context), 0; }
int cuCtxPopCurrent_v2(Handle *context) { return *context = current, current = pushed_over, 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuCtxSynchronize(void) { SYNCHRONIZE(query_all, NULL, NULL); }
int cuThreadExchangeStreamCaptureMode(unsigned *mode) { return 0; }
int cuCtxDestroy_v2(Handle context) { ENTER; return end_context(context); }
int cuDevicePrimaryCtxReset_v2(int device) { ENTER; return end_context(&primary); }
int cuDevicePrimaryCtxRelease_v2(int device) { ENTER; return --primary_users ? 0 : end_context(&primary); }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { ENTER; return *is_active = primary.id != 0, 0; }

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

int cuStreamCreate(Handle *stream, unsigned flags) {
    ENTER_CONTEXT;
    Queue **slot = streams;
    while (*slot) assert(++slot < streams + COUNT(streams));
    return *slot = new_queue(false, flags != NON_BLOCKING), *stream = slot, 0;
}

int cuStreamDestroy_v2(Handle stream) { ENTER; return queue_of(stream)->capture = 0, *(Queue **)stream = NULL, 0; }
int cuStreamQuery(Handle stream) { ENTER; return queue_of(stream)->oldest ? NOT_READY : 0; }
int cuStreamSynchronize(Handle stream) { SYNCHRONIZE(cuStreamQuery, stream, queue_of(stream)); }
int cuStreamGetFlags(Handle stream, unsigned *flags) { ENTER; return *flags = !queue_of(stream)->is_legacy && !queue_of(stream)->is_blocking, 0; }
int cuStreamGetCtx(Handle stream, Handle *context) { ENTER; return *context = queue_of(stream)->context, 0; }
int cuStreamIsCapturing(Handle stream, unsigned *status) { ENTER_CONTEXT; return *status = queue_of(stream)->capture, 0; }
int cuStreamBeginCapture_v2(Handle stream, unsigned mode) { ENTER; return queue_of(stream)->capture = 1, 0; }

int cuStreamGetId(Handle stream, uint64_t *id) {
    ENTER;
    Queue *queue = queue_of(stream);
    if (queue->capture) return queue->capture = 2, CAPTURE_UNSUPPORTED;
    return *id = queue->id, 0;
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
    event->recorded_on = queue;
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
int cuEventSynchronize(Handle event) { SYNCHRONIZE(cuEventQuery, event, event_of(event)->recorded_on); }

int cuCtxRecordEvent(Handle context, Handle event) {
    ENTER;
    int status = 0;
    for (Queue *queue = queues; queue; queue = queue->next)
        if (queue->capture) queue->capture = 2, status = CAPTURE_UNSUPPORTED;
    return status ? status : record(event_of(event), NULL);
}

static int record_on(Handle event, Handle stream) {
    ENTER;
    Queue *queue = queue_of(stream);
    return event_of(event)->context == queue->context ? record(event, queue) : INVALID_HANDLE;
}

// Each is called once, at the next such call. They let a scenario stop a thread there.
void (*after_next_record)(void), (*before_next_buffer_id)(void);

static void call_once(void (**next)(void)) {
    void (*hook)(void) = __atomic_exchange_n(next, NULL, __ATOMIC_SEQ_CST);
    if (hook) hook();
}

int cuEventRecord(Handle event, Handle stream) {
    int status = record_on(event, stream);
    call_once(&after_next_record);
    return status;
}

int cuEventQuery(Handle handle) {
    ENTER;
    Event *event = event_of(handle);
    if (event->captured_on) return CAPTURED_EVENT;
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
        else queue->capture = queue->is_unjoined = true;
        return 0;
    }
    if (queue->capture && event->is_recorded) return queue->capture = 2, CAPTURE_ISOLATION;
    for (size_t i = 0; i < COUNT(event->points) && event->points[i].queue; i++)
        enqueue(queue, (Work){WAIT, .point = event->points[i]});
    return 0;
}

// Kernels, which are known by name.

int cuModuleLoadData(Handle *module, const void *image) { return 0; }
int cuModuleGetFunction(Handle *function, Handle module, const char *name) { return *function = (Handle)name, 0; }

int cuLaunchKernelEx(const LaunchConfig *config, Handle name, void **arguments, void **extra) {
    ENTER;
    Queue *queue = queue_of(config->stream);
    if (config->attribute_count) record(event_of(config->attributes->event), queue);
    int kind = !strcmp(name, "hold") ? HOLD : !strcmp(name, "set") ? SET : COPY;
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

static int allocate(Address *address, size_t bytes, Pool *pool) {
    if (!address) return INVALID_VALUE;
    if (bytes > CAPACITY - used_bytes) return OUT_OF_MEMORY;
    if (!bytes) return *address = 0;
    Block *block = malloc(sizeof *block);
    bool fits = bytes <= last_released.bytes;
    void *start = fits ? last_released.start : aligned_alloc(256, (bytes + 255) / 256 * 256);
    if (fits) last_released = (Block){0};
    *block = (Block){start, bytes, pool, ++last_block_id, blocks};
    blocks = block;
    used_bytes += bytes;
    if (pool) pool->used += bytes;
    return *address = (Address)block->start, 0;
}

static int free_behind(Address address, Queue *queue) {
    Block **link = &blocks;
    while (*link && (Address)(*link)->start != address) link = &(*link)->next;
    Block *block = *link;
    if (!block) return address ? INVALID_VALUE : 0;
    *link = block->next;
    return queue ? enqueue(queue, (Work){FREE, .block = block}) : (used_bytes -= block->bytes, release(block), 0);
}

int cuPointerGetAttribute(uint64_t *id, unsigned attribute, Address address) {
    call_once(&before_next_buffer_id);
    ENTER;
    assert(attribute == BUFFER_ID);
    for (Block *block = blocks; block; block = block->next)
        if ((Address)block->start == address) return *id = block->id, 0;
    return INVALID_VALUE;
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) { return *memory = malloc(bytes), 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { ENTER; return *free = CAPACITY - used_bytes, *total = CAPACITY, 0; }
int cuMemAlloc_v2(Address *address, size_t bytes) { ENTER_CONTEXT; return allocate(address, bytes, NULL); }
int cuMemFree_v2(Address address) { ENTER; return free_behind(address, NULL); }
int cuMemAllocAsync(Address *address, size_t bytes, Handle stream) { ENTER_CONTEXT; return allocate(address, bytes, current_pool); }
int cuMemAllocAsync_ptsz(Address *address, size_t bytes, Handle stream) { return cuMemAllocAsync(address, bytes, stream); }
int cuMemAllocFromPoolAsync(Address *address, size_t bytes, Handle pool, Handle stream) { ENTER; return allocate(address, bytes, pool); }
int cuMemFreeAsync(Address address, Handle stream) { ENTER_CONTEXT; return free_behind(address, queue_of(stream)); }
int cuMemFreeAsync_ptsz(Address address, Handle stream) { return cuMemFreeAsync(address, stream ? stream : PER_THREAD_STREAM); }
int cuDeviceGetDefaultMemPool(Handle *pool, int device) { return *pool = &default_pool, 0; }
int cuDeviceGetMemPool(Handle *pool, int device) { ENTER; return *pool = current_pool, 0; }
int cuDeviceSetMemPool(int device, Handle pool) { ENTER; return current_pool = pool, 0; }
int cuMemPoolCreate(Handle *pool, const PoolProperties *properties) { ENTER; return used_bytes == CAPACITY ? OUT_OF_MEMORY : (*pool = calloc(1, sizeof(Pool)), 0); }
int cuMemPoolDestroy(Handle pool) { ENTER; return current_pool = current_pool == pool ? &default_pool : current_pool, 0; }
int cuMemPoolTrimTo(Handle pool, size_t bytes) { ENTER; return 0; }
int cuMemPoolGetAttribute(Handle pool, unsigned attribute, void *value) { ENTER; return *(uint64_t *)value = ((Pool *)pool)->used, 0; }

int cuGetProcAddress_v2(const char *wanted, void **function, int version, uint64_t flags, unsigned *outcome) {
#define OFFER(name, suffix, version, parameters) \
    if (!strcmp(wanted, #name)) return *function = name##suffix, 0;
    if (flags == PER_THREAD_DEFAULT) { PER_THREAD_CALLS(OFFER) }
    COMMON_CALLS(OFFER)
    OFFER(cuGetProcAddress, _v2, , )
    return *function = NULL, 0;
}
