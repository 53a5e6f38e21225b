// Each queue is a thread that runs the packets of a ring in order. The runtime announces them with a
// plain store to a doorbell, so the thread has to poll.
#include "queues.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "gpu.h"
#include "memory.h"
#include "packets.h"

enum { QUEUE_LIMIT = 256, SHORTEST_NAP_MICROSECONDS = 20, LONGEST_NAP_MICROSECONDS = 1000 };

struct queue {
    atomic_bool exists;
    atomic_bool should_stop;
    pthread_t thread;
    union packet *ring;
    uint64_t ring_length;
    // The number of the last packet written, and of the next to be read. Neither wraps.
    _Atomic int64_t *doorbell;
    _Atomic int64_t *read_index;
};

static struct queue queues[QUEUE_LIMIT];

static bool is_submitted(const struct queue *queue, const union packet *next) {
    return *queue->doorbell >= *queue->read_index && packet_type(next) != HSA_PACKET_TYPE_INVALID;
}

static bool may_pass(const struct queue *queue, const union packet *next) {
    (void)queue;
    return packet_may_pass(next);
}

// Gives false if the queue is destroyed first. The naps grow, so that an idle queue costs little.
static bool wait_until(bool (*holds)(const struct queue *, const union packet *),
                       const struct queue *queue, const union packet *next) {
    for (unsigned nap = SHORTEST_NAP_MICROSECONDS; !queue->should_stop;) {
        if (holds(queue, next))
            return true;
        usleep(nap);
        if (nap < LONGEST_NAP_MICROSECONDS)
            nap += nap / 4;
    }
    return false;
}

static void *run(void *argument) {
    struct queue *queue = argument;
    for (;;) {
        union packet *next = &queue->ring[*queue->read_index % queue->ring_length];
        if (!wait_until(is_submitted, queue, next))
            return NULL;
        uint64_t start_ticks = gpu_ticks();
        if (!wait_until(may_pass, queue, next))
            return NULL;
        gpu_trace("queue %td runs a packet of type %d", queue - queues, packet_type(next));
        hsa_signal_t signal = packet_retire(next);
        ++*queue->read_index;
        packet_complete(signal, start_ticks);
    }
}

int queues_create(struct kfd_ioctl_create_queue_args *request) {
    if (request->queue_type != KFD_IOC_QUEUE_TYPE_COMPUTE_AQL)
        return ENODEV;
    uint32_t id = 0;
    while (atomic_exchange(&queues[id].exists, true))
        if (++id == QUEUE_LIMIT)
            return ENOSPC;
    unsigned gpu = gpu_index(request->gpu_id);
    struct queue *queue = &queues[id];
    queue->should_stop = false;
    queue->ring = (union packet *)request->ring_base_address;
    queue->ring_length = request->ring_size / sizeof *queue->ring;
    queue->read_index = (_Atomic int64_t *)request->read_pointer_address;
    queue->doorbell = memory_doorbells(gpu) + id;
    *queue->doorbell = -1;
    request->queue_id = id;
    request->doorbell_offset = memory_doorbell_offset(gpu) + id * sizeof *queue->doorbell;
    return pthread_create(&queue->thread, NULL, run, queue);
}

int queues_destroy(uint32_t id) {
    if (id >= QUEUE_LIMIT || !queues[id].exists)
        return EINVAL;
    queues[id].should_stop = true;
    pthread_join(queues[id].thread, NULL);
    queues[id].exists = false;
    return 0;
}
