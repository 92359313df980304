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

struct Candidate {
  double distance;
  int patch;

  // NaN wins, and then the first patch, as in torch.min.
  AUDITKIT_DEVICE void take_if_better(Candidate other) {
    const bool is_nan = distance != distance, other_is_nan = other.distance != other.distance;
    const bool ties = is_nan ? other_is_nan : other.distance == distance;
    if (ties ? other.patch < patch : !is_nan && !(other.distance > distance)) *this = other;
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

// A crew of eight threads takes the direct distances of one prototype to one image's survivors.
// For long images, all of a block's crews share that work.
template <class T, bool Shares>
struct Decide {
  const T *patches, *prototypes;
  const Shortlist* shortlists;
  T* distances;  // [images, stride], of which the first prototype_count
  Index* winners;
  Index width, stride;
  int images, count, prototype_count, tiles, tile_width;
  int rounds;  // A block goes on to further prototypes while its images are in the cache.

  static constexpr int kResident = 3, kLanes = 8, kCrews = kThreads / kLanes;
  static constexpr int kTeam = Shares ? kCrews : 1;
  // A warp's crews take one prototype, so that it is read once, to a group of up to four images.
  AUDITKIT_ANYWHERE int group_bits() const {
    return Shares || images == 1 ? 0 : images == 2 ? 1 : 2;
  }
  Index blocks() const {
    const Index pairs = divide_up(images, 1 << group_bits()) * prototype_count << group_bits();
    return divide_up(pairs, rounds * kCrews / kTeam);
  }

  struct Shared {
    float ceilings[kCrews];
    Candidate best[kCrews];
  };

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared& shared) const {
    const int crew = thread / kLanes, lane = thread % kLanes, member = crew % kTeam;
    for (int round = 0; round < rounds; ++round) {
      const unsigned pair = Shares ? block : (block * rounds + round) * kCrews + crew;
      const unsigned rank = pair >> group_bits(), group = rank / prototype_count;
      const int prototype = rank - group * prototype_count;
      const int image = (group << group_bits()) + pair - (rank << group_bits());
      const bool inside = image < images;
      // A crew reads two shortlists at a time.
      Survivors survivors{shortlists + (Index{prototype} * images + image) * tiles,
                          lane % 4,
                          (member - kTeam) * 2 + lane / 4,
                          2 * kTeam,
                          inside ? tiles : 0,
                          tile_width,
                          INFINITY};
      if (tiles > 1) AUDITKIT_TOGETHER(find_ceiling(survivors, thread, shared));

      // Float32 settles most contests. The others are held again in float64.
      Candidate best;
      bool is_close = true;
      const T *own = patches + Index{image} * count * width,
              *target = prototypes + prototype * width;
      if (!Shares && sizeof(T) == 4)
        AUDITKIT_TOGETHER(contest<float>(own, target, survivors, thread, best, is_close));
      unsigned any_close;
      AUDITKIT_TOGETHER(vote(thread, is_close, any_close));
      if (any_close) {
        Candidate exact;
        bool unused;
        if (!is_close) survivors.tiles = 0;
        AUDITKIT_TOGETHER(contest<double>(own, target, survivors, thread, exact, unused));
        if (is_close) best = exact;
      }
      if constexpr (Shares) {
        if (lane == 0) shared.best[crew] = best;
        AUDITKIT_BARRIER();
        if (thread == 0)
          for (const Candidate& other : shared.best) best.take_if_better(other);
      }
      if (inside && lane == 0 && member == 0) {
        distances[image * stride + prototype] = T(best.distance);
        winners[image * stride + prototype] = best.patch;
      }
    }
  }

 private:
  AUDITKIT_DEVICE Collective find_ceiling(Survivors& survivors, int thread, Shared& shared) const {
    float least[] = {INFINITY};
    for (int tile = thread % (kTeam * kLanes); tile < survivors.tiles; tile += kTeam * kLanes)
      least[0] = fminf(least[0], survivors.lists[tile].high);
    AUDITKIT_TOGETHER(fold<kLanes>(thread, least, Least()));
    if constexpr (Shares) {
      if (thread % kLanes == 0) shared.ceilings[thread / kLanes] = least[0];
      AUDITKIT_BARRIER();
      for (const float other : shared.ceilings) least[0] = fminf(least[0], other);
    }
    survivors.ceiling = least[0];
  }

  // Each pass takes every crew's next survivor. A distance in float32 is within 19 roundings of the
  // true one, unless its terms underflow or overflow.
  template <class Term>
  AUDITKIT_DEVICE Collective contest(const T* image, const T* prototype, Survivors survivors,
                                     int thread, Candidate& best, bool& is_close) const {
    best = {INFINITY, count}, is_close = false;
    for (;;) {
      const int own = survivors.front();
      unsigned any_left;
      AUDITKIT_TOGETHER(vote(thread, own < count, any_left));
      if (!any_left) break;
      int first[] = {own};
      AUDITKIT_TOGETHER(fold<kLanes>(thread, first, Least()));
      const int patch = first[0];
      const bool is_real = patch < count;
      if (patch == own) survivors.pop();
      double distance[] = {direct_distance<kLanes, Term>(image + patch * width, prototype,
                                                         is_real ? width : 0, thread % kLanes)};
      AUDITKIT_TOGETHER(fold<kLanes>(thread, distance, Sum()));
      if (!is_real) continue;
      const float found = distance[0], gap = fabsf(found - float(best.distance));
      is_close |= !(found < 1e37f && gap > found * 0x1p-18f + 1e-30f);
      best.take_if_better({distance[0], patch});
    }
  }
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
  static constexpr int kMostTilesForACrew = 32, kMostRounds = 32;

  template <int Width>
  void search(Job& job) const {
    const Index patch_count = images * count, tiles = divide_up(count, Width);
    const Prepare<T, Half> ready(job, {patches, prototypes, patch_count, prototype_count, width},
                                 1);
    const Index step = job.at_once(prototype_count, images * tiles * sizeof(Shortlist), kRows);
    if (greater(count, images * step) >= 1 << 30)
      throw std::runtime_error("the search is too large");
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
        Decide<T, decltype(shares)::value> kernel{patches,
                                                  prototypes + first * width,
                                                  lists,
                                                  distances + first,
                                                  winners + first,
                                                  width,
                                                  prototype_count,
                                                  int(images),
                                                  int(count),
                                                  int(amount),
                                                  int(tiles),
                                                  Width,
                                                  1};
        if (!shares)
          kernel.rounds =
              lesser(kMostRounds, job.segment_size(kernel.blocks(), 1, 1, kernel.kResident));
        job.launch(kernel, kernel.blocks());
      };
      tiles > kMostTilesForACrew ? decide(std::true_type()) : decide(std::false_type());
    }
  }
};

}  // namespace auditkit::cuda
