// Sums and columns of the RBF kernel matrix. Terms are computed as 2^(−rate·‖x − y‖²).
#pragma once

#include "points.h"

namespace auditkit::AUDITKIT_TARGET {

constexpr double kLog2E = 1.442695040888963407;
constexpr Index kRbfBlock = 384, kRbfRows = 96;
// The expanded exponent's error is a few roundings of the two half norms. It is trusted while they
// add up to less than this plus four times the exponent's own size.
constexpr int kTrustedNorms = 32;

// One thread's share of the sums. Points lie across the lanes and others down the rows.
template <class T>
class RbfBlocks {
 public:
  RbfBlocks(const Rbf<T>& rbf, const Frame<T>& frame, const T* weights, Index block_size)
      : rbf_(rbf),
        frame_(frame),
        weights_(weights),
        rows_(kRbfRows, rbf.width),
        columns_(block_size, rbf.width),
        dots_(kRbfRows * kPanel<T>),
        mirrored_(kRbfRows * kLanes<T>) {}

  void set_points(Index start, Index count) {
    first_point_ = start;
    columns_.fill(frame_, rbf_.points + start * rbf_.width, count);
  }

  // Adds these others' terms to the points' sums. With Mirror, where points and others are one
  // array, it also adds the points' terms to the others' sums.
  template <bool Mirror>
  void add(Index start, Index count, double* point_sums, double* other_sums) {
    for (Index done = 0; done < count; done += kRbfRows) {
      first_other_ = start + done;
      rows_.fill(frame_, rbf_.others + first_other_ * rbf_.width, std::min(kRbfRows, count - done));
      if (Mirror) std::fill_n(+mirrored_, rows_.count * kLanes<T>, T{0});
      for (Index first = 0; first < columns_.count; first += kLanes<T>) {
        if (first % kPanel<T> == 0) columns_.dot(rows_, first, dots_);
        const auto norms = load<T>(columns_.half_norms + first) + rows_.largest_half_norm;
        const Vector<T> sums = all_lanes(norms < T(kTrustedNorms)) ? sum_terms<Mirror, false>(first)
                                                                   : sum_terms<Mirror, true>(first);
        for (Index lane = 0; lane < kLanes<T>; ++lane) point_sums[first + lane] += sums[lane];
      }
      for (Index row = 0; Mirror && row < rows_.count; ++row)
        other_sums[done + row] += sum_lanes(load<T>(mirrored_ + row * kLanes<T>));
    }
  }

 private:
  template <bool Mirror, bool Checked>
  Vector<T> sum_terms(Index first) {
    const T *dots = dots_ + first % kPanel<T>, *row_norms = rows_.half_norms;
    const T* weights = weights_ + first_other_;
    T* mirrored = mirrored_;
    const Vector<T> point_norms = load<T>(columns_.half_norms + first);
    Vector<T> point_weights{}, sums{};
    if (Mirror)
      point_weights =
          load_first(weights_ + first_point_ + first, std::min(kLanes<T>, columns_.count - first));
    for (Index row = 0, rows = rows_.count; row < rows; ++row) {
      const Vector<T> norms = point_norms + row_norms[row];
      Vector<T> powers = load(dots + row * kPanel<T>) - norms;
      if constexpr (Checked) {
        const auto trusted =
            (norms + 4 * powers < T(kTrustedNorms)) & (powers >= Limits<T>::lowest());
        if (!all_lanes(trusted)) [[unlikely]]
          powers = recompute(powers, trusted, first, row);
      }
      const Vector<T> terms = exp2<T>(powers);
      sums += weights[row] * terms;
      if constexpr (Mirror)
        store(mirrored + row * kLanes<T>, load(mirrored + row * kLanes<T>) + point_weights * terms);
    }
    return sums;
  }

  template <class Mask>
  [[gnu::noinline]] Vector<T> recompute(Vector<T> powers, Mask trusted, Index first, Index row) {
    const T* other = rbf_.others + (first_other_ + row) * rbf_.width;
    for (Index lane = 0; lane < kLanes<T>; ++lane) {
      if (trusted[lane]) continue;
      const Index point = first_point_ + std::min(first + lane, columns_.count - 1);
      powers[lane] =
          -rbf_.gamma * distance(rbf_.points + point * rbf_.width, other, rbf_.width) * kLog2E;
    }
    return powers;
  }

