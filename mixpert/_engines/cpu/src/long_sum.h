// An exact sum of products at any exponents, and its one rounding.
#pragma once

#include "operand.h"

namespace mixpert {

class LongSum {
 public:
  static constexpr std::int16_t kPositions =
      4800;  // enough for two doubles that each lie at the far end of their line's range
  static constexpr int kMostBetweenCarries = 8192;

  // Terms take turns at this many copies of each bin, so that terms of one size need not wait for each other.
  static constexpr int kCopies = 4;

  // Allows terms at these positions, which lie in [0, kPositions).
  void reach(int lowest, int highest) {
    low_ = std::min(low_, lowest / kBinBits);
    high_ = std::max(high_, highest / kBinBits);
  }

  // Adds x * y * 2^position, for magnitudes of up to 2^53 and a position that has been reached.
  void add_within(std::int64_t x, std::int64_t y, unsigned position, Index copy) {
    const auto shifted = static_cast<std::int64_t>(static_cast<std::uint64_t>(x) << (position % kBinBits));
    bins_[position / kBinBits][copy] += static_cast<Wide>(shifted) * y;
  }

  void add(std::int64_t x, std::int64_t y, int position) {
    reach(position, position);
    add_within(x, y, position, 0);
  }

  void add(const LongSum& other);

  // Makes room for kMostBetweenCarries more terms.
  void carry();
  void clear();

  // The sum times 2^exponent, as `count` words. An exact zero is +0, as is each word after one that is not normal.
  [[nodiscard]] Words rounded(Index exponent, const Format& format, int count) const;

 private:
  __extension__ using Wide = __int128;
  static constexpr int kBinBits = 8;
  static constexpr int kBins = (kPositions / kBinBits) + 32;  // the carries of 2^36 terms reach under 24 bins further

  [[nodiscard]] Wide total(int bin) const { return (bins_[bin][0] + bins_[bin][1]) + (bins_[bin][2] + bins_[bin][3]); }

  std::array<std::array<Wide, kCopies>, kBins> bins_{};
  int low_ = kBins;
  int high_ = -1;
};

}  // namespace mixpert
