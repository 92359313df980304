// Hopper's asynchronous matrix instruction. Each half of a block multiplies 64 rows, straight from
// shared memory. This is a part of matrix.h.
#pragma once

template <class E>
constexpr bool kHasWgmma = !std::is_same_v<E, double>;

#define AUDITKIT_SUMS_16(d) \
  "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
#define AUDITKIT_SUMS_32(d) AUDITKIT_SUMS_16(d), AUDITKIT_SUMS_16((d + 8))
#define AUDITKIT_SUMS_64(d) AUDITKIT_SUMS_32(d), AUDITKIT_SUMS_32((d + 16))
#define AUDITKIT_SUMS_112(d) \
  AUDITKIT_SUMS_64(d), AUDITKIT_SUMS_32((d + 32)), AUDITKIT_SUMS_16((d + 48))
#define AUDITKIT_SUMS_128(d) AUDITKIT_SUMS_64(d), AUDITKIT_SUMS_64((d + 32))

#define AUDITKIT_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define AUDITKIT_NAMES_64                                                      \
  AUDITKIT_NAMES_16                                                            \
      ",%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25" \
      ",%26,%27,%28,%29,%30,%31"
#define AUDITKIT_NAMES_112                                                       \
  AUDITKIT_NAMES_64                                                              \
      ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49" \
      ",%50,%51,%52,%53,%54,%55"
#define AUDITKIT_NAMES_128 AUDITKIT_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"

#define AUDITKIT_WGMMA_AS(E, kind, tail, width, left_name, right_name, add_name)             \
  AUDITKIT_DEVICE void wgmma(E, Cells<float, width>& cells, std::uint64_t left,              \
                             std::uint64_t right, int add) {                                 \
    asm volatile("{.reg .pred add; setp.ne.b32 add, " add_name                               \
                 ", 0;"                                                                      \
                 "wgmma.mma_async.sync.aligned.m64n" #width kind " {" AUDITKIT_NAMES_##width \
                 "}, " left_name ", " right_name ", add, 1, 1" tail ";}"                     \
                 : AUDITKIT_SUMS_##width(cells.sums)                                         \
                 : "l"(left), "l"(right), "r"(add));                                         \
  }
#define AUDITKIT_WGMMA(...)                                         \
  AUDITKIT_WGMMA_AS(Half, "k16.f32.f16.f16", ", 0, 0", __VA_ARGS__) \
  AUDITKIT_WGMMA_AS(float, "k8.f32.tf32.tf32", "", __VA_ARGS__)

AUDITKIT_WGMMA(16, "%8", "%9", "%10")
AUDITKIT_WGMMA(64, "%32", "%33", "%34")
AUDITKIT_WGMMA(112, "%56", "%57", "%58")
AUDITKIT_WGMMA(128, "%64", "%65", "%66")

// The descriptor of lines in the 128-byte swizzle, where each eight take 1,024 bytes. Its low bits
// count chunks.
AUDITKIT_DEVICE std::uint64_t describe(const void* lines) {
  constexpr std::uint64_t kLayout = 1ull << 62 | 1024ull / 16 << 32 | 1ull << 16;
  return kLayout | (unsigned(__cvta_generic_to_shared(lines)) & 0x3FFFF) / 16;
}

// Keeps the compiler from moving a use of the sums past this point.
template <int Width>
AUDITKIT_DEVICE void pin(Cells<float, Width>& cells) {
  AUDITKIT_UNROLL
  for (float& sum : cells.sums) asm volatile("" : "+f"(sum)::"memory");
}

template <class E, int Width>
AUDITKIT_DEVICE void start_wgmma(Stage<E, Width>& stage, int thread, bool add,
                                 Cells<float, Width>& cells) {
  // The shuffle tells the compiler that a warp agrees on this.
  const int first = __shfl_sync(~0u, thread / (kThreads / 2), 0) * (kRows / 2) * kChunks;
  constexpr int kProducts = 2 * Stage<E, Width>::kParts - 1;
  pin(cells);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  AUDITKIT_UNROLL
  for (int product = kProducts - 1; product >= 0; --product) {
    const std::uint64_t left = describe(stage.rows[product / 2].chunks + first);
    const std::uint64_t right = describe(stage.columns[product % 2].chunks);
    AUDITKIT_UNROLL
    for (int chunk = 0; chunk < kChunks; chunk += 2)
      wgmma(E(), cells, left + chunk, right + chunk, add || chunk > 0 || product < kProducts - 1);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Width>
AUDITKIT_DEVICE void finish_wgmma(Cells<float, Width>& cells) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(cells);
}
