// From numpy arrays to the kernels' arguments, with every shape and index checked.
#pragma once

#include <pybind11/numpy.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "kernels.h"

namespace py = pybind11;

namespace auditkit {

template <class T>
using Array = py::array_t<T, py::array::c_style>;
using Shape = std::vector<py::ssize_t>;

// The Python side explains wrong shapes. This keeps a slip there from reading stray memory.
inline void require_shape(const py::array& array, const Shape& shape) {
  if (!std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim()))
    throw py::value_error("the arrays' shapes do not fit together");
}

template <class T>
const T* data_or_null(const std::optional<Array<T>>& array, const Shape& shape,
                      bool needed = false) {
  if (!array && needed) throw py::value_error("an array is missing");
  if (!array) return nullptr;
  require_shape(*array, shape);
  return array->data();
}

// The layer's fan-in and fan-out, and then its arrays in the order of Layer's members.
template <class T>
using LayerArrays = std::tuple<Index, Index, std::array<std::optional<Array<T>>, 9>>;

template <class T>
Layer<T> make_layer(const LayerArrays<T>& given, const Mlp<T>& mlp, Index position) {
  const auto& [fan_in, fan_out, arrays] = given;
  const auto& [weights, inputs, slopes, gradients, bends, vectors, bias_vectors, products,
               bias_products] = arrays;
  const Shape by_case{mlp.count, fan_out}, matrices{mlp.vector_count, fan_out, fan_in};
  const Shape biases{mlp.vector_count, fan_out};
  return {fan_in,
          fan_out,
          data_or_null(weights, {fan_out, fan_in}, position > 0),
          data_or_null(inputs, {mlp.count, fan_in}, vectors.has_value()),
          data_or_null(slopes, by_case, position + 1 < mlp.depth),
          data_or_null(gradients, by_case),
          data_or_null(bends, by_case),
          data_or_null(vectors, matrices),
          data_or_null(bias_vectors, biases),
          const_cast<T*>(data_or_null(products, matrices, vectors.has_value())),
          const_cast<T*>(data_or_null(bias_products, biases, bias_vectors.has_value()))};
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

template <class T>
Neighbours<T> make_neighbours(const Array<T>& rows, const Array<T>& queries, Index wanted,
                              const Array<Index>& row_marks, const Array<Index>& query_marks) {
  require_shape(rows, {row_marks.shape(0), queries.shape(1)});
  require_shape(queries, {query_marks.shape(0), rows.shape(1)});
  require_shape(row_marks, {rows.shape(0), query_marks.shape(1)});
  require_shape(query_marks, {queries.shape(0), row_marks.shape(1)});
  return {rows.data(),        queries.data(),     row_marks.data(),
          query_marks.data(), rows.shape(0),      queries.shape(0),
          rows.shape(1),      row_marks.shape(1), wanted};
}

// In the order of Forest's members.
using ForestArrays = std::tuple<Array<Index>, Array<Index>, Array<Index>, Array<double>,
                                Array<std::uint8_t>, Array<Index>, Array<std::uint8_t>,
                                Array<double>, Array<double>, Array<double>, Array<double>>;

inline Forest make_forest(const ForestArrays& arrays, Index width, Index outputs) {
  const auto& [trees, children, columns, thresholds, missing, set_starts, sets, shares, values,
               points, weights] = arrays;
  const Index count = children.size();
  require_shape(trees, {trees.shape(0), 4});
  for (const py::array& array : std::array<py::array, 4>{columns, thresholds, missing, shares})
    require_shape(array, {count});
  require_shape(set_starts, {count + 1});
  require_shape(values, {count, values.shape(1)});
  require_shape(weights, {points.size()});
  Forest forest{reinterpret_cast<const Forest::Tree*>(trees.data()),
                children.data(),
                columns.data(),
                thresholds.data(),
                missing.data(),
                set_starts.data(),
                sets.data(),
                shares.data(),
                values.data(),
                points.data(),
                weights.data(),
                trees.shape(0),
                count,
                values.shape(1),
                width,
                outputs,
                0,
                0};

  const auto require = [](Index first, Index length, Index size) {
    if (first < 0 || length < 1 || first > size - length)
      throw py::value_error("a tree points outside its arrays");
  };
  std::vector<std::int32_t> heights(count);
  for (Index node = count - 1; node >= 0; --node) {
    const Index left = forest.children[node], *set = forest.set_starts + node;
    if (left < 0) continue;
    require(left - node - 1, 2, count - node - 1);
    require(forest.columns[node], 1, width);
    if (std::isnan(forest.thresholds[node])) require(set[0], set[1] - set[0], sets.size());
    heights[node] = 1 + std::max(heights[left], heights[left + 1]);
    forest.depth = std::max<Index>(forest.depth, heights[node]);
  }
  for (const Forest::Tree& tree : std::span(forest.trees, forest.tree_count)) {
    require(tree.root, 1, count);
    require(tree.first_output, forest.slots, outputs);
    require(tree.first_point, tree.point_count, points.size());
    forest.most_points = std::max(forest.most_points, tree.point_count);
  }
  return forest;
}

}  // namespace auditkit
