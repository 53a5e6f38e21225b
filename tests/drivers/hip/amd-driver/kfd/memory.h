// GPU memory. Requests give 0 or an errno.
#pragma once

#include <linux/kfd_ioctl.h>
#include <stdint.h>

// A new descriptor of the file that stands for every device node.
int memory_open(void);

// Where a GPU's doorbells lie in that file, and our own view of them.
uint64_t memory_doorbell_offset(unsigned gpu);
_Atomic int64_t *memory_doorbells(unsigned gpu);

int memory_allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *request);
int memory_free(struct kfd_ioctl_free_memory_of_gpu_args *request);
int memory_available(struct kfd_ioctl_get_available_memory_args *request);
