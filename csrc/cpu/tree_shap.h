// Path-dependent SHAP values of binary trees, with a case to a lane.
//
// A leaf adds value·(oᵢ − zᵢ)·∫₀¹ Πⱼ≠ᵢ (t·oⱼ + (1 − t)·zⱼ) dt to column i. Here zⱼ is the share of
// training weight that follows the leaf's path at the splits on column j, and oⱼ is 1 if the case
// does. The integrand is a polynomial, so Gauss–Legendre quadrature is exact. Its values pass down
// the tree as products and come back up as sums, so the work is linear in the nodes. Where a path
// splits on a column again, that split undoes the earlier one's part in both.
#pragma once

#include <vector>

#include "tree_leaves.h"

namespace auditkit::AUDITKIT_TARGET {

// One thread's values for a block of cases.
class TreeWalk {
 public:
  static constexpr Index kVector = kLanes<double>, kMostCases = 64;

  TreeWalk(const Forest& forest, Index capacity)
      : forest_(forest),
        capacity_(capacity),
        table_size_(round_up(forest.most_points, kVector)),
        level_size_(kTables * table_size_ + (2 + forest.most_points) * capacity),
        cells_(forest.width * capacity),
        values_(forest.outputs * forest.width * capacity),
        ones_(capacity, 1),
        root_sums_(forest.most_points * capacity),
        levels_(forest.depth * level_size_),
        points_(table_size_, 0.5),
        weights_(table_size_, 0),
        paths_(forest.width, {ones_, 1}) {}

  // cells[count, width] → values[count, width, outputs]
  void explain(const double* cells, Index count, double* values) {
    const Index width = forest_.width, outputs = forest_.outputs;
    lanes_ = round_up(count, kVector);
    for (Index lane = 0; lane < lanes_; ++lane)
      for (Index column = 0; column < width; ++column)
        cells_[column * capacity_ + lane] = cells[std::min(lane, count - 1) * width + column];
    std::fill_n(+values_, outputs * width * capacity_, 0.0);
    for (Index tree = 0; tree < forest_.tree_count; ++tree) add_tree(forest_.trees[tree]);
    for (Index lane = 0; lane < count; ++lane)
      for (Index column = 0; column < width; ++column)
        for (Index output = 0; output < outputs; ++output)
          *values++ = values_[(output * width + column) * capacity_ + lane];
  }

 private:
  using Lanes = Vector<double>;

  // For each quadrature point: what a child's integrand is multiplied by if the case goes to that
  // child or to the other, and the column's part of a child's sum in those two events.
  enum Table { kLeftHit, kLeftMiss, kRightHit, kRightMiss, kLeftGain, kRightGain, kLoss, kTables };

  // What the splits on one column have made of the path so far.
  struct Path {
    const double* follows;  // 1 or 0 for each case.
    double share;
  };

  void add_tree(const Forest::Tree& tree) {
    point_count_ = tree.point_count;
    std::copy_n(forest_.points + tree.first_point, point_count_, +points_);
    std::copy_n(forest_.weights + tree.first_point, point_count_, +weights_);
    for (slot_ = 0; slot_ < forest_.slots; ++slot_) {
      if (is_end(tree.root)) continue;
      output_ = values_ + (tree.first_output + slot_) * forest_.width * capacity_;
      std::fill_n(+root_sums_, point_count_ * lanes_, 1.0);
      visit(tree.root, root_sums_, levels_);
    }
  }

  double value(Index node) const { return forest_.values[node * forest_.slots + slot_]; }
  bool is_end(Index node) const { return forest_.children[node] < 0 || value(node) == 0; }

  // Turns the products that reach a fork into the sums over its leaves, in place.
  void visit(Index node, double* sums, double* level) {
    const Index left = forest_.children[node], right = left + 1, column = forest_.columns[node];
    double *tables = level, *to_left = tables + kTables * table_size_;
    double *to_right = to_left + capacity_, *left_sums = to_right + capacity_;
    const Path before = paths_[column];
    route(node, before.follows, to_left, to_right);
    descend(left, before.share, tables, to_left, to_right, left_sums, sums);
    if (!is_end(left)) {
      paths_[column] = {to_left, before.share * forest_.shares[left]};
      visit(left, left_sums, level + level_size_);
    }
    if (!is_end(right)) {
      paths_[column] = {to_right, before.share * forest_.shares[right]};
      visit(right, sums, level + level_size_);
    }
    paths_[column] = before;
    ascend(tables, to_left, to_right, left_sums, sums, output_ + column * capacity_);
  }

