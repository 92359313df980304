// Gradients of the least distances: 2·upstream·(x − p) for the winning patch, its negative for p.
#pragma once

#include "tasks.h"

namespace auditkit::AUDITKIT_TARGET {

template <class T>
AUDITKIT_INLINE void add_difference(T* __restrict sum, T factor, const T* left, const T* right,
                                    Index width) {
  Index at = 0;
  for (; at + kLanes<T> <= width; at += kLanes<T>)
    store(sum + at, load(sum + at) + factor * (load(left + at) - load(right + at)));
  for (; at < width; ++at) sum[at] += factor * (left[at] - right[at]);
}

template <class T>
void min_distances_backward(const Team& team, const Search<T>& search, const Index* winners,
                            const T* upstream, T* patch_gradients, T* prototype_gradients) {
  const Index count = search.prototype_count, width = search.width;
  const Index image_size = search.count * width;
  // A task owns the gradients of one image, or of one group of prototypes.
  const Index image_tasks = patch_gradients ? search.images : 0;
  const Pieces groups(prototype_gradients ? count : 0, 64);
  Tasks tasks(image_tasks + groups.count);

  const auto for_image = [&](Index image) {
    T* gradients = patch_gradients + image * image_size;
    const T* patches = search.patches + image * image_size;
    std::fill_n(gradients, image_size, T{0});
    for (Index prototype = 0; prototype < count; ++prototype) {
      const Index pair = image * count + prototype, patch = winners[pair] * width;
      add_difference(gradients + patch, 2 * upstream[pair], patches + patch,
                     search.prototypes + prototype * width, width);
    }
  };
  const auto for_prototypes = [&](Index first, Index size) {
    std::fill_n(prototype_gradients + first * width, size * width, T{0});
    for (Index image = 0; image < search.images; ++image)
      for (Index prototype = first; prototype < first + size; ++prototype) {
        const Index pair = image * count + prototype;
        add_difference(prototype_gradients + prototype * width, 2 * upstream[pair],
                       search.prototypes + prototype * width,
                       search.patches + image * image_size + winners[pair] * width, width);
      }
  };
  tasks.run(team, 4.0 * search.images * (count + search.count) * width / kLanes<T>, [&] {
    for (Index task; tasks.take(task);) {
      if (task < image_tasks)
        for_image(task);
      else
        for_prototypes(groups.start(task - image_tasks), groups.length(task - image_tasks));
    }
  });
}

}  // namespace auditkit::AUDITKIT_TARGET
