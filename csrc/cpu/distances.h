// The nearest patch to each prototype. A matrix product with a bound on its rounding error rules
// out nearly every patch, and direct distances decide between the rest.
#pragma once

#include "points.h"

namespace auditkit::AUDITKIT_TARGET {

constexpr Index kSearchRows = 120;
// With this few prototypes a product would leave most lanes empty.
template <class T>
constexpr Index kDirectPrototypes = kLanes<T> / 4 + 1;

// Bounds the rounding error of a sum over `width` channels, relative to the size of its terms.
template <class T>
T relative_error(Index width) {
  return (width + 8) * Limits<T>::epsilon();
}

struct Nearest {
  double distance;
  Index patch;
};
constexpr Nearest kNoneYet{Limits<double>::infinity(), -1};

// One prototype against one image. Patches must be offered in order, for ties to go to the first.
template <class T>
struct Contest {
  const T *patches, *prototype;
  Index width;

  AUDITKIT_INLINE void offer(Nearest& best, Index patch) const {
    const double candidate = distance(patches + patch * width, prototype, width);
    const double margin = 1.0 + relative_error<T>(width);
    if (candidate > best.distance * margin) return;
    if (best.patch < 0 || candidate * margin < best.distance || is_nearer(patch, best.patch))
      best = {candidate, patch};
  }

  // The same, for a known distance that is as likely to win as to lose: that takes no branch.
  AUDITKIT_INLINE void offer_unforeseeable(Nearest& best, Index patch, double candidate) const {
    const double margin = 1.0 + relative_error<T>(width);
    const Index wins = candidate * margin < best.distance;
    const bool is_close = wins + (candidate > best.distance * margin) == 0;
    if (is_close || candidate <= kSmallestDistance) [[unlikely]]
      return offer(best, patch);
    best = {lesser(candidate, best.distance), best.patch + ((patch - best.patch) & -wins)};
  }

  bool is_nearer(Index patch, Index holder) const {
    const double ours = precise_distance(patches + patch * width, prototype, width);
    const double theirs = precise_distance(patches + holder * width, prototype, width);
    return !std::isnan(theirs) && !(ours >= theirs);
  }
};

// One thread's search for a group of prototypes. A score is ‖x‖²/2 − x·p, which orders patches as
// the distance does.
template <class T>
class Screen {
 public:
  static constexpr Index kGroupBytes = 256 << 10;

  Screen(const Frame<T>& frame, Index group_size)
      : frame_(frame),
        rows_(kSearchRows, frame.width),
        columns_(group_size, frame.width),
        scores_(kSearchRows * kPanel<T>),
        ceilings_(round_up(group_size, kLanes<T>)) {}

  void search(const T* patches, Index start, Index length, const T* prototypes, Index count,
              Nearest* best) {
    if (prototypes != prototypes_ || count != count_) {
      prototypes_ = prototypes;
      count_ = count;
      set_prototypes();
    }
    std::fill_n(+ceilings_, round_up(count, kLanes<T>), Limits<T>::infinity());
    const Pieces chunks(length, kSearchRows, 6);
    for (Index chunk = 0; chunk < chunks.count; ++chunk) {
      const Index first_patch = start + chunks.start(chunk);
      rows_.fill(frame_, patches + first_patch * frame_.width, chunks.length(chunk));
      rule_out_repeats(patches + first_patch * frame_.width);
      search_chunk(patches, first_patch, 0, best);
    }
  }

 protected:
  virtual void set_prototypes() { columns_.count = 0; }

  // Offers the chunk that is in rows_ to the prototypes from `panel` on.
  virtual void search_chunk(const T* patches, Index first_patch, Index panel, Nearest* best) {
    if (columns_.count == 0) columns_.fill(frame_, prototypes_, count_);
    for (; panel < count_; panel += kPanel<T>) {
      score(panel);
      for (Index first = panel; first < std::min(count_, panel + kPanel<T>); first += kLanes<T>)
        decide(patches, first_patch, first, best);
    }
  }

  // Lowers a vector of prototypes' ceilings, and gives the scores above which no row can win.
  Vector<T> tighten(Index first, const T* half_norms) {
    const Index width = frame_.width;
    // Wherever a score might overflow or be NaN, so does the error, and no row is ruled out.
    const Vector<T> size = (load(half_norms) + rows_.largest_half_norm) * 8;
    const Vector<T> error = size * (relative_error<T>(width) / 8) + Limits<T>::min() * width;
    const Vector<T> ceiling =
        lesser(lowest_[first % kPanel<T> / kLanes<T>] + error, load<T>(ceilings_ + first));
    store<T>(ceilings_ + first, ceiling);
    return ceiling + error;
  }

  // A blank background repeats one patch, and every copy would tie and need its direct distance.
  void rule_out_repeats(const T* patches) {
    const Index width = frame_.width;
    std::uint8_t seen[512] = {};
    for (Index row = 1; row < rows_.count; ++row) {
      std::uint32_t hash;
      std::memcpy(&hash, rows_.half_norms + row, sizeof hash);
      std::uint8_t& earlier = seen[hash * 2654435761u >> 23];
      if (rows_.half_norms[earlier] == rows_.half_norms[row] &&
          !std::memcmp(patches + earlier * width, patches + row * width, width * sizeof(T)))
        rows_.half_norms[row] = Limits<T>::infinity();
      else
        earlier = row;
    }
  }

