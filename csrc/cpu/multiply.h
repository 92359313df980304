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

template <class T, bool Accumulate, int Rows, int Vectors>
void multiply_tile(const Product<T>& product, Index first_row) {
  const Index row_step = product.left_row_step, out_stride = product.out_stride;
  const T* left = product.left + first_row * row_step;
  const T* right = product.right;
  // An integer, because it may pass the end of the array.
  auto upcoming = std::uintptr_t(product.upcoming) + first_row * product.depth * sizeof(T);
  Vector<T> sums[Rows][Vectors] = {};
  for (Index step = product.depth; step > 0; --step) {
    Vector<T> columns[Vectors];
    AUDITKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) columns[v] = load(right + v * kLanes<T>);
    AUDITKIT_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const T factor = left[row * row_step];
      AUDITKIT_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[row][v] += factor * columns[v];
    }
    __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
    upcoming += Rows * sizeof(T);
    left += product.left_depth_step;
    right += product.right_stride;
  }
  T* out = product.out + first_row * out_stride;
  AUDITKIT_UNROLL
  for (int row = 0; row < Rows; ++row, out += out_stride) {
    AUDITKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if constexpr (Accumulate) sums[row][v] += load(out + v * kLanes<T>);
      store(out + v * kLanes<T>, sums[row][v]);
    }
  }
}

template <class T, bool Accumulate, int Rows, int Vectors>
void multiply_rows(const Product<T>& product, Index row, Index end) {
  for (; row + Rows <= end; row += Rows) multiply_tile<T, Accumulate, Rows, Vectors>(product, row);
  if constexpr (Rows > 1)
    if (row < end) multiply_rows<T, Accumulate, Rows - 1, Vectors>(product, row, end);
}

// Multiplies `rows` rows by at most a panel of columns. Accumulate adds to what out holds.
template <class T, bool Accumulate = false, int Vectors = kPanelVectors>
void multiply(const Product<T>& product, Index rows, Index columns) {
  if constexpr (Vectors > 1)
    if (columns <= (Vectors - 1) * kLanes<T>)
      return multiply<T, Accumulate, Vectors - 1>(product, rows, columns);
  multiply_rows<T, Accumulate, Vectors == kPanelVectors ? 6 : 8, Vectors>(product, 0, rows);
}

}  // namespace auditkit::AUDITKIT_TARGET
