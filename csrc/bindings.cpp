// The module auditkit.kernels._cpu. It takes numpy arrays, so it does not depend on torch's ABI.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <tuple>
#include <vector>

#include "kernels.h"

namespace py = pybind11;

namespace auditkit {
namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style>;
using Shape = std::vector<py::ssize_t>;

std::vector<const Backend*> runnable_backends() {
  std::vector<const Backend*> backends;
#if defined(AUDITKIT_HAS_avx2)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    backends.push_back(&avx512::backend);
  if (has_avx2) backends.push_back(&avx2::backend);
#elif defined(AUDITKIT_HAS_neon)
  backends.push_back(&neon::backend);
#endif
  backends.push_back(&portable::backend);
  return backends;
}

// The Python side explains wrong shapes. This keeps a slip there from reading stray memory.
void require_shape(const py::array& array, const Shape& shape) {
  if (!std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim()))
    throw py::value_error("the arrays' shapes do not fit together");
}

template <class T>
const T* weights_or_null(const std::optional<Array<T>>& weights, Index count) {
  if (!weights) return nullptr;
  require_shape(*weights, {count});
  return weights->data();
}

template <class T>
Search<T> make_search(const Array<T>& patches, const Array<T>& prototypes) {
  require_shape(patches,
                {patches.shape(0), std::max<Index>(1, patches.shape(1)), prototypes.shape(1)});
  require_shape(prototypes, {prototypes.shape(0), patches.shape(2)});
  return {patches.data(),   prototypes.data(),   patches.shape(0),
          patches.shape(1), prototypes.shape(0), patches.shape(2)};
}

template <class T>
Rbf<T> make_rbf(const Array<T>& points, const Array<T>& others, double gamma) {
  require_shape(points, {points.shape(0), others.shape(1)});
  require_shape(others, {others.shape(0), points.shape(1)});
  return {points.data(), others.data(), points.shape(0), others.shape(0), points.shape(1), gamma};
}

// A back end, and the address of the GOMP_parallel that lends it threads.
struct Runner {
  const Backend* backend;
  std::uintptr_t launch;

  template <class Kernel, class... Arguments>
  auto run(Kernel kernel, int threads, const Arguments&... arguments) const {
    const py::gil_scoped_release released;
    return kernel(Team{reinterpret_cast<decltype(Team::launch)>(launch), launch ? threads : 1},
                  arguments...);
  }
};

template <class T, Kernels<T> Backend::*Table>
void bind_kernels(py::class_<Runner>& runner) {
  using In = const Array<T>&;
  using Optional = std::optional<Array<T>>;
  const auto exact = [](const char* name) { return py::arg(name).noconvert(); };

  runner.def(
      "min_distances",
      [](const Runner& self, int threads, In patches, In prototypes) {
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
      [](const Runner& self, int threads, In patches, In prototypes, const Array<Index>& winners,
         In upstream, bool for_patches, bool for_prototypes) {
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
      [](const Runner& self, int threads, In points, In others, double gamma,
         const Optional& weights) {
        const Rbf<T> rbf = make_rbf(points, others, gamma);
        Array<T> sums(Shape{rbf.count});
        self.run((self.backend->*Table).rbf_sums, threads, rbf,
                 weights_or_null(weights, rbf.other_count), sums.mutable_data());
        return sums;
      },
      py::arg("threads"), exact("points"), exact("others"), py::arg("gamma"), exact("weights"));

  runner.def(
      "rbf_columns",
      [](const Runner& self, int threads, In points, In others, double gamma) {
        const Rbf<T> rbf = make_rbf(points, others, gamma);
        Array<T> columns(Shape{rbf.other_count, rbf.count});
        self.run((self.backend->*Table).rbf_columns, threads, rbf, columns.mutable_data());
        return columns;
      },
      py::arg("threads"), exact("points"), exact("others"), py::arg("gamma"));

  runner.def(
      "head_hvp",
      [](const Runner& self, int threads, In features, In probabilities, In vectors,
         const Optional& weights, bool bias, double damping) {
        const Head<T> head{features.data(),
                           probabilities.data(),
                           weights_or_null(weights, features.shape(0)),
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
}

}  // namespace
}  // namespace auditkit

PYBIND11_MODULE(_cpu, module) {
  using namespace auditkit;
  py::class_<Runner> runner(module, "Runner");
  runner.def_property_readonly("name", [](const Runner& self) { return self.backend->name; });
  bind_kernels<float, &Backend::float32>(runner);
  bind_kernels<double, &Backend::float64>(runner);

  module.def("runners", [](std::uintptr_t launch) {
    std::vector<Runner> runners;
    for (const Backend* backend : runnable_backends()) runners.push_back({backend, launch});
    return runners;
  });
}
