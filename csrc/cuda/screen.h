// A product in half precision, with a bound on its error, rules out nearly every patch as the
// nearest to a prototype.
//
// For a centred patch of length a and prototype of length b, at an angle whose cosine is t, the
// score a·(a/2 − b·t) orders the patches as their distances do. With c channels:
// - Rounding both sides to halves moves t by at most 2⁻¹⁰, by the Cauchy-Schwarz inequality.
// - Tensor cores truncate, which costs t less than 2⁻²² a term. Twice that, for c + 16 terms, also
//   covers the centring, the scaling, halves that underflow and the arithmetic below.
// - a² is a sum of floats, and so is right to within (c + 16)·2⁻²³ of itself.
// - The float64 distances have errors of their own, below (c + 16)·2⁻⁵²·(a + b)², and may tie.
#pragma once

#include "points.h"
#include "tile.h"

namespace auditkit::cuda {

// What one tile of patches holds for one prototype.
struct alignas(8) Shortlist {
  float low, high;        // Bounds on the tile's least score.
  unsigned survivors[4];  // By thread of the quad, and then by that thread's column.
};

// A block screens one tile of one image's patches for 128 prototypes.
template <int Width>
struct Screen {
  const Half *patches, *prototypes;
  const float *patch_lengths, *prototype_lengths;
  Shortlist* shortlists;  // [prototype_count, images, tiles]
  Index images, count, prototype_count, width, stride;

  using Shared = Tile<Half, Width>;
  static constexpr int kResident = Shared::kResident;
  AUDITKIT_ANYWHERE Index tiles() const { return divide_up(count, Width); }
  Index blocks() const { return images * tiles() * divide_up(prototype_count, kRows); }

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared& tile) const {
    const unsigned groups = divide_up(prototype_count, kRows), part = unsigned(block) / groups;
    const Index top = unsigned(block) % groups * Index{kRows};
    const Index start = part % unsigned(tiles()) * Index{Width};
    const Index first = part / unsigned(tiles()) * count + start;
    const int rows = lesser(kRows, prototype_count - top), columns = lesser(Width, count - start);
    typename Shared::Sums cells;
    AUDITKIT_TOGETHER(tile.multiply(Rows<Half>{prototypes + top * stride, stride, rows},
                                    {patches + first * stride, stride, columns}, stride, thread,
                                    cells));

    if (!is_idle(thread, rows))
      AUDITKIT_TOGETHER(shortlist(cells, top, rows, part, patch_lengths + first, columns, thread));
  }

 private:
  AUDITKIT_DEVICE Collective shortlist(typename Shared::Sums& cells, Index top, int rows,
                                       Index part, const float* lengths, int columns,
                                       int thread) const {
    const float terms = float(width + 16), cosine_error = 0x1p-10f + terms * 0x1p-21f;
    const float more = 0.5f + terms * 0x1p-23f, less = 0.5f - terms * 0x1p-23f;
    float b[2], bounds[4] = {INFINITY, INFINITY, INFINITY, INFINITY};  // Two lows and two highs.
    AUDITKIT_UNROLL
    for (int i = 0; i < 2; ++i)
      b[i] = prototype_lengths[top + lesser(cell_row(thread, i), rows - 1)];
    AUDITKIT_UNROLL
    for (int j = 0; j < cells.kColumns; ++j) {
      // Columns past the end are too far away to matter.
      const int column = cell_column(thread, j);
      const float a = column < columns ? lengths[column] : 10 * kLongest;
      AUDITKIT_UNROLL
      for (int i = 0; i < 2; ++i) {
        const float factor = -b[i] / (kHalfLength * kHalfLength), doubt = b[i] * cosine_error;
        const float high = fma(a, fma(factor, cells(i, j), doubt), a * a * more);
        // NaN becomes −∞ here and is passed over there, so it neither is ruled out nor rules out.
        const float low = fmaxf(fma(a, fma(factor, cells(i, j), -doubt), a * a * less), -INFINITY);
        bounds[i] = fminf(bounds[i], low), bounds[2 + i] = fminf(bounds[2 + i], high);
        cells.sums[cells.place(i, j)] = low;
      }
    }
    AUDITKIT_TOGETHER(fold<4>(thread, bounds, Least()));
    AUDITKIT_UNROLL
    for (int i = 0; i < 2; ++i) {
      const float slack = b[i] * b[i] * (terms * 0x1p-50f) + 2 * kShortest * kShortest;
      const float high = fminf(bounds[2 + i] + slack, INFINITY);
      unsigned survivors = 0;
      AUDITKIT_UNROLL
      for (int j = 0; j < cells.kColumns; ++j)
        if (cells(i, j) <= high) survivors |= 1u << j;
      if (cell_row(thread, i) >= rows) continue;
      Shortlist& list = shortlists[(top + cell_row(thread, i)) * images * tiles() + part];
      list.survivors[thread % 4] = survivors;
      if (thread % 4 == 0) list.low = bounds[i], list.high = high;
    }
  }
};

// One thread's share of the patches that are left, in order: one word of every `step`th shortlist.
struct Survivors {
  const Shortlist* lists;
  int word, tile, step, tiles, tile_width;
  float ceiling;  // The least of all the image's highs.
  unsigned waiting = 0;

  // At the end it gives a number that is past the image's end.
  AUDITKIT_DEVICE int front() {
    while (!waiting && (tile += step) < tiles) {
      const unsigned survivors = lists[tile].survivors[word];
      waiting = lists[tile].low > ceiling ? 0 : survivors;
    }
    if (!waiting) return tile = tiles, INT32_MAX;
    return tile * tile_width + cell_column(word, lowest_bit(waiting));
  }
  AUDITKIT_DEVICE void pop() { waiting &= waiting - 1; }
};

}  // namespace auditkit::cuda
