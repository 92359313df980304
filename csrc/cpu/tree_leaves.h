// The leaves that cases reach. A block of cases is split at each fork, so that the kind of split
// is the same for all that are looked at together, and no branch depends on a cell.
#pragma once

#include <numeric>

#include "tasks.h"

namespace auditkit::AUDITKIT_TARGET {

// The categories that go left at a fork.
class CategorySet {
 public:
  CategorySet(const Forest& forest, Index node)
      : bits_(forest.sets + forest.set_starts[node]),
        end_(8.0 * (forest.set_starts[node + 1] - forest.set_starts[node])) {}

  AUDITKIT_INLINE bool holds(double cell) const {
    // An unknown code reads a byte that exists, which spares a branch that cannot be foreseen.
    const Index code = greater(lesser(cell, end_ - 1), 0.0);
    return (cell >= 0) & (cell < end_) & (bits_[code >> 3] >> (code & 7));
  }

 private:
  const std::uint8_t* bits_;
  double end_;
};

// One thread's leaves for a block of cases.
struct LeafWalk {
  static constexpr Index kMostCases = 256;

  const Forest& forest;
  const std::int32_t* numbers;
  const double* cells;   // [cases, width]
  std::int32_t* leaves;  // [cases, tree_count], from one tree's column

  void visit(Index node, std::uint16_t* cases, Index count) {
    for (; count > 0 && forest.children[node] >= 0; node = forest.children[node] + 1) {
      const double threshold = forest.thresholds[node];
      const CategorySet set(forest, node);
      const Index to_left =
          threshold == threshold
              ? split(node, cases, count, [=](double cell) { return cell <= threshold; })
              : split(node, cases, count, [=](double cell) { return set.holds(cell); });
      visit(forest.children[node], cases, to_left);
      cases += to_left, count -= to_left;
    }
    for (Index at = 0; at < count; ++at) leaves[cases[at] * forest.tree_count] = numbers[node];
  }

  // Moves the cases that go left to the front, and counts them.
  template <class Test>
  [[gnu::noinline]] Index split(Index node, std::uint16_t* cases, Index count, Test test) const {
    const bool missing_left = forest.missing[node] & Forest::kGoesLeft;
    const bool zero_missing = forest.missing[node] & Forest::kIncludesZero;
    const double* column = cells + forest.columns[node];
    std::uint16_t others[kMostCases];
    Index to_left = 0;
    for (Index at = 0, width = forest.width; at < count; ++at) {
      const std::uint16_t own = cases[at];
      const double cell = column[own * width];
      const bool is_missing = (cell != cell) | (zero_missing & (cell == 0));
      cases[to_left] = others[at - to_left] = own;
      to_left += (is_missing & missing_left) | (!is_missing & test(cell));
    }
    std::copy_n(others, count - to_left, cases + to_left);
    return to_left;
  }
};

inline void tree_leaves(const Team& team, const Forest& forest, const std::int32_t* numbers,
                        const double* cells, Index count, std::int32_t* leaves) {
  const Pieces blocks(count, LeafWalk::kMostCases);
  Tasks tasks(blocks.count);
  tasks.run(team, 8.0 * count * forest.tree_count * forest.depth, [&] {
    std::uint16_t cases[LeafWalk::kMostCases];
    for (Index task; tasks.take(task);) {
      const Index first = blocks.start(task), size = blocks.length(task);
      std::iota(cases, cases + size, 0);
      for (Index tree = 0; tree < forest.tree_count; ++tree)
        LeafWalk{forest, numbers, cells + first * forest.width,
                 leaves + first * forest.tree_count + tree}
            .visit(forest.trees[tree].root, cases, size);
    }
  });
}

}  // namespace auditkit::AUDITKIT_TARGET
