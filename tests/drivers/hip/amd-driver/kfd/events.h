// The kernel's events, on which the runtime's threads sleep. Requests give 0 or an errno.
#pragma once

#include <linux/kfd_ioctl.h>
#include <stdint.h>

int events_create(struct kfd_ioctl_create_event_args *request);
int events_destroy(uint32_t id);
int events_set(uint32_t id);
int events_reset(uint32_t id);
int events_wait(struct kfd_ioctl_wait_events_args *request);
