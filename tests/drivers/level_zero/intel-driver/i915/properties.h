// The ioctls through which the driver learns what GPU it has. Each gives 0 or an errno.
#pragma once

#include <i915_drm.h>

int get_version(struct drm_version *request);
int get_parameter(const struct drm_i915_getparam *request);
int get_context_parameter(struct drm_i915_gem_context_param *request);
int answer_queries(const struct drm_i915_query *request);
