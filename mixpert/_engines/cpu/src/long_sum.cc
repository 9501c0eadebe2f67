#include "long_sum.h"

#include <cmath>
#include <limits>

namespace mixpert {
namespace {

__extension__ using Wide = __int128;

int bit_length(Wide x) {
  const auto high = static_cast<std::uint64_t>(x >> 64);
  const auto low = static_cast<std::uint64_t>(x);
  if (high != 0) return 128 - __builtin_clzll(high);
  return low != 0 ? 64 - __builtin_clzll(low) : 0;
}

// To the nearest multiple of 2^dropped, with ties to even.
Wide rounded_shift(Wide magnitude, Index dropped) {
  if (dropped <= 0) return magnitude;
  if (dropped > bit_length(magnitude)) return 0;
  return (magnitude + (Wide{1} << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1)) >> dropped;
}

}  // namespace

void LongSum::add(const LongSum& other) {
  for (int bin = other.low_; bin <= other.high_; ++bin) bins_[bin][0] += other.total(bin);
  low_ = std::min(low_, other.low_);
  high_ = std::max(high_, other.high_);
}

void LongSum::carry() {
  Wide carried = 0;
  for (int bin = low_; bin <= high_; ++bin, carried >>= kBinBits) {
    carried += total(bin);
    const bool is_last = bin == high_ && bit_length(carried < 0 ? -carried : carried) <= 112;
    bins_[bin] = {is_last ? carried : carried & ((1 << kBinBits) - 1)};
    if (!is_last) high_ = std::max(high_, bin + 1);
  }
}

void LongSum::clear() {
  for (int bin = low_; bin <= high_; ++bin) bins_[bin] = {};
  low_ = kBins;
  high_ = -1;
}

Words LongSum::rounded(Index exponent, const Format& format, int count) const {
  // The sum is a signed head, followed by digits that are not negative.
  constexpr int kBinsPerDigit = 32 / kBinBits;
  std::array<std::uint32_t, kBins / kBinsPerDigit> digits;
  int unread = 0;
  int zeros = 0;  // how many of the lightest are
  Wide head = 0;
  for (int bin = low_; bin <= high_; bin += kBinsPerDigit) {
    std::uint32_t digit = 0;
    for (int step = 0; step < kBinsPerDigit; ++step) {
      head += total(bin + step);
      digit |= static_cast<std::uint32_t>(head & ((1 << kBinBits) - 1)) << (step * kBinBits);
      head >>= kBinBits;
    }
    zeros += static_cast<int>(zeros == unread && digit == 0);
    digits[unread++] = digit;
  }

  Words words{};
  for (int word = 0; word < count; ++word) {
    while (unread > 0 && bit_length(head < 0 ? -head : head) < 62) head = (head * (Wide{1} << 32)) + digits[--unread];
    // A last bit stands for all the unread digits. It lies well under the float's, so it rounds as they would.
    const Wide odd = (2 * head) + static_cast<int>(zeros < unread);
    if (odd == 0) break;
    const Wide magnitude = odd < 0 ? -odd : odd;
    const Index unit = exponent + (Index{kBinBits} * low_) + (Index{32} * unread) - 1;
    const Index leading = std::max<Index>(unit + bit_length(magnitude) - 1, format.min_exponent);
    const Index dropped = std::max<Index>(leading + 1 - format.precision - unit, 0);
    const Wide significand = rounded_shift(magnitude, dropped);
    const Index top = unit + dropped + bit_length(significand);

    double size = std::numeric_limits<double>::infinity();
    if (top <= format.max_exponent) {
      size = std::ldexp(static_cast<double>(static_cast<std::int64_t>(significand)), static_cast<int>(unit + dropped));
    } else if (format.saturates && unit + bit_length(magnitude - 1) <= format.max_exponent) {
      size = std::ldexp(1 - std::ldexp(1.0, -format.precision), format.max_exponent);
    }
    words[word] = odd < 0 ? -size : size;
    if (top <= format.min_exponent || top > format.max_exponent) break;
    head -= (odd < 0 ? -1 : 1) * ((significand << dropped) / 2);
  }
  return words;
}

}  // namespace mixpert
