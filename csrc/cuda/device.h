// What a kernel may ask of the machine. nvcc builds this side, and other compilers the emulation.
//
// A kernel is a struct of arguments, with a type Shared for a block's shared memory and a function
// run(block, thread, shared). Kernels use no atomics, so their results do not depend on timing.
#pragma once

#include <cmath>
#include <cstdint>

namespace auditkit::cuda {

using Index = std::int64_t;
constexpr int kThreads = 128;

}  // namespace auditkit::cuda

#if defined(__CUDACC__)

#define AUDITKIT_DEVICE __device__ __forceinline__
#define AUDITKIT_UNROLL _Pragma("unroll")
#define AUDITKIT_BARRIER() __syncthreads()
#define AUDITKIT_TOGETHER(...) __VA_ARGS__

namespace auditkit::cuda {

// Returned by a function that holds barriers. All threads call it, through AUDITKIT_TOGETHER.
using Collective = void;

AUDITKIT_DEVICE int lowest_bit(std::uint64_t bits) { return __ffsll(bits) - 1; }

template <class Kernel>
__global__ void __launch_bounds__(kThreads) enter(const Kernel kernel) {
  __shared__ typename Kernel::Shared shared;
  kernel.run(blockIdx.x, threadIdx.x, shared);
}

// Returns null, or what went wrong.
template <class Kernel>
const char* launch(const Kernel& kernel, unsigned blocks, int device, void* stream) {
  if (cudaSetDevice(device) == cudaSuccess)
    enter<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(kernel);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace auditkit::cuda

#else
#include "emulation.h"
#endif
