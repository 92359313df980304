// One call from Python: its scratch memory and its launches.
#pragma once

#include "device.h"

namespace auditkit::cuda {

// A call asks for all its scratch memory first, and launches nothing unless it `fits`. So a call
// with no memory tells Python how much to take from torch's allocator.
class Job : public Machine {
 public:
  Job(int device, void* stream, char* scratch, Index capacity)
      : Machine(device, stream), scratch_(scratch), capacity_(capacity) {}

  template <class T>
  T* take(Index count) {
    const Index start = divide_up(used_, 256) * 256;
    used_ = start + count * Index{sizeof(T)};
    return fits() ? reinterpret_cast<T*>(scratch_ + start) : nullptr;
  }
  bool fits() const { return used_ <= capacity_; }
  Index used() const { return used_; }

  template <class Kernel>
  void launch(const Kernel& kernel, Index blocks) {
    if (blocks > INT32_MAX) throw std::runtime_error("the grid is too large");
    if (blocks > 0) Machine::launch(kernel, unsigned(blocks));
  }

  // How many of `count` items to take at once, if each needs so many bytes of scratch memory.
  static Index at_once(Index count, Index bytes, Index step = 1) {
    return lesser(count, step * greater(1, kScratchBytes / greater(1, bytes * step)));
  }

  // The size, in whole steps, that cuts `count` into enough segments to give every multiprocessor
  // its share of blocks, when each segment takes `blocks`.
  Index segment_size(Index count, Index step, Index blocks, Index share) const {
    const Index segments = greater(1, multiprocessors() * share / greater(1, blocks));
    return step * greater(1, divide_up(count, segments * step));
  }

 private:
  char* scratch_;
  Index capacity_, used_ = 0;
};

// Adds up the segments' partial sums in float64, and a multiple of `extra` if there is one.
template <class Part, class T>
struct Totals {
  const Part* parts;  // [segments, count]
  const T* extra;
  T* totals;
  Index segments, count;
  double multiple;

  static constexpr int kResident = 8, kLanes = 4;
  struct Shared {};
  Index blocks() const { return divide_up(count * kLanes, kThreads); }

  AUDITKIT_DEVICE Collective run(Index block, int thread, Shared&) const {
    const Index entry = (block * kThreads + thread) / kLanes;
    double sum[1] = {};
    if (entry < count)
      for (Index segment = thread % kLanes; segment < segments; segment += kLanes)
        sum[0] += parts[segment * count + entry];
    AUDITKIT_TOGETHER(fold<kLanes>(thread, sum, Sum()));
    if (entry < count && thread % kLanes == 0)
      totals[entry] = T(extra ? sum[0] + multiple * extra[entry] : sum[0]);
  }
};

}  // namespace auditkit::cuda
