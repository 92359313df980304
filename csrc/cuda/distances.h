// The nearest patch to each prototype. As on the CPU, scores ‖x‖²/2 − x·p with a bound on their
// rounding error rule out nearly every patch, and direct float64 distances decide between the rest.
#pragma once

#include <limits>

#include "tile.h"

namespace auditkit::cuda {

// A block searches one segment of one image for 128 prototypes.
template <class T>
struct MinDistances {
  const T* patches;     // [images, count, width]
  const T* prototypes;  // [prototype_count, width]
  const T* centre;      // [width]
  double* distances;    // [images, segments, prototype_count]
  Index* winners;       // Likewise.
  Index count, prototype_count, width, segment_size;

  struct Shared {
    Tile<T> tile;
    T highs[kBands][kColumns], limits[kColumns];
    std::uint8_t survivors[kBands][kColumns];
  };

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared& shared) const {
    const Index groups = divide_up(prototype_count, kColumns), part = block / groups;
    const Index segments = divide_up(count, segment_size), first = block % groups * kColumns;
    const Index start = part % segments * segment_size, end = lesser(start + segment_size, count);
    const T* image = patches + part / segments * count * width;
    const Centred<T> right{prototypes + first * width, centre, width,
                           int(lesser(kColumns, prototype_count - first)), 1};
    Cells<T> cells{thread, {}};
    T ceiling = kInfinity;
    double best = 0;
    Index winner = -1;

    for (Index top = start; top < end; top += kRows) {
      const Centred<T> left{image + top * width, centre, width, int(lesser(kRows, end - top)), 1};
      AUDITKIT_TOGETHER(shared.tile.template multiply<true>(left, right, width, cells));
      bound_scores(cells, left.lines, shared);
      AUDITKIT_BARRIER();
      for (int band = 0; band < kBands; ++band)
        if (shared.highs[band][thread] < ceiling) ceiling = shared.highs[band][thread];
      shared.limits[thread] = ceiling + 2 * error(shared.tile.columns.half_norms[thread]);
      AUDITKIT_BARRIER();
      mark_survivors(cells, shared);
      AUDITKIT_BARRIER();

      // Each pass takes every column's next survivor, so that a warp's threads work together.
      std::uint64_t waiting = 0;
      for (int band = 0; band < kBands && thread < right.lines; ++band)
        waiting |= std::uint64_t{shared.survivors[band][thread]} << band * kCells;
      for (waiting &= ~std::uint64_t{0} >> (kRows - left.lines); waiting; waiting &= waiting - 1) {
        const Index patch = top + lowest_bit(waiting);
        const double distance =
            direct_distance(image + patch * width, right.points + thread * width, width);
        if (winner < 0 || (best == best && !(distance >= best))) best = distance, winner = patch;
      }
    }
    if (thread < right.lines) {
      distances[part * prototype_count + first + thread] = best;
      winners[part * prototype_count + first + thread] = winner;
    }
  }

 private:
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  static constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
  static constexpr T kSmallest = std::numeric_limits<T>::min();

  // One point's share of a score's error. Wherever a score might overflow or be NaN, so does this,
  // and nothing is ruled out.
  AUDITKIT_DEVICE T error(T half_norm) const {
    return half_norm * 8 * ((width + 8) * kEpsilon / 8) + kSmallest * width;
  }

  // Turns the sums into lower bounds on the scores, and leaves the least upper bound of each band.
  AUDITKIT_DEVICE void bound_scores(Cells<T>& cells, int rows, Shared& shared) const {
    AUDITKIT_UNROLL
    for (int j = 0; j < kCells; ++j) {
      T high = kInfinity;
      AUDITKIT_UNROLL
      for (int i = 0; i < kCells; ++i) {
        const T half_norm = shared.tile.rows.half_norms[cells.row(i)];
        const T score = half_norm - cells.sums[i][j], doubt = error(half_norm);
        if (cells.row(i) < rows && score + doubt < high) high = score + doubt;
        cells.sums[i][j] = score - doubt;
      }
      shared.highs[cells.band()][cells.column(j)] = high;
    }
  }

  AUDITKIT_DEVICE static void mark_survivors(const Cells<T>& cells, Shared& shared) {
    AUDITKIT_UNROLL
    for (int j = 0; j < kCells; ++j) {
      unsigned bits = 0;
      AUDITKIT_UNROLL
      for (int i = 0; i < kCells; ++i)
        bits |= unsigned(!(cells.sums[i][j] > shared.limits[cells.column(j)])) << i;
      shared.survivors[cells.band()][cells.column(j)] = bits;
    }
  }
};

// A thread sums one entry of the patches' gradient, over the prototypes that its patch won.
template <class T>
struct PatchGradients {
  const T *patches, *prototypes, *upstream;
  const Index* winners;  // [images, prototype_count], sorted within each image
  const Index* order;    // The prototype that each of those belongs to.
  T* gradients;
  Index images, count, prototype_count, width;

  struct Shared {};

  AUDITKIT_DEVICE void run(Index block, int thread, Shared&) const {
    const Index entry = block * kThreads + thread;
    if (entry >= images * count * width) return;
    const Index patch = entry / width % count, first = entry / width / count * prototype_count;
    Index low = first;
    for (Index high = first + prototype_count; low < high;) {
      const Index middle = (low + high) / 2;
      winners[middle] < patch ? low = middle + 1 : high = middle;
    }
    T sum = 0;
    for (; low < first + prototype_count && winners[low] == patch; ++low)
      sum += 2 * upstream[first + order[low]] *
             (patches[entry] - prototypes[order[low] * width + entry % width]);
    gradients[entry] = sum;
  }
};

// A thread sums one entry of the prototypes' gradient, over the images.
template <class T>
struct PrototypeGradients {
  const T *patches, *prototypes, *upstream;
  const Index* winners;
  T* gradients;
  Index images, count, prototype_count, width;

  struct Shared {};

  AUDITKIT_DEVICE void run(Index block, int thread, Shared&) const {
    const Index entry = block * kThreads + thread;
    if (entry >= prototype_count * width) return;
    T sum = 0;
    for (Index image = 0; image < images; ++image) {
      const Index pair = image * prototype_count + entry / width;
      sum += 2 * upstream[pair] *
             (prototypes[entry] - patches[(image * count + winners[pair]) * width + entry % width]);
    }
    gradients[entry] = sum;
  }
};

}  // namespace auditkit::cuda
