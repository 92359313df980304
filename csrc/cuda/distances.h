// The nearest patch to each prototype: direct distances decide between those that pass the screen.
#pragma once

#include "screen.h"

namespace auditkit::cuda {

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
      const T* own = patches + Index{image} * count * width;
      const T* target = prototypes + prototype * width;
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
