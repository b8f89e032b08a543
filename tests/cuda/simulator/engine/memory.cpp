// Loads, stores and atomics, each checked against the array that its pointer came from.
//
// A kernel never sees an address of the host. The top 16 bits of its pointers number an array, and
// that array begins in the middle of the range that the other 48 bits span. So an index that is too
// large or too small cannot reach another array, even one that lies next to it on a real GPU.
#include <algorithm>

#include "lanewise.h"

namespace {

constexpr int ARRAY_SHIFT = 48;

// It keeps the low bits of the host's address, so that both are aligned alike.
Word address_of(const Array &array, Word number) {
    return number << ARRAY_SHIFT | Word(1) << (ARRAY_SHIFT - 1) | Word(array.start) % 64;
}

// Calls `access(lane, pointer)` for each active lane, with a pointer to `count` values.
template <class T, int count, class Access>
void for_each_access(Warp &warp, const Instruction &instruction, Use use, Access access) {
    constexpr int64_t bytes = sizeof(T) * count;
    const Word *addresses = warp[instruction.sources[0]];
    Array *arrays = warp.launch->arrays;
    const Word offset = instruction.offset, array_count = warp.launch->array_count;
    const int first_thread = warp.first_thread;
    Array array = {};  // the last lane's, which is nearly always the next lane's too
    Word number = 0, first_address = 0;
    for (int lane : each_lane{warp.active}) {
        Word address = addresses[lane] + offset;
        if (address >> ARRAY_SHIFT != number || number == 0) {
            number = address >> ARRAY_SHIFT;
            if (number == 0 || number >= array_count)
                warp.fail(Cause::UNKNOWN_POINTER, instruction, lane);
            array = arrays[number], first_address = address_of(array, number);
            arrays[number].uses |= use;
        }
        int64_t byte = address - first_address;
        if (byte < 0 || byte + bytes > int64_t(array.bytes))
            warp.fail(Cause::OUT_OF_BOUNDS, instruction, lane, number, byte);
        if (address % bytes) warp.fail(Cause::MISALIGNED, instruction, lane, number, byte);
        char *start = array.start + array.thread_stride * (first_thread + lane);
        access(lane, reinterpret_cast<T *>(start + byte));
    }
}

template <class T, int count, Use use = READ> void load(Warp &warp, const Instruction &instruction) {
    Word *targets[count];
    for (int k = 0; k < count; k++) targets[k] = warp[instruction.targets[k]];
    for_each_access<T, count>(warp, instruction, use, [&](int lane, const T *values) {
        for (int k = 0; k < count; k++) targets[k][lane] = to_word(values[k]);
    });
}

template <class T, int count> void store(Warp &warp, const Instruction &instruction) {
    for_each_access<T, count>(warp, instruction, WRITTEN, [&](int lane, T *values) {
        for (int k = 0; k < count; k++)
            values[k] = from_word<T>(warp[instruction.sources[1 + k]][lane]);
    });
}

template <class T, int count>
void define_transfers(InstructionSet &set, const std::string &type) {
    for (std::string space : {".", ".global.", ".shared.", ".local."}) {
        set["ld" + space + type] = load<T, count>;
        set["st" + space + type] = store<T, count>;
    }
    set["ld.global.nc." + type] = load<T, count, READ_AS_CONSTANT>;
    set["ld.volatile.shared." + type] = load<T, count>;
}

template <class T> void define_transfers(InstructionSet &set, const std::string &type) {
    define_transfers<T, 1>(set, type);
    define_transfers<T, 2>(set, "v2." + type);
    if constexpr (sizeof(T) < 8) define_transfers<T, 4>(set, "v4." + type);
}

template <class T, class Update>
void define_atomic(InstructionSet &set, const std::string &name, Update) {
    Operation update = [](Warp &warp, const Instruction &instruction) {
        for_each_access<T, 1>(warp, instruction, WRITTEN, [&](int lane, T *value) {
            T former = *value;
            *value = Update{}(former, from_word<T>(warp[instruction.sources[1]][lane]));
            warp[instruction.targets[0]][lane] = to_word(former);
        });
    };
    for (std::string space : {"atom.", "atom.global.", "atom.shared."}) set[space + name] = update;
}

template <class T> void define_access(InstructionSet &set) {
    const std::string type = type_name<T>(), bits = bits_name<T>();
    define_transfers<T>(set, type);
    if constexpr (std::is_unsigned_v<T>) define_transfers<T>(set, bits);
    if constexpr (sizeof(T) >= 4)
        define_atomic<T>(set, "add." + type, [](T former, T a) { return former + a; });
    if constexpr (sizeof(T) >= 4 && std::is_integral_v<T>) {
        define_atomic<T>(set, "min." + type, [](T former, T a) { return std::min(former, a); });
        define_atomic<T>(set, "max." + type, [](T former, T a) { return std::max(former, a); });
        define_atomic<T>(set, "exch." + bits, [](T, T a) { return a; });
    }
}

template <class... T> void define_access_for(InstructionSet &set) { (define_access<T>(set), ...); }

}  // namespace

void define_memory_access(InstructionSet &set) {
    define_access_for<int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
                      float, double>(set);
    // An address is the same in every state space.
    for (std::string space : {"global", "shared", "local"})
        set["cvta." + space + ".u64"] = set["cvta.to." + space + ".u64"] =
            lanewise([](Word address) { return address; });
}

extern "C" Word sim_address_of(const Array *arrays, int32_t number) {
    return address_of(arrays[number], number);
}
