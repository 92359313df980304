// The gradients of the least distances. Each pair of a prototype and its winner pulls on both.
#pragma once

#include "job.h"

namespace auditkit::cuda {

// The first blocks take one patch each, and the rest take the prototypes.
template <class T>
struct MinDistancesBackward {
  const T* patches;      // [images, count, width]
  const T* prototypes;   // [prototype_count, width]
  const Index* winners;  // [images, prototype_count]
  const T* upstream;     // Likewise.
  T *patch_gradients, *prototype_gradients;
  Index images, count, prototype_count, width;

  void operator()(Job& job) const {
    job.launch(*this, images * count + divide_up(prototype_count * width, kThreads));
  }

  static constexpr int kResident = 4, kWarps = kThreads / kWarp, kShare = 4;
  struct Shared {
    T sums[kWarps][kShare * kWarp];
  };

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared& shared) const {
    if (block >= images * count)
      sum_over_images((block - images * count) * kThreads + thread);
    else
      for (Index channel = 0; channel < width; channel += kShare * kWarp)
        AUDITKIT_TOGETHER(sum_over_prototypes(block, channel, thread, shared));
  }

 private:
  AUDITKIT_DEVICE void sum_over_images(Index entry) const {
    if (entry >= prototype_count * width) return;
    const Index prototype = entry / width, channel = entry % width;
    T sum = 0;
    for (Index image = 0; image < images; ++image) {
      const Index pair = image * prototype_count + prototype;
      sum += 2 * upstream[pair] *
             (prototypes[entry] - patches[(image * count + winners[pair]) * width + channel]);
    }
    prototype_gradients[entry] = sum;
  }

  // A few patches win most prototypes, so the warps share them out. Each looks at 32 at a time.
  AUDITKIT_DEVICE Collective sum_over_prototypes(Index patch, Index start, int thread,
                                                 Shared& shared) const {
    const int warp = thread / kWarp, lane = thread % kWarp;
    const int channels = lesser(kShare * kWarp, width - start);
    const Index image = patch / count, pairs = image * prototype_count;
    T own[kShare], sums[kShare] = {};
    AUDITKIT_UNROLL
    for (int at = 0; at < kShare; ++at)
      own[at] = patches[patch * width + start + lesser(lane + at * kWarp, channels - 1)];
    for (Index top = warp * kWarp; top < prototype_count; top += kThreads) {
      const bool inside = top + lane < prototype_count;
      unsigned won[1] = {unsigned(inside && winners[pairs + top + lane] == patch - image * count)
                         << lane};
      AUDITKIT_TOGETHER(fold<kWarp>(thread, won, Sum()));
      for (; won[0]; won[0] &= won[0] - 1) {
        const Index prototype = top + lowest_bit(won[0]);
        const T* other = prototypes + prototype * width + start;
        AUDITKIT_UNROLL
        for (int at = 0; at < kShare; ++at)
          sums[at] += 2 * upstream[pairs + prototype] *
                      (own[at] - other[lesser(lane + at * kWarp, channels - 1)]);
      }
    }
    AUDITKIT_UNROLL
    for (int at = 0; at < kShare; ++at) shared.sums[warp][lane + at * kWarp] = sums[at];
    AUDITKIT_BARRIER();
    if (thread < channels) {
      T total = 0;
      for (const auto& part : shared.sums) total += part[thread];
      patch_gradients[patch * width + start + thread] = total;
    }
    AUDITKIT_BARRIER();
  }
};

}  // namespace auditkit::cuda
