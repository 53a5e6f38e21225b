// Hardware queues. Requests give 0 or an errno.
#pragma once

#include <linux/kfd_ioctl.h>
#include <stdint.h>

int queues_create(struct kfd_ioctl_create_queue_args *request);
int queues_destroy(uint32_t id);
