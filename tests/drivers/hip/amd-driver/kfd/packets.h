// The 64-byte commands that the runtime writes to a queue, in the HSA standard's format (AQL).
#pragma once

#include <hsa/hsa_ext_amd.h>
#include <stdbool.h>
#include <stdint.h>

union packet {
    // The runtime writes this last. Its low byte is the type.
    _Atomic uint16_t header;
    hsa_barrier_and_packet_t barrier;
    hsa_amd_barrier_value_packet_t value_barrier;
};

// HSA_PACKET_TYPE_INVALID until the runtime has filled the packet in.
hsa_packet_type_t packet_type(const union packet *packet);

// Whether what the packet waits for has happened.
bool packet_may_pass(const union packet *packet);

// Gives the packet's slot back to the runtime, and returns the signal to complete.
hsa_signal_t packet_retire(union packet *packet);

// Stamps and lowers the signal, if there is one, and wakes those who sleep on it.
void packet_complete(hsa_signal_t signal, uint64_t start_ticks);