  const Rbf<T>& rbf_;
  const Frame<T>& frame_;
  const T* weights_;
  Rows<T> rows_;
  Columns<T> columns_;
  Buffer<T> dots_, mirrored_;
  Index first_point_ = 0, first_other_ = 0;
};

template <class T>
void rbf_sums(const Team& team, const Rbf<T>& rbf, const T* weights, T* sums) {
  const bool symmetric = rbf.points == rbf.others && rbf.count == rbf.other_count;
  // The cuts follow the shape alone, so that the order of additions does too.
  const Pieces blocks(rbf.count, std::min(kRbfBlock, rbf.count / 8), kPanel<T>);
  const Index wanted_segments = symmetric ? 1 : divide_up(32, blocks.count + 1);
  const Pieces segments(
      rbf.other_count,
      symmetric ? rbf.other_count : std::max<Index>(2048, rbf.other_count / wanted_segments));

  const Frame<T> frame(rbf.others, rbf.other_count, rbf.width, std::sqrt(2 * kLog2E * rbf.gamma));
  const Buffer<T> ones(weights ? 0 : rbf.other_count, 1);
  Buffer<double> totals(rbf.count, 0);
  Tasks tasks(blocks.count * segments.count);
  tasks.run(team, 1.0 * rbf.count * rbf.other_count * (rbf.width + 16) / kLanes<T>, [&] {
    RbfBlocks<T> work(rbf, frame, weights ? weights : ones, blocks.size);
    Buffer<double> point_sums(blocks.size), other_sums(symmetric ? rbf.count : 0);
    for (Index task; tasks.take(task);) {
      const Index block = task / segments.count, segment = task % segments.count;
      const Index start = blocks.start(block), size = blocks.length(block);
      // A symmetric block meets the points before it once, for both sides. Later tasks are longer,
      // so none waits long to commit.
      const Index mirrored = symmetric ? start : 0;
      std::fill_n(+point_sums, blocks.size, 0.0);
      std::fill_n(+other_sums, mirrored, 0.0);
      work.set_points(start, size);
      work.template add<true>(0, mirrored, point_sums, other_sums);
      work.template add<false>(symmetric ? start : segments.start(segment),
                               symmetric ? size : segments.length(segment), point_sums, nullptr);
      tasks.commit_in_order(task, [&] {
        for (Index at = 0; at < size; ++at) totals[start + at] += point_sums[at];
        for (Index at = 0; at < mirrored; ++at) totals[at] += other_sums[at];
      });
    }
  });
  std::copy_n(+totals, rbf.count, sums);
}

template <class T>
void rbf_columns(const Team& team, const Rbf<T>& rbf, T* columns) {
  const Index width = rbf.width;
  const double gamma = rbf.gamma;
  const Pieces blocks(rbf.count, (128 << 10) / sizeof(T) / (width + kLanes<T>), kLanes<T>);
  Tasks tasks(blocks.count);
  tasks.run(team, 1.0 * rbf.count * rbf.other_count * (2 * width / kLanes<T> + 8), [&] {
    Buffer<T> terms(blocks.size, 0);
    for (Index block; tasks.take(block);) {
      const Index start = blocks.start(block), size = blocks.length(block);
      const T* points = rbf.points + start * width;
      for (Index column = 0; column < rbf.other_count; ++column) {
        const T* other = rbf.others + column * width;
        for (Index at = 0; at < size; ++at)
          terms[at] = -gamma * distance(points + at * width, other, width) * kLog2E;
        for (Index at = 0; at < size; at += kLanes<T>)
          store<T>(terms + at, exp2<T>(load<T>(terms + at)));
        std::copy_n(+terms, size, columns + column * rbf.count + start);
      }
    }
  });
}

}  // namespace auditkit::AUDITKIT_TARGET
