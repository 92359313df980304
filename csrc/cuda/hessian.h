// Hessian-vector products of a linear head. A "direction" is one class of one vector.
#pragma once

#include "tile.h"

namespace auditkit::cuda {

template <class T>
struct Matrix {
  static constexpr bool kAlongDepth = true;
  const T* values;
  Index stride;
  int lines;

  AUDITKIT_DEVICE T operator()(int line, Index at) const { return values[line * stride + at]; }
};

// Features followed by the bias's 1. The lines are the cases, or else channels from `first` on.
template <class T, bool LinesAreCases>
struct Features {
  static constexpr bool kAlongDepth = LinesAreCases;
  const T* values;
  Index width, first;
  int lines;

  AUDITKIT_DEVICE T operator()(int line, Index at) const {
    const Index row = LinesAreCases ? line : at, channel = LinesAreCases ? at : first + line;
    return channel < width ? values[row * width + channel] : T(1);
  }
};

// A block takes a group of whole vectors through one segment of the cases. Each run of 128 cases is
// projected, multiplied by its curvature and projected back, in scratch memory that stays cached.
template <class T>
struct HeadHvp {
  const T* features;       // [count, width]
  const T* probabilities;  // [count, classes]
  const T* shares;         // [count]: each case's weight over the number of cases
  const T* vectors;        // [vector_count, classes, columns]
  T* scratch;              // [blocks, group_size·classes, 128]
  T* sums;                 // [segments, vector_count, classes, columns]
  Index count, width, columns, classes, vector_count, group_size, segment_size;

  using Shared = Tile<T>;

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared& tile) const {
    const Index groups = divide_up(vector_count, group_size), segment = block / groups;
    const Index first = block % groups * group_size * classes;
    const Index directions = lesser(group_size * classes, vector_count * classes - first);
    const Index start = segment * segment_size, end = lesser(start + segment_size, count);
    T* changes = scratch + block * group_size * classes * kColumns;
    T* own_sums = sums + (segment * vector_count * classes + first) * columns;
    Cells<T> cells{thread, {}};

    for (Index run = start; run < end; run += kColumns) {
      const int cases = lesser(kColumns, end - run);
      for (Index top = 0; top < directions; top += kRows) {
        const Matrix<T> left{vectors + (first + top) * columns, columns,
                             int(lesser(kRows, directions - top))};
        const Features<T, true> right{features + run * width, width, 0, cases};
        AUDITKIT_TOGETHER(tile.template multiply<false>(left, right, columns, cells));
        write(cells, changes + top * kColumns, kColumns, left.lines, cases, false);
      }
      AUDITKIT_BARRIER();
      for (Index top = 0; top < directions && thread < cases; top += classes)
        curve(run + thread, changes + top * kColumns + thread);
      for (Index top = 0; top < directions; top += kRows)
        for (Index channel = 0; channel < columns; channel += kColumns) {
          const Matrix<T> left{changes + top * kColumns, kColumns,
                               int(lesser(kRows, directions - top))};
          const Features<T, false> right{features + run * width, width, channel,
                                         int(lesser(kColumns, columns - channel))};
          AUDITKIT_TOGETHER(tile.template multiply<false>(left, right, cases, cells));
          write(cells, own_sums + top * columns + channel, columns, left.lines, right.lines,
                run > start);
        }
    }
  }

 private:
  AUDITKIT_DEVICE static void write(const Cells<T>& cells, T* out, Index stride, int rows,
                                    int columns, bool add) {
    AUDITKIT_UNROLL
    for (int cell = 0; cell < kCells * kCells; ++cell) {
      const int i = cell / kCells, j = cell % kCells;
      if (cells.row(i) >= rows || cells.column(j) >= columns) continue;
      T& target = out[cells.row(i) * stride + cells.column(j)];
      target = add ? target + cells.sums[i][j] : cells.sums[i][j];
    }
  }

  // Multiplies one vector's changes to one case's logits by the loss's Hessian in those logits.
  AUDITKIT_DEVICE void curve(Index row, T* changes) const {
    const T* p = probabilities + row * classes;
    T mean = 0;
    for (Index k = 0; k < classes; ++k) mean += p[k] * changes[k * kColumns];
    for (Index k = 0; k < classes; ++k)
      changes[k * kColumns] = shares[row] * p[k] * (changes[k * kColumns] - mean);
  }
};

}  // namespace auditkit::cuda
