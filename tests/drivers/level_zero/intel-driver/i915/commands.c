// Runs the commands that signal, wait and keep time. Those that set up the pipeline are skipped, and
// any other ends the process, so that nothing passes by being ignored.
#include "commands.h"

#include <stdio.h>
#include <unistd.h>

#include "encoding.h"
#include "gpu.h"

enum { DEEPEST_CALL = 4 };

// Gives host memory for a GPU address.
static void *resolve(const struct batch *batch, uint64_t address) {
    // Addresses come sign-extended, and their lowest two bits hold flags.
    uint64_t mask = (1ull << gpu->address_bits) - 1;
    address &= mask & ~3ull;
    for (uint32_t i = 0; i < batch->binding_count; i++) {
        const struct buffer *buffer = batch->bindings[i].buffer;
        uint64_t offset = address - (batch->bindings[i].address & mask);
        if (offset >= buffer->size)
            continue;
        if (buffer->is_closed && !buffer->file_offset)
            gpu_fail("the GPU touched freed host memory at %lx", address);
        return buffer->memory + offset;
    }
    gpu_fail("GPU page fault at %lx", address);
}

static uint64_t qword(const uint32_t *words) { return words[0] | (uint64_t)words[1] << 32; }

static void store32(void *target, uint32_t value) { atomic_store((_Atomic uint32_t *)target, value); }
static void store64(void *target, uint64_t value) { atomic_store((_Atomic uint64_t *)target, value); }

static uint32_t *register_at(struct registers *registers, uint32_t address) {
    return &registers->words[(address & REGISTER_OFFSET_MASK) / sizeof(uint32_t)];
}

static uint32_t *general_purpose(struct registers *registers, uint32_t index) {
    return register_at(registers, GENERAL_PURPOSE + index % ALU_REGISTER_COUNT * sizeof(uint64_t));
}

static uint32_t read_register(struct registers *registers, uint32_t address) {
    switch (address & REGISTER_OFFSET_MASK) {
    case TIMESTAMP_LOW:
    case CONTEXT_TIMESTAMP: return gpu_ticks();
    case TIMESTAMP_HIGH: return gpu_ticks() >> 32;
    default: return *register_at(registers, address);
    }
}

// In words, the header included.
static uint32_t command_length(uint32_t header) {
    bool is_mi = command_type(header) == TYPE_MI;
    if (is_mi && mi_opcode(header) < MI_FIRST_WITH_LENGTH)
        return 1;
    if (command_type(header) == TYPE_PIPELINE && pipeline_subtype(header) == SUBTYPE_SINGLE_WORD)
        return 1;
    return 2 + bits(header, is_mi && mi_opcode(header) == MI_FLUSH_DW ? 5 : 7, 0);
}

static void post_sync(const struct batch *batch, uint32_t operation, uint64_t address,
                      const uint32_t *data) {
    if (operation != POST_SYNC_NONE)
        store64(resolve(batch, address), operation == POST_SYNC_TIMESTAMP ? gpu_ticks() : qword(data));
}

static void run_math(struct registers *registers, const uint32_t *command, uint32_t length) {
    uint64_t a = 0, b = 0, accumulator = 0;
    for (uint32_t i = 1; i < length; i++) {
        uint32_t target = bits(command[i], 19, 10), source = bits(command[i], 9, 0);
        switch (bits(command[i], 31, 20)) {
        case ALU_NOOP: break;
        case ALU_LOAD:
            *(target == ALU_SOURCE_A ? &a : &b) = qword(general_purpose(registers, source));
            break;
        case ALU_ADD: accumulator = a + b; break;
        case ALU_SUB: accumulator = a - b; break;
        case ALU_AND: accumulator = a & b; break;
        case ALU_OR: accumulator = a | b; break;
        case ALU_STORE:
            if (source != ALU_ACCUMULATOR)
                gpu_fail("cannot store ALU operand %x", source);
            general_purpose(registers, target)[0] = accumulator;
            general_purpose(registers, target)[1] = accumulator >> 32;
            break;
        default: gpu_fail("unknown ALU instruction %08x", command[i]);
        }
    }
}

static bool compare(uint32_t comparison, uint64_t found, uint64_t wanted) {
    switch (comparison) {
    case GREATER: return found > wanted;
    case GREATER_OR_EQUAL: return found >= wanted;
    case LESS: return found < wanted;
    case LESS_OR_EQUAL: return found <= wanted;
    case EQUAL: return found == wanted;
    case NOT_EQUAL: return found != wanted;
    default: gpu_fail("unknown semaphore comparison %u", comparison);
    }
}

