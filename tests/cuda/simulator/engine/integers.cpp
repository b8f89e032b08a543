// Instructions on integers, bits and predicates. Signed arithmetic wraps (-fwrapv).
#include <algorithm>

#include "lanewise.h"

namespace {

// Twice as wide, and of the same signedness.
template <class T>
using Wide = std::conditional_t<
    std::is_signed_v<T>, std::conditional_t<sizeof(T) == 8, __int128, int64_t>,
    std::conditional_t<sizeof(T) == 8, unsigned __int128, uint64_t>>;

template <class T> T high_product(T a, T b) { return (Wide<T>(a) * b) >> BITS<T>; }

// PTX clamps the amount of a shift, where C++ leaves a large one undefined.
template <class T> T shift_left(T a, uint32_t amount) { return amount < BITS<T> ? a << amount : 0; }

template <class T> T shift_right(T a, uint32_t amount) {
    if constexpr (std::is_signed_v<T>) return a >> std::min<uint32_t>(amount, BITS<T> - 1);
    else return amount < BITS<T> ? a >> amount : 0;
}

template <class T> T low_ones(uint32_t count) { return ~shift_left<T>(~T(0), count); }

template <class T> T extract_field(T a, uint32_t first, uint32_t length) {
    using Unsigned = std::make_unsigned_t<T>;
    first &= 255, length &= 255;
    if (length == 0) return 0;
    T shifted = shift_right(a, first);
    uint32_t unused = BITS<T> - std::min<uint32_t>(length, BITS<T>);
    return T(Unsigned(shifted) << unused) >> unused;
}

// A GPU does not trap on these divisions. PTX leaves the value of the first unspecified.
template <class T> T quotient(T a, T b) {
    if (b == 0) return T(-1);
    return std::is_signed_v<T> && b == T(-1) ? -a : a / b;
}

template <class T> void define_arithmetic(InstructionSet &set) {
    const std::string type = type_name<T>();
    define_moves<T>(set, type);
    define_comparisons<T>(set);
    set["add." + type] = lanewise([](T a, T b) -> T { return a + b; });
    set["sub." + type] = lanewise([](T a, T b) -> T { return a - b; });
    set["mul.lo." + type] = lanewise([](T a, T b) -> T { return a * b; });
    set["mul.hi." + type] = lanewise([](T a, T b) { return high_product(a, b); });
    set["mad.lo." + type] = lanewise([](T a, T b, T c) -> T { return a * b + c; });
    set["div." + type] = lanewise([](T a, T b) { return quotient(a, b); });
    set["rem." + type] = lanewise([](T a, T b) -> T { return a - b * quotient(a, b); });
    set["min." + type] = lanewise([](T a, T b) { return a < b ? a : b; });
    set["max." + type] = lanewise([](T a, T b) { return a > b ? a : b; });
    set["shr." + type] = lanewise([](T a, uint32_t amount) { return shift_right(a, amount); });
    if constexpr (std::is_signed_v<T>) {
        set["neg." + type] = lanewise([](T a) -> T { return -a; });
        set["abs." + type] = lanewise([](T a) -> T { return a < 0 ? -a : a; });
    }
    if constexpr (sizeof(T) < 8) {
        set["mul.wide." + type] = lanewise([](T a, T b) { return Wide<T>(a) * b; });
        set["mad.wide." + type] = lanewise([](T a, T b, Wide<T> c) { return Wide<T>(a) * b + c; });
    }
    if constexpr (sizeof(T) >= 4)
        set["bfe." + type] = lanewise(
            [](T a, uint32_t first, uint32_t length) { return extract_field(a, first, length); });
}

template <class T> void define_logic(InstructionSet &set, const std::string &type) {
    define_moves<T>(set, type);
    set["and." + type] = lanewise([](T a, T b) -> T { return a & b; });
    set["or." + type] = lanewise([](T a, T b) -> T { return a | b; });
    set["xor." + type] = lanewise([](T a, T b) -> T { return a ^ b; });
    set["not." + type] = lanewise([](T a) -> T { return ~a; });
}

template <class T> void define_bit_operations(InstructionSet &set) {
    const std::string bits = bits_name<T>(), type = type_name<T>();
    define_logic<T>(set, bits);
    set["shl." + bits] = lanewise([](T a, uint32_t amount) { return shift_left(a, amount); });
    for (std::string name : {"shr.", "setp.eq.", "setp.ne."}) set[name + bits] = set[name + type];
    if constexpr (sizeof(T) >= 4) {
        set["popc." + bits] = lanewise([](T a) { return std::popcount(a); });
        set["clz." + bits] = lanewise([](T a) { return std::countl_zero(a); });
        set["bfind." + type] = lanewise([](T a) { return BITS<T> - 1 - std::countl_zero(a); });
        set["bfind.shiftamt." + type] = lanewise([](T a) { return a ? std::countl_zero(a) : -1; });
        set["brev." + bits] = lanewise([](T a) {
            T reversed = 0;
            for (int bit = 0; bit < BITS<T>; bit++) reversed = reversed << 1 | (a >> bit & 1);
            return reversed;
        });
        set["bfi." + bits] = lanewise([](T field, T base, uint32_t first, uint32_t length) -> T {
            T mask = shift_left(low_ones<T>(length & 255), first & 255);
            return (base & ~mask) | (shift_left(field, first & 255) & mask);
        });
    }
}

// `lowering.py` adds the carry flag to the operands, and a register of zeros where none is read.
template <class T> void define_carries(InstructionSet &set) {
    using Outcome = std::pair<T, bool>;
    static auto add = [](T a, T b, bool carry) {
        Wide<T> sum = Wide<T>(a) + b + carry;
        return Outcome(sum, sum >> BITS<T>);
    };
    Operation subtract = lanewise([](T a, T b, bool borrow) {
        return Outcome(a - b - borrow, a < Wide<T>(b) + borrow);
    });
    Operation add_low = lanewise([](T a, T b, T c, bool carry) { return add(a * b, c, carry); });
    Operation add_high =
        lanewise([](T a, T b, T c, bool carry) { return add(high_product(a, b), c, carry); });

    for (std::string type : {type_name<T>(), type_name<std::make_signed_t<T>>()})
        for (std::string form : {".cc.", "c.cc.", "c."}) {
            set["add" + form + type] = lanewise(add);
            set["sub" + form + type] = subtract;
        }
    for (std::string form : {"mad.lo.cc.", "madc.lo.cc.", "madc.lo."})
        set[form + type_name<T>()] = add_low;
    for (std::string form : {"mad.hi.cc.", "madc.hi.cc.", "madc.hi."})
        set[form + type_name<T>()] = add_high;
}

// `mov` between a register and its two halves in braces, which `lowering.py` renames.
template <class Whole, class Half> void define_packing(InstructionSet &set) {
    set["pack." + bits_name<Whole>()] =
        lanewise([](Half low, Half high) { return Whole(high) << BITS<Half> | low; });
    set["unpack." + bits_name<Whole>()] =
        lanewise([](Whole a) { return std::pair<Half, Half>(a, a >> BITS<Half>); });
}

template <class From, class... To> void define_conversions_to(InstructionSet &set) {
    ((set["cvt." + type_name<To>() + "." + type_name<From>()] =
          lanewise([](From a) { return To(a); })),
     ...);
}

template <class... T> void define_conversions_among(InstructionSet &set) {
    (define_conversions_to<T, T...>(set), ...);
}

}  // namespace

void define_integer_arithmetic(InstructionSet &set) {
    define_arithmetic<int16_t>(set);
    define_arithmetic<int32_t>(set);
    define_arithmetic<int64_t>(set);
    define_arithmetic<uint16_t>(set);
    define_arithmetic<uint32_t>(set);
    define_arithmetic<uint64_t>(set);
    define_bit_operations<uint16_t>(set);
    define_bit_operations<uint32_t>(set);
    define_bit_operations<uint64_t>(set);
    define_logic<Word>(set, "pred");  // only the lowest bit of a predicate is ever read
    define_carries<uint32_t>(set);
    define_carries<uint64_t>(set);
    define_packing<uint32_t, uint16_t>(set);
    define_packing<uint64_t, uint32_t>(set);
    define_conversions_among<int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t,
                             uint64_t>(set);
}
