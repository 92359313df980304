// Hessian-vector and Gauss-Newton products of a multilayer perceptron (Pearlmutter 1994).
//
// A task takes one vector through a segment of the cases. A "change" is a derivative along that
// vector. Each block of cases goes up and down all the layers while it is in the cache.
#pragma once

#include <deque>

#include "multiply.h"

namespace auditkit::AUDITKIT_TARGET {

constexpr Index kMlpRows = 192;

template <class T>
struct Block {
  const T* values;
  Index row_step, column_step;
};

// A [depth, width] matrix as panels of [depth, kPanel], the right operand of a product.
template <class T>
class Panels {
 public:
  Panels(Index depth, Index width)
      : depth_(depth), width_(width), values_(depth * round_up(width, kPanel<T>), 0) {}

  void clear() { std::fill_n(+values_, depth_ * round_up(width_, kPanel<T>), T{0}); }

  void fill(Block<T> source) {
    visit([&](Index row, Index column, T& value) {
      value = source.values[row * source.row_step + column * source.column_step];
    });
  }

  void add_transposed_to(T* target) {
    visit([&](Index row, Index column, T value) { target[column * depth_ + row] += value; });
  }

  // out += left · this
  void apply(Block<T> left, Index rows, T* out, Index out_stride) const {
    for (Index first = 0; first < width_; first += kPanel<T>)
      multiply<T>({left.values, left.row_step, 1, values_ + first * depth_, kPanel<T>, out + first,
                   out_stride, depth_},
                  rows, width_ - first, Accumulate{});
  }

  // this += leftᵀ · right
  void add_outer_products(Block<T> left, const T* right, Index right_stride, Index rows) {
    for (Index first = 0; first < width_; first += kPanel<T>)
      multiply<T>({left.values, 1, left.row_step, right + first, right_stride,
                   values_ + first * depth_, kPanel<T>, rows},
                  depth_, width_ - first, Accumulate{});
  }

 private:
  // In squares, so that a transposed source or target stays in the cache.
  template <class Visit>
  void visit(Visit visit) {
    for (Index first = 0; first < width_; first += kPanel<T>)
      for (Index top = 0; top < depth_; top += 16)
        for (Index lane = 0; lane < std::min(kPanel<T>, width_ - first); ++lane)
          for (Index row = top; row < std::min(top + 16, depth_); ++row)
            visit(row, first + lane, values_[first * depth_ + row * kPanel<T> + lane]);
  }

  const Index depth_, width_;
  Buffer<T> values_;
};

// A layer's weights, packed for going up and for going down. The first layer needs neither.
template <class T>
struct PackedWeights {
  Panels<T> up, down;

  PackedWeights(Index fan_in, Index fan_out) : up(fan_in, fan_out), down(fan_out, fan_in) {}

  void fill(const T* weights, Index fan_in, bool for_down) {
    up.fill({weights, 1, fan_in});
    if (for_down) down.fill({weights, fan_in, 1});
  }
};

// One thread's memory for one layer. Its blocks are [kMlpRows, stride], padded with zeros.
template <class T>
struct LayerWork {
  const Layer<T>& layer;
  const Index stride = padded_stride<T>(layer.fan_out), moving = layer.vectors ? layer.fan_in : 0;
  PackedWeights<T> vector{moving, layer.fan_out};
  Panels<T> sums{moving, layer.fan_out};
  Buffer<T> bias_vector{stride, 0}, bias_sums{stride, 0};
  Buffer<T> changes{kMlpRows * stride, 0};             // Of the outputs, before the activation.
  Buffer<T> activation_changes{kMlpRows * stride, 0};  // After it.
  Buffer<T> gradient_changes{kMlpRows * stride, 0};    // Of the loss's gradient in the outputs.
  Buffer<T> gradients{kMlpRows * stride, 0};

  explicit LayerWork(const Layer<T>& layer) : layer(layer) {}

  // Calls visit(offset in a block, read), where read(array) gives that vector of [count, fan_out].
  template <class Visit>
  AUDITKIT_INLINE void for_cases(Index start, Index rows, Visit visit) const {
    for (Index row = 0; row < rows; ++row)
      for_vectors<T>(layer.fan_out, [&](Index at, auto read) {
        visit(row * stride + at,
              [&](const T* array) { return read(array + (start + row) * layer.fan_out); });
      });
  }
};

template <class T>
class MlpSums {
 public:
  MlpSums(const Mlp<T>& mlp, const std::deque<PackedWeights<T>>& weights)
      : mlp_(mlp), weights_(weights) {
    for (Index at = 0; at < mlp.depth; ++at) work_.emplace_back(mlp.layers[at]);
  }

  void compute(Index vector, Index start, Index count) {
    for (Index at = 0; at < mlp_.depth; ++at) {
      auto& work = work_[at];
      const Layer<T>& layer = work.layer;
      work.sums.clear();
      std::fill_n(+work.bias_sums, work.stride, T{0});
      if (layer.vectors)
        work.vector.fill(layer.vectors + vector * layer.fan_out * layer.fan_in, layer.fan_in,
                         at > 0 && layer.gradients);
      if (layer.bias_vectors)
        std::copy_n(layer.bias_vectors + vector * layer.fan_out, layer.fan_out, +work.bias_vector);
    }
    for (Index first = start; first < start + count; first += kMlpRows) {
      const Index rows = std::min(kMlpRows, start + count - first);
      for (Index at = 0; at < mlp_.depth; ++at) go_up(at, first, rows);
      curve(first, rows);
      for (Index at = mlp_.depth - 1; at >= 0; --at) go_down(at, first, rows);
    }
  }

