// Runs CUDA kernels on the CPU, for tests. A thread is a coroutine that pauses at each barrier.
//
// Between barriers the threads run one at a time in a shuffled order, and shared memory starts as
// NaN. So a missing barrier, or a read of what nothing wrote, gives a wrong result.
#pragma once

#include <algorithm>
#include <coroutine>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#define AUDITKIT_DEVICE inline
#define AUDITKIT_UNROLL
#define AUDITKIT_BARRIER() co_yield __LINE__
#define AUDITKIT_TOGETHER(...) \
  for (Collective inner = __VA_ARGS__; const int barrier = inner.advance();) co_yield barrier

namespace auditkit::cuda {

using std::exp2;
using std::sqrt;

inline int lowest_bit(std::uint64_t bits) { return __builtin_ctzll(bits); }

class Collective {
 public:
  struct promise_type {
    int barrier = 0;

    Collective get_return_object() { return Collective(*this); }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(int line) { return barrier = line, std::suspend_always{}; }
    void return_void() { barrier = 0; }
    void unhandled_exception() { throw; }
  };

  Collective(Collective&& other) : handle_(std::exchange(other.handle_, {})) {}
  ~Collective() {
    if (handle_) handle_.destroy();
  }

  // Runs to the next barrier and gives its line, or to the end and gives 0.
  int advance() {
    handle_.resume();
    return handle_.promise().barrier;
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Collective(promise_type& promise) : handle_(Handle::from_promise(promise)) {}
  Handle handle_;
};

template <class Kernel>
Collective enter(const Kernel& kernel, Index block, int thread, typename Kernel::Shared& shared) {
  if constexpr (std::is_void_v<decltype(kernel.run(block, thread, shared))>) {
    kernel.run(block, thread, shared);
    co_return;
  } else {
    AUDITKIT_TOGETHER(kernel.run(block, thread, shared));
  }
}

template <class Kernel>
const char* launch(const Kernel& kernel, unsigned blocks, int, void*) {
  static_assert(sizeof(typename Kernel::Shared) <= 48 << 10);
  if (blocks == 0) return "a grid needs a block";
  std::minstd_rand random;
  const auto shuffled = [&](unsigned count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    return order;
  };
  const auto shared = std::make_unique<typename Kernel::Shared>();
  for (const unsigned block : shuffled(blocks)) {
    std::memset(static_cast<void*>(shared.get()), 0xFF, sizeof *shared);
    std::vector<Collective> threads;
    for (int thread = 0; thread < kThreads; ++thread)
      threads.push_back(enter(kernel, block, thread, *shared));
    for (int barrier = -1; barrier != 0;) {
      barrier = -1;
      for (const unsigned thread : shuffled(kThreads)) {
        const int reached = threads[thread].advance();
        if (barrier >= 0 && reached != barrier) return "threads wait at different barriers";
        barrier = reached;
      }
    }
  }
  return nullptr;
}

}  // namespace auditkit::cuda
