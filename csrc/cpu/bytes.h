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

// Folds the lanes of each of the vectors into one lane, in the very order in which sum_lanes adds.
template <int Count = kLanes<float>, class Fold>
AUDITKIT_INLINE Vector<float> fold_each(const Vector<float>* vectors, Fold fold) {
  if constexpr (Count == 1) {
    return *vectors;
  } else {
    constexpr int run = kLanes<float> / Count;
    const Integers<float> low = kLaneNumbers<float> / run * 2 * run + kLaneNumbers<float> % run;
    const Vector<float> left = fold_each<Count / 2>(vectors, fold);
    const Vector<float> right = fold_each<Count / 2>(vectors + Count / 2, fold);
    return fold(_mm512_permutex2var_ps(left, (__m512i)low, right),
                _mm512_permutex2var_ps(left, (__m512i)(low + run), right));
  }
}

AUDITKIT_INLINE Vector<float> sum_each(const Vector<float>* vectors) {
  return fold_each(vectors, [](Vector<float> left, Vector<float> right) { return left + right; });
}

// A point to a lane, each rounded to whole multiples of its step from −127 to 127. Norms are
// squared, and only prototypes need them.
template <bool WithNorms>
struct Rounded {
  Vector<float> steps, norms, residuals, sums;

  // The rows are padded with zeros to whole vectors, and so are their bytes. Spare lanes repeat the
  // last row.
  Rounded(const Rows<float>& rows, Index first, Index width, std::int8_t* bytes, Index stride) {
    const float* points[kLanes<float>];
    Vector<float> largest[kLanes<float>];
    AUDITKIT_UNROLL
    for (Index lane = 0; lane < kLanes<float>; ++lane) {
      points[lane] = rows.values + std::min(first + lane, rows.count - 1) * rows.stride;
      largest[lane] = splat(1e-15f);
    }
    for (Index at = 0; at < width; at += kLanes<float>) {
      AUDITKIT_UNROLL
      for (Index lane = 0; lane < kLanes<float>; ++lane)  // The greater magnitude.
        largest[lane] = _mm512_range_ps(largest[lane], load(points[lane] + at), 0b1011);
    }
    const auto larger = [](Vector<float> left, Vector<float> right) {
      return greater(left, right);
    };
    steps = fold_each(largest, larger) * (1.0f / 127);
    const Vector<float> inverses = 1 / steps;

    Vector<float> squares[kLanes<float>], losses[kLanes<float>], totals[kLanes<float>];
    for (Index lane = 0; lane < kLanes<float>; ++lane, bytes += stride) {
      const Vector<float> step = splat(steps[lane]), inverse = splat(inverses[lane]);
      const float* point = points[lane];
      Vector<float> square{}, loss{}, total{};  // Totals stay below 2^24, so they are exact.
      for (Index at = 0; at < width; at += kLanes<float>) {
        const Vector<float> values = load(point + at);
        const __m512i whole = _mm512_maskz_cvtps_epi32(-1, values * inverse);
        const Vector<float> levels = __builtin_convertvector((Integers<float>)whole, Vector<float>);
        const Vector<float> lost = _mm512_fnmadd_ps(levels, step, values);
        _mm_storeu_si128(reinterpret_cast<__m128i*>(bytes + at),
                         _mm512_maskz_cvtepi32_epi8(-1, whole));
        total += levels;
        square += levels * levels;
        loss += lost * lost;
      }
      totals[lane] = total, losses[lane] = loss;
      if constexpr (WithNorms) squares[lane] = square;
    }
    sums = sum_each(totals);
    residuals = sum_each(losses);
    if constexpr (WithNorms) norms = sum_each(squares) * steps * steps;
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
        rows_(round_up(row_capacity, kLanes<float>) * stride_),
        row_half_norms_(round_up(row_capacity, kLanes<float>)),
        row_steps_(round_up(row_capacity, kLanes<float>)),
        row_doubts_(round_up(row_capacity, kLanes<float>)),
        row_offsets_(round_up(row_capacity, kLanes<float>)),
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
      const Rounded<true> points(staging, 0, width_, rows_, stride_);
      for (Index lane = 0; lane < kLanes<float>; ++lane)
        half_norms[first + lane] = staging.half_norms[std::min(lane, staging.count - 1)];
      store<float>(steps_ + first, points.steps);
      store<float>(doubts_ + first, points.norms);
      store<float>(residuals_ + first, points.residuals);
      for (Index lane = 0; lane < kLanes<float>; ++lane)
        norms += points.norms[lane], residuals += points.residuals[lane];
      pack(columns_ + first / kColumns * kColumns * words_ + first % kColumns);
    }
    balance_ = std::clamp(residuals / norms, 1e-6, 1e-2);
    for (Index first = 0; first < count; first += kLanes<float>) {
      const Vector<float> lost = (load<float>(residuals_ + first) + underflow()) / balance_;
      store<float>(doubts_ + first, root(load<float>(doubts_ + first) + lost));
    }
    return true;
  }

  // Likewise. A row whose half norm was made infinite gets infinite bounds.
  bool set_rows(const Rows<float>& rows) {
    if (!(rows.largest_half_norm < kLargestByteNorm)) return false;
    row_count_ = rows.count;
    upcoming_ = rows.upcoming;
    for (Index first = 0; first < rows.count; first += kLanes<float>) {
      const Rounded<false> points(rows, first, width_, rows_ + first * stride_, stride_);
      const Vector<float> own =
          load_first<float>(rows.half_norms + first, std::min(kLanes<float>, rows.count - first));
      const Vector<float> norms = 2 * lesser(own, splat(kLargestByteNorm));
      store<float>(row_half_norms_ + first, own);
      store<float>(row_steps_ + first, points.steps);
      store<float>(row_doubts_ + first, root(points.residuals + norms * balance_));
      store<std::int32_t>(row_offsets_ + first,
                          -128 * __builtin_convertvector(points.sums, Integers<float>));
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

  // The most that a sum of squares loses to underflow.
  float underflow() const { return Limits<float>::min() * width_; }

  // Rounded up, by more than the rounding error of the widest sum.
  Vector<float> root(Vector<float> squares) const {
    return 1.005f * Vector<float>(_mm512_maskz_sqrt_ps(-1, squares + underflow()));
  }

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
    const std::int8_t* left = rows_ + top * stride_;
    const std::int32_t* right = columns_ + first * words_;
    const Index stride = stride_;
    // An integer, because it may pass the end of the array. Each panel fetches half of the rows.
    auto upcoming = std::uintptr_t(upcoming_) +
                    (2 * top + first / kColumns % 2 * Rows) * width_ * sizeof(float) / 2;
    Integers<float> sums[Vectors][Rows];
    AUDITKIT_UNROLL
    for (int row = 0; row < Rows; ++row) AUDITKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v][row] = splat(row_offsets_[top + row]);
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
        const Vector<float> scores = row_half_norms_[top + row] - row_steps_[top + row] * dots;
        high = lesser<Vector<float>>(_mm512_fmadd_ps(splat(row_doubts_[top + row]), doubts, scores),
                                     high);
        store<float>(lows + (top + row) * kColumns + v * kLanes<float>,
                     _mm512_fnmadd_ps(splat(row_doubts_[top + row]), doubts, scores));
      }
      highs[v] = high;
    }
  }

  const Index width_, words_, stride_;
  Buffer<std::int8_t> rows_;
  Buffer<float> row_half_norms_, row_steps_, row_doubts_;
  Buffer<std::int32_t> row_offsets_;  // They take out the 128 that makes prototypes unsigned.
  Buffer<std::int32_t> columns_;      // Panels of [words, kPanel].
  Buffer<float> steps_, doubts_, residuals_;
  Index row_count_ = 0;
  const float* upcoming_ = nullptr;
  float balance_ = 0;  // κ²
};

}  // namespace auditkit::AUDITKIT_TARGET
