// The nearest patch to each prototype. A product in half precision, with a bound on its error,
// rules out nearly every patch, and direct float64 distances decide between the rest.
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
      const float a = column < columns ? patch_lengths[first + column] : 10 * kLongest;
      AUDITKIT_UNROLL
      for (int i = 0; i < 2; ++i) {
        const float factor = b[i] / (kHalfLength * kHalfLength), doubt = b[i] * cosine_error;
        const float high = a * (a * more + doubt - factor * cells(i, j));
        // NaN becomes −∞ here and is passed over there, so it neither is ruled out nor rules out.
        const float low = fmaxf(a * (a * less - doubt - factor * cells(i, j)), -INFINITY);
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

// A crew of threads takes the direct distances of one prototype to one image's survivors. For long
// images, all of a block's crews share that work.
template <class T, bool Shares>
struct Decide {
  const T *patches, *prototypes;
  const Shortlist* shortlists;
  T* distances;  // [images, stride], of which the first prototype_count
  Index* winners;
  Index images, count, prototype_count, width, stride, tiles, tile_width;

  static constexpr int kResident = 4, kLanes = 8, kCrews = kThreads / kLanes;
  static constexpr int kTeam = Shares ? kCrews : 1;
  Index blocks() const { return divide_up(images * prototype_count * kTeam, kCrews); }

  struct Candidate {
    double distance;
    Index patch;

    // NaN wins, and then the first patch, as in torch.min.
    AUDITKIT_DEVICE void take_if_better(Candidate other) {
      const bool is_nan = distance != distance, other_is_nan = other.distance != other.distance;
      const bool ties = is_nan ? other_is_nan : other.distance == distance;
      if (ties ? other.patch < patch : !is_nan && !(other.distance > distance)) *this = other;
    }
  };
  struct Shared {
    float ceilings[kCrews];
    Candidate best[kCrews];
  };

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared& shared) const {
    const int crew = thread / kLanes, lane = thread % kLanes, member = crew % kTeam;
    const Index pair = lesser((block * kCrews + crew) / kTeam, images * prototype_count - 1);
    const Index prototype = pair / images, image = pair - prototype * images;
    const Shortlist* lists = shortlists + pair * tiles;

    float ceiling[1] = {INFINITY};
    for (Index tile = member * kLanes + lane; tile < tiles; tile += kTeam * kLanes)
      ceiling[0] = fminf(ceiling[0], lists[tile].high);
    AUDITKIT_TOGETHER(fold<kLanes>(thread, ceiling, Least()));
    if constexpr (Shares) {
      if (lane == 0) shared.ceilings[crew] = ceiling[0];
      AUDITKIT_BARRIER();
      for (const float other : shared.ceilings) ceiling[0] = fminf(ceiling[0], other);
    }

    // Each pass takes every crew's next survivor, so that a warp's crews work together.
    Candidate best{INFINITY, count};
    Survivors survivors{lists, member - kTeam};
    for (Index patch; (patch = survivors.next(*this, ceiling[0])) >= 0;) {
      double distance[1] = {direct_distance<kLanes>(patches + (image * count + patch) * width,
                                                    prototypes + prototype * width, width, lane)};
      AUDITKIT_TOGETHER(fold<kLanes>(thread, distance, Sum()));
      best.take_if_better({distance[0], patch});
    }
    if constexpr (Shares) {
      if (lane == 0) shared.best[crew] = best;
      AUDITKIT_BARRIER();
      if (thread == 0)
        for (const Candidate& other : shared.best) best.take_if_better(other);
    }
    if (lane == 0 && member == 0 && block * kCrews + crew < images * prototype_count * kTeam) {
      distances[image * stride + prototype] = T(best.distance);
      winners[image * stride + prototype] = best.patch;
    }
  }

 private:
  struct Survivors {
    const Shortlist* lists;
    Index tile;
    unsigned waiting[4] = {};

    // The next patch, or −1.
    AUDITKIT_DEVICE Index next(const Decide& kernel, float ceiling) {
      for (;;) {
        while (!(waiting[0] | waiting[1] | waiting[2] | waiting[3])) {
          do {
            if ((tile += kTeam) >= kernel.tiles) return -1;
          } while (lists[tile].low > ceiling);
          AUDITKIT_UNROLL
          for (int quad = 0; quad < 4; ++quad) waiting[quad] = lists[tile].survivors[quad];
        }
        int column = -1;
        AUDITKIT_UNROLL
        for (int quad = 0; quad < 4; ++quad)
          if (column < 0 && waiting[quad]) {
            column = cell_column(quad, lowest_bit(waiting[quad]));
            waiting[quad] &= waiting[quad] - 1;
          }
        const Index patch = tile * kernel.tile_width + column;
        if (patch < kernel.count) return patch;
      }
    }
  };
};

template <class T>
struct MinDistances {
  const T* patches;     // [images, count, width]
  const T* prototypes;  // [prototype_count, width]
  T* distances;         // [images, prototype_count]
  Index* winners;       // Likewise.
  Index images, count, prototype_count, width;

  void operator()(Job& job) const {
    if (images == 0 || prototype_count == 0) return;
    with_width(count, [&](auto tile_width) { search<decltype(tile_width)::value>(job); });
  }

 private:
  static constexpr int kMostTilesForACrew = 32;

  template <int Width>
  void search(Job& job) const {
    const Index patch_count = images * count, tiles = divide_up(count, Width);
    const Prepare<T, Half> ready(job, {patches, prototypes, patch_count, prototype_count, width},
                                 1);
    const Index step = job.at_once(prototype_count, images * tiles * sizeof(Shortlist), kRows);
    Shortlist* lists = job.take<Shortlist>(step * images * tiles);
    if (!job.fits()) return;
    job.launch(ready, ready.blocks());
    for (Index first = 0; first < prototype_count; first += step) {
      const Index amount = lesser(step, prototype_count - first), own = patch_count + first;
      const Screen<Width> screen{ready.values, ready.values + own * ready.stride,
                                 ready.sizes,  ready.sizes + own,
                                 lists,        images,
                                 count,        amount,
                                 width,        ready.stride};
      job.launch(screen, screen.blocks());
      const auto decide = [&](auto shares) {
        const Decide<T, decltype(shares)::value> kernel{patches,         prototypes + first * width,
                                                        lists,           distances + first,
                                                        winners + first, images,
                                                        count,           amount,
                                                        width,           prototype_count,
                                                        tiles,           Width};
        job.launch(kernel, kernel.blocks());
      };
      tiles > kMostTilesForACrew ? decide(std::true_type()) : decide(std::false_type());
    }
  }
};

}  // namespace auditkit::cuda
