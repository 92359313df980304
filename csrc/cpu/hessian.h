// Hessian-vector products of a linear head, in one pass over the features.
//
// Softmax ignores a shift common to all logits. So the last class can be subtracted from the others
// and left out, and its product is minus the sum of theirs. A "direction" is one of the remaining
// classes of one vector, numbered class by class.
#pragma once

#include <cmath>

#include "multiply.h"

namespace auditkit::AUDITKIT_TARGET {

constexpr Index kHeadRows = 96, kMostDirections = 512;

// The last class inherits the rounding errors of all the others. Among many classes that is too
// high a price for too small a saving.
constexpr Index count_free_classes(Index classes) {
  return classes == 1 || classes > 16 ? classes : classes - 1;
}

template <class T>
struct Directions {
  const Index vectors, free_classes, count, width;
  // So few would leave most lanes empty, so they are kept as rows and take dot products.
  const bool few = count <= kLanes<T> / 4;
  const Index row_stride = round_up(width, kLanes<T>);
  Buffer<T> values;  // Otherwise panels of [width, kPanel].

  Directions(const Head<T>& head, const T* source, Index vectors)
      : vectors(vectors),
        free_classes(count_free_classes(head.classes)),
        count(vectors * free_classes),
        width(head.width + head.bias),
        values(few ? count * row_stride : round_up(count, kPanel<T>) * width, 0) {
    for (Index direction = 0; direction < count; ++direction) {
      const T* vector = source + direction % vectors * head.classes * width;
      const T *own = vector + direction / vectors * width, *last = vector + free_classes * width;
      const Index lane = direction % kPanel<T>, step = few ? 1 : kPanel<T>;
      T* target = values + (few ? direction * row_stride : (direction - lane) * width + lane);
      for (Index at = 0; at < width; ++at)
        target[at * step] = head.classes == free_classes ? own[at] : own[at] - last[at];
    }
  }
};

// One thread's sums over a range of cases.
template <class T>
class HeadSums {
 public:
  const Index stride;
  Buffer<T> sums;  // [directions, stride]
  double imbalance = 0;

  HeadSums(const Head<T>& head, const Directions<T>& directions)
      : stride(padded_stride<T>(directions.width)),
        sums(directions.count * stride),
        head_(head),
        directions_(directions),
        logit_stride_(padded_stride<T>(directions.count)),
        features_(kHeadRows * stride, 0),
        logits_(kHeadRows * logit_stride_) {}

  void compute(Index start, Index count) {
    std::fill_n(+sums, directions_.count * stride, T{0});
    for (Index done = 0; done < count; done += kHeadRows) {
      const Index rows = std::min(kHeadRows, count - done);
      copy_features(start + done, rows);
      project(rows, head_.features + (start + done + rows) * head_.width);
      for (Index row = 0; row < rows; ++row)
        curve(start + done + row, logits_ + row * logit_stride_);
      for (Index first = 0; first < directions_.width; first += kPanel<T>)
        multiply<T>(
            {logits_, 1, logit_stride_, features_ + first, stride, sums + first, stride, rows},
            directions_.count, directions_.width - first, Accumulate{});
    }
  }

 private:
  void copy_features(Index start, Index rows) {
    const Index width = head_.width;
    for (Index row = 0; row < rows; ++row) {
      const T* source = head_.features + (start + row) * width;
      T* target = features_ + row * stride;
      for_vectors<T>(width, [&](Index at, auto read) { store(target + at, read(source)); });
      if (head_.bias) target[width] = 1;
    }
  }

  // How each direction changes each case's logit.
  void project(Index rows, const T* upcoming) {
    const Index width = directions_.width, count = directions_.count;
    if (!directions_.few) {
      for (Index first = 0; first < count; first += kPanel<T>)
        multiply<T>({features_, stride, 1, directions_.values + first * width, kPanel<T>,
                     logits_ + first, logit_stride_, width, upcoming},
                    rows, count - first);
      return;
    }
    for (Index direction = 0; direction < count; ++direction)
      for (Index row = 0; row < rows; ++row) {
        const T* values = directions_.values + direction * directions_.row_stride;
        const T* features = features_ + row * stride;
        Vector<T> dots{};
        for (Index at = 0; at < width; at += kLanes<T>)
          dots += load(features + at) * load(values + at);
        logits_[row * logit_stride_ + direction] = sum_lanes(dots);
      }
  }

