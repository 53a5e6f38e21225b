// GEM contexts. Each runs its batches in order on a thread of its own, like a hardware queue.
#pragma once

#include <i915_drm.h>
#include <pthread.h>
#include <stdint.h>

// Held during every ioctl, and by an engine between batches.
extern pthread_mutex_t kernel_lock;

// All are called under kernel_lock. The last three give 0 or an errno.
uint32_t engine_create(void);
int engine_submit(const struct drm_i915_gem_execbuffer2 *request);
int engine_wait_for_buffer(const struct drm_i915_gem_wait *request);
int engine_get_reset_stats(struct drm_i915_reset_stats *request);
