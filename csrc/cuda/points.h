// Points made ready for a product: centred, which keeps the expanded form's rounding error small,
// scaled, and padded to whole chunks.
#pragma once

#include "job.h"

namespace auditkit::cuda {

// Halves are scaled to this length, which is far from both ends of their range.
constexpr float kHalfLength = 1 << 14;
// Shorter points count as this long. Longer ones get a length of NaN, so no score can overflow.
constexpr float kShortest = 1e-15f, kLongest = 1e18f;

// Two sets of points, one after the other.
template <class T>
struct PointSets {
  const T *first, *second;
  Index first_count, second_count, width;

  AUDITKIT_ANYWHERE Index count() const { return first_count + second_count; }
  AUDITKIT_DEVICE const T* operator[](Index at) const {
    return at < first_count ? first + at * width : second + (at - first_count) * width;
  }
};

// A warp prepares four points. With E = T it gives scale·(x − centre) and half its squared norm.
// With E = Half it gives x − centre stretched to kHalfLength, and the length that it had.
template <class T, class E>
struct Prepare {
  static constexpr bool kStretches = std::is_same_v<E, Half>;
  using Size = std::conditional_t<kStretches, float, T>;

  PointSets<T> points;
  // Any centre is correct. The median of these three is not dragged away by a stray value.
  const T* centres[3];
  T scale;
  Index stride;
  E* values;
  Size* sizes;

  Prepare(Job& job, PointSets<T> points, T scale)
      : points(points),
        centres{points.second, points.second + points.second_count / 2 * points.width,
                points.second + greater(0, points.second_count - 1) * points.width},
        scale(scale),
        stride(divide_up(points.width, 32 / sizeof(E)) * (32 / sizeof(E))),
        values(job.take<E>(points.count() * stride)),
        sizes(job.take<Size>(points.count())) {}

  static constexpr int kResident = sizeof(T) == 4 ? 4 : 2, kShare = 4;
  struct Shared {};
  Index blocks() const { return divide_up(points.count(), kThreads / kWarp * kShare); }

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared&) const {
    const Index top = (block * kThreads + thread) / kWarp * kShare;
    const int count = int(lesser(kShare, points.count() - top)), lane = thread % kWarp;
    if (count > 0) {
      Size window[kSteps][kShare], squares[kShare] = {}, factors[kShare];
      for (Index start = (stride - 1) / kWindow * kWindow; start >= 0; start -= kWindow) {
        load(top, count, start + lane, window);
        AUDITKIT_UNROLL
        for (int cell = 0; cell < kSteps * kShare; ++cell) {
          const Size value = window[cell / kShare][cell % kShare];
          squares[cell % kShare] += value * value;
        }
      }
      AUDITKIT_TOGETHER(fold<kWarp>(thread, squares, Sum()));
      AUDITKIT_UNROLL
      for (int at = 0; at < kShare; ++at) {
        Size size = squares[at] / 2;
        factors[at] = 1;
        if constexpr (kStretches) {
          const float square = fmaxf(squares[at], kShortest * kShortest), inverse = rsqrtf(square);
          size = squares[at] < kLongest * kLongest ? square * inverse : NAN;
          factors[at] = kHalfLength * inverse;
        }
        if (lane == at && at < count) sizes[top + at] = size;
      }
      // The first window was loaded last, and most points have no other.
      for (Index start = 0; start < stride; start += kWindow) {
        if (start > 0) load(top, count, start + lane, window);
        const int rest = int(lesser(kWindow, stride - start)) - lane;
        AUDITKIT_UNROLL
        for (int at = 0; at < kShare; ++at) {
          E* out = values + (top + at) * stride + start + lane;
          AUDITKIT_UNROLL
          for (int step = 0; step < kSteps; ++step)
            if (at < count && step * kWarp < rest)
              out[step * kWarp] = E(window[step][at] * factors[at]);
        }
      }
    }
  }

 private:
  static constexpr int kSteps = 4, kWindow = kSteps * kWarp;

  // Every 32nd channel from `first` on, centred and scaled.
  AUDITKIT_DEVICE void load(Index top, int count, Index first,
                            Size (&window)[kSteps][kShare]) const {
    const int rest = int(lesser(kWindow, points.width - first));
    const auto read = [&](const T* point, T(&into)[kSteps]) {
      AUDITKIT_UNROLL
      for (int step = 0; step < kSteps; ++step)
        into[step] = step * kWarp < rest ? (point + first)[step * kWarp] : 0;
    };
    T own[kShare][kSteps], samples[3][kSteps];
    AUDITKIT_UNROLL
    for (int at = 0; at < kShare; ++at) read(points[top + (at < count ? at : 0)], own[at]);
    AUDITKIT_UNROLL
    for (int at = 0; at < 3; ++at) read(centres[at], samples[at]);
    AUDITKIT_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const T a = samples[0][step], b = samples[1][step], c = samples[2][step];
      const T median = fmax(fmin(a, b), fmin(fmax(a, b), c));
      const T centre = median - median == 0 ? median : 0;
      AUDITKIT_UNROLL
      for (int at = 0; at < kShare; ++at) window[step][at] = Size((own[at][step] - centre) * scale);
    }
  }
};

// One of `Lanes` threads' share of a squared distance, from the differences. Runs of up to 16 terms
// are computed in the type Term, and added in float64.
template <int Lanes, class Term, class T>
AUDITKIT_DEVICE double direct_distance(const T* left, const T* right, Index width, int lane) {
  constexpr int kSize = Chunk<T>::kSize, kAhead = Lanes > 1 ? 4 : 1, kStep = Lanes * kSize;
  const bool whole = Chunk<T>::suits(left, width) && Chunk<T>::suits(right, width);
  double sum = 0;
  AUDITKIT_ROLLED
  for (Index start = lane * kSize; start < width; start += kAhead * kStep) {
    const int rest = int(lesser(width - start, kAhead * kStep));
    const T *x = left + start, *y = right + start;
    Chunk<T> xs[kAhead] = {}, ys[kAhead] = {};
    if (whole) {
      AUDITKIT_UNROLL
      for (int at = 0; at < kAhead; ++at)
        if (at * kStep < rest)
          xs[at] = Chunk<T>::at(x + at * kStep), ys[at] = Chunk<T>::at(y + at * kStep);
    } else {
      AUDITKIT_UNROLL
      for (int at = 0; at < kAhead; ++at) {
        xs[at] = Chunk<T>::gather(x + at * kStep, rest - at * kStep);
        ys[at] = Chunk<T>::gather(y + at * kStep, rest - at * kStep);
      }
    }
    Term run = 0;
    AUDITKIT_UNROLL
    for (int at = 0; at < kAhead * kSize; ++at) {
      const Term difference = Term(xs[at / kSize][at % kSize]) - Term(ys[at / kSize][at % kSize]);
      run = fma(difference, difference, run);
    }
    sum += run;
  }
  return sum;
}

}  // namespace auditkit::cuda
