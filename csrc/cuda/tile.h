// The tiled product under every kernel. A block multiplies 64 rows by 128 columns, and each thread
// keeps 8 × 8 of the sums in registers. Thread t also owns column t, for work that runs down it.
#pragma once

#include "device.h"

namespace auditkit::cuda {

constexpr int kRows = 64, kColumns = kThreads, kCells = 8;
constexpr int kBands = kRows / kCells, kThreadsInBand = kThreads / kBands;

AUDITKIT_DEVICE Index lesser(Index left, Index right) { return left < right ? left : right; }
AUDITKIT_DEVICE Index divide_up(Index total, Index step) { return (total + step - 1) / step; }

// One thread's sums. Its columns are two runs of four, so that a warp's 16-byte reads of shared
// memory fall in different banks.
template <class T>
struct Cells {
  const int thread;
  T sums[kCells][kCells];

  AUDITKIT_DEVICE int band() const { return thread / kThreadsInBand; }
  AUDITKIT_DEVICE int row(int i) const { return band() * kCells + i; }
  AUDITKIT_DEVICE int column(int j) const {
    return thread % kThreadsInBand * 4 + j % 4 + j / 4 * (kColumns / 2);
  }
};

// A slice of one operand in shared memory. A "line" is a row of the left or a column of the right.
//
// An operand has a count of `lines`, gives operator()(line, depth), and says with kAlongDepth which
// way its memory runs, so that neighbouring threads read neighbouring addresses.
template <class T, int Lines>
struct Slice {
  static constexpr int kDepth = 64 / sizeof(T), kShare = Lines * kDepth / kThreads;
  alignas(16) T values[kDepth][Lines + 16 / sizeof(T)];
  T half_norms[Lines];

  struct Place {
    int line, step;
  };
  template <class Operand>
  AUDITKIT_DEVICE static Place place(int thread, int item) {
    if (Operand::kAlongDepth)
      return {thread / kDepth + item * (kThreads / kDepth), thread % kDepth};
    return {thread % Lines, thread / Lines + item * (kThreads / Lines)};
  }

  template <class Operand>
  AUDITKIT_DEVICE static void fetch(const Operand& operand, Index start, Index depth, int thread,
                                    T (&share)[kShare]) {
    AUDITKIT_UNROLL
    for (int item = 0; item < kShare; ++item) {
      const Place at = place<Operand>(thread, item);
      const bool inside = at.line < operand.lines && start + at.step < depth;
      share[item] = inside ? operand(at.line, start + at.step) : T(0);
    }
  }

  template <class Operand>
  AUDITKIT_DEVICE void store(int thread, const T (&share)[kShare]) {
    AUDITKIT_UNROLL
    for (int item = 0; item < kShare; ++item) {
      const Place at = place<Operand>(thread, item);
      values[at.step][at.line] = share[item];
    }
  }
};

template <class T>
struct Tile {
  using LeftSlice = Slice<T, kRows>;
  using RightSlice = Slice<T, kColumns>;
  LeftSlice rows;
  RightSlice columns;

  // With Norms it also leaves half of each line's squared norm. It starts with a barrier.
  template <bool Norms, class Left, class Right>
  AUDITKIT_DEVICE Collective multiply(const Left left, const Right right, Index depth,
                                      Cells<T>& cells) {
    const int thread = cells.thread;
    T left_share[LeftSlice::kShare], right_share[RightSlice::kShare];
    T row_norm = 0, column_norm = 0;
    AUDITKIT_UNROLL
    for (int cell = 0; cell < kCells * kCells; ++cell) cells.sums[cell / kCells][cell % kCells] = 0;
    AUDITKIT_BARRIER();
    LeftSlice::fetch(left, 0, depth, thread, left_share);
    RightSlice::fetch(right, 0, depth, thread, right_share);
    for (Index start = 0; start < depth; start += LeftSlice::kDepth) {
      rows.template store<Left>(thread, left_share);
      columns.template store<Right>(thread, right_share);
      AUDITKIT_BARRIER();
      // The next slice travels to registers while this one is multiplied.
      LeftSlice::fetch(left, start + LeftSlice::kDepth, depth, thread, left_share);
      RightSlice::fetch(right, start + LeftSlice::kDepth, depth, thread, right_share);
      accumulate(cells);
      if (Norms) {
        row_norm += squares(rows, thread % kRows);
        column_norm += squares(columns, thread);
      }
      AUDITKIT_BARRIER();
    }
    if (Norms) {
      if (thread < kRows) rows.half_norms[thread] = row_norm / 2;
      columns.half_norms[thread] = column_norm / 2;
      AUDITKIT_BARRIER();
    }
  }

 private:
  AUDITKIT_DEVICE void accumulate(Cells<T>& cells) const {
    AUDITKIT_UNROLL
    for (int step = 0; step < LeftSlice::kDepth; ++step) {
      T factors[kCells];
      AUDITKIT_UNROLL
      for (int j = 0; j < kCells; ++j) factors[j] = columns.values[step][cells.column(j)];
      AUDITKIT_UNROLL
      for (int i = 0; i < kCells; ++i) {
        const T factor = rows.values[step][cells.row(i)];
        AUDITKIT_UNROLL
        for (int j = 0; j < kCells; ++j) cells.sums[i][j] += factor * factors[j];
      }
    }
  }

  template <int Lines>
  AUDITKIT_DEVICE static T squares(const Slice<T, Lines>& slice, int line) {
    T sum = 0;
    AUDITKIT_UNROLL
    for (int step = 0; step < LeftSlice::kDepth; ++step)
      sum += slice.values[step][line] * slice.values[step][line];
    return sum;
  }
};

// Points as scale·(x − centre), which keeps the expanded form's rounding error small.
template <class T>
struct Centred {
  static constexpr bool kAlongDepth = true;
  const T *points, *centre;
  Index width;
  int lines;
  T scale;

  AUDITKIT_DEVICE T operator()(int line, Index at) const {
    return (points[line * width + at] - centre[at]) * scale;
  }
};

template <class T>
AUDITKIT_DEVICE double direct_distance(const T* left, const T* right, Index width) {
  double sum = 0;
  for (Index at = 0; at < width; ++at) {
    const double difference = double(left[at]) - double(right[at]);
    sum += difference * difference;
  }
  return sum;
}

}  // namespace auditkit::cuda
