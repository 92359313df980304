// The register-tiled matrix product under every kernel, for operands that are in the cache.
#pragma once

#include "tasks.h"

namespace auditkit::AUDITKIT_TARGET {

// A panel is as many columns as one tile spans.
constexpr int kPanelVectors = kRegisters / 8;
template <class T>
constexpr Index kPanel = kPanelVectors* kLanes<T>;

// A row length in whole vectors, and an odd number of them so that rows spread over the cache.
template <class T>
constexpr Index padded_stride(Index width) {
  return (divide_up(width, kLanes<T>) | 1) * kLanes<T>;
}

// out = left · right. Rows of right and out are padded to whole vectors.
template <class T>
struct Product {
  const T* left;
  Index left_row_step, left_depth_step;
  const T* right;
  Index right_stride;
  T* out;
  Index out_stride;
  Index depth;
  // Dense rows as many as left's, which come next: they are fetched while the arithmetic runs.
  const T* upcoming = left;
};

// How a tile's sums are finished: stored, added to what out holds, or first passed, still in
// registers, to a function of (first row, vector, that vector's sums down the rows).
struct Keep {};
struct Accumulate {};

template <class T, int Rows, int Vectors, class Finish>
void multiply_tile(const Product<T>& product, Index first_row, Finish finish) {
  const Index row_step = product.left_row_step, out_stride = product.out_stride;
  const T* left = product.left + first_row * row_step;
  const T* right = product.right;
  // An integer, because it may pass the end of the array.
  auto upcoming = std::uintptr_t(product.upcoming) + first_row * product.depth * sizeof(T);
  Vector<T> sums[Vectors][Rows] = {};
  for (Index step = product.depth; step > 0; --step) {
    Vector<T> columns[Vectors];
    AUDITKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) columns[v] = load(right + v * kLanes<T>);
    AUDITKIT_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const T factor = left[row * row_step];
      AUDITKIT_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[v][row] += factor * columns[v];
    }
    __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
    upcoming += Rows * sizeof(T);
    left += product.left_depth_step;
    right += product.right_stride;
  }
  AUDITKIT_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    T* out = product.out + first_row * out_stride + v * kLanes<T>;
    if constexpr (std::is_invocable_v<Finish, Index, int, Vector<T>(&)[Rows]>)
      finish(first_row, v, sums[v]);
    AUDITKIT_UNROLL
    for (int row = 0; row < Rows; ++row, out += out_stride)
      store(out, std::is_same_v<Finish, Accumulate> ? load(out) + sums[v][row] : sums[v][row]);
  }
}

template <class T, int Rows, int Vectors, class Finish>
void multiply_rows(const Product<T>& product, Index row, Index end, Finish finish) {
  for (; row + Rows <= end; row += Rows) multiply_tile<T, Rows, Vectors>(product, row, finish);
  if constexpr (Rows > 1)
    if (row < end) multiply_rows<T, Rows - 1, Vectors>(product, row, end, finish);
}

// Multiplies `rows` rows by at most a panel of columns.
template <class T, int Vectors = kPanelVectors, class Finish = Keep>
void multiply(const Product<T>& product, Index rows, Index columns, Finish finish = {}) {
  if constexpr (Vectors > 1)
    if (columns <= (Vectors - 1) * kLanes<T>)
      return multiply<T, Vectors - 1>(product, rows, columns, finish);
  multiply_rows<T, Vectors == kPanelVectors ? 6 : 8, Vectors>(product, 0, rows, finish);
}

}  // namespace auditkit::AUDITKIT_TARGET
