// Vectors as wide as the target's registers. All that differs between instruction sets is here.
#pragma once

#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "../kernels.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define AUDITKIT_INLINE [[gnu::always_inline]] inline
#define AUDITKIT_UNROLL _Pragma("GCC unroll 16")

namespace auditkit::AUDITKIT_TARGET {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(AUDITKIT_NEON)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T>
using Vector = typename VectorOf<T, kVectorBytes>::type;
template <class T>
using IntegerLike = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
template <class T>
using Integers = Vector<IntegerLike<T>>;
template <class T>
using Limits = std::numeric_limits<T>;
template <class T>
constexpr Index kLanes = kVectorBytes / sizeof(T);

template <class T>
constexpr Integers<T> kLaneNumbers = []<int... Lane>(std::integer_sequence<int, Lane...>) {
  return Integers<T>{Lane...};
}
(std::make_integer_sequence<int, kLanes<T>>());

template <class T>
AUDITKIT_INLINE Vector<T> splat(T value) {
  return value - Vector<T>{};
}

template <class T>
AUDITKIT_INLINE Vector<T> load(const T* source) {
  Vector<T> values;
  std::memcpy(&values, source, sizeof values);
  return values;
}

template <class T>
AUDITKIT_INLINE void store(T* target, Vector<T> values) {
  std::memcpy(target, &values, sizeof values);
}

// Reads `count` values, at most a vector's worth, and fills the other lanes with zeros.
template <class T>
AUDITKIT_INLINE Vector<T> load_first(const T* source, Index count) {
#if defined(__AVX512F__) && !defined(AUDITKIT_SANITIZE)  // The sanitizer cannot see masked loads.
  return (Vector<T>)_mm512_maskz_loadu_epi32((1u << (count * sizeof(T) / 4)) - 1, source);
#elif defined(__AVX2__) && !defined(AUDITKIT_SANITIZE)
  const auto mask = kLaneNumbers<float> < int(count * sizeof(T) / 4);
  return (Vector<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(source), (__m256i)mask);
#else
  Vector<T> values{};
  AUDITKIT_UNROLL
  for (Index lane = 0; lane < kLanes<T>; ++lane) values[lane] = lane < count ? source[lane] : 0;
  return values;
#endif
}

// Calls visit(offset, read) along a row, where read(row) gives the row's vector at that offset,
// padded with zeros at the end.
template <class T, class Visit>
AUDITKIT_INLINE void for_vectors(Index width, Visit visit) {
  Index at = 0;
  for (; at + kLanes<T> <= width; at += kLanes<T>)
    visit(at, [=](const T* row) { return load(row + at); });
  if (at < width) visit(at, [=](const T* row) { return load_first(row + at, width - at); });
}

template <class V>
AUDITKIT_INLINE V lesser(V left, V right) {
  return left < right ? left : right;
}

template <class V>
AUDITKIT_INLINE V greater(V left, V right) {
  return left > right ? left : right;
}

template <class V>
AUDITKIT_INLINE auto sum_lanes(V values) {
  using T = std::decay_t<decltype(values[0])>;
  if constexpr (sizeof(V) == 2 * sizeof(T)) {
    return T(values[0] + values[1]);
  } else if constexpr (sizeof(V) == 16) {  // Halving further would compile to a slow haddps.
    return T((values[0] + values[2]) + (values[1] + values[3]));
  } else {
    typename VectorOf<T, sizeof(V) / 2>::type halves[2];
    std::memcpy(halves, &values, sizeof values);
    return sum_lanes(halves[0] + halves[1]);
  }
}

template <class V>
AUDITKIT_INLINE bool all_lanes(V mask) {
  return sum_lanes(mask + 1) == 0;  // True is −1.
}

// A bit for each lane in which a vector of values is above a vector of limits.
template <class T>
AUDITKIT_INLINE unsigned lanes_above(const T* values, const T* limits) {
  const Vector<T> left = load(values), right = load(limits);
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4)
    return _mm512_cmp_ps_mask(left, right, _CMP_GT_OQ);
  else
    return _mm512_cmp_pd_mask(left, right, _CMP_GT_OQ);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4)
    return _mm256_movemask_ps((__m256)(left > right));
  else
    return _mm256_movemask_pd((__m256d)(left > right));
#else
  Integers<T> bits = (Integers<T>)(left > right);
  return sum_lanes(bits & (1 << kLaneNumbers<T>));
#endif
}

template <class V>
AUDITKIT_INLINE void count_equal(V& counts, V left, V right) {
#if defined(__AVX512F__)  // A comparison gives a mask here, and elsewhere a vector of −1 and 0.
  counts = left == right ? counts + 1 : counts;
#else
  counts -= (V)(left == right);
#endif
}

// Alternates the lanes of two vectors, starting at lane First of each.
template <class T, int First, int... Lane>
AUDITKIT_INLINE Vector<T> interleave(Vector<T> left, Vector<T> right,
                                     std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(left, right, (First + Lane / 2 + Lane % 2 * kLanes<T>)...);
#else
  return __builtin_shuffle(left, right, Integers<T>{(First + Lane / 2 + Lane % 2 * kLanes<T>)...});
#endif
}

template <class T>
AUDITKIT_INLINE void transpose(Vector<T> (&square)[kLanes<T>]) {
  constexpr int half = kLanes<T> / 2;
  constexpr auto lanes = std::make_integer_sequence<int, kLanes<T>>();
  AUDITKIT_UNROLL
  for (int round = 1; round < kLanes<T>; round *= 2) {
    Vector<T> next[kLanes<T>];
    AUDITKIT_UNROLL
    for (int row = 0; row < half; ++row) {
      next[2 * row] = interleave<T, 0>(square[row], square[row + half], lanes);
      next[2 * row + 1] = interleave<T, half>(square[row], square[row + half], lanes);
    }
    AUDITKIT_UNROLL
    for (int row = 0; row < kLanes<T>; ++row) square[row] = next[row];
  }
}

// The coefficient of x^Degree in the Taylor series of 2^x.
template <int Degree>
constexpr double kExp2Term = kExp2Term<Degree - 1> * 0.693147180559945309 / Degree;
template <>
inline constexpr double kExp2Term<0> = 1;

template <class T, int Degree = 0>
AUDITKIT_INLINE Vector<T> exp2_series(Vector<T> fraction) {
  if constexpr (Degree == (sizeof(T) == 4 ? 6 : 12))
    return splat(T(kExp2Term<Degree>));
  else
    return exp2_series<T, Degree + 1>(fraction) * fraction + T(kExp2Term<Degree>);
}

// 2^power, for powers that do not overflow. NaN stays NaN, and subnormal results become 0.
template <class T>
AUDITKIT_INLINE Vector<T> exp2(Vector<T> power) {
  using Bits = Vector<std::make_unsigned_t<IntegerLike<T>>>;
  constexpr int mantissa = Limits<T>::digits - 1, bias = Limits<T>::max_exponent - 1;
  // Adding this rounds to a whole number, and leaves it as a biased exponent in the lowest bits.
  constexpr T rounder = T(Index{3} << (mantissa - 1)) + bias;
  const Vector<T> rounded = power + rounder;
  const Vector<T> result =
      exp2_series<T>(power - (rounded - rounder)) * (Vector<T>)((Bits)rounded << mantissa);
  return power < T(1 - bias) ? Vector<T>{} : result;
}

}  // namespace auditkit::AUDITKIT_TARGET
