// The state of the simulated GPU. `lowering.py` and `kernel.py` mirror the plain structs.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <type_traits>

constexpr int WARP = 32;

using Word = uint64_t;   // the contents of a register in one lane, whatever its type
using Lanes = uint32_t;  // a bit for each lane of a warp

struct Warp;
struct Instruction;
using Operation = void (*)(Warp &, const Instruction &);

// Operands are numbers of registers: constants and parameters are kept in registers too.
struct Instruction {
    Operation operation;
    int64_t offset;  // added to an address; for a call, the function's first block
    int32_t targets[4];
    int32_t sources[6];
};

// A barrier, vote or shuffle is a basic block of its own.
enum class Sync : int32_t { NONE, IN_WARP, IN_BLOCK };

constexpr int32_t RETURN = -1;

struct BasicBlock {
    int32_t begin, end;  // of its instructions
    int32_t condition;   // a register, or 0 if it always goes on to `if_true`
    int32_t if_true, if_false;
    int32_t members;  // the register that names the lanes to wait for
    Sync sync;
};

// The read-only cache never sees a store, so a launch must not both write an array and use that.
enum Use : uint64_t { READ = 0, READ_AS_CONSTANT = 1, WRITTEN = 2 };

// Memory that a kernel may use: an argument, or a variable of the module.
struct Array {
    char *start;
    uint64_t bytes;
    uint64_t thread_stride;  // not zero for local memory, of which each thread has its own
    uint64_t uses;           // by this launch
};

enum class Cause : int32_t {
    NONE,
    OUT_OF_BOUNDS,
    UNKNOWN_POINTER,
    MISALIGNED,
    DIVERGENT_WARP,
    DIVERGENT_BLOCK,
    TRAP,
};

// Thrown to end a launch.
struct Fault {
    Cause cause;
    int32_t block, thread;
    int32_t array;
    int64_t byte;  // within that array
    const Instruction *instruction;
};

struct alignas(64) Register {
    Word lanes[WARP];
};

struct Launch {
    const Instruction *instructions;
    const BasicBlock *basic_blocks;
    Register *registers;  // of each warp in turn
    Array *arrays;
    const int32_t *parameter_registers;
    const Word *parameter_values;
    int32_t register_count, array_count, parameter_count;
    int32_t first_shared_array, shared_array_count;
    int32_t blocks, threads;
    uint64_t seed;
    Fault fault;
};

// The first registers of every kernel. Results that nobody reads go to the first.
enum : int32_t { DISCARDED, THREAD_INDEX, BLOCK_INDEX, BLOCK_COUNT };

// Lets a `for` loop take the lanes of a mask in rising order.
struct each_lane {
    Lanes left;

    each_lane begin() const { return *this; }
    each_lane end() const { return {0}; }
    bool operator!=(const each_lane &other) const { return left != other.left; }
    int operator*() const { return std::countr_zero(left); }
    void operator++() { left &= left - 1; }
};

struct Warp {
    const Launch *launch;
    Register *registers;
    int block, first_thread;

    Lanes active = 0;
    bool is_sparse = true;  // so few lanes are active that a loop beats vector instructions
    Register active_bits;   // all ones in each active lane, unless `is_sparse`
    Register sync_operand;  // what each lane brings to the vote or shuffle at which it waits

    Word *operator[](int32_t number) const { return registers[number].lanes; }

    void activate(Lanes lanes) {
        if (lanes == active) return;
        active = lanes;
        is_sparse = std::popcount(lanes) <= 4;
        if (is_sparse) return;
        for (int lane = 0; lane < WARP; lane++)
            active_bits.lanes[lane] = -(Word(lanes) >> lane & 1);
    }

    [[noreturn]] void fail(Cause cause, const Instruction &instruction, int lane, int array = 0,
                           int64_t byte = 0) const {
        throw Fault{cause, block, first_thread + lane, array, byte, &instruction};
    }
};

template <class T> T from_word(Word word) {
    if constexpr (std::is_same_v<T, float>) return std::bit_cast<float>(uint32_t(word));
    else if constexpr (std::is_same_v<T, double>) return std::bit_cast<double>(word);
    else if constexpr (std::is_same_v<T, bool>) return word & 1;
    else return T(word);
}

// A signed value is extended, as PTX does where the register is wider than the instruction.
template <class T> Word to_word(T value) {
    if constexpr (std::is_same_v<T, float>) return std::bit_cast<uint32_t>(value);
    else if constexpr (std::is_same_v<T, double>) return std::bit_cast<Word>(value);
    else return Word(value);
}

// Every instruction that the simulator knows, by its full name in PTX.
using InstructionSet = std::map<std::string, Operation>;
void define_integer_arithmetic(InstructionSet &set);
void define_float_arithmetic(InstructionSet &set);
void define_memory_access(InstructionSet &set);
void define_control(InstructionSet &set);
