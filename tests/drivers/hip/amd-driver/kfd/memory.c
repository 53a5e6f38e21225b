// The runtime reaches memory by mapping a device node at an offset that the kernel gave it. Here
// each node is the same sparse file, and an allocation is a range of it, so mmap needs no stand-in.
#include "memory.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu.h"

enum { PAGE = 4096, DOORBELL_BYTES = 2 * PAGE };

// The file holds the page of event mailboxes, then the doorbells, then the allocations.
#define DOORBELLS_START (1ull << 20)
#define ALLOCATIONS_START (2ull << 20)
#define FILE_BYTES (1ull << 46)

// An allocation's handle is the address of this.
struct allocation {
    uint64_t offset;
    uint64_t bytes;
    // Null for host memory.
    _Atomic uint64_t *charged_to;
};

static int file;
static char *doorbells;
// No range is used twice.
static _Atomic uint64_t next_offset = ALLOCATIONS_START;
static _Atomic uint64_t bytes_in_use[GPU_COUNT];

static void create_file(void) {
    file = memfd_create("kfdsim", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, FILE_BYTES) != 0)
        gpu_fail("cannot make the memory file: errno", errno);
    doorbells = mmap(NULL, GPU_COUNT * DOORBELL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file,
                     DOORBELLS_START);
    if (doorbells == MAP_FAILED)
        gpu_fail("cannot map the doorbells: errno", errno);
}

int memory_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_file);
    return fcntl(file, F_DUPFD_CLOEXEC, 0);
}

uint64_t memory_doorbell_offset(unsigned gpu) { return DOORBELLS_START + gpu * DOORBELL_BYTES; }

_Atomic int64_t *memory_doorbells(unsigned gpu) {
    return (_Atomic int64_t *)(doorbells + gpu * DOORBELL_BYTES);
}

int memory_allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *request) {
    uint64_t bytes = (request->size + PAGE - 1) / PAGE * PAGE;
    _Atomic uint64_t *in_use = NULL;
    if (request->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM) {
        in_use = &bytes_in_use[gpu_index(request->gpu_id)];
        uint64_t before = *in_use;
        do {
            if (bytes > MEMORY_PER_GPU - before)
                return ENOMEM;
        } while (!atomic_compare_exchange_weak(in_use, &before, before + bytes));
    }
    struct allocation *allocation = malloc(sizeof *allocation);
    *allocation = (struct allocation){atomic_fetch_add(&next_offset, bytes), bytes, in_use};
    request->handle = (uintptr_t)allocation;
    request->mmap_offset = allocation->offset;
    return 0;
}

int memory_free(struct kfd_ioctl_free_memory_of_gpu_args *request) {
    struct allocation *allocation = (struct allocation *)request->handle;
    if (allocation->charged_to)
        *allocation->charged_to -= allocation->bytes;
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, allocation->offset,
              allocation->bytes);
    free(allocation);
    return 0;
}

int memory_available(struct kfd_ioctl_get_available_memory_args *request) {
    request->available = MEMORY_PER_GPU - bytes_in_use[gpu_index(request->gpu_id)];
    return 0;
}
