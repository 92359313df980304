// The float32 search for processors with AVX-512 VNNI: a screen in bytes comes before the exact
// pass.
#include "bytes.h"
#include "distances.h"

namespace auditkit::AUDITKIT_TARGET {

// Leaves a chunk to the float32 screen when bytes cannot bound it, or rule out too little of it.
class ByteScreen : public Screen<float> {
 public:
  // Only the survivors' prototypes are read as floats, so a larger group stays in the cache.
  static constexpr Index kGroupBytes = 600 << 10;

  ByteScreen(const Frame<float>& frame, Index group_size)
      : Screen(frame, group_size),
        bytes_(kSearchRows, group_size, frame.width),
        survivors_(kMostSurvivors),
        distances_(kMostSurvivors) {}

 private:
  static constexpr Index kVector = kLanes<float>, kColumns = kPanel<float>;
  static constexpr Index kMostSurvivors = kSearchRows * kColumns + kVector;
  // A direct distance costs about as much as bytes save on this many rows.
  static constexpr Index kRowsForASurvivor = 10;
  static constexpr Index kChunksOfRest = 16;

  void set_prototypes() override {
    Screen::set_prototypes();
    usable_ = bytes_.set_prototypes(frame_, prototypes_, count_, rows_);
  }

  void search_chunk(const float* patches, Index first_patch, Index panel, Nearest* best) override {
    if (usable_ && --rest_ < 0 && bytes_.set_rows(rows_)) {
      while (panel < count_ && search_panel(patches, first_patch, panel, best)) panel += kColumns;
      if (panel < count_) rest_ = kChunksOfRest;
    }
    if (panel < count_) Screen::search_chunk(patches, first_patch, panel, best);
  }

  bool search_panel(const float* patches, Index first_patch, Index panel, Nearest* best) {
    const Index columns = std::min(kColumns, count_ - panel), width = frame_.width;
    bytes_.bound(panel, columns, scores_, lowest_);
    Index count = 0;
    for (Index first = 0; first < columns; first += kVector) {
      // The float32 screen's error covers the centring, the norms and the bounds' few roundings.
      const Vector<float> limit = tighten(panel + first, bytes_.half_norms + panel + first);
      count = list_survivors(first, std::min(kVector, columns - first), limit, count);
    }
    if (count > columns + columns * rows_.count / kRowsForASurvivor) return false;

    // The distances come first, free of branches, so that they overlap.
    const float *rows = patches + first_patch * width, *prototypes = prototypes_ + panel * width;
    const std::uint32_t* survivors = survivors_;
    Vector<float> terms[kVector] = {};
    for (Index first = 0; first < count; first += kVector) {
      for (Index at = first; at < std::min(first + kVector, count); ++at)
        terms[at - first] =
            squared_differences(rows + survivors[at] / kColumns * width,
                                prototypes + survivors[at] % kColumns * width, width);
      store<float>(distances_ + first, sum_each(terms));
    }
    for (Index at = 0; at < count; ++at) {
      const Index column = survivors[at] % kColumns;
      Contest<float>{patches, prototypes + column * width, width}.offer_unforeseeable(
          best[panel + column], first_patch + survivors[at] / kColumns, distances_[at]);
    }
    return true;
  }

  // Appends the places in scores_ that are within the limit, each column's in the order of its
  // rows.
  Index list_survivors(Index first, Index columns, Vector<float> limit, Index count) {
    const __mmask16 real = (1u << columns) - 1;
    for (Index top = 0; top < rows_.count; top += 32) {
      __m512i waiting{}, bit = _mm512_set1_epi32(INT32_MIN);
#pragma GCC unroll 4
      for (Index row = top, end = std::min(top + 32, rows_.count); row < end; ++row) {
        const Vector<float> low = load<float>(scores_ + row * kColumns + first);
        const __mmask16 near = _mm512_mask_cmp_ps_mask(real, low, limit, _CMP_NGT_UQ);
        waiting = _mm512_mask_or_epi32(waiting, near, waiting, bit);
        bit = (__m512i)((Vector<std::uint32_t>)bit >> 1);
      }
      while (const __mmask16 live = _mm512_test_epi32_mask(waiting, waiting)) {
        const auto rows = (Integers<float>)_mm512_lzcnt_epi32(waiting);
        const auto places =
            rows * int(kColumns) + kLaneNumbers<float> + int(top * kColumns + first);
        _mm512_storeu_si512(survivors_ + count, _mm512_maskz_compress_epi32(live, (__m512i)places));
        count += __builtin_popcount(live);
        waiting &= _mm512_maskz_srlv_epi32(live, _mm512_set1_epi32(INT32_MAX), (__m512i)rows);
      }
    }
    return count;
  }

  ByteProduct bytes_;
  Buffer<std::uint32_t> survivors_;
  Buffer<float> distances_;
  bool usable_ = false;
  Index rest_ = 0;
};

void min_distances_float32(const Team& team, const Search<float>& search, float* distances,
                           Index* winners) {
  // A point must meet enough others to repay its rounding, and a product must be worth saving on.
  const bool pays = search.width >= 32 && search.width <= kWidestBytes && search.count >= 12 &&
                    search.count * search.width >= 1024 && search.prototype_count >= 64 &&
                    search.images * search.count >= 128;
  const auto kernel =
      pays ? min_distances<float, ByteScreen> : avx512::backend.float32.min_distances;
  kernel(team, search, distances, winners);
}

}  // namespace auditkit::AUDITKIT_TARGET
