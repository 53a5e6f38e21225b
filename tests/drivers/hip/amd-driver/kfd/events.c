// These are not HIP's events. One is set by a queue's interrupt, or to report a fault.
#include "events.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <time.h>

#include "gpu.h"

// A signal's id is also its slot in a page of mailboxes, so signals have the low ids.
enum { SIGNAL_LIMIT = KFD_SIGNAL_EVENT_LIMIT, EVENT_LIMIT = 2 * SIGNAL_LIMIT };

struct event {
    bool exists;
    bool is_set;
    bool resets_itself;
    uint32_t type;
    // Rises at each set, so that a waiter misses none that another has reset.
    uint64_t age;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t one_was_set = PTHREAD_COND_INITIALIZER;
static struct event events[EVENT_LIMIT];

static struct event *event_of(uint32_t id) {
    if (id >= EVENT_LIMIT)
        gpu_fail("there is no event", id);
    return &events[id];
}

int events_create(struct kfd_ioctl_create_event_args *request) {
    uint32_t type = request->event_type;
    bool is_signal = type == KFD_IOC_EVENT_SIGNAL || type == KFD_IOC_EVENT_DEBUG_EVENT;
    uint32_t id = is_signal ? 1 : SIGNAL_LIMIT, end = is_signal ? SIGNAL_LIMIT : EVENT_LIMIT;
    pthread_mutex_lock(&lock);
    while (id < end && events[id].exists)
        id++;
    if (id < end)
        events[id] = (struct event){
            .exists = true, .resets_itself = request->auto_reset, .type = type, .age = 1};
    pthread_mutex_unlock(&lock);
    request->event_id = request->event_trigger_data = request->event_slot_index = id;
    // The runtime gives a mailbox to an event whose offset is not zero.
    request->event_page_offset = is_signal;
    return id < end ? 0 : ENOSPC;
}

int events_destroy(uint32_t id) {
    pthread_mutex_lock(&lock);
    event_of(id)->exists = false;
    pthread_mutex_unlock(&lock);
    return 0;
}

static void set_while_locked(struct event *event) {
    event->is_set = true;
    event->age++;
    pthread_cond_broadcast(&one_was_set);
}

int events_set(uint32_t id) {
    pthread_mutex_lock(&lock);
    set_while_locked(event_of(id));
    pthread_mutex_unlock(&lock);
    return 0;
}

int events_reset(uint32_t id) {
    pthread_mutex_lock(&lock);
    event_of(id)->is_set = false;
    pthread_mutex_unlock(&lock);
    return 0;
}

// The age beyond which the event counts as fired for this waiter.
static uint64_t begin_wait(const struct kfd_event_data *awaited) {
    struct event *event = event_of(awaited->event_id);
    if (event->is_set) {
        event->is_set = !event->resets_itself;
        return 0;
    }
    bool knows_age =
        event->type == KFD_IOC_EVENT_SIGNAL && awaited->signal_event_data.last_event_age != 0;
    return knows_age ? awaited->signal_event_data.last_event_age : event->age;
}

static void report_fired(struct kfd_event_data *awaited) {
    struct event *event = event_of(awaited->event_id);
    if (event->resets_itself)
        event->is_set = false;
    if (event->type == KFD_IOC_EVENT_MEMORY)
        awaited->memory_exception_data.gpu_id = FIRST_GPU_ID;
    else if (awaited->signal_event_data.last_event_age != 0)
        awaited->signal_event_data.last_event_age = event->age;
}

int events_wait(struct kfd_ioctl_wait_events_args *request) {
    struct kfd_event_data *awaited = (struct kfd_event_data *)request->events_ptr;
    uint32_t count = request->num_events, needed = request->wait_for_all ? count : 1;
    uint64_t end = gpu_nanoseconds() + request->timeout * 1000000ull;
    struct timespec deadline = {end / NANOSECONDS_PER_SECOND, end % NANOSECONDS_PER_SECOND};
    uint64_t ages[count + 1];

    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < count; i++)
        ages[i] = begin_wait(&awaited[i]);
    uint32_t fired;
    for (bool is_late = request->timeout == 0;;) {
        fired = 0;
        for (uint32_t i = 0; i < count; i++)
            fired += events[awaited[i].event_id].age != ages[i];
        if (fired >= needed || is_late)
            break;
        is_late = pthread_cond_clockwait(&one_was_set, &lock, CLOCK_MONOTONIC, &deadline) != 0;
    }
    for (uint32_t i = 0; fired >= needed && i < count; i++)
        if (events[awaited[i].event_id].age != ages[i])
            report_fired(&awaited[i]);
    pthread_mutex_unlock(&lock);

    request->wait_result =
        fired >= needed ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
    return 0;
}

// Reports a page fault on the first GPU. Its queues run on, unlike those of a real one.
EXPORTED void kfdsim_fault(void) {
    pthread_mutex_lock(&lock);
    for (struct event *event = events; event < events + EVENT_LIMIT; event++)
        if (event->exists && event->type == KFD_IOC_EVENT_MEMORY)
            set_while_locked(event);
    pthread_mutex_unlock(&lock);
}
