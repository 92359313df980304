// The module auditkit.kernels._cpu. It takes numpy arrays, so it does not depend on torch's ABI.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "arguments.h"

namespace auditkit {
namespace {

std::vector<const Backend*> runnable_backends() {
  std::vector<const Backend*> backends;
#if defined(AUDITKIT_HAS_avx2)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    static Backend with_bytes = avx512::backend;
    with_bytes.name = "cpu-avx512-vnni";
    with_bytes.float32.min_distances = vnni::min_distances_float32;
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512cd"))
      backends.push_back(&with_bytes);
    backends.push_back(&avx512::backend);
  }
  if (has_avx2) backends.push_back(&avx2::backend);
#elif defined(AUDITKIT_HAS_neon)
  backends.push_back(&neon::backend);
#endif
  backends.push_back(&portable::backend);
  return backends;
}

// The address of the GOMP_parallel that lends threads, or 0, and their number.
using Threads = std::pair<std::uintptr_t, int>;

struct Runner {
  const Backend* backend;

  template <class Kernel, class... Arguments>
  auto run(Kernel kernel, Threads threads, const Arguments&... arguments) const {
    const py::gil_scoped_release released;
    return kernel(Team{reinterpret_cast<decltype(Team::launch)>(threads.first), threads.second},
                  arguments...);
  }

