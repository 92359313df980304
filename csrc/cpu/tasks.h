// Sharing work between threads, and the memory that each works in.
#pragma once

#include <algorithm>
#include <atomic>
#include <new>
#include <system_error>
#include <thread>
#include <vector>

#include "simd.h"

namespace auditkit::AUDITKIT_TARGET {

constexpr Index divide_up(Index total, Index step) { return (total + step - 1) / step; }
constexpr Index round_up(Index total, Index step) { return divide_up(total, step) * step; }

// Cuts a range into as few pieces of at most `largest` as it takes, about equal in size. All but
// the last are multiples of `step`.
struct Pieces {
  Index total, size, count;

  Pieces(Index total, Index largest, Index step = 1) : total(total) {
    const Index wanted = std::max<Index>(1, divide_up(total, std::max(largest, step)));
    size = std::max(step, round_up(divide_up(total, wanted), step));
    count = divide_up(total, size);
  }
  Index start(Index piece) const { return piece * size; }
  Index length(Index piece) const { return std::min(size, total - start(piece)); }
};

// Uninitialised memory that starts on a cache line.
template <class T>
class Buffer {
 public:
  explicit Buffer(Index size) : data_(new (kAlignment) T[size]) {}
  Buffer(Index size, T value) : Buffer(size) { std::fill_n(data_, size, value); }
  Buffer(const Buffer&) = delete;
  ~Buffer() { operator delete[](data_, kAlignment); }
  operator T*() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  T* data_;
};

inline void run_on_new_threads(void (*work)(void*), void* data, Index threads) {
  std::vector<std::thread> helpers;
  helpers.reserve(threads - 1);
  try {
    while (Index(helpers.size()) < threads - 1) helpers.emplace_back(work, data);
  } catch (
      const std::system_error&) {  // At the system's limit, those that started take every task.
  }
  work(data);
  for (std::thread& helper : helpers) helper.join();
}

// Numbered tasks, handed out in order to whichever thread is free.
class Tasks {
 public:
  explicit Tasks(Index count) : count_(count) {}

  bool take(Index& task) { return (task = next_.fetch_add(1)) < count_; }

  // Waits until every earlier task has committed, so that sums round alike on any thread count.
  template <class Commit>
  void commit_in_order(Index task, Commit commit) {
    while (committed_.load() != task) std::this_thread::yield();
    commit();
    committed_.store(task + 1);
  }

  // Runs `worker` on each thread, or on this one alone if the vector operations are too few to pay
  // for waking others. A worker must allocate before it takes a task.
  template <class Worker>
  void run(const Team& team, double operations, Worker worker) {
    const double worthwhile = operations / (team.launch ? kToWakeAThread : kToStartAThread);
    const Index threads = std::min<double>({double(team.threads), double(count_), worthwhile});
    if (threads < 2) return worker();
    std::atomic<bool> out_of_memory{false};
    auto guarded = [&] {
      try {
        worker();
      } catch (const std::bad_alloc&) {
        out_of_memory = true;
      }
    };
    const auto call = [](void* work) { (*static_cast<decltype(guarded)*>(work))(); };
    // Asking for fewer threads than torch does would make libgomp end some and start them again.
    if (team.launch)
      team.launch(call, &guarded, team.threads, 0);
    else
      run_on_new_threads(call, &guarded, threads);
    if (out_of_memory) throw std::bad_alloc();
  }

 private:
  static constexpr double kToWakeAThread = 1.5e4, kToStartAThread = 2e5;

  const Index count_;
  std::atomic<Index> next_{0}, committed_{0};
};

}  // namespace auditkit::AUDITKIT_TARGET