  void score(Index panel) {
    std::fill_n(lowest_, kPanelVectors, splat(Limits<T>::infinity()));
    const auto finish = [half_norms = +rows_.half_norms, lowest = lowest_](Index row, int v,
                                                                           auto& dots) {
      Vector<T> low = lowest[v];
      AUDITKIT_UNROLL
      for (Vector<T>& dot : dots) {
        dot = half_norms[row++] - dot;
        low = lesser(dot, low);
      }
      lowest[v] = low;
    };
    columns_.dot(rows_, panel, scores_, finish);
  }

  // Offers each of a vector of prototypes the rows that rounding error leaves in doubt.
  void decide(const T* patches, Index first_patch, Index first, Nearest* best) {
    const T* scores = scores_ + first % kPanel<T>;
    const Index rows = rows_.count, width = frame_.width;
    const Vector<T> limit = tighten(first, columns_.half_norms + first);
    if (all_lanes(lowest_[first % kPanel<T> / kLanes<T>] > limit)) return;

    // One sum holds the number of survivors above kOne, and a lone survivor's row below it.
    constexpr IntegerLike<T> kOne = 1 << 16;
    Integers<T> survivors{};
#pragma GCC unroll 4
    for (Index row = 0; row < rows; ++row)
      survivors += ~(load(scores + row * kPanel<T>) > limit) & IntegerLike<T>(kOne + row);

    for (Index lane = 0; lane < std::min(kLanes<T>, columns_.count - first); ++lane) {
      const Contest<T> contest{patches, prototypes_ + (first + lane) * width, width};
      if (survivors[lane] >= 2 * kOne) {
        for (Index row = 0; row < rows; ++row)
          if (!(scores[row * kPanel<T> + lane] > limit[lane]))
            contest.offer(best[first + lane], first_patch + row);
      } else if (survivors[lane]) {
        contest.offer(best[first + lane], first_patch + survivors[lane] - kOne);
      }
    }
  }

  const Frame<T>& frame_;
  const T* prototypes_ = nullptr;
  Index count_ = 0;
  Rows<T> rows_;
  Columns<T> columns_;
  Buffer<T> scores_;
  Vector<T> lowest_[kPanelVectors];
  Buffer<T> ceilings_;  // No prototype's true best score so far is above this.
};

template <class T>
void search_directly(const T* patches, Index start, Index length, const T* prototypes, Index count,
                     Index width, Nearest* best) {
  for (Index patch = start; patch < start + length; ++patch)
    for (Index prototype = 0; prototype < count; ++prototype)
      Contest<T>{patches, prototypes + prototype * width, width}.offer(best[prototype], patch);
}

template <class T, class Searcher = Screen<T>>
void min_distances(const Team& team, const Search<T>& search, T* distances, Index* winners) {
  const Index images = search.images, count = search.prototype_count, width = search.width;
  if (images == 0 || count == 0) return;

  // A group of prototypes stays in the second-level cache while the patches stream past. How the
  // work is cut may follow the thread count, because the screen never changes the winner.
  const Index wanted_tasks = 8 * team.threads;
  const Index cached =
      std::max<Index>(4 * kPanel<T>, Searcher::kGroupBytes / sizeof(T) / (width + 1));
  const Index units = images * divide_up(search.count, 8 * kSearchRows);
  const Pieces groups(count, std::min(cached, count * units / wanted_tasks), kPanel<T>);
  const Index wanted_segments = divide_up(wanted_tasks, images * groups.count);
  const Pieces segments(search.count,
                        std::max(divide_up(search.count, wanted_segments), 8 * kSearchRows));

  const Frame<T> frame(search.prototypes, count, width, 1);
  Tasks tasks(groups.count * images * segments.count);
  tasks.run(team, 1.0 * images * search.count * count * (width / kLanes<T> + 1), [&] {
    Searcher screen(frame, groups.size);
    Buffer<Nearest> best(groups.size);
    for (Index task; tasks.take(task);) {
      const Index segment = task % segments.count, image = task / segments.count % images;
      const Index group = task / segments.count / images, size = groups.length(group);
      const Index start = segments.start(segment), length = segments.length(segment);
      const T* patches = search.patches + image * search.count * width;
      const T* prototypes = search.prototypes + groups.start(group) * width;
      std::fill_n(+best, size, kNoneYet);
      if (count <= kDirectPrototypes<T>)
        search_directly(patches, start, length, prototypes, size, width, best);
      else
        screen.search(patches, start, length, prototypes, size, best);

      const auto write = [&] {
        const Index first = image * count + groups.start(group);
        for (Index at = 0; at < size; ++at) {
          const Contest<T> contest{patches, prototypes + at * width, width};
          if (segment > 0 && !contest.is_nearer(best[at].patch, winners[first + at])) continue;
          distances[first + at] = best[at].distance;
          winners[first + at] = best[at].patch;
        }
      };
      segments.count == 1 ? write() : tasks.commit_in_order(task, write);
    }
  });
}

}  // namespace auditkit::AUDITKIT_TARGET
