// The few nearest rows to each query, with a query to a lane. A scorer bounds a block of distances
// from below, and only a row that may beat a query's last neighbour so far is looked at.
#pragma once

#include "distances.h"

namespace auditkit::AUDITKIT_TARGET {

// Squared distances, plus a cost for each category that differs. A score is ‖x‖²/2 − x·q and half
// of those costs, less what rounding may have added.
template <class T>
class PointScorer {
 public:
  using Problem = Points<T>;
  using Score = T;
  static constexpr Index kRows = 48, kColumns = kPanel<T>, kQueriesInAVector = kLanes<T>;

  PointScorer(const Problem& problem, Index capacity)
      : problem_(problem),
        slack_(2 * relative_error<T>(problem.width + problem.category_count)),
        capacity_(round_up(capacity, kColumns)),
        frame_(problem.queries, problem.query_count, problem.width, 1),
        rows_(kRows, problem.width),
        columns_(capacity, problem.width),
        categories_(problem.category_count * capacity_, 0) {}

  void set_queries(Index first, Index count) {
    const Index kinds = problem_.category_count;
    first_query_ = first;
    columns_.fill(frame_, problem_.queries + first * problem_.width, count);
    shrink(columns_.half_norms, count);
    for (Index query = 0; query < count; ++query)
      for (Index kind = 0; kind < kinds; ++kind)
        categories_[kind * capacity_ + query] =
            problem_.query_categories[(first + query) * kinds + kind];
  }

  void set_rows(Index first, Index count) {
    first_row_ = first;
    rows_.fill(frame_, problem_.rows + first * problem_.width, count);
    shrink(rows_.half_norms, count);
  }

  void score(Index panel, Index columns, T* scores) const {
    const auto finish = [half_norms = +rows_.half_norms](Index row, int, auto& dots) {
      AUDITKIT_UNROLL
      for (Vector<T>& dot : dots) dot = half_norms[row++] - dot;
    };
    columns_.dot(rows_, panel, scores, finish);
    const Index kinds = problem_.category_count;
    for (Index kind = 0; kind < kinds; ++kind) {
      const Vector<T> cost = splat<T>(problem_.costs[kind] / 2 * (1 - slack_));
      for (Index first = 0; first < columns; first += kLanes<T>) {
        const Vector<T> own = load<T>(categories_ + kind * capacity_ + panel + first);
        const T* theirs = problem_.row_categories + first_row_ * kinds + kind;
        for (Index row = 0, rows = rows_.count; row < rows; ++row) {
          T* score = scores + row * kColumns + first;
          store(score, load(score) + (own != theirs[row * kinds] ? cost : Vector<T>{}));
        }
      }
    }
  }

  double distance(Index query, Index row, T) const {
    const Index width = problem_.width, kinds = problem_.category_count;
    query += first_query_;
    double total =
        precise_distance(problem_.rows + row * width, problem_.queries + query * width, width);
    for (Index kind = 0; kind < kinds; ++kind)
      if (problem_.row_categories[row * kinds + kind] !=
          problem_.query_categories[query * kinds + kind])
        total += problem_.costs[kind];
    return total;
  }

  // No row that scores above this is nearer than `distance`.
  T limit(Index query, double distance) const {
    if (distance == 0) return -Limits<T>::infinity();
    const double underflow = double(Limits<T>::min()) * (problem_.width + problem_.category_count);
    return distance / 2 * (1 + slack_) - columns_.half_norms[query] + underflow;
  }

 private:
  // Where a product might overflow, a NaN keeps every score from ruling anything out.
  void shrink(T* half_norms, Index count) const {
    for (T* half_norm = half_norms; half_norm < half_norms + count; ++half_norm)
      *half_norm =
          *half_norm < Limits<T>::max() / 8 ? *half_norm * (1 - slack_) : Limits<T>::quiet_NaN();
  }

  const Problem& problem_;
  const T slack_;
  const Index capacity_;
  const Frame<T> frame_;
  Rows<T> rows_;
  Columns<T> columns_;
  Buffer<T> categories_;  // [category_count, capacity]
  Index first_query_ = 0, first_row_ = 0;
};

// The number of columns in which two rows of codes differ. A score is that number itself.
template <class Code>
class CodeScorer {
 public:
  using Problem = Neighbours<Code>;
  using Score = float;
  static constexpr Index kRows = 16, kColumns = kPanel<Code>, kQueriesInAVector = kLanes<Code>;

  CodeScorer(const Problem& problem, Index capacity)
      : problem_(problem), columns_(round_up(capacity, kColumns) * problem.width, 0) {}

  void set_queries(Index first, Index count) {
    const Index width = problem_.width;
    for (Index query = 0; query < count; ++query) {
      Code* target = columns_ + query / kColumns * kColumns * width + query % kColumns;
      for (Index at = 0; at < width; ++at)
        target[at * kColumns] = problem_.queries[(first + query) * width + at];
    }
  }

  void set_rows(Index first, Index count) { first_row_ = first, row_count_ = count; }

  template <int Vectors = kPanelVectors>
  void score(Index panel, Index columns, float* scores) const {
    if constexpr (Vectors > 1)
      if (columns <= (Vectors - 1) * kLanes<Code>)
        return score<Vectors - 1>(panel, columns, scores);
    for (Index top = 0; top < row_count_; top += kTileRows)
      score_tile<Vectors>(top, columns_ + panel * problem_.width, scores + top * kColumns);
  }