  // Multiplies one case's logit changes by its share of the loss's Hessian in the logits.
  AUDITKIT_INLINE void curve(Index row, T* logits) {
    const Index classes = head_.classes, free_classes = directions_.free_classes;
    const Index vectors = directions_.vectors;
    const T* p = head_.probabilities + row * classes;
    const T share = head_.weights ? head_.weights[row] * per_case_ : per_case_;
    T total = classes == 1 ? 1 : p[0];
    for (Index k = 1; k < classes; ++k) total += p[k];
    imbalance = std::max<double>(imbalance, std::abs(total - 1));

    Index at = 0;
    if (classes <= 2) {
      const T curvature = share * p[0] * (classes == 1 ? 1 - p[0] : p[1]);
      for (; at + kLanes<T> <= vectors; at += kLanes<T>)
        store(logits + at, load(logits + at) * curvature);
      for (; at < vectors; ++at) logits[at] *= curvature;
      return;
    }
    const auto softmax = [&]<class V>(T* changes, V mean) {
      V change;
      for (Index k = 0; k < free_classes; ++k) {
        std::memcpy(&change, changes + k * vectors, sizeof change);
        mean += p[k] * change;
      }
      for (Index k = 0; k < free_classes; ++k) {
        std::memcpy(&change, changes + k * vectors, sizeof change);
        change = share * p[k] * (total * change - mean);
        std::memcpy(changes + k * vectors, &change, sizeof change);
      }
    };
    for (; at + kLanes<T> <= vectors; at += kLanes<T>) softmax(logits + at, Vector<T>{});
    for (; at < vectors; ++at) softmax(logits + at, T{});
  }

  const Head<T>& head_;
  const Directions<T>& directions_;
  const T per_case_ = T(1) / std::max<Index>(1, head_.count);
  const Index logit_stride_;
  Buffer<T> features_, logits_;
};

template <class T>
double head_hvp_block(const Team& team, const Head<T>& head, const T* vectors, Index vector_count,
                      T* products) {
  const Directions<T> directions(head, vectors, vector_count);
  const Index width = directions.width;
  // The cuts follow the shape alone, so that the order of additions does too.
  const Pieces segments(
      head.count, std::clamp<Index>(head.count / 32, 4 * kHeadRows, 64 * kHeadRows), kHeadRows);
  Buffer<double> totals(directions.count * width, 0);
  double imbalance = 0;
  Tasks tasks(segments.count);
  tasks.run(team, 2.0 * head.count * (directions.count + 2) * (width / kLanes<T> + 1), [&] {
    HeadSums<T> work(head, directions);
    for (Index task; tasks.take(task);) {
      work.compute(segments.start(task), segments.length(task));
      tasks.commit_in_order(task, [&] {
        imbalance = std::max(imbalance, work.imbalance);
        for (Index direction = 0; direction < directions.count; ++direction)
          for (Index at = 0; at < width; ++at)
            totals[direction * width + at] += work.sums[direction * work.stride + at];
      });
    }
  });

  Buffer<double> last(width);
  for (Index vector = 0; vector < vector_count; ++vector) {
    std::fill_n(+last, width, 0.0);
    for (Index k = 0; k < head.classes; ++k) {
      const Index first = (vector * head.classes + k) * width;
      const double* total =
          k < directions.free_classes ? totals + (k * vector_count + vector) * width : +last;
      for (Index at = 0; at < width; ++at) {
        products[first + at] = total[at] + head.damping * vectors[first + at];
        last[at] -= total[at];
      }
    }
  }
  return imbalance;
}

template <class T>
double head_hvp(const Team& team, const Head<T>& head, const T* vectors, Index vector_count,
                T* products) {
  if (head.classes == 0) return 0;
  const Pieces blocks(vector_count, kMostDirections / count_free_classes(head.classes));
  double imbalance = 0;
  for (Index block = 0; block < blocks.count; ++block) {
    const Index first = blocks.start(block) * head.classes * (head.width + head.bias);
    imbalance = head_hvp_block(team, head, vectors + first, blocks.length(block), products + first);
  }
  return imbalance;
}

}  // namespace auditkit::AUDITKIT_TARGET