static void wait_on_semaphore(const struct batch *batch, struct registers *registers,
                              const uint32_t *command) {
    enum { SHORT_NAPS = 100, SHORT_NAP_MICROSECONDS = 10, LONG_NAP_MICROSECONDS = 300 };
    if (command[0] & SEMAPHORE_POLLS_REGISTER)
        gpu_fail("cannot poll a register");
    bool is_wide = command[0] & SEMAPHORE_INDIRECT_DATA;
    uint64_t wanted = is_wide ? qword(general_purpose(registers, 0)) : command[1];
    for (uint64_t naps = 0;; naps++) {
        // Resolved each time, to catch memory that is freed during the wait.
        void *source = resolve(batch, qword(&command[2]));
        uint64_t found = is_wide ? atomic_load((_Atomic uint64_t *)source)
                                 : atomic_load((_Atomic uint32_t *)source);
        if (compare(semaphore_comparison(command[0]), found, wanted))
            return;
        usleep(naps < SHORT_NAPS ? SHORT_NAP_MICROSECONDS : LONG_NAP_MICROSECONDS);
    }
}

// Any MI command that does not jump.
static void run_mi(const struct batch *batch, struct registers *registers, const uint32_t *command,
                   uint32_t length) {
    switch (mi_opcode(command[0])) {
    case MI_NOOP:
    case MI_SET_PREDICATE:
    case MI_ARB_CHECK:
    case MI_ARB_ON_OFF:
    case MI_MEM_FENCE: break;
    case MI_MATH: run_math(registers, command, length); break;
    case MI_SEMAPHORE_WAIT: wait_on_semaphore(batch, registers, command); break;
    case MI_STORE_DATA_IMM:
        if (command[0] & STORE_QWORD)
            store64(resolve(batch, qword(&command[1])), qword(&command[3]));
        else
            store32(resolve(batch, qword(&command[1])), command[3]);
        break;
    case MI_LOAD_REGISTER_IMM:
        for (uint32_t i = 1; i < length; i += 2)
            *register_at(registers, command[i]) = command[i + 1];
        break;
    case MI_STORE_REGISTER_MEM:
        store32(resolve(batch, qword(&command[2])), read_register(registers, command[1]));
        break;
    case MI_LOAD_REGISTER_MEM:
        *register_at(registers, command[1]) = *(uint32_t *)resolve(batch, qword(&command[2]));
        break;
    case MI_LOAD_REGISTER_REG:
        *register_at(registers, command[2]) = read_register(registers, command[1]);
        break;
    case MI_FLUSH_DW:
        // This address has a third flag bit.
        post_sync(batch, post_sync_operation(command[0]), qword(&command[1]) & ~7ull, &command[3]);
        break;
    default: gpu_fail("unknown MI command %08x", command[0]);
    }
}

static void run_pipeline(const struct batch *batch, const uint32_t *command) {
    switch (pipeline_opcode(command[0])) {
    case PIPE_CONTROL:
        if (command[1] & PIPE_CONTROL_DC_FLUSH)
            gpu_count_cache_flush();
        post_sync(batch, post_sync_operation(command[1]), qword(&command[2]), &command[4]);
        break;
    case GPGPU_WALKER:
    case COMPUTE_WALKER: gpu_fail("cannot run a kernel");
    }
}

static void trace(uint32_t context_id, const uint32_t *command, uint32_t length) {
    enum { WORDS_SHOWN = 6 };
    flockfile(stderr);
    fprintf(stderr, "context %u:", context_id);
    for (uint32_t i = 0; i < length && i < WORDS_SHOWN; i++)
        fprintf(stderr, " %08x", command[i]);
    fputc('\n', stderr);
    funlockfile(stderr);
}

void run_batch(const struct batch *batch, struct registers *registers, uint32_t context_id) {
    uint64_t next = batch->start_address, return_addresses[DEEPEST_CALL];
    int depth = 0;
    for (;;) {
        const uint32_t *command = resolve(batch, next);
        uint32_t header = command[0], length = command_length(header);
        if (gpu_is_traced && header != MI_NOOP)
            trace(context_id, command, length);
        next += length * sizeof *command;

        if (command_type(header) == TYPE_PIPELINE) {
            run_pipeline(batch, command);
        } else if (command_type(header) != TYPE_MI) {
            gpu_fail("unknown command %08x", header);
        } else if (mi_opcode(header) == MI_BATCH_BUFFER_END) {
            if (depth == 0)
                return;
            next = return_addresses[--depth];
        } else if (mi_opcode(header) == MI_BATCH_BUFFER_START) {
            if (header & BATCH_START_PREDICATED || depth == DEEPEST_CALL)
                gpu_fail("cannot follow the jump %08x", header);
            if (header & BATCH_START_SECOND_LEVEL)
                return_addresses[depth++] = next;
            next = qword(&command[1]);
        } else {
            run_mi(batch, registers, command, length);
        }
    }
}
