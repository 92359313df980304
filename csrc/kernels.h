// What every build of the CPU kernels offers. Arrays are dense and row-major.
#pragma once

#include <cstdint>

namespace auditkit {

using Index = std::int64_t;

// Threads borrowed from the OpenMP runtime that torch has loaded, through its GOMP_parallel.
struct Team {
  void (*launch)(void (*work)(void*), void* data, unsigned threads, unsigned flags);
  int threads;
};

template <class T>
struct Search {
  const T* patches;     // [images, count, width]
  const T* prototypes;  // [prototype_count, width]
  Index images, count, prototype_count, width;
};

template <class T>
struct Rbf {
  const T* points;  // [count, width]
  const T* others;  // [other_count, width]
  Index count, other_count, width;
  double gamma;
};

template <class T>
struct Head {
  const T* features;       // [count, width]
  const T* probabilities;  // [count, classes]
  const T* weights;        // [count], or null for ones
  Index count, width, classes;
  bool bias;
  double damping;
};

template <class T>
struct Kernels {
  void (*min_distances)(const Team&, const Search<T>&, T* distances, Index* winners);
  // Either gradient may be null, and is then not computed.
  void (*min_distances_backward)(const Team&, const Search<T>&, const Index* winners,
                                 const T* upstream, T* patch_gradients, T* prototype_gradients);
  void (*rbf_sums)(const Team&, const Rbf<T>&, const T* weights, T* sums);
  void (*rbf_columns)(const Team&, const Rbf<T>&, T* columns);
  // Returns how far any row of probabilities is from summing to 1.
  double (*head_hvp)(const Team&, const Head<T>&, const T* vectors, Index vector_count,
                     T* products);
};

struct Backend {
  const char* name;
  Kernels<float> float32;
  Kernels<double> float64;
};

namespace avx512 {
extern const Backend backend;
}
namespace avx2 {
extern const Backend backend;
}
namespace neon {
extern const Backend backend;
}
namespace portable {
extern const Backend backend;
}

}  // namespace auditkit
