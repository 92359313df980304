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

  // The median of three of the second set, which a stray value does not drag away. Any centre is
  // correct.
  AUDITKIT_DEVICE T centre(Index channel) const {
    const T a = second[channel], b = second[second_count / 2 * width + channel];
    const T c = second[(second_count - 1) * width + channel];
    const T median = fmax(fmin(a, b), fmin(fmax(a, b), c));
    return median - median == 0 ? median : 0;
  }
};

// A warp prepares four points. With E = T it gives scale·(x − centre) and half its squared norm.
// With E = Half it gives x − centre stretched to kHalfLength, and the length that it had.
template <class T, class E>
struct Prepare {
  static constexpr bool kStretches = std::is_same_v<E, Half>;
  using Size = std::conditional_t<kStretches, float, T>;

  PointSets<T> points;
  T scale;
  Index stride;
  E* values;
  Size* sizes;

  Prepare(Job& job, PointSets<T> points, T scale)
      : points(points),
        scale(scale),
        stride(divide_up(points.width, 32 / sizeof(E)) * (32 / sizeof(E))),
        values(job.take<E>(points.count() * stride)),
        sizes(job.take<Size>(points.count())) {}

  static constexpr int kResident = sizeof(T) == 4 ? 4 : 2, kShare = 4;
  struct Shared {};
  Index blocks() const { return divide_up(points.count(), kThreads / kWarp * kShare); }

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared&) const {
    const Index top = (block * kThreads + thread) / kWarp * kShare;
    const int count = int(lesser(kShare, points.count() - top));
    const T* own[kShare];
    Size squares[kShare] = {}, factors[kShare];
    AUDITKIT_UNROLL
    for (int at = 0; at < kShare; ++at) own[at] = points[lesser(top + at, points.count() - 1)];

    each_value(own, thread, [&](int at, Index, Size value) { squares[at] += value * value; });
    AUDITKIT_TOGETHER(fold<kWarp>(thread, squares, Sum()));
    AUDITKIT_UNROLL
    for (int at = 0; at < kShare; ++at) {
      Size size = squares[at] / 2;
      if (kStretches)
        size = squares[at] < kLongest * kLongest ? fmaxf(sqrtf(squares[at]), kShortest) : NAN;
      factors[at] = kStretches ? kHalfLength / size : 1;
      if (thread % kWarp == at && at < count) sizes[top + at] = size;
    }
    each_value(own, thread, [&](int at, Index channel, Size value) {
      if (at < count) values[(top + at) * stride + channel] = E(value * factors[at]);
    });
  }

 private:
  template <class Use>
  AUDITKIT_DEVICE void each_value(const T* const (&own)[kShare], int thread, Use use) const {
    constexpr int kAhead = 4;  // Loads wait together.
    for (Index start = thread % kWarp; start < stride; start += kAhead * kWarp) {
      T centred[kAhead][kShare];
      AUDITKIT_UNROLL
      for (int step = 0; step < kAhead; ++step) {
        const Index channel = lesser(start + step * kWarp, points.width - 1);
        const T centre = points.centre(channel);
        AUDITKIT_UNROLL
        for (int at = 0; at < kShare; ++at) centred[step][at] = own[at][channel] - centre;
      }
      AUDITKIT_UNROLL
      for (int step = 0; step < kAhead; ++step) {
        const Index channel = start + step * kWarp;
        AUDITKIT_UNROLL
        for (int at = 0; at < kShare; ++at)
          if (channel < stride)
            use(at, channel, channel < points.width ? Size(centred[step][at] * scale) : 0);
      }
    }
  }
};

// One of `Lanes` threads' share of a squared distance, from the differences, in float64.
template <int Lanes, class T>
AUDITKIT_DEVICE double direct_distance(const T* left, const T* right, Index width, int lane) {
  constexpr int kSize = Chunk<T>::kSize, kAhead = Lanes > 1 ? 4 : 1;
  const bool whole = Chunk<T>::suits(left, width) && Chunk<T>::suits(right, width);
  double sum = 0;
  for (Index start = lane * kSize; start < width; start += kAhead * Lanes * kSize) {
    const int rest = int(lesser(width - start, kAhead * Lanes * kSize));
    Chunk<T> xs[kAhead] = {}, ys[kAhead] = {};
    AUDITKIT_UNROLL
    for (int step = 0; step < kAhead; ++step) {
      const int skip = step * Lanes * kSize;
      const T *x = left + start + skip, *y = right + start + skip;
      if (!whole)
        xs[step] = Chunk<T>::gather(x, rest - skip), ys[step] = Chunk<T>::gather(y, rest - skip);
      else if (skip < rest)
        xs[step] = Chunk<T>::at(x), ys[step] = Chunk<T>::at(y);
    }
    AUDITKIT_UNROLL
    for (int step = 0; step < kAhead; ++step) {
      if (step * Lanes * kSize >= rest) break;
      AUDITKIT_UNROLL
      for (int at = 0; at < kSize; ++at) {
        const double difference = double(xs[step].values[at]) - double(ys[step].values[at]);
        sum = fma(difference, difference, sum);
      }
    }
  }
  return sum;
}

}  // namespace auditkit::cuda
