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

// out = left · right, or out += left · right. Rows of right and out are padded to whole vectors.
template <class T>
struct Product {
  const T* left;
  Index left_row_step, left_depth_step;
  const T* right;
  Index right_stride;
  T* out;
  Index out_stride;
  Index depth;
  bool accumulate = false;
};

template <class T, int Rows, int Vectors>
void multiply_tile(const Product<T>& product, Index first_row) {
  const Index row_step = product.left_row_step, out_stride = product.out_stride;
  const T* left = product.left + first_row * row_step;
  const T* right = product.right;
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
    left += product.left_depth_step;
    right += product.right_stride;
  }
  T* out = product.out + first_row * out_stride;
  const bool accumulate = product.accumulate;
  AUDITKIT_UNROLL
  for (int row = 0; row < Rows; ++row) {
    AUDITKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      T* target = out + row * out_stride + v * kLanes<T>;
      store(target, accumulate ? load(target) + sums[row][v] : sums[row][v]);
    }
  }
}

template <class T, int Rows, int Vectors>
void multiply_rows(const Product<T>& product, Index row, Index end) {
  for (; row + Rows <= end; row += Rows) multiply_tile<T, Rows, Vectors>(product, row);
  if constexpr (Rows > 1)
    if (row < end) multiply_rows<T, Rows - 1, Vectors>(product, row, end);
}

// Multiplies `rows` rows by at most a panel of columns.
template <class T, int Vectors = kPanelVectors>
void multiply(const Product<T>& product, Index rows, Index columns) {
  if constexpr (Vectors > 1)
    if (columns <= (Vectors - 1) * kLanes<T>)
      return multiply<T, Vectors - 1>(product, rows, columns);
  multiply_rows<T, Vectors == kPanelVectors ? 6 : 8, Vectors>(product, 0, rows);
}

}  // namespace auditkit::AUDITKIT_TARGET
