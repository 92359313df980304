// The matrix instructions: a block multiplies a slice of 128 rows by one of up to 128 columns.
//
// Hopper has wgmma for halves and TF32. Float64, and all types from compute capability 8.0, take
// mma.sync. Older GPUs and the emulation compute the same sums with plain arithmetic.
#pragma once

#include "device.h"

namespace auditkit::cuda {

constexpr int kRows = 128, kChunks = 8;

// One thread's sums, laid out as the instructions leave them: a warp has 16 rows, and a quad of
// four threads shares two of those. So a thread has two rows, and a quarter of the columns.
template <class T, int Width>
struct Cells {
  static constexpr int kColumns = Width / 4;
  T sums[2 * kColumns];

  AUDITKIT_DEVICE T operator()(int i, int j) const { return sums[place(i, j)]; }
  AUDITKIT_DEVICE static int place(int i, int j) { return j / 2 * 4 + i * 2 + j % 2; }
};

AUDITKIT_DEVICE int cell_row(int thread, int i) {
  return thread / kWarp * 16 + thread % kWarp / 4 + i * 8;
}
AUDITKIT_DEVICE int cell_column(int thread, int j) { return j / 2 * 8 + thread % 4 * 2 + j % 2; }

// 128 bytes of each "line", that is, of each row of the left or column of the right. The chunks
// are in the order of wgmma's 128-byte swizzle, which also spreads other reads over the banks.
template <class E, int Lines>
struct Slice {
  Chunk<E> chunks[Lines * kChunks];

  AUDITKIT_DEVICE Chunk<E>& operator()(int line, int chunk) {
    return chunks[line * kChunks + (chunk ^ line % 8)];
  }
};

// Floats come in two parts, each a TF32 number, whose sum is the float to about its last bit.
template <class E, int Width>
struct Stage {
  static constexpr int kParts = std::is_same_v<E, float> ? 2 : 1;
  Slice<E, kRows> rows[kParts];
  Slice<E, Width> columns[kParts];
};

template <class E>
using SumOf = std::conditional_t<std::is_same_v<E, double>, double, float>;

#if __CUDA_ARCH__ >= 800

AUDITKIT_DEVICE void mma(float* d, Half, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

AUDITKIT_DEVICE void mma(float* d, float, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

AUDITKIT_DEVICE void mma(double* d, double, const double (&a)[4], double b0, double b1) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b0), "d"(b1));
#else
  AUDITKIT_UNROLL
  for (int at = 0; at < 4; ++at)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(d[at % 2 * 2]), "+d"(d[at % 2 * 2 + 1])
        : "d"(a[at]), "d"(at < 2 ? b0 : b1));
#endif
}

// The order of the depth is free so long as both sides agree, so each thread reads whole chunks.
template <class E, int Width>
AUDITKIT_DEVICE void add_product(Slice<E, kRows>& rows, Slice<E, Width>& columns, int thread,
                                 Cells<SumOf<E>, Width>& cells) {
  using Word = std::conditional_t<std::is_same_v<E, double>, double, unsigned>;
  const auto words = [](const Chunk<E>& chunk) {
    return reinterpret_cast<const Chunk<Word>&>(chunk);
  };
  AUDITKIT_ROLLED
  for (int step = 0; step < 2; ++step) {
    const int chunk = thread % 4 * 2 + step;
    const Chunk<Word> upper = words(rows(cell_row(thread, 0), chunk));
    const Chunk<Word> lower = words(rows(cell_row(thread, 1), chunk));
    AUDITKIT_UNROLL
    for (int group = 0; group < Width / 8; ++group) {
      const Chunk<Word> b = words(columns(group * 8 + thread % kWarp / 4, chunk));
      AUDITKIT_UNROLL
      for (int at = 0; at < Chunk<Word>::kSize; at += 2) {
        const Word a[] = {upper.values[at], lower.values[at], upper.values[at + 1],
                          lower.values[at + 1]};
        mma(cells.sums + 4 * group, E(), a, b.values[at], b.values[at + 1]);
      }
    }
  }
}

#else

template <class E, int Width>
AUDITKIT_DEVICE void add_product(Slice<E, kRows>& rows, Slice<E, Width>& columns, int thread,
                                 Cells<SumOf<E>, Width>& cells) {
  AUDITKIT_ROLLED
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    const Chunk<E> upper = rows(cell_row(thread, 0), chunk);
    const Chunk<E> lower = rows(cell_row(thread, 1), chunk);
    AUDITKIT_UNROLL
    for (int j = 0; j < cells.kColumns; ++j) {
      const Chunk<E> column = columns(cell_column(thread, j), chunk);
      AUDITKIT_UNROLL
      for (int at = 0; at < Chunk<E>::kSize; ++at) {
        const SumOf<E> factor = column.values[at];
        cells.sums[cells.place(0, j)] += SumOf<E>(upper.values[at]) * factor;
        cells.sums[cells.place(1, j)] += SumOf<E>(lower.values[at]) * factor;
      }
    }
  }
}

#endif

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "wgmma.h"
#else
template <class E>
constexpr bool kHasWgmma = false;
#endif

// Call this between writing a stage and the barrier that hands it over.
template <class E>
AUDITKIT_DEVICE void publish_stage() {
  if constexpr (kHasWgmma<E>) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Sets the cells to a stage's product, or adds it to them. Only the first `rows` rows are wanted.
// Neither the cells nor the stage may be touched until `finish_product`.
//
// Tensor cores round their sums toward zero, so the small products go first.
template <class E, int Width>
AUDITKIT_DEVICE void start_product(Stage<E, Width>& stage, int rows, int thread, bool add,
                                   Cells<SumOf<E>, Width>& cells) {
  if constexpr (kHasWgmma<E>) {
    start_wgmma(stage, thread, add, cells);
  } else {
    if (!add) cells = {};
    if (cell_row(thread - thread % kWarp, 0) >= rows) return;
    if constexpr (Stage<E, Width>::kParts == 2) {
      add_product(stage.rows[1], stage.columns[0], thread, cells);
      add_product(stage.rows[0], stage.columns[1], thread, cells);
    }
    add_product(stage.rows[0], stage.columns[0], thread, cells);
  }
}

template <class E, int Width>
AUDITKIT_DEVICE void finish_product(Cells<SumOf<E>, Width>& cells) {
  if constexpr (kHasWgmma<E>) finish_wgmma(cells);
}

}  // namespace auditkit::cuda
