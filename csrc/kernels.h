// What every build of the CPU kernels offers. Arrays are dense and row-major.
#pragma once

#include <cstdint>

namespace auditkit {

using Index = std::int64_t;

// Threads borrowed from the OpenMP runtime that torch has loaded, through its GOMP_parallel.
// Without `launch` they are started for one call and end with it, so no pool stands beside
// another library's, and none is lost in a fork.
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

// A linear layer, and the activation after it, as the forward and backward passes left them.
template <class T>
struct Layer {
  Index fan_in, fan_out;
  const T* weights;       // [fan_out, fan_in]; the first layer needs none
  const T* inputs;        // [count, fan_in]; needed with vectors
  const T* slopes;        // [count, fan_out]: the activation's derivative; the last layer has none
  const T* gradients;     // [count, fan_out]: the loss's, in the outputs; null for Gauss-Newton
  const T* bends;         // [count, fan_out]: the gradient times the second derivative, or null
  const T* vectors;       // [vector_count, fan_out, fan_in], or null if the weights are fixed
  const T* bias_vectors;  // [vector_count, fan_out], or null
  T *products, *bias_products;
};

template <class T>
struct Mlp {
  const Layer<T>* layers;  // [depth]
  const T* probabilities;  // [count, the last layer's fan_out]
  Index depth, count, vector_count;
};

// A row is no neighbour of a query with which it shares a mark other than 0.
template <class T>
struct Neighbours {
  const T* rows;             // [count, width]
  const T* queries;          // [query_count, width]
  const Index* row_marks;    // [count, mark_count]
  const Index* query_marks;  // [query_count, mark_count]
  Index count, query_count, width, mark_count, wanted;
};

template <class T>
struct Points : Neighbours<T> {
  const T* row_categories;    // [count, category_count]
  const T* query_categories;  // [query_count, category_count]
  const T* costs;             // [category_count], none negative
  Index category_count;
};

// Writes distances and rows, each [query_count, wanted].
template <class Problem>
using NeighbourSearch = void (*)(const Team&, const Problem&, double* distances, Index* winners);

// Binary trees. A fork's children lie side by side, after it.
struct Forest {
  struct Tree {
    Index root, first_output, first_point, point_count;
  };
  enum Missing : std::uint8_t { kGoesLeft = 1, kIncludesZero = 2 };

  const Tree* trees;               // [tree_count]
  const Index* children;           // [node_count]: the left one, or −1 at a leaf
  const Index* columns;            // [node_count]
  const double* thresholds;        // [node_count]: left up to it; if NaN, left if in the node's set
  const std::uint8_t* missing;     // [node_count]
  const Index* set_starts;         // [node_count + 1]
  const std::uint8_t* sets;        // A bit for each category.
  const double* shares;            // [node_count]: of the parent's weight
  const double* values;            // [node_count, slots]; at a fork, 0 only if all below it are
  const double *points, *weights;  // Each tree's quadrature on (0, 1).
  Index tree_count, node_count, slots, width, outputs, depth, most_points;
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
  void (*mlp_hvp)(const Team&, const Mlp<T>&);
  NeighbourSearch<Points<T>> nearest_points;
};

struct Backend {
  const char* name;
  Kernels<float> float32;
  Kernels<double> float64;
  NeighbourSearch<Neighbours<std::uint8_t>> nearest_codes8;
  NeighbourSearch<Neighbours<std::uint16_t>> nearest_codes16;
  NeighbourSearch<Neighbours<std::uint32_t>> nearest_codes32;
  // cells[count, width] → values[count, width, outputs]
  void (*tree_shap)(const Team&, const Forest&, const double* cells, Index count, double* values);
  // Writes leaves[count, tree_count], as their numbers[node_count].
  void (*tree_leaves)(const Team&, const Forest&, const std::int32_t* numbers, const double* cells,
                      Index count, std::int32_t* leaves);
};

namespace avx512 {
extern const Backend backend;
}
namespace vnni {
void min_distances_float32(const Team&, const Search<float>&, float* distances, Index* winners);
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
