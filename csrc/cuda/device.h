// What a kernel may ask of the machine. nvcc builds this side, and other compilers the emulation.
//
// A kernel is a struct of arguments, with a type Shared for a block's shared memory, a count
// kResident of the blocks that should fit on a multiprocessor, and run(block, thread, shared).
// Kernels use no atomics, so their results do not depend on timing.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <type_traits>

namespace auditkit::cuda {

using Index = std::int64_t;
constexpr int kThreads = 256, kWarp = 32;

}  // namespace auditkit::cuda

#if defined(__CUDACC__)

#include <cuda_fp16.h>

#include <algorithm>
#include <atomic>

#define AUDITKIT_DEVICE __device__ __forceinline__
#define AUDITKIT_ANYWHERE __host__ __device__ __forceinline__
#define AUDITKIT_UNROLL _Pragma("unroll")
#define AUDITKIT_ROLLED _Pragma("unroll 1")
#define AUDITKIT_BARRIER() __syncthreads()
#define AUDITKIT_TOGETHER(...) __VA_ARGS__

namespace auditkit::cuda {

// Returned by a function in which threads wait for each other. Call it through AUDITKIT_TOGETHER.
using Collective = void;
using Half = __half;

AUDITKIT_DEVICE int lowest_bit(unsigned bits) { return __ffs(bits) - 1; }

// Whether a block has more than 64 KiB of shared memory.
AUDITKIT_DEVICE constexpr bool has_large_shared_memory() {
#if __CUDA_ARCH__ == 900
  return true;
#else
  return false;
#endif
}

// Each run of `Lanes` threads combines its values, and all of them get the results.
template <int Lanes, class T, int Count, class Combine>
AUDITKIT_DEVICE Collective fold(int thread, T (&values)[Count], Combine combine) {
  const unsigned members = ~0u >> (kWarp - Lanes) << (thread % kWarp / Lanes * Lanes);
  AUDITKIT_UNROLL
  for (int step = 1; step < Lanes; step *= 2) {
    AUDITKIT_UNROLL
    for (T& value : values) value = combine(value, __shfl_xor_sync(members, value, step));
  }
}

template <class Kernel>
__global__ void __launch_bounds__(kThreads, Kernel::kResident) enter(const Kernel kernel) {
  extern __shared__ __align__(1024) char memory[];
  kernel.run(Index{blockIdx.x}, int(threadIdx.x),
             *reinterpret_cast<typename Kernel::Shared*>(memory));
}

// A stream, whose GPU is the current one for as long as this lives.
class Machine {
 public:
  static constexpr Index kScratchBytes = Index{1} << 29;  // Work that needs more is cut up.

  Machine(int device, void* stream) : device_(device), stream_(cudaStream_t(stream)) {
    check(cudaGetDevice(&previous_));
    if (previous_ != device_) check(cudaSetDevice(device_));
  }
  Machine(const Machine&) = delete;
  ~Machine() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

  int multiprocessors() const { return attribute(cudaDevAttrMultiProcessorCount); }

  template <class Kernel>
  void launch(Kernel kernel, unsigned blocks) const {
    int bytes = sizeof(typename Kernel::Shared);
    if (bytes > 48 << 10) {
      bytes = std::min(bytes, attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
      static std::atomic<int> last_allowed_on{-1};
      if (last_allowed_on != device_) {
        check(cudaFuncSetAttribute(enter<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   bytes));
        last_allowed_on = device_;
      }
    }
    void* arguments[] = {&kernel};
    check(cudaLaunchKernel(enter<Kernel>, blocks, kThreads, arguments, bytes, stream_));
  }

 private:
  static void check(cudaError_t error) {
    if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
  }
  int attribute(cudaDeviceAttr which) const {
    int value;
    check(cudaDeviceGetAttribute(&value, which, device_));
    return value;
  }

  int device_, previous_;
  cudaStream_t stream_;
};

}  // namespace auditkit::cuda

#else
#include "emulation.h"
#endif

namespace auditkit::cuda {

AUDITKIT_ANYWHERE Index lesser(Index left, Index right) { return left < right ? left : right; }
AUDITKIT_ANYWHERE Index greater(Index left, Index right) { return left > right ? left : right; }
AUDITKIT_ANYWHERE Index divide_up(Index total, Index step) { return (total + step - 1) / step; }

template <class To, class From>
AUDITKIT_DEVICE To reinterpret(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

struct Sum {
  template <class T>
  AUDITKIT_DEVICE T operator()(T left, T right) const {
    return left + right;
  }
};

// It passes over NaN.
struct Least {
  AUDITKIT_DEVICE float operator()(float left, float right) const { return fminf(left, right); }
};

// The most that a thread moves with one instruction.
template <class T>
struct alignas(16) Chunk {
  static constexpr int kSize = 16 / sizeof(T);
  T values[kSize];

  AUDITKIT_DEVICE static Chunk at(const T* aligned) {
    return *reinterpret_cast<const Chunk*>(aligned);
  }
  // From any address, with zeros after the first `count` values.
  AUDITKIT_DEVICE static Chunk gather(const T* first, int count) {
    Chunk chunk;
    AUDITKIT_UNROLL
    for (int at = 0; at < kSize; ++at) chunk.values[at] = at < count ? first[at] : T{};
    return chunk;
  }
  // Whether every row of a matrix starts on a chunk's boundary.
  AUDITKIT_DEVICE static bool suits(const T* rows, Index stride) {
    return reinterpret_cast<std::uintptr_t>(rows) % 16 == 0 && stride % kSize == 0;
  }
};

}  // namespace auditkit::cuda
