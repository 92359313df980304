// Runs CUDA kernels on the CPU, for tests. A thread is a coroutine that pauses to wait for others.
//
// Between pauses the threads run one at a time in a shuffled order, and shared memory starts as
// NaN. So a missing barrier, or a read of what nothing wrote, gives a wrong result.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <coroutine>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#define AUDITKIT_DEVICE inline
#define AUDITKIT_ANYWHERE inline
#define AUDITKIT_UNROLL
#define AUDITKIT_ROLLED
#define AUDITKIT_BARRIER() co_yield Pause(__LINE__, kThreads)
#define AUDITKIT_TOGETHER(...) \
  for (Collective inner = __VA_ARGS__; inner.advance();) co_yield inner.pause().under(__LINE__)

namespace auditkit::cuda {

using std::exp2;
using std::fmax;
using std::fmin;

inline int lowest_bit(unsigned bits) { return std::countr_zero(bits); }

// IEEE half precision, for values in its range. The factor moves the exponent's bias.
class Half {
 public:
  Half() = default;
  Half(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value * 0x1p-112f);
    bits_ = (bits >> 16 & 0x8000) | ((bits + 0x1000) >> 13 & 0x7FFF);
  }
  operator float() const {
    return std::bit_cast<float>((bits_ & 0x8000u) << 16 | (bits_ & 0x7FFFu) << 13) * 0x1p112f;
  }

 private:
  std::uint16_t bits_;
};

// Where a thread waits, and for how many threads in all. A finished thread waits for none.
struct Pause {
  unsigned place;
  int lanes;

  explicit Pause(unsigned place = 0, int lanes = 0) : place(place), lanes(lanes) {}
  Pause under(unsigned line) const { return Pause(place * 1009 + line, lanes); }
  bool operator==(const Pause&) const = default;
};

class Collective {
 public:
  struct promise_type {
    Pause pause;

    Collective get_return_object() { return Collective(*this); }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(Pause next) { return pause = next, std::suspend_always{}; }
    void return_void() { pause = Pause(); }
    void unhandled_exception() { throw; }
  };

  Collective(Collective&& other) : handle_(std::exchange(other.handle_, {})) {}
  ~Collective() {
    if (handle_) handle_.destroy();
  }

  // Runs to the next pause, and says whether there was one.
  bool advance() { return handle_.resume(), !handle_.done(); }
  Pause pause() const { return handle_.promise().pause; }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Collective(promise_type& promise) : handle_(Handle::from_promise(promise)) {}
  Handle handle_;
};

// Blocks take turns at being each kind of GPU.
inline thread_local Index current_block;
inline bool has_large_shared_memory() { return current_block % 2; }

template <int Lanes, class T, int Count, class Combine>
Collective fold(int thread, T (&values)[Count], Combine combine) {
  static thread_local T* offers[kThreads];
  offers[thread] = values;
  co_yield Pause(__LINE__, Lanes);
  for (int at = 0; at < Count && thread % Lanes == 0; ++at) {
    for (int lane = 1; lane < Lanes; ++lane)
      values[at] = combine(values[at], offers[thread + lane][at]);
    for (int lane = 1; lane < Lanes; ++lane) offers[thread + lane][at] = values[at];
  }
  co_yield Pause(__LINE__, Lanes);
}

// So small a GPU that small tests make its blocks loop, and its work come in pieces.
class Machine {
 public:
  static constexpr Index kScratchBytes = 1 << 16;

  Machine(int, void*) {}
  int multiprocessors() const { return 3; }

  template <class Kernel>
  void launch(const Kernel& kernel, unsigned blocks) {
    const auto shared = std::make_unique<typename Kernel::Shared>();
    for (const unsigned block : shuffled(blocks)) {
      std::memset(static_cast<void*>(shared.get()), 0xFF, sizeof *shared);
      current_block = block;
      std::vector<Collective> threads;
      for (int thread = 0; thread < kThreads; ++thread) {
        if constexpr (std::is_void_v<decltype(kernel.run(block, thread, *shared))>)
          kernel.run(block, thread, *shared);
        else
          threads.push_back(kernel.run(block, thread, *shared));
      }
      run_to_the_end(threads);
    }
  }

 private:
  void run_to_the_end(std::vector<Collective>& threads) {
    const std::vector<unsigned> order = shuffled(threads.size());
    std::array<bool, kThreads> free;
    free.fill(true);
    for (bool moving = true; moving;) {
      for (const unsigned thread : order)
        if (std::exchange(free[thread], false)) threads[thread].advance();
      moving = false;
      for (unsigned first = 0; first < threads.size(); ++first) {
        const Pause pause = threads[first].pause();
        const auto is_there = [&](const Collective& other) { return other.pause() == pause; };
        if (pause.lanes == 0 || first % pause.lanes != 0) continue;
        if (!std::all_of(&threads[first], &threads[first] + pause.lanes, is_there)) continue;
        std::fill_n(&free[first], pause.lanes, moving = true);
        first += pause.lanes - 1;
      }
    }
    for (const Collective& thread : threads)
      if (thread.pause().lanes) throw std::runtime_error("threads wait at different barriers");
  }

  std::vector<unsigned> shuffled(unsigned count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    return order;
  }

  std::minstd_rand random_;
};

}  // namespace auditkit::cuda