  void add_to_products(Index vector) {
    for (auto& work : work_) {
      const Layer<T>& layer = work.layer;
      if (layer.vectors)
        work.sums.add_transposed_to(layer.products + vector * layer.fan_out * layer.fan_in);
      for (Index at = 0; layer.bias_vectors && at < layer.fan_out; ++at)
        layer.bias_products[vector * layer.fan_out + at] += work.bias_sums[at];
    }
  }

 private:
  static Block<T> inputs(const Layer<T>& layer, Index start) {
    return {layer.inputs + start * layer.fan_in, layer.fan_in, 1};
  }

  void go_up(Index at, Index start, Index rows) {
    auto& work = work_[at];
    const Layer<T>& layer = work.layer;
    T *changes = work.changes, *activation_changes = work.activation_changes;
    for (Index row = 0; row < rows; ++row)
      std::copy_n(+work.bias_vector, work.stride, changes + row * work.stride);
    if (layer.vectors) work.vector.up.apply(inputs(layer, start), rows, changes, work.stride);
    if (at > 0)
      weights_[at].up.apply({work_[at - 1].activation_changes, work_[at - 1].stride, 1}, rows,
                            changes, work.stride);
    if (at + 1 < mlp_.depth)
      work.for_cases(start, rows, [&](Index place, auto read) {
        store(activation_changes + place, load(changes + place) * read(layer.slopes));
      });
  }

  // Multiplies the logits' changes by the mean loss's Hessian in the logits.
  void curve(Index start, Index rows) {
    auto& work = work_.back();
    const T share = T(1) / mlp_.count;
    for (Index row = 0; row < rows; ++row) {
      const T* p = mlp_.probabilities + (start + row) * work.layer.fan_out;
      const T* changes = work.changes + row * work.stride;
      Vector<T> terms{};
      for_vectors<T>(work.layer.fan_out,
                     [&](Index, auto read) { terms += read(p) * read(changes); });
      const T mean = sum_lanes(terms);
      for_vectors<T>(work.layer.fan_out, [&](Index at, auto read) {
        store<T>(work.gradient_changes + row * work.stride + at,
                 share * read(p) * (read(changes) - mean));
      });
    }
  }

  void go_down(Index at, Index start, Index rows) {
    auto& work = work_[at];
    const Layer<T>& layer = work.layer;
    const T* pulls = work.gradient_changes;
    for (Index first = 0; layer.bias_vectors && first < layer.fan_out; first += kLanes<T>) {
      Vector<T> sum{};
      for (Index row = 0; row < rows; ++row) sum += load(pulls + row * work.stride + first);
      store<T>(work.bias_sums + first, load<T>(work.bias_sums + first) + sum);
    }
    if (layer.vectors) work.sums.add_outer_products(inputs(layer, start), pulls, work.stride, rows);
    if (at == 0) return;

    auto& below = work_[at - 1];
    T* pulls_below = below.gradient_changes;
    std::fill_n(pulls_below, rows * below.stride, T{0});
    weights_[at].down.apply({pulls, work.stride, 1}, rows, pulls_below, below.stride);
    if (layer.vectors && layer.gradients) {
      work.for_cases(start, rows, [&](Index place, auto read) {
        store<T>(work.gradients + place, read(layer.gradients));
      });
      work.sums.add_outer_products({below.activation_changes, below.stride, 1}, work.gradients,
                                   work.stride, rows);
      work.vector.down.apply({work.gradients, work.stride, 1}, rows, pulls_below, below.stride);
    }
    const T *slopes = below.layer.slopes, *bends = below.layer.bends, *changes = below.changes;
    below.for_cases(start, rows, [&](Index place, auto read) {
      const Vector<T> pull = load(pulls_below + place) * read(slopes);
      store(pulls_below + place, bends ? pull + read(bends) * load(changes + place) : pull);
    });
  }

  const Mlp<T>& mlp_;
  const std::deque<PackedWeights<T>>& weights_;
  std::deque<LayerWork<T>> work_;
};

// Adds to the layers' products.
template <class T>
void mlp_hvp(const Team& team, const Mlp<T>& mlp) {
  std::deque<PackedWeights<T>> weights;
  double size = 0;
  for (Index at = 0; at < mlp.depth; ++at) {
    const Layer<T>& layer = mlp.layers[at];
    weights.emplace_back(at > 0 ? layer.fan_in : 0, layer.fan_out);
    if (at > 0) weights.back().fill(layer.weights, layer.fan_in, true);
    size += layer.fan_in * layer.fan_out;
  }
  // The cuts follow the shape alone, so that the order of additions does too.
  const Index wanted_size = divide_up(mlp.count, divide_up(16, mlp.vector_count + 1));
  const Pieces segments(mlp.count, std::clamp(wanted_size, 4 * kMlpRows, 64 * kMlpRows), kMlpRows);
  Tasks tasks(mlp.vector_count * segments.count);
  tasks.run(team, 2 * size * mlp.count * mlp.vector_count / kLanes<T>, [&] {
    MlpSums<T> sums(mlp, weights);
    for (Index task; tasks.take(task);) {
      const Index vector = task / segments.count, segment = task % segments.count;
      sums.compute(vector, segments.start(segment), segments.length(segment));
      const auto add = [&] { sums.add_to_products(vector); };
      segments.count == 1 ? add() : tasks.commit_in_order(task, add);
    }
  });
}

}  // namespace auditkit::AUDITKIT_TARGET
