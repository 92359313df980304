// Sums of the RBF kernel matrix. Terms are 2^(x·y − ‖x‖²/2 − ‖y‖²/2), for scaled points.
#pragma once

#include "tile.h"

namespace auditkit::cuda {

// A block sums one segment of the others' terms for 128 points.
template <class T>
struct RbfSums {
  const T* points;   // [count, width]
  const T* others;   // [other_count, width]
  const T* weights;  // [other_count]
  const T* centre;   // [width]
  double* sums;      // [segments, count]
  Index count, other_count, width, segment_size;
  double rate;  // γ·log₂e

  struct Shared {
    Tile<T> tile;
    T band_sums[kBands][kColumns];
  };

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared& shared) const {
    const Index groups = divide_up(count, kColumns), segment = block / groups;
    const Index first = block % groups * kColumns, start = segment * segment_size;
    const Index end = lesser(start + segment_size, other_count);
    const T scale = sqrt(2 * rate);
    const Centred<T> right{points + first * width, centre, width,
                           int(lesser(kColumns, count - first)), scale};
    Cells<T> cells{thread, {}};
    double total = 0;
    for (Index top = start; top < end; top += kRows) {
      const Centred<T> left{others + top * width, centre, width, int(lesser(kRows, end - top)),
                            scale};
      AUDITKIT_TOGETHER(shared.tile.template multiply<true>(left, right, width, cells));
      sum_terms(cells, left, right, weights + top, shared);
      AUDITKIT_BARRIER();
      for (int band = 0; band < kBands; ++band) total += shared.band_sums[band][thread];
    }
    if (thread < right.lines) sums[segment * count + first + thread] = total;
  }

 private:
  // The expanded exponent's error is a few roundings of the two half norms. It is trusted while
  // they add up to less than this plus four times the exponent's own size.
  static constexpr int kTrustedNorms = 32;

  AUDITKIT_DEVICE void sum_terms(const Cells<T>& cells, const Centred<T>& left,
                                 const Centred<T>& right, const T* row_weights,
                                 Shared& shared) const {
    std::uint64_t doubtful = 0;
    AUDITKIT_UNROLL
    for (int j = 0; j < kCells; ++j) {
      const int column = cells.column(j);
      T sum = 0;
      AUDITKIT_UNROLL
      for (int i = 0; i < kCells; ++i) {
        const int row = cells.row(i);
        if (row >= left.lines || column >= right.lines) continue;
        const T norms = shared.tile.rows.half_norms[row] + shared.tile.columns.half_norms[column];
        const T power = cells.sums[i][j] - norms;
        if (norms + 4 * power < kTrustedNorms && power - power == 0)
          sum += row_weights[row] * exp2(power);
        else
          doubtful |= std::uint64_t{1} << (i * kCells + j);
      }
      shared.band_sums[cells.band()][column] = sum;
    }
    for (; doubtful; doubtful &= doubtful - 1) {
      const int cell = lowest_bit(doubtful);
      const int row = cells.row(cell / kCells), column = cells.column(cell % kCells);
      const double distance =
          direct_distance(left.points + row * width, right.points + column * width, width);
      shared.band_sums[cells.band()][column] += row_weights[row] * exp2(T(-rate * distance));
    }
  }
};

}  // namespace auditkit::cuda