  template <class Problem>
  auto search(NeighbourSearch<Problem> kernel, Threads threads, const Problem& problem) const {
    Array<double> distances(Shape{problem.query_count, problem.wanted});
    Array<Index> winners(Shape{problem.query_count, problem.wanted});
    run(kernel, threads, problem, distances.mutable_data(), winners.mutable_data());
    return std::tuple(distances, winners);
  }
};

py::arg exact(const char* name) { return py::arg(name).noconvert(); }

template <class T, Kernels<T> Backend::*Table>
void bind_kernels(py::class_<Runner>& runner) {
  using In = const Array<T>&;
  using Optional = std::optional<Array<T>>;

  runner.def(
      "min_distances",
      [](const Runner& self, Threads threads, In patches, In prototypes) {
        const Search<T> search = make_search(patches, prototypes);
        Array<T> distances(Shape{search.images, search.prototype_count});
        Array<Index> winners(Shape{search.images, search.prototype_count});
        self.run((self.backend->*Table).min_distances, threads, search, distances.mutable_data(),
                 winners.mutable_data());
        return std::tuple(distances, winners);
      },
      py::arg("threads"), exact("patches"), exact("prototypes"));

  runner.def(
      "min_distances_backward",
      [](const Runner& self, Threads threads, In patches, In prototypes,
         const Array<Index>& winners, In upstream, bool for_patches, bool for_prototypes) {
        const Search<T> search = make_search(patches, prototypes);
        require_shape(winners, {search.images, search.prototype_count});
        require_shape(upstream, {search.images, search.prototype_count});
        if (std::any_of(winners.data(), winners.data() + winners.size(),
                        [&](Index patch) { return patch < 0 || patch >= search.count; }))
          throw py::value_error("a winner is not one of the patches");
        Optional patch_gradients, prototype_gradients;
        if (for_patches) patch_gradients.emplace(Shape{search.images, search.count, search.width});
        if (for_prototypes)
          prototype_gradients.emplace(Shape{search.prototype_count, search.width});
        self.run((self.backend->*Table).min_distances_backward, threads, search, winners.data(),
                 upstream.data(), for_patches ? patch_gradients->mutable_data() : nullptr,
                 for_prototypes ? prototype_gradients->mutable_data() : nullptr);
        return std::tuple(patch_gradients, prototype_gradients);
      },
      py::arg("threads"), exact("patches"), exact("prototypes"), exact("winners"),
      exact("upstream"), py::arg("for_patches"), py::arg("for_prototypes"));

  runner.def(
      "rbf_sums",
      [](const Runner& self, Threads threads, In points, In others, double gamma,
         const Optional& weights) {
        const Rbf<T> rbf = make_rbf(points, others, gamma);
        Array<T> sums(Shape{rbf.count});
        self.run((self.backend->*Table).rbf_sums, threads, rbf,
                 data_or_null(weights, {rbf.other_count}), sums.mutable_data());
        return sums;
      },
      py::arg("threads"), exact("points"), exact("others"), py::arg("gamma"), exact("weights"));

  runner.def(
      "rbf_columns",
      [](const Runner& self, Threads threads, In points, In others, double gamma) {
        const Rbf<T> rbf = make_rbf(points, others, gamma);
        Array<T> columns(Shape{rbf.other_count, rbf.count});
        self.run((self.backend->*Table).rbf_columns, threads, rbf, columns.mutable_data());
        return columns;
      },
      py::arg("threads"), exact("points"), exact("others"), py::arg("gamma"));

  runner.def(
      "head_hvp",
      [](const Runner& self, Threads threads, In features, In probabilities, In vectors,
         const Optional& weights, bool bias, double damping) {
        const Head<T> head{features.data(),
                           probabilities.data(),
                           data_or_null(weights, {features.shape(0)}),
                           features.shape(0),
                           features.shape(1),
                           probabilities.shape(1),
                           bias,
                           damping};
        const Shape shape{vectors.shape(0), head.classes, head.width + bias};
        require_shape(features, {head.count, head.width});
        require_shape(probabilities, {head.count, head.classes});
        require_shape(vectors, shape);
        Array<T> products(shape);
        const double imbalance = self.run((self.backend->*Table).head_hvp, threads, head,
                                          vectors.data(), shape[0], products.mutable_data());
        return std::tuple(products, imbalance);
      },
      py::arg("threads"), exact("features"), exact("probabilities"), exact("vectors"),
      exact("weights"), py::arg("bias"), py::arg("damping"));

  runner.def(
      "mlp_hvp",
      [](const Runner& self, Threads threads, In probabilities, Index vector_count,
         const std::vector<LayerArrays<T>>& given) {
        Mlp<T> mlp{nullptr, probabilities.data(), Index(given.size()), probabilities.shape(0),
                   vector_count};
        std::vector<Layer<T>> layers;
        for (Index at = 0; at < mlp.depth; ++at) {
          layers.push_back(make_layer(given[at], mlp, at));
          if (at > 0 && layers[at].fan_in != layers[at - 1].fan_out)
            throw py::value_error("the layers do not fit together");
        }
        require_shape(probabilities, {mlp.count, layers.at(mlp.depth - 1).fan_out});
        mlp.layers = layers.data();
        self.run((self.backend->*Table).mlp_hvp, threads, mlp);
      },
      py::arg("threads"), exact("probabilities"), py::arg("vector_count"), exact("layers"));

  runner.def(
      "nearest_points",
      [](const Runner& self, Threads threads, In rows, In queries, Index wanted,
         const Array<Index>& row_marks, const Array<Index>& query_marks, In row_categories,
         In query_categories, In costs) {
        const Points<T> points{make_neighbours(rows, queries, wanted, row_marks, query_marks),
                               row_categories.data(), query_categories.data(), costs.data(),
                               costs.size()};
        require_shape(row_categories, {points.count, points.category_count});
        require_shape(query_categories, {points.query_count, points.category_count});
        return self.search((self.backend->*Table).nearest_points, threads, points);
      },
      py::arg("threads"), exact("rows"), exact("queries"), py::arg("wanted"), exact("row_marks"),
      exact("query_marks"), exact("row_categories"), exact("query_categories"), exact("costs"));
}

template <class Code, NeighbourSearch<Neighbours<Code>> Backend::*Kernel>
void bind_codes(py::class_<Runner>& runner) {
  runner.def(
      "nearest_codes",
      [](const Runner& self, Threads threads, const Array<Code>& rows, const Array<Code>& queries,
         Index wanted, const Array<Index>& row_marks, const Array<Index>& query_marks) {
        return self.search(self.backend->*Kernel, threads,
                           make_neighbours(rows, queries, wanted, row_marks, query_marks));
      },
      py::arg("threads"), exact("rows"), exact("queries"), py::arg("wanted"), exact("row_marks"),
      exact("query_marks"));
}

Array<double> tree_shap(const Runner& self, Threads threads, const Array<double>& cells,
                        const ForestArrays& arrays, Index outputs) {
  const Forest forest = make_forest(arrays, cells.shape(1), outputs);
  require_shape(cells, {cells.shape(0), forest.width});
  Array<double> values(Shape{cells.shape(0), forest.width, outputs});
  self.run(self.backend->tree_shap, threads, forest, cells.data(), Index(cells.shape(0)),
           values.mutable_data());
  return values;
}

Array<std::int32_t> tree_leaves(const Runner& self, Threads threads, const Array<double>& cells,
                                const ForestArrays& arrays, Index outputs,
                                const Array<std::int32_t>& numbers) {
  const Forest forest = make_forest(arrays, cells.shape(1), outputs);
  require_shape(cells, {cells.shape(0), forest.width});
  require_shape(numbers, {forest.node_count});
  Array<std::int32_t> leaves(Shape{cells.shape(0), forest.tree_count});
  self.run(self.backend->tree_leaves, threads, forest, numbers.data(), cells.data(),
           Index(cells.shape(0)), leaves.mutable_data());
  return leaves;
}

}  // namespace
}  // namespace auditkit

PYBIND11_MODULE(_cpu, module) {
  using namespace auditkit;
  py::class_<Runner> runner(module, "Runner");
  runner.def_property_readonly("name", [](const Runner& self) { return self.backend->name; });
  bind_kernels<float, &Backend::float32>(runner);
  bind_kernels<double, &Backend::float64>(runner);
  bind_codes<std::uint8_t, &Backend::nearest_codes8>(runner);
  bind_codes<std::uint16_t, &Backend::nearest_codes16>(runner);
  bind_codes<std::uint32_t, &Backend::nearest_codes32>(runner);
  runner.def("tree_shap", tree_shap, py::arg("threads"), exact("cells"), exact("forest"),
             py::arg("outputs"));
  runner.def("tree_leaves", tree_leaves, py::arg("threads"), exact("cells"), exact("forest"),
             py::arg("outputs"), exact("numbers"));

  module.def("runners", [] {
    std::vector<Runner> runners;
    for (const Backend* backend : runnable_backends()) runners.push_back({backend});
    return runners;
  });
}