  void route(Index node, const double* follows, double* to_left, double* to_right) const {
    const double* cells = cells_ + forest_.columns[node] * capacity_;
    const double threshold = forest_.thresholds[node];
    const bool by_category = threshold != threshold;
    if (by_category) {
      const CategorySet set(forest_, node);
      for (Index lane = 0, end = lanes_; lane < end; ++lane) to_left[lane] = set.holds(cells[lane]);
    }
    const Lanes if_missing = splat<double>(forest_.missing[node] & Forest::kGoesLeft);
    const Lanes also_missing =
        splat(forest_.missing[node] & Forest::kIncludesZero ? 0 : Limits<double>::quiet_NaN());
    for (Index at = 0, end = lanes_; at < end; at += kVector) {
      const Lanes cell = load(cells + at), followed = load(follows + at);
      Lanes left = by_category ? load(to_left + at) : cell <= threshold ? splat(1.0) : Lanes{};
      left = cell == cell ? left : if_missing;
      left = cell == also_missing ? if_missing : left;
      store(to_left + at, followed * left);
      store(to_right + at, followed - followed * left);
    }
  }

  // Splits the products between the children. A leaf's are multiplied by its value at once.
  void descend(Index left, double share, double* tables, const double* to_left,
               const double* to_right, double* left_sums, double* sums) const {
    const Index size = table_size_, points = point_count_;
    double elsewhere[2];  // The factors for a case that left this column's path further up.
    for (int side = 0; side < 2; ++side) {
      const double scale = is_end(left + side) ? value(left + side) : 1;
      const double own = share * forest_.shares[left + side];
      elsewhere[side] = scale * forest_.shares[left + side];
      for (Index at = 0; at < points; at += kVector) {
        const Lanes t = load<double>(points_ + at), weight = load<double>(weights_ + at);
        const Lanes undo = 1 / (t + (1 - t) * share), hit = t + (1 - t) * own;
        const Lanes earlier_gain = (1 - share) * undo;
        store(tables + (kLeftHit + 2 * side) * size + at, scale * undo * hit);
        store(tables + (kLeftMiss + 2 * side) * size + at, scale * undo * (1 - t) * own);
        store(tables + (kLeftGain + side) * size + at, weight * ((1 - own) / hit - earlier_gain));
        if (side) store(tables + kLoss * size + at, weight * (1 / (t - 1) - earlier_gain));
      }
    }
    for (Index at = 0, end = lanes_; at < end; at += kVector) {
      const auto is_left = load(to_left + at) > 0, is_right = load(to_right + at) > 0;
      for (Index point = 0; point < points; ++point, sums += kVector, left_sums += kVector) {
        const auto entry = [&](Table table) { return splat(tables[table * size + point]); };
        const Lanes products = load(sums);
        const Lanes left_miss = is_right ? entry(kLeftMiss) : splat(elsewhere[0]);
        const Lanes right_miss = is_left ? entry(kRightMiss) : splat(elsewhere[1]);
        const Lanes left_factor = is_left ? entry(kLeftHit) : left_miss;
        const Lanes right_factor = is_right ? entry(kRightHit) : right_miss;
        store(left_sums, products * left_factor);
        store(sums, products * right_factor);
      }
    }
  }

  void ascend(const double* tables, const double* to_left, const double* to_right,
              const double* left_sums, double* sums, double* values) const {
    const Index size = table_size_, points = point_count_;
    for (Index at = 0, end = lanes_; at < end; at += kVector) {
      Lanes if_left{}, if_right{};
      for (Index point = 0; point < points; ++point, sums += kVector, left_sums += kVector) {
        const Lanes left = load(left_sums), right = load(sums);
        const double loss = tables[kLoss * size + point];
        if_left += left * tables[kLeftGain * size + point] + right * loss;
        if_right += right * tables[kRightGain * size + point] + left * loss;
        store(sums, left + right);
      }
      store(values + at,
            load(values + at) + load(to_left + at) * if_left + load(to_right + at) * if_right);
    }
  }

  const Forest& forest_;
  const Index capacity_, table_size_, level_size_;
  Buffer<double> cells_, values_, ones_, root_sums_, levels_, points_, weights_;
  std::vector<Path> paths_;
  Index lanes_ = 0, point_count_ = 0, slot_ = 0;
  double* output_ = nullptr;
};

// A case's values depend on no other case, so the blocks may follow the thread count.
inline void tree_shap(const Team& team, const Forest& forest, const double* cells, Index count,
                      double* values) {
  const Index affordable = (Index{1} << 21) / ((forest.depth + 1) * (forest.most_points + 2));
  const Pieces blocks(count,
                      std::min({TreeWalk::kMostCases, affordable, divide_up(count, team.threads)}),
                      TreeWalk::kVector);
  Tasks tasks(blocks.count);
  tasks.run(team, 2.0 * count * forest.node_count * forest.slots, [&] {
    TreeWalk walk(forest, blocks.size);
    for (Index task; tasks.take(task);) {
      const Index first = blocks.start(task) * forest.width;
      walk.explain(cells + first, blocks.length(task), values + first * forest.outputs);
    }
  });
}

}  // namespace auditkit::AUDITKIT_TARGET
