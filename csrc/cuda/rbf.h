// Sums of the RBF kernel matrix. Terms are 2^(x·y − ‖x‖²/2 − ‖y‖²/2), for scaled points.
#pragma once

#include "points.h"
#include "tile.h"

namespace auditkit::cuda {

// A block sums one segment of the others' terms for 128 points.
template <class T>
struct RbfTerms {
  PointSets<T> points;  // The others are the second set.
  const T *scaled, *half_norms;
  const T* weights;  // One for each of the others, or null.
  double* sums;      // [segments, points]
  Index stride, segment_size;
  double rate;  // γ·log₂e

  static constexpr int kWidth = 128;
  using Shared = Tile<T, kWidth>;
  static constexpr int kResident = Shared::kResident;

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared& tile) const {
    const Index count = points.first_count, groups = divide_up(count, kRows);
    const Index segment = block / groups, top = block % groups * kRows;
    const Index start = count + segment * segment_size;
    const Index end = lesser(start + segment_size, points.count());
    const int rows = lesser(kRows, count - top);
    double totals[2] = {};
    for (Index first = start; first < end; first += kWidth) {
      const int columns = lesser(kWidth, end - first);
      typename Shared::Sums cells;
      AUDITKIT_TOGETHER(tile.multiply(Rows<T>{scaled + top * stride, stride, rows},
                                      {scaled + first * stride, stride, columns}, stride, thread,
                                      cells));
      if (cell_row(thread, 0) < rows) add_terms(cells, top, rows, first, columns, thread, totals);
    }
    AUDITKIT_TOGETHER(fold<4>(thread, totals, Sum()));
    AUDITKIT_UNROLL
    for (int i = 0; i < 2; ++i)
      if (thread % 4 == 0 && cell_row(thread, i) < rows)
        sums[segment * count + top + cell_row(thread, i)] = totals[i];
  }

 private:
  // The expanded exponent's error is a few roundings of the two half norms. It is trusted while
  // they add up to less than this plus four times the exponent's own size.
  static constexpr int kTrustedNorms = 32;

  AUDITKIT_DEVICE void add_terms(const typename Shared::Sums& cells, Index top, int rows,
                                 Index first, int columns, int thread, double (&totals)[2]) const {
    const T* own_weights = weights ? weights + (first - points.first_count) : nullptr;
    const Index own[] = {top + cell_row(thread, 0), top + lesser(cell_row(thread, 1), rows - 1)};
    const T own_norms[] = {half_norms[own[0]], half_norms[own[1]]};
    T parts[2] = {};
    unsigned doubtful[2] = {};
    AUDITKIT_UNROLL
    for (int j = 0; j < cells.kColumns; ++j) {
      const int column = cell_column(thread, j);
      const bool inside = column < columns;
      const T other_norm = inside ? half_norms[first + column] : NAN;
      const T weight = inside && own_weights ? own_weights[column] : 1;
      AUDITKIT_UNROLL
      for (int i = 0; i < 2; ++i) {
        const T norms = own_norms[i] + other_norm, power = cells(i, j) - norms;
        const T term = exp2(power);
        const bool trusted = norms + 4 * power < kTrustedNorms && power > -INFINITY;
        parts[i] = trusted ? parts[i] + weight * term : parts[i];
        doubtful[i] |= trusted ? 0 : 1u << j;
      }
    }
    AUDITKIT_UNROLL
    for (int i = 0; i < 2; ++i) {
      totals[i] += parts[i];
      for (; doubtful[i] && cell_row(thread, i) < rows; doubtful[i] &= doubtful[i] - 1) {
        const int column = cell_column(thread, lowest_bit(doubtful[i]));
        if (column >= columns) break;
        const double distance =
            direct_distance<1>(points[own[i]], points[first + column], points.width, 0);
        totals[i] += (own_weights ? own_weights[column] : 1) * exp2(T(-rate * distance));
      }
    }
  }
};

template <class T>
struct RbfSums {
  const T* points;   // [count, width]
  const T* others;   // [other_count, width]
  const T* weights;  // [other_count], or null
  T* sums;           // [count]
  Index count, other_count, width;
  double gamma;

  void operator()(Job& job) const {
    constexpr int kWaves = 16;  // So many that the last, which is not full, costs little.
    const double rate = gamma / std::log(2.0);
    const PointSets<T> both{points, others, count, other_count, width};
    const Prepare<T, T> ready(job, both, T(std::sqrt(2 * rate)));
    const Index groups = divide_up(count, kRows);
    const Index size = job.segment_size(other_count, RbfTerms<T>::kWidth, groups, kWaves);
    const Index segments = divide_up(other_count, size);
    double* parts = job.take<double>(segments * count);
    if (!job.fits()) return;
    if (other_count > 0) job.launch(ready, ready.blocks());
    job.launch(
        RbfTerms<T>{both, ready.values, ready.sizes, weights, parts, ready.stride, size, rate},
        groups * segments);
    const Totals<double, T> totals{parts, nullptr, sums, segments, count, 0};
    job.launch(totals, totals.blocks());
  }
};

}  // namespace auditkit::cuda
