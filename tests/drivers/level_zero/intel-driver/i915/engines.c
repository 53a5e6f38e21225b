// Queues submitted batches, and keeps their buffers until they have run.
#include "engines.h"

#include <errno.h>
#include <stdlib.h>

#include "commands.h"
#include "gpu.h"

enum { MOST_ENGINES = 4096 };

struct engine {
    uint32_t id;
    bool has_thread, is_running, has_hung;
    struct batch *oldest, *newest;
    pthread_cond_t has_work;
    struct registers registers;
};

pthread_mutex_t kernel_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t batch_ended = PTHREAD_COND_INITIALIZER;

// Indexed by context id. Ids start at 1 and are never reused.
static struct engine engines[MOST_ENGINES];
static uint32_t next_id = 1;

uint32_t engine_create(void) {
    if (next_id == MOST_ENGINES)
        gpu_fail("too many contexts");
    engines[next_id].id = next_id;
    pthread_cond_init(&engines[next_id].has_work, NULL);
    return next_id++;
}

_Noreturn static void *serve(void *argument) {
    struct engine *engine = argument;
    pthread_mutex_lock(&kernel_lock);
    for (;;) {
        while (!engine->oldest)
            pthread_cond_wait(&engine->has_work, &kernel_lock);
        struct batch *batch = engine->oldest;
        engine->oldest = batch->next;
        engine->is_running = true;

        pthread_mutex_unlock(&kernel_lock);
        run_batch(batch, &engine->registers, engine->id);
        pthread_mutex_lock(&kernel_lock);

        for (uint32_t i = 0; i < batch->binding_count; i++)
            buffer_end_batch(batch->bindings[i].buffer);
        free(batch);
        engine->is_running = false;
        pthread_cond_broadcast(&batch_ended);
    }
}

static struct batch *bind_buffers(const struct drm_i915_gem_execbuffer2 *request) {
    const struct drm_i915_gem_exec_object2 *objects = (void *)request->buffers_ptr;
    uint32_t count = request->buffer_count;
    struct batch *batch = calloc(1, sizeof *batch + count * sizeof *batch->bindings);
    if (!batch)
        gpu_fail("out of memory");
    for (uint32_t i = 0; i < count; i++) {
        struct buffer *buffer = buffer_find(objects[i].handle);
        if (!buffer)
            gpu_fail("a batch names a closed buffer");
        buffer->batches++;
        batch->bindings[i] = (struct binding){objects[i].offset, buffer};
    }
    batch->binding_count = count;
    // The commands are in the last buffer.
    batch->start_address = objects[count - 1].offset + request->batch_start_offset;
    return batch;
}

int engine_submit(const struct drm_i915_gem_execbuffer2 *request) {
    uint32_t id = i915_execbuffer2_get_context_id(*request);
    if (id == 0 || id >= next_id || request->buffer_count == 0)
        return EINVAL;
    struct engine *engine = &engines[id];
    struct batch *batch = bind_buffers(request);
    *(engine->oldest ? &engine->newest->next : &engine->oldest) = batch;
    engine->newest = batch;

    pthread_t thread;
    if (!engine->has_thread && (pthread_create(&thread, NULL, serve, engine) || pthread_detach(thread)))
        gpu_fail("cannot start an engine's thread");
    engine->has_thread = true;
    pthread_cond_signal(&engine->has_work);
    return 0;
}

int engine_wait_for_buffer(const struct drm_i915_gem_wait *request) {
    if (request->bo_handle == 0)
        return ENOENT;
    const struct buffer *buffer;
    while ((buffer = buffer_find(request->bo_handle)) && buffer->batches > 0) {
        // A wait with a limit may end at once, since the driver asks again.
        if (request->timeout_ns >= 0)
            return ETIME;
        pthread_cond_wait(&batch_ended, &kernel_lock);
    }
    return 0;
}

int engine_get_reset_stats(struct drm_i915_reset_stats *request) {
    if (request->ctx_id >= next_id)
        return ENOENT;
    request->batch_active = engines[request->ctx_id].has_hung;
    return 0;
}

// Like the kernel, this blames a hang only on the contexts that have work now. They run on.
EXPORTED void i915sim_report_hang(void) {
    pthread_mutex_lock(&kernel_lock);
    for (uint32_t id = 1; id < next_id; id++)
        engines[id].has_hung |= engines[id].is_running || engines[id].oldest;
    pthread_mutex_unlock(&kernel_lock);
}
