// Bounds on the scores ‖x‖²/2 − x·p from points rounded to bytes, whose product VNNI computes at
// four times the float32 rate.
//
// With rounded points x̂ and p̂, and any κ > 0, the Cauchy-Schwarz inequality, used twice, gives
//   |x·p − x̂·p̂| ≤ ‖x − x̂‖·‖p̂‖ + ‖x‖·‖p − p̂‖ ≤ √(‖x − x̂‖² + κ²‖x‖²) · √(‖p̂‖² + ‖p − p̂‖²/κ²).
// Each root is one point's "doubt". They are measured, so the bound holds for any data. It is
// tightest when κ is the typical relative rounding error.
#pragma once

#include "points.h"

namespace auditkit::AUDITKIT_TARGET {

// Within these, no sum overflows: neither the integers nor the squares.
constexpr Index kWidestBytes = 1 << 14;
constexpr float kLargestByteNorm = 1e30f;

// One point, rounded to whole multiples of `step` from −127 to 127. Norms are squared.
struct Rounded {
  float step, norm, residual;
  std::int32_t sum;

  // `point` is padded with zeros to whole vectors, and so are the bytes.
  Rounded(const float* point, Index width, std::int8_t* bytes) {
    Vector<float> largest = splat(1e-15f), norms{}, residuals{};
    Integers<float> sums{};
    for (Index at = 0; at < width; at += kLanes<float>)
      largest = _mm512_range_ps(largest, load(point + at), 0b1011);  // The greater magnitude.
    step = largest_lane(largest) * (1.0f / 127);
    const float inverse = 1 / step;
    for (Index at = 0; at < width; at += kLanes<float>) {
      const Vector<float> values = load(point + at);
      const __m512i whole = _mm512_maskz_cvtps_epi32(-1, values * inverse);
      const Vector<float> levels = __builtin_convertvector((Integers<float>)whole, Vector<float>);
      const Vector<float> lost = _mm512_fnmadd_ps(levels, splat(step), values);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(bytes + at),
                       _mm512_maskz_cvtepi32_epi8(-1, whole));
      sums += (Integers<float>)whole;
      norms += levels * levels;
      residuals += lost * lost;
    }
    sum = sum_lanes(sums);
    norm = sum_lanes(norms) * step * step;
    residual = sum_lanes(residuals);
  }

 private:
  static float largest_lane(Vector<float> values) {
    AUDITKIT_UNROLL
    for (int half = kLanes<float> / 2; half > 0; half /= 2)
      values = greater<Vector<float>>(
          values, _mm512_maskz_permutexvar_ps(-1, (__m512i)(kLaneNumbers<float> ^ half), values));
    return values[0];
  }
};

// Adds four products of bytes to each lane. Given the intrinsic, GCC 12 moves the sums about.
AUDITKIT_INLINE Integers<float> add_dots(Integers<float> sums, Integers<float> unsigned_bytes,
                                         Integers<float> signed_bytes) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
  return sums;
}

class ByteProduct {
 public:
  Buffer<float> half_norms;  // Of the prototypes.

  ByteProduct(Index row_capacity, Index capacity, Index width)
      : half_norms(round_up(capacity, kColumns)),
        width_(width),
        words_(divide_up(width, 4)),
        stride_(round_up(width, 64) | 64),
        rows_(row_capacity * stride_),
        row_terms_(row_capacity),
        columns_(round_up(capacity, kColumns) * words_),
        steps_(round_up(capacity, kColumns)),
        doubts_(round_up(capacity, kColumns)),
        residuals_(round_up(capacity, kColumns)) {}

  // False if a value is too large to bound, or NaN. `staging` is overwritten.
  bool set_prototypes(const Frame<float>& frame, const float* prototypes, Index count,
                      Rows<float>& staging) {
    double norms = 1e-300, residuals = 0;
    for (Index first = 0; first < count; first += kLanes<float>) {
      staging.fill(frame, prototypes + first * width_, std::min(kLanes<float>, count - first));
      if (!(staging.largest_half_norm < kLargestByteNorm)) return false;
      for (Index lane = 0; lane < kLanes<float>; ++lane) {
        const Index row = std::min(lane, staging.count - 1), column = first + lane;
        const Rounded point(staging.values + row * staging.stride, width_, rows_ + lane * stride_);
        half_norms[column] = staging.half_norms[row];
        steps_[column] = point.step;
        norms += doubts_[column] = point.norm;
        residuals += residuals_[column] = point.residual;
      }
      pack(columns_ + first / kColumns * kColumns * words_ + first % kColumns);
    }
    balance_ = std::clamp(residuals / norms, 1e-6, 1e-2);
    for (Index column = 0; column < round_up(count, kLanes<float>); ++column)
      doubts_[column] = root(doubts_[column] + (residuals_[column] + underflow()) / balance_);
    return true;
  }

  // Likewise. A row whose half norm was made infinite gets infinite bounds.
  bool set_rows(const Rows<float>& rows) {
    if (!(rows.largest_half_norm < kLargestByteNorm)) return false;
    row_count_ = rows.count;
    upcoming_ = rows.upcoming;
    for (Index row = 0; row < rows.count; ++row) {
      const Rounded point(rows.values + row * rows.stride, width_, rows_ + row * stride_);
      const float half_norm = rows.half_norms[row];
      const float norm = 2 * std::min(half_norm, kLargestByteNorm);
      row_terms_[row] = {half_norm, point.step, root(point.residual + norm * balance_),
                         -128 * point.sum};
    }
    return true;
  }

