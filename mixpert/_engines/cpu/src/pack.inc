// Floats to residues. Every step but the guess at a quotient is exact in doubles, fused or not.

// kStep terms of kTile lines, for each part and digit.
using Digits = std::array<std::array<std::array<Doubles, kVectors>, kStep>, std::size_t{2} * kMostDigits>;

inline void split(const Factor& factor, const Block& block, Index first, const std::array<Longs, kVectors>& scales,
                  Digits& digits) {
  const Operand& operand = factor.operand;
  const auto digit_unit = same_bits<double>(Index{1023 + factor.digit_bits} << 52);
  const auto top_unit = same_bits<double>(Index{1023 + (factor.digit_bits * (factor.digits - 1))} << 52);
  for (Index vector = 0; vector < kVectors; ++vector) {
    std::array<Power, kStep> powers;
    powers.fill(Power::of(scales[vector]));
    for (Index k = 0; k < std::min(kStep, block.terms.size() - first) && operand.offsets != nullptr; ++k) {
      powers[k] = Power::of(scales[vector] + operand.offset(block.terms.first + first + k));
    }
    for (int array = 0; array < operand.word_count * operand.parts; ++array) {
      std::array<Doubles, kStep> rest;
      for (Index k = 0; k < kStep; ++k)
        rest[k] = powers[k].times(block.arrays[array][first + k][vector]) * (1 / top_unit);
      for (int digit = factor.digits - 1; digit >= 0; --digit) {
        auto& own = digits[((array % operand.parts) * factor.digits) + digit];
        for (Index k = 0; k < kStep; ++k) {
          const Doubles whole = nearest_integer(rest[k]);
          rest[k] = (rest[k] - whole) * digit_unit;
          own[k][vector] = array < operand.parts ? whole : own[k][vector] + whole;
        }
      }
    }
  }
}

constexpr Index lane_of_low_half(Index lane) { return (2 * lane) + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 1 : 0); }

// Each digit times its own residue adds up to under 2^53, and the nearest multiple of the modulus is taken from that.
template <Index kWidth>
void reduce(const Digits& digits, int count, const double* residues, double modulus, Index panel_size,
            std::int32_t* to) {
  const double reciprocal = 1 / modulus;
  constexpr Index kRun = std::min(kWidth, kIntLanes);  // of lanes that lie side by side in a plane
  for (Index line = 0; line < kTile; line += kIntLanes) {
    std::array<std::array<Doubles, kStep / 2>, 2> pairs;
#pragma GCC unroll 2
    for (Index half = 0; half < 2; ++half) {
      const Index vector = (line / kLanes) + half;
      std::array<Doubles, kStep> sums;
      for (Index k = 0; k < kStep; ++k) sums[k] = digits[0][k][vector];
      for (int digit = 1; digit < count; ++digit) {
        for (Index k = 0; k < kStep; ++k) sums[k] += digits[digit][k][vector] * residues[digit];
      }
      for (Index k = 0; k < kStep; ++k) sums[k] -= nearest_integer(sums[k] * reciprocal) * modulus;
      // 2^15 keeps a negative first residue from borrowing from the second.
      for (Index k = 0; k < kStep; k += 2)
        pairs[half][k / 2] = (sums[k + 1] * 0x1p16) + (sums[k] + (kShifter + 0x1p15));
    }
    for (Index pair = 0; pair < kStep / 2; ++pair) {
      const Ints both = shuffled<lane_of_low_half>((Ints)pairs[0][pair], (Ints)pairs[1][pair],
                                                   std::make_index_sequence<kIntLanes>{}) ^
                        0x8000;
      for (Index lane = 0; lane < kIntLanes; lane += kRun) {
        std::memcpy(to + ((line + lane) / kWidth * panel_size) + (pair * kWidth) + ((line + lane) % kWidth),
                    reinterpret_cast<const std::int32_t*>(&both) + lane, 4 * kRun);
      }
    }
  }
}

inline void pack(const Factor& factor, const Moduli& moduli, Range lines, Range terms, const Planes& planes) {
  const int count = factor.operand.parts * factor.digits;
  const bool is_left = factor.operand.is_left;
  const Index panel_size = planes.panel_size();
  const Index plane_size = Planes::plane_size(planes.lines, planes.terms);
  Digits digits;
  for_each_block(factor.operand, lines, terms, [&](const Block& block) {
    std::array<Longs, kVectors> scales{};
    for (Index index = 0; index < std::min(kTile, lines.stop - block.first_line); ++index) {
      scales[index / kLanes][index % kLanes] = factor.scale(block.first_line + index);
    }
    for (Index first = 0; first < block.terms.size(); first += kStep) {
      split(factor, block, first, scales, digits);
      std::int32_t* to = planes.at(0, block.first_line, block.terms.first + first);
      for (Index plane = 0; plane < moduli.planes(); ++plane) {
        std::int32_t* own = to + (plane * plane_size);
        // There are too many planes for the processor to foresee where the next step writes.
        for (Index line = 0; line < 4; ++line)
          Block::prefetch(own, (planes.width * kStep / 2) + (line * (is_left ? panel_size : kTile)));
        const double* residues = &factor.digit_residues[plane * count];
        is_left ? reduce<kRowsSideBySide>(digits, count, residues, moduli.of_plane[plane], panel_size, own)
                : reduce<kTile>(digits, count, residues, moduli.of_plane[plane], panel_size, own);
      }
    }
  });
}
