// Instructions on floats. The host's IEEE arithmetic rounds as PTX's `.rn` does.
#include <cmath>

#include "lanewise.h"

namespace {

// A NaN loses to a number, and -0 is below +0.
template <class T> T minimum(T a, T b) {
    return b != b || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class T> void define_arithmetic(InstructionSet &set) {
    const std::string type = type_name<T>();
    define_moves<T>(set, type);
    set["add." + type] = set["add.rn." + type] = lanewise([](T a, T b) { return a + b; });
    set["sub." + type] = set["sub.rn." + type] = lanewise([](T a, T b) { return a - b; });
    set["mul." + type] = set["mul.rn." + type] = lanewise([](T a, T b) { return a * b; });
    set["div.rn." + type] = lanewise([](T a, T b) { return a / b; });
    set["rcp.rn." + type] = lanewise([](T a) { return 1 / a; });
    set["sqrt.rn." + type] = lanewise([](T a) { return std::sqrt(a); });
    set["neg." + type] = lanewise([](T a) { return -a; });
    set["abs." + type] = lanewise([](T a) { return std::abs(a); });
    set["min." + type] = lanewise([](T a, T b) { return minimum(a, b); });
    set["max." + type] = lanewise([](T a, T b) { return -minimum(-a, -b); });
    set["copysign." + type] = lanewise([](T sign, T size) { return std::copysign(size, sign); });
    set["fma.rn." + type] = lanewise([](T a, T b, T c) { return std::fma(a, b, c); });

    // PTX has neither: `contraction.py` makes them from a product and a subtraction.
    set["fma.product_minus." + type] = lanewise([](T a, T b, T c) { return std::fma(a, b, -c); });
    set["fma.minus_product." + type] = lanewise([](T a, T b, T c) { return std::fma(-a, b, c); });

    define_comparisons<T>(set);
    set["setp.equ." + type] = lanewise([](T a, T b) { return !(a < b || a > b); });
    set["setp.neu." + type] = lanewise([](T a, T b) { return !(a == b); });
    set["setp.ltu." + type] = lanewise([](T a, T b) { return !(a >= b); });
    set["setp.leu." + type] = lanewise([](T a, T b) { return !(a > b); });
    set["setp.gtu." + type] = lanewise([](T a, T b) { return !(a <= b); });
    set["setp.geu." + type] = lanewise([](T a, T b) { return !(a < b); });
    set["setp.nan." + type] = lanewise([](T a, T b) { return std::isunordered(a, b); });
    set["setp.num." + type] = lanewise([](T a, T b) { return !std::isunordered(a, b); });
}

// The roundings to a whole number, by their names in PTX.
enum Rounding { RNI, RZI, RMI, RPI };

template <Rounding rounding, class T> T rounded(T a) {
    if constexpr (rounding == RNI) return std::nearbyint(a);
    else if constexpr (rounding == RZI) return std::trunc(a);
    else if constexpr (rounding == RMI) return std::floor(a);
    else return std::ceil(a);
}

// Values out of range are clamped. A NaN gives 0, or the top bit alone if either type has 64 bits.
template <class Integer, class T> Integer saturated(T whole) {
    using Limits = std::numeric_limits<Integer>;
    if (whole != whole)
        return sizeof(T) == 8 || sizeof(Integer) == 8 ? Integer(Word(1) << (BITS<Integer> - 1)) : 0;
    if (whole >= T(Limits::max())) return Limits::max();
    return whole <= T(Limits::min()) ? Limits::min() : Integer(whole);
}

template <Rounding rounding, class T, class... Integer>
void define_rounding(InstructionSet &set, const std::string &prefix) {
    const std::string from = "." + type_name<T>();
    set[prefix + type_name<T>() + from] = lanewise([](T a) { return rounded<rounding>(a); });
    ((set[prefix + type_name<Integer>() + from] =
          lanewise([](T a) { return saturated<Integer>(rounded<rounding>(a)); })),
     ...);
}

template <class T, class... Integer> void define_conversions(InstructionSet &set) {
    define_rounding<RNI, T, Integer...>(set, "cvt.rni.");
    define_rounding<RZI, T, Integer...>(set, "cvt.rzi.");
    define_rounding<RMI, T, Integer...>(set, "cvt.rmi.");
    define_rounding<RPI, T, Integer...>(set, "cvt.rpi.");
    ((set["cvt.rn." + type_name<T>() + "." + type_name<Integer>()] =
          lanewise([](Integer a) { return T(a); })),
     ...);
}

template <class T> T flushed(T a) {
    return std::abs(a) < std::numeric_limits<T>::min() ? std::copysign(T(0), a) : a;
}

double upper_half(double a) { return from_word<double>(to_word(a) >> 32 << 32); }

// The first guesses that CUDA's math library refines. The hardware's last bits may differ.
void define_approximations(InstructionSet &set) {
    set["rcp.approx.ftz.f64"] =
        lanewise([](double a) { return upper_half(flushed(1 / flushed(upper_half(a)))); });
    set["rsqrt.approx.ftz.f64"] =
        lanewise([](double a) { return upper_half(1 / std::sqrt(flushed(upper_half(a)))); });
    set["rcp.approx.ftz.f32"] = lanewise([](float a) { return flushed(1 / flushed(a)); });
    set["ex2.approx.ftz.f32"] = lanewise([](float a) { return flushed(std::exp2(a)); });
    set["lg2.approx.ftz.f32"] = lanewise([](float a) { return std::log2(flushed(a)); });
}

}  // namespace

void define_float_arithmetic(InstructionSet &set) {
    define_arithmetic<float>(set);
    define_arithmetic<double>(set);
    define_conversions<float, int16_t, int32_t, int64_t, uint16_t, uint32_t, uint64_t>(set);
    define_conversions<double, int16_t, int32_t, int64_t, uint16_t, uint32_t, uint64_t>(set);
    set["cvt.f64.f32"] = lanewise([](float a) { return double(a); });
    set["cvt.rn.f32.f64"] = lanewise([](double a) { return float(a); });
    define_approximations(set);
}
