// Squared distances: directly, and the centred operands of the expanded form ‖x‖² − 2x·y + ‖y‖².
#pragma once

#include <cmath>

#include "multiply.h"

namespace auditkit::AUDITKIT_TARGET {

template <class T>
AUDITKIT_INLINE Vector<T> squared_differences(const T* left, const T* right, Index width) {
  Vector<T> sums{}, other_sums{};
  Index at = 0;
  // Two sums take turns, so that neither waits for its last addition.
  for (; at + 2 * kLanes<T> <= width; at += 2 * kLanes<T>) {
    const Vector<T> first = load(left + at) - load(right + at);
    const Vector<T> second = load(left + at + kLanes<T>) - load(right + at + kLanes<T>);
    sums += first * first;
    other_sums += second * second;
  }
  sums += other_sums;
  for_vectors<T>(width - at, [&](Index, auto read) {
    const Vector<T> difference = read(left + at) - read(right + at);
    sums += difference * difference;
  });
  return sums;
}

template <class T>
[[gnu::noinline]] double precise_distance(const T* left, const T* right, Index width) {
  if constexpr (std::is_same_v<T, double>) {
    return sum_lanes(squared_differences(left, right, width));
  } else {
    using Wide = typename VectorOf<double, 2 * kVectorBytes>::type;
    Wide sums{};
    for_vectors<T>(width, [&](Index, auto read) {
      const Wide difference =
          __builtin_convertvector(read(left), Wide) - __builtin_convertvector(read(right), Wide);
      sums += difference * difference;
    });
    Vector<double> halves[2];
    std::memcpy(halves, &sums, sizeof sums);
    return sum_lanes(halves[0] + halves[1]);
  }
}

// Below this, a float32 sum of squares may have lost terms to underflow.
constexpr float kSmallestDistance = 1e-30f;

// The squared distance to T's precision, but with the range of a double.
template <class T>
AUDITKIT_INLINE double distance(const T* left, const T* right, Index width) {
  const T sum = sum_lanes(squared_differences(left, right, width));
  if constexpr (std::is_same_v<T, float>)
    if (!(sum > kSmallestDistance && sum < 1e38f)) [[unlikely]]
      return precise_distance(left, right, width);
  return sum;
}

// The map x → scale·(x − centre). The expanded form's rounding error grows with the norms, so
// centring keeps it small for data far from the origin. Any centre is correct.
template <class T>
class Frame {
 public:
  const Index width;

  Frame(const T* points, Index count, Index width, double scale)
      : width(width), scale_(scale), centre_(round_up(width, kLanes<T>), 0) {
    // A mean of medians of three, which a stray huge value does not drag away.
    const Index third = count / 3, samples = std::min<Index>(count - 2 * third, 16);
    for (Index sample = 0; sample < samples; ++sample) {
      const T* point = points + sample * (count - 2 * third) / samples * width;
      for_vectors<T>(width, [&](Index at, auto read) {
        const Vector<T> a = read(point), b = read(point + third * width),
                        c = read(point + 2 * third * width);
        const Vector<T> share = greater(lesser(a, b), lesser(greater(a, b), c)) * (1 / T(samples));
        const auto finite = share - share == 0;
        store<T>(centre_ + at, load<T>(centre_ + at) + (finite ? share : Vector<T>{}));
      });
    }
  }

  template <class Read>
  AUDITKIT_INLINE Vector<T> map(const T* point, Index at, Read read) const {
    return (read(point) - load<T>(centre_ + at)) * scale_;
  }

 private:
  const T scale_;
  Buffer<T> centre_;
};

// Mapped points as the left operand of a product, with half of each squared norm.
template <class T>
struct Rows {
  const Index stride;
  Buffer<T> values, half_norms;
  Index count = 0;
  const T* upcoming = nullptr;
  T largest_half_norm = 0;  // Infinite if any is NaN.

  Rows(Index capacity, Index width)
      : stride(padded_stride<T>(width)), values(capacity * stride), half_norms(capacity) {}

  void fill(const Frame<T>& frame, const T* points, Index point_count) {
    count = point_count;
    upcoming = points + point_count * frame.width;
    T largest = 0;
    for (Index row = 0; row < point_count; ++row) {
      const T* point = points + row * frame.width;
      T* target = values + row * stride;
      Vector<T> squares{};
      for_vectors<T>(frame.width, [&](Index at, auto read) {
        const Vector<T> mapped = frame.map(point, at, read);
        store(target + at, mapped);
        squares += mapped * mapped;
      });
      half_norms[row] = sum_lanes(squares) / 2;
      largest = std::max(largest, lesser(half_norms[row], Limits<T>::infinity()));
    }
    largest_half_norm = largest;
  }
};

// Mapped points as the right operand: panels of [width, kPanel], a point to a lane. Spare lanes of
// the last vector repeat the last point.
template <class T>
struct Columns {
  const Index width, depth;
  Buffer<T> values, half_norms;
  Index count = 0;

  Columns(Index capacity, Index width)
      : width(width),
        depth(round_up(width, kLanes<T>)),
        values(round_up(capacity, kPanel<T>) * depth),
        half_norms(round_up(capacity, kLanes<T>)) {}

  void fill(const Frame<T>& frame, const T* points, Index point_count) {
    count = point_count;
    for (Index first = 0; first < point_count; first += kLanes<T>) {
      T* target = values + first / kPanel<T> * kPanel<T> * depth + first % kPanel<T>;
      Vector<T> squares{};
      for_vectors<T>(width, [&](Index at, auto read) {
        Vector<T> square[kLanes<T>], block_squares{};
        AUDITKIT_UNROLL
        for (Index lane = 0; lane < kLanes<T>; ++lane)
          square[lane] =
              frame.map(points + std::min(first + lane, point_count - 1) * width, at, read);
        transpose<T>(square);
        AUDITKIT_UNROLL
        for (Index step = 0; step < kLanes<T>; ++step) {
          store(target + (at + step) * kPanel<T>, square[step]);
          block_squares += square[step] * square[step];
        }
        squares += block_squares;
      });
      store<T>(half_norms + first, squares / 2);
    }
  }

  // Writes dots[rows.count, kPanel] for the panel that starts at column `first`.
  template <class Finish = Keep>
  void dot(const Rows<T>& rows, Index first, T* dots, Finish finish = {}) const {
    const Product<T> product{rows.values, rows.stride, 1,     values + first * depth, kPanel<T>,
                             dots,        kPanel<T>,   width, rows.upcoming};
    multiply(product, rows.count, count - first, finish);
  }
};

}  // namespace auditkit::AUDITKIT_TARGET
