// Barriers wait and signal as on a GPU. Kernels and cache commands complete without running.
#include "packets.h"

#include <hsa/amd_hsa_signal.h>
#include <stdatomic.h>

#include "events.h"
#include "gpu.h"

static _Atomic int64_t *value_of(hsa_signal_t signal) {
    return (_Atomic int64_t *)&((amd_signal_t *)signal.handle)->value;
}

static bool are_all_zero(const hsa_barrier_and_packet_t *barrier) {
    for (size_t i = 0; i < sizeof barrier->dep_signal / sizeof *barrier->dep_signal; i++)
        if (barrier->dep_signal[i].handle && *value_of(barrier->dep_signal[i]) != 0)
            return false;
    return true;
}

static bool meets_condition(const hsa_amd_barrier_value_packet_t *barrier) {
    if (!barrier->signal.handle)
        return true;
    int64_t value = *value_of(barrier->signal) & barrier->mask;
    switch (barrier->cond) {
    case HSA_SIGNAL_CONDITION_EQ:
        return value == barrier->value;
    case HSA_SIGNAL_CONDITION_NE:
        return value != barrier->value;
    case HSA_SIGNAL_CONDITION_LT:
        return value < barrier->value;
    case HSA_SIGNAL_CONDITION_GTE:
        return value >= barrier->value;
    default:
        gpu_fail("unknown barrier condition", barrier->cond);
    }
}

hsa_packet_type_t packet_type(const union packet *packet) { return packet->header & 0xff; }

bool packet_may_pass(const union packet *packet) {
    switch (packet_type(packet)) {
    case HSA_PACKET_TYPE_BARRIER_AND:
        return are_all_zero(&packet->barrier);
    case HSA_PACKET_TYPE_VENDOR_SPECIFIC:
        return packet->value_barrier.header.AmdFormat != HSA_AMD_PACKET_TYPE_BARRIER_VALUE ||
               meets_condition(&packet->value_barrier);
    case HSA_PACKET_TYPE_KERNEL_DISPATCH:
        return true;
    default:
        gpu_fail("unknown packet type", packet_type(packet));
    }
}

hsa_signal_t packet_retire(union packet *packet) {
    // Every type of packet has it in the same place.
    hsa_signal_t signal = packet->barrier.completion_signal;
    packet->header = HSA_PACKET_TYPE_INVALID;
    return signal;
}

void packet_complete(hsa_signal_t signal, uint64_t start_ticks) {
    amd_signal_t *fields = (amd_signal_t *)signal.handle;
    if (!fields)
        return;
    // Read first, because the runtime may free the signal as soon as it falls.
    bool interrupts = fields->event_mailbox_ptr != 0;
    uint32_t event = fields->event_id;
    fields->start_ts = start_ticks;
    fields->end_ts = gpu_ticks();
    atomic_fetch_sub(value_of(signal), 1);
    if (interrupts)
        events_set(event);
}