  double distance(Index, Index, float score) const { return score; }
  float limit(Index, double distance) const { return distance - 1; }

 private:
  static constexpr Index kTileRows = 4;

  template <int Vectors>
  [[gnu::noinline]] void score_tile(Index top, const Code* columns,
                                    float* __restrict scores) const {
    constexpr Index kSpan = Vectors * kLanes<Code>;
    const Index width = problem_.width;
    const Code* rows[kTileRows];
    for (Index row = 0; row < kTileRows; ++row) {
      rows[row] = problem_.rows + (first_row_ + std::min(top + row, row_count_ - 1)) * width;
      std::fill_n(scores + row * kColumns, kSpan, float(width));
    }
    for (Index at = 0; at < width;) {
      Vector<Code> equal[kTileRows][Vectors] = {};
      // As many columns as a lane can count.
      for (const Index end = std::min<Index>(width, at + Limits<Code>::max()); at < end; ++at) {
        AUDITKIT_UNROLL
        for (Index row = 0; row < kTileRows; ++row) {
          const Vector<Code> code = splat(rows[row][at]);
          AUDITKIT_UNROLL
          for (int v = 0; v < Vectors; ++v)
            count_equal(equal[row][v], load(columns + at * kColumns + v * kLanes<Code>), code);
        }
      }
      Code counts[kTileRows][kSpan];
      AUDITKIT_UNROLL
      for (Index row = 0; row < kTileRows; ++row) {
        AUDITKIT_UNROLL
        for (int v = 0; v < Vectors; ++v) store(counts[row] + v * kLanes<Code>, equal[row][v]);
      }
      for (Index row = 0; row < kTileRows; ++row)
        for (Index lane = 0; lane < kSpan; ++lane)
          scores[row * kColumns + lane] -= int(counts[row][lane]);
    }
  }

  const Problem& problem_;
  Buffer<Code> columns_;  // Panels of [width, kColumns].
  Index first_row_ = 0, row_count_ = 0;
};

template <class T>
bool share_a_mark(const Neighbours<T>& problem, Index query, Index row) {
  const Index count = problem.mark_count;
  const Index *own = problem.query_marks + query * count, *theirs = problem.row_marks + row * count;
  for (Index kind = 0; kind < count; ++kind)
    if (own[kind] == theirs[kind] && own[kind] != 0) return true;
  return false;
}

// Each query meets the rows in order, so ties go to the first, however the queries are grouped.
template <class Scorer>
void nearest_rows(const Team& team, const typename Scorer::Problem& problem, double* distances,
                  Index* winners) {
  using Score = typename Scorer::Score;
  const Index wanted = problem.wanted, queries = problem.query_count;
  std::fill_n(distances, queries * wanted, Limits<double>::infinity());
  std::fill_n(winners, queries * wanted, -1);
  if (wanted == 0 || queries == 0) return;

  // A group of queries stays in the second-level cache while the rows stream past.
  const Index cached = (384 << 10) / sizeof(*problem.queries) / (problem.width + 1);
  const Index rounds = divide_up(queries, std::max(cached, Scorer::kColumns) * team.threads);
  const Pieces groups(queries, divide_up(queries, rounds * team.threads),
                      Scorer::kQueriesInAVector);
  Tasks tasks(groups.count);
  const double pairs = 1.0 * problem.count * queries;
  tasks.run(team, pairs * (problem.width + 8) / Scorer::kQueriesInAVector, [&] {
    Scorer scorer(problem, groups.size);
    Buffer<Score> scores(Scorer::kRows * Scorer::kColumns), limits(groups.size);
    for (Index task; tasks.take(task);) {
      const Index start = groups.start(task), size = groups.length(task);
      const auto offer = [&](Index query, Index row, Score score) {
        if (share_a_mark(problem, start + query, row)) return;
        const double distance = scorer.distance(query, row, score);
        double* least = distances + (start + query) * wanted;
        Index *nearest = winners + (start + query) * wanted, place = wanted - 1;
        if (!(distance < least[place])) return;
        for (; place > 0 && distance < least[place - 1]; --place)
          least[place] = least[place - 1], nearest[place] = nearest[place - 1];
        least[place] = distance, nearest[place] = row;
        limits[query] = scorer.limit(query, least[wanted - 1]);
      };

      scorer.set_queries(start, size);
      std::fill_n(+limits, groups.size, Limits<Score>::infinity());
      for (Index top = 0; top < problem.count; top += Scorer::kRows) {
        const Index rows = std::min(Scorer::kRows, problem.count - top);
        scorer.set_rows(top, rows);
        for (Index panel = 0; panel < size; panel += Scorer::kColumns) {
          const Index columns = std::min(Scorer::kColumns, size - panel);
          scorer.score(panel, columns, scores);
          for (Index first = 0; first < columns; first += kLanes<Score>) {
            const unsigned real = (1u << std::min(kLanes<Score>, columns - first)) - 1;
            for (Index row = 0; row < rows; ++row) {
              const Score* own = scores + row * Scorer::kColumns + first;
              unsigned live = real & ~lanes_above(own, limits + panel + first);
              for (; live; live &= live - 1)
                offer(panel + first + __builtin_ctz(live), top + row, own[__builtin_ctz(live)]);
            }
          }
        }
      }
    }
  });
}

}  // namespace auditkit::AUDITKIT_TARGET
