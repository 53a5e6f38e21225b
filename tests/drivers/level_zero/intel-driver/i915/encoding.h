// How commands are encoded. The names follow Intel's Programmer's Reference Manuals.
#pragma once

#include <stdint.h>

// Bits `high` down to `low` of a word.
static inline uint32_t bits(uint32_t word, int high, int low) {
    return word >> low & ((1u << (high - low + 1)) - 1);
}

// A command starts with a header word, of which these are fields.
static inline uint32_t command_type(uint32_t header) { return bits(header, 31, 29); }
static inline uint32_t mi_opcode(uint32_t header) { return bits(header, 28, 23); }
static inline uint32_t pipeline_subtype(uint32_t header) { return bits(header, 28, 27); }
static inline uint32_t pipeline_opcode(uint32_t header) { return bits(header, 31, 16); }

enum command_type { TYPE_MI = 0, TYPE_PIPELINE = 3 };

enum mi_opcode {
    MI_NOOP = 0x00,
    MI_SET_PREDICATE = 0x01,
    MI_ARB_CHECK = 0x05,
    MI_ARB_ON_OFF = 0x08,
    MI_MEM_FENCE = 0x09,
    MI_BATCH_BUFFER_END = 0x0a,
    // Opcodes below this one are a single word, with no length field.
    MI_FIRST_WITH_LENGTH = 0x10,
    MI_MATH = 0x1a,
    MI_SEMAPHORE_WAIT = 0x1c,
    MI_STORE_DATA_IMM = 0x20,
    MI_LOAD_REGISTER_IMM = 0x22,
    MI_STORE_REGISTER_MEM = 0x24,
    MI_FLUSH_DW = 0x26,
    MI_LOAD_REGISTER_MEM = 0x29,
    MI_LOAD_REGISTER_REG = 0x2a,
    MI_BATCH_BUFFER_START = 0x31,
};

enum { SUBTYPE_SINGLE_WORD = 1 };

enum pipeline_opcode { GPGPU_WALKER = 0x7105, COMPUTE_WALKER = 0x7208, PIPE_CONTROL = 0x7a00 };

enum header_flag {
    BATCH_START_PREDICATED = 1 << 15,
    BATCH_START_SECOND_LEVEL = 1 << 22,
    SEMAPHORE_POLLS_REGISTER = 1 << 16,
    SEMAPHORE_INDIRECT_DATA = 1 << 17,
    STORE_QWORD = 1 << 21,
};

// In the second word of a PIPE_CONTROL.
enum { PIPE_CONTROL_DC_FLUSH = 1 << 5 };

// What a PIPE_CONTROL or MI_FLUSH_DW writes when it is done.
static inline uint32_t post_sync_operation(uint32_t word) { return bits(word, 15, 14); }
enum post_sync { POST_SYNC_NONE = 0, POST_SYNC_TIMESTAMP = 3 };

// How a semaphore compares the value in memory with its own.
static inline uint32_t semaphore_comparison(uint32_t header) { return bits(header, 14, 12); }
enum comparison { GREATER, GREATER_OR_EQUAL, LESS, LESS_OR_EQUAL, EQUAL, NOT_EQUAL };

// Offsets in an engine's register page.
enum engine_register {
    REGISTER_OFFSET_MASK = 0xffc,
    TIMESTAMP_LOW = 0x358,
    TIMESTAMP_HIGH = 0x35c,
    CONTEXT_TIMESTAMP = 0x3a8,
    // Sixteen registers of 64 bits.
    GENERAL_PURPOSE = 0x600,
};

// Each later word of an MI_MATH is one instruction: an opcode and two operands.
enum alu_opcode {
    ALU_NOOP = 0x000,
    ALU_LOAD = 0x080,
    ALU_ADD = 0x100,
    ALU_SUB = 0x101,
    ALU_AND = 0x102,
    ALU_OR = 0x103,
    ALU_STORE = 0x180,
};

enum alu_operand { ALU_REGISTER_COUNT = 16, ALU_SOURCE_A = 0x20, ALU_ACCUMULATOR = 0x31 };