  // For the panel that starts at prototype `first`, writes lower bounds [rows, kPanel], and each
  // prototype's least upper bound. Neither allows for float32's own rounding.
  template <int Vectors = kPanelVectors>
  void bound(Index first, Index columns, float* lows, Vector<float>* highs) const {
    if constexpr (Vectors > 1)
      if (columns <= (Vectors - 1) * kLanes<float>)
        return bound<Vectors - 1>(first, columns, lows, highs);
    std::fill_n(highs, Vectors, splat(Limits<float>::infinity()));
    bound_rows<6, Vectors>(0, first, lows, highs);
  }

 private:
  static constexpr Index kColumns = kPanel<float>;

  struct RowTerms {
    float half_norm, step, doubt;
    std::int32_t offset;  // Takes out the 128 that makes the prototypes' bytes unsigned.
  };

  // The most that a sum of squares loses to underflow.
  float underflow() const { return Limits<float>::min() * width_; }

  // Rounded up, by more than the rounding error of the widest sum.
  float root(float squares) const { return 1.005f * std::sqrt(squares + underflow()); }

  // Turns a vector's worth of rows into columns, four channels to a word.
  void pack(std::int32_t* target) const {
    for (Index word = 0; word < words_; word += kLanes<float>) {
      Vector<float> square[kLanes<float>];
      for (Index lane = 0; lane < kLanes<float>; ++lane)
        square[lane] = (Vector<float>)load(rows_ + lane * stride_ + 4 * word);
      transpose<float>(square);
      for (Index step = 0; step < std::min(kLanes<float>, words_ - word); ++step)
        store(target + (word + step) * kColumns, (Integers<float>)square[step] ^ int(0x80808080));
    }
  }

  template <int Rows, int Vectors>
  void bound_rows(Index row, Index first, float* lows, Vector<float>* highs) const {
    for (; row + Rows <= row_count_; row += Rows)
      bound_tile<Rows, Vectors>(row, first, lows, highs);
    if constexpr (Rows > 1)
      if (row < row_count_) bound_rows<Rows - 1, Vectors>(row, first, lows, highs);
  }

  template <int Rows, int Vectors>
  [[gnu::noinline]] void bound_tile(Index top, Index first, float* __restrict lows,
                                    Vector<float>* __restrict highs) const {
    const RowTerms* terms = row_terms_ + top;
    const std::int8_t* left = rows_ + top * stride_;
    const std::int32_t* right = columns_ + first * words_;
    const Index stride = stride_;
    // An integer, because it may pass the end of the array. Each panel fetches half of the rows.
    auto upcoming = std::uintptr_t(upcoming_) +
                    (2 * top + first / kColumns % 2 * Rows) * width_ * sizeof(float) / 2;
    Integers<float> sums[Vectors][Rows];
    AUDITKIT_UNROLL
    for (int row = 0; row < Rows; ++row) AUDITKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v][row] = splat(terms[row].offset);
    if (words_ < 1) __builtin_unreachable();
    for (Index word = words_; word > 0; --word, left += 4, right += kColumns) {
      Integers<float> columns[Vectors];
      AUDITKIT_UNROLL
      for (int v = 0; v < Vectors; ++v) columns[v] = load(right + v * kLanes<float>);
      AUDITKIT_UNROLL
      for (int row = 0; row < Rows; ++row) {
        std::int32_t four;
        std::memcpy(&four, left + row * stride, sizeof four);
        const Integers<float> factors = splat(four);
        AUDITKIT_UNROLL
        for (int v = 0; v < Vectors; ++v)
          sums[v][row] = add_dots(sums[v][row], columns[v], factors);
      }
      __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
      upcoming += 2 * Rows * sizeof(float);
    }
    AUDITKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Index column = first + v * kLanes<float>;
      const Vector<float> steps = load<float>(steps_ + column);
      const Vector<float> doubts = load<float>(doubts_ + column);
      Vector<float> high = highs[v];
      AUDITKIT_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const Vector<float> dots = __builtin_convertvector(sums[v][row], Vector<float>) * steps;
        const Vector<float> scores = terms[row].half_norm - terms[row].step * dots;
        high =
            lesser<Vector<float>>(_mm512_fmadd_ps(splat(terms[row].doubt), doubts, scores), high);
        store<float>(lows + (top + row) * kColumns + v * kLanes<float>,
                     _mm512_fnmadd_ps(splat(terms[row].doubt), doubts, scores));
      }
      highs[v] = high;
    }
  }

  const Index width_, words_, stride_;
  Buffer<std::int8_t> rows_;
  Buffer<RowTerms> row_terms_;
  Buffer<std::int32_t> columns_;  // Panels of [words, kPanel].
  Buffer<float> steps_, doubts_, residuals_;
  Index row_count_ = 0;
  const float* upcoming_ = nullptr;
  float balance_ = 0;  // κ²
};

}  // namespace auditkit::AUDITKIT_TARGET
