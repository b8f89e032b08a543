// Makes an instruction from a function of one lane's operands.
#pragma once

#include <limits>
#include <utility>

#include "machine.h"

template <class T> constexpr int BITS = 8 * sizeof(T);

// The type's name in PTX, such as "s32" or "f64".
template <class T> std::string type_name() {
    const char *kind = std::is_floating_point_v<T> ? "f" : std::is_signed_v<T> ? "s" : "u";
    return kind + std::to_string(BITS<T>);
}

// The name of raw bits of the same width, such as "b32".
template <class T> std::string bits_name() { return "b" + std::to_string(BITS<T>); }

template <class Function, class Result, class... Operands, size_t... K>
void run_lanes(Warp &warp, const Instruction &instruction, std::index_sequence<K...>) {
    const Word *sources[] = {warp[instruction.sources[K]]...};
    Word *target = warp[instruction.targets[0]];
    auto result_of = [&](int lane) { return Function{}(from_word<Operands>(sources[K][lane])...); };

    if constexpr (!std::is_arithmetic_v<Result>) {
        for (int lane : each_lane{warp.active}) {
            auto [first, second] = result_of(lane);
            target[lane] = to_word(first);
            warp[instruction.targets[1]][lane] = to_word(second);
        }
    } else if (warp.is_sparse) {
        for (int lane : each_lane{warp.active}) target[lane] = to_word(result_of(lane));
    } else {
        const Word *active = warp.active_bits.lanes;
#pragma GCC ivdep
#pragma GCC unroll 8
        for (int lane = 0; lane < WARP; lane++) {
            Word result = to_word(result_of(lane));
            target[lane] = (result & active[lane]) | (target[lane] & ~active[lane]);
        }
    }
}

template <class Function, class Result, class... Operands>
Operation operation_from(Result (Function::*)(Operands...) const) {
    return [](Warp &warp, const Instruction &instruction) {
        run_lanes<Function, Result, Operands...>(warp, instruction,
                                                 std::index_sequence_for<Operands...>{});
    };
}

// The lambda's signature gives the types of the operands. It returns a pair for two results.
// Inactive lanes may run it too, so it must be harmless for any values.
template <class Function> Operation lanewise(Function) {
    return operation_from(&Function::operator());
}

// `setp` for the six usual comparisons. With a NaN each is false, as PTX's ordered ones are.
template <class T> void define_comparisons(InstructionSet &set) {
    const std::string type = type_name<T>();
    set["setp.eq." + type] = lanewise([](T a, T b) { return a == b; });
    set["setp.ne." + type] = lanewise([](T a, T b) -> bool { return (a < b) | (a > b); });
    set["setp.lt." + type] = lanewise([](T a, T b) { return a < b; });
    set["setp.le." + type] = lanewise([](T a, T b) { return a <= b; });
    set["setp.gt." + type] = lanewise([](T a, T b) { return a > b; });
    set["setp.ge." + type] = lanewise([](T a, T b) { return a >= b; });
}

// The instructions that only move a value.
template <class T> void define_moves(InstructionSet &set, const std::string &type) {
    set["mov." + type] = lanewise([](T a) { return a; });
    // With masks, as the host's compiler makes no vector instructions from a choice by a `bool`.
    set["selp." + type] = lanewise([](Word a, Word b, Word flag) {
        Word takes_first = -(flag & 1);
        return (a & takes_first) | (b & ~takes_first);
    });
    // Parameters are kept in registers.
    set["ld.param." + type] = set["st.param." + type] = set["mov." + type];
}
