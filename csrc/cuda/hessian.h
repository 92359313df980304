// Hessian-vector products of a linear head. The cases are projected on the vectors, multiplied by
// their curvature, and projected back. A "direction" is one class of one vector.
#pragma once

#include "job.h"
#include "tile.h"

namespace auditkit::cuda {

// Multiplies the features by a matrix with one row for each direction. The rows of the product are
// the cases, or, going `Back`, the channels. A block takes one tile of one segment of the depth.
template <class T, int Width, bool Back>
struct Project {
  const T* features;  // [cases, width]
  const T* matrix;    // [directions, matrix_stride]
  T* sums;            // [segments, directions, sums_stride]
  Index width, matrix_stride, sums_stride, rows, directions, depth, segment_size;

  using Shared = Tile<T, Width>;
  static constexpr int kResident = Shared::kResident;

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared& tile) const {
    const unsigned across = divide_up(directions, Width), down = divide_up(rows, kRows);
    const Index first = unsigned(block) % across * Index{Width};
    const Index top = unsigned(block) / across % down * Index{kRows};
    const Index segment = unsigned(block) / across / down, start = segment * segment_size;
    const Index steps = lesser(segment_size, depth - start);
    const int lines = lesser(kRows, rows - top);
    const Rows<T> right{matrix + first * matrix_stride + start, matrix_stride,
                        int(lesser(Width, directions - first))};
    typename Shared::Sums cells;
    AUDITKIT_TOGETHER(tile.multiply(left(top, start, lines), right, steps, thread, cells));
    T* out = sums + (segment * directions + first) * sums_stride + top;
    AUDITKIT_UNROLL
    for (int cell = 0; cell < 2 * cells.kColumns; ++cell) {
      const int row = cell_row(thread, cell % 2), column = cell_column(thread, cell / 2);
      if (row < lines && column < right.lines)
        out[column * sums_stride + row] = cells(cell % 2, cell / 2);
    }
  }

 private:
  AUDITKIT_DEVICE auto left(Index top, Index start, int lines) const {
    if constexpr (Back)  // The bias is a last channel of ones.
      return Columns<T>{features + start * width + top, width, lines,
                        int(lesser(lines, width - top))};
    else
      return Rows<T>{features + top * width + start, width, lines};
  }
};

// A thread multiplies one vector's changes to one case's logits by the loss's Hessian in them.
template <class T>
struct Curve {
  const T *probabilities, *weights;
  const T* biases;  // The vectors' last column, or null.
  T* changes;       // [vectors, classes, stride]
  Index count, stride, classes, columns;
  T share;

  static constexpr int kResident = 6;
  struct Shared {};

  AUDITKIT_DEVICE void run(Index block, int thread, Shared&) const {
    const unsigned blocks = divide_up(count, kThreads);
    const Index vector = unsigned(block) / blocks;
    const Index row = unsigned(block) % blocks * Index{kThreads} + thread;
    if (row >= count) return;
    const T* p = probabilities + row * classes;
    T* own = changes + vector * classes * stride + row;
    const auto change = [&](Index k) {
      return own[k * stride] + (biases ? biases[(vector * classes + k) * columns] : 0);
    };
    T mean = 0;
    for (Index k = 0; k < classes; ++k) mean += p[k] * change(k);
    const T factor = weights ? weights[row] * share : share;
    for (Index k = 0; k < classes; ++k)
      own[k * stride] = factor * p[k] * (classes == 1 ? change(k) * (1 - p[k]) : change(k) - mean);
  }
};

template <class T>
struct HeadHvp {
  const T* features;       // [count, width]
  const T* probabilities;  // [count, classes]
  const T* vectors;        // [vector_count, classes, columns]
  const T* weights;        // [count], or null
  T* products;             // Like the vectors.
  Index count, width, vector_count, classes, columns;
  double damping;

  void operator()(Job& job) const {
    if (vector_count * classes * columns == 0) return;
    const Index step = job.at_once(vector_count, classes * count * sizeof(T));
    with_width(step * classes, [&](auto tile) { multiply<decltype(tile)::value>(job, step); });
  }

 private:
  template <int Width>
  void multiply(Job& job, Index step) const {
    using Shape = Tile<T, Width>;
    const Index stride = divide_up(count, Shape::kDepth) * Shape::kDepth;
    const Index tiles = divide_up(columns, kRows) * divide_up(step * classes, Width);
    const Index size = job.segment_size(count, Shape::kDepth, tiles, Shape::kResident);
    const Index segments = divide_up(count, size);
    T* changes = job.take<T>(step * classes * stride);
    T* parts = job.take<T>(segments * step * classes * columns);
    if (!job.fits()) return;
    for (Index first = 0; first < vector_count; first += step) {
      const Index amount = lesser(step, vector_count - first), directions = amount * classes;
      const Index offset = first * classes * columns, across = divide_up(directions, Width);
      job.launch(Project<T, Width, false>{features, vectors + offset, changes, width, columns,
                                          stride, count, directions, width, width},
                 across * divide_up(count, kRows));
      job.launch(
          Curve<T>{probabilities, weights, columns > width ? vectors + offset + width : nullptr,
                   changes, count, stride, classes, columns, T(1.0 / count)},
          amount * divide_up(count, kThreads));
      job.launch(Project<T, Width, true>{features, changes, parts, width, stride, columns, columns,
                                         directions, count, size},
                 across * divide_up(columns, kRows) * segments);
      const Totals<T, T> totals{parts,    vectors + offset,     products + offset,
                                segments, directions * columns, damping};
      job.launch(totals, totals.blocks());
    }
  }
};

}  // namespace auditkit::cuda
