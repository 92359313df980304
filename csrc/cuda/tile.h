// The tiled product under every kernel. Slices go from memory to registers, and on to shared
// memory, while earlier ones are multiplied.
#pragma once

#include "matrix.h"

namespace auditkit::cuda {

// An operand whose lines are rows in memory. Eight threads read 128 bytes of each.
template <class E>
struct Rows {
  const E* values;
  Index stride;
  int lines;

  AUDITKIT_DEVICE static int line(int thread, int item) { return thread / kChunks + item * 32; }
  AUDITKIT_DEVICE static int chunk(int thread, int) { return thread % kChunks; }

  // Takes the thread's share of the next slice, of which `depth` steps lie inside the operand.
  template <int Items>
  AUDITKIT_DEVICE void fetch(int thread, int depth, Chunk<E> (&share)[Items]) {
    const int offset = chunk(thread, 0) * Chunk<E>::kSize, count = depth - offset;
    const E* first = values + line(thread, 0) * stride + offset;
    // Halves are always padded to whole chunks.
    if (sizeof(E) == 2 || (Chunk<E>::suits(values, stride) && depth % Chunk<E>::kSize == 0)) {
      AUDITKIT_UNROLL
      for (int item = 0; item < Items; ++item) {
        share[item] = {};
        if (line(thread, item) < lines && count > 0)
          share[item] = Chunk<E>::at(first + line(0, item) * stride);
      }
    } else {
      AUDITKIT_UNROLL
      for (int item = 0; item < Items; ++item)
        share[item] = Chunk<E>::gather(first + line(0, item) * stride,
                                       line(thread, item) < lines ? count : 0);
    }
    values += kChunks * Chunk<E>::kSize;
  }
};

// An operand whose lines are columns in memory. Those past the `stored` ones hold ones.
template <class E>
struct Columns {
  const E* values;
  Index stride;
  int lines, stored;

  AUDITKIT_DEVICE static int line(int thread, int) { return thread % kRows; }
  AUDITKIT_DEVICE static int chunk(int thread, int item) { return thread / kRows * 4 + item; }

  AUDITKIT_DEVICE void fetch(int thread, int depth, Chunk<E> (&share)[4]) {
    constexpr int kSize = Chunk<E>::kSize;
    const int offset = chunk(thread, 0) * kSize;
    const int count = line(thread, 0) < stored ? depth - offset : 0;
    const E* next = values + offset * stride + line(thread, 0);
    // The other operand is zero past the depth, so ones do no harm there.
    const E filler = line(thread, 0) < stored ? 0 : 1;
    AUDITKIT_UNROLL
    for (int step = 0; step < 4 * kSize; ++step, next += stride)
      share[step / kSize].values[step % kSize] = step < count ? *next : filler;
    values += kChunks * kSize * stride;
  }
};

// Rounds to the 11 significant bits that tensor cores read of a float.
AUDITKIT_DEVICE float to_tf32(float value) {
  return reinterpret<float>((reinterpret<unsigned>(value) + 0x1000) & ~0x1FFFu);
}

// A block's shared memory for products of 128 rows and `Width` columns.
template <class E, int Width>
struct Tile {
  using Sums = Cells<SumOf<E>, Width>;
  static constexpr int kDepth = kChunks * Chunk<E>::kSize;
  // What registers and shared memory allow on Hopper.
  static constexpr int kResident = Width <= 16 ? 3 : Width <= 64 || sizeof(E) == 2 ? 2 : 1;
  Stage<E, Width> stages[2];

  // All threads call it. It ends with a barrier, so the next product may start at once.
  template <class Left>
  AUDITKIT_DEVICE Collective multiply(Left left, Rows<E> right, Index depth, int thread,
                                      Sums& cells) {
    // Every GPU gives a block 64 KiB, which holds at least the first stage.
    const bool has_two = sizeof(Tile) <= 64 << 10 || has_large_shared_memory();
    Chunk<E> left_share[kRows / 32], right_share[(Width + 31) / 32];
    const auto fetch = [&] {
      left.fetch(thread, int(lesser(depth, kDepth)), left_share);
      right.fetch(thread, int(lesser(depth, kDepth)), right_share);
      depth -= kDepth;
    };
    const auto store_and_fetch = [&](Stage<E, Width>& stage) {
      store<Left>(thread, left_share, stage.rows);
      store<Rows<E>>(thread, right_share, stage.columns);
      publish_stage<E>();
      if (depth > 0) fetch();
    };
    Index slices = divide_up(depth, kDepth);
    Sums part;
    cells = {};
    fetch();
    store_and_fetch(stages[0]);
    AUDITKIT_BARRIER();
    // A long sum in the tensor cores would drift, so each slice of floats is added outside them.
    constexpr bool kAddsOutside = std::is_same_v<E, float>;
    for (int at = 0; slices-- > 0;) {
      start_product(stages[at], left.lines, thread, !kAddsOutside, kAddsOutside ? part : cells);
      if (has_two)
        at ^= 1;
      else
        AUDITKIT_BARRIER();
      if (slices > 0) store_and_fetch(stages[at]);
      finish_product<E>(kAddsOutside ? part : cells);
      if constexpr (kAddsOutside) {
        AUDITKIT_UNROLL
        for (int cell = 0; cell < Width / 2; ++cell) cells.sums[cell] += part.sums[cell];
      }
      AUDITKIT_BARRIER();
    }
  }

 private:
  template <class Operand, int Items, int Lines, int Parts>
  AUDITKIT_DEVICE static void store(int thread, const Chunk<E> (&share)[Items],
                                    Slice<E, Lines> (&parts)[Parts]) {
    AUDITKIT_UNROLL
    for (int item = 0; item < Items; ++item) {
      const int line = Operand::line(thread, item), chunk = Operand::chunk(thread, item);
      if (Lines % 32 != 0 && line >= Lines) continue;
      Chunk<E> high = share[item];
      if constexpr (Parts == 2) {
        Chunk<E> low;
        AUDITKIT_UNROLL
        for (int at = 0; at < high.kSize; ++at) {
          high.values[at] = to_tf32(high.values[at]);
          const float rest = share[item].values[at] - high.values[at];
          low.values[at] = rest == rest ? to_tf32(rest) : rest;  // Rounding could undo a NaN.
        }
        parts[1](line, chunk) = low;
      }
      parts[0](line, chunk) = high;
    }
  }
};

// Calls `use` with the width of tile that covers `columns` at the least cost, as a constant.
template <class Use>
void with_width(Index columns, Use use) {
  if (columns <= 16)
    use(std::integral_constant<int, 16>());
  else if (columns <= 64)
    use(std::integral_constant<int, 64>());
  else if (divide_up(columns, 112) == divide_up(columns, 128))
    use(std::integral_constant<int, 112>());
  else
    use(std::integral_constant<int, 128>());
}

}  // namespace auditkit::cuda
