// Floats to residues. Every step but the guess at a quotient is exact in doubles, fused or not.

// kStep terms of kTile lines, for each part and digit.
using Digits = std::array<std::array<std::array<Doubles, kVectors>, kStep>, std::size_t{2} * kMostDigits>;

inline void split(const Factor& factor, const Block& block, Index first, const std::array<Longs, kVectors>& scales,
                  Digits& digits) {
  const Operand& operand = factor.operand;
  const auto digit_unit = same_bits<double>(Index{1023 + factor.digit_bits} << 52);
  const auto top_unit = same_bits<double>(Index{1023 + (factor.digit_bits * (factor.digits - 1))} << 52);
  for (Index vector = 0; vector < kVectors; ++vector) {
    const Power power = Power::of(scales[vector]);
    for (int array = 0; array < operand.word_count * operand.parts; ++array) {
      std::array<Doubles, kStep> rest;
#pragma GCC unroll 8
      for (Index k = 0; k < kStep; ++k) {
        const bool has_offset = operand.offsets != nullptr && first + k < block.terms.size();
        const Power own =
            has_offset ? Power::of(scales[vector] + operand.offsets[block.terms.first + first + k]) : power;
        rest[k] = own.times(block.arrays[array][first + k][vector]) * (1 / top_unit);
        // Inf and NaN must leave true residues too, since Strassen's method adds their lines to others.
        rest[k] = magnitude(rest[k]) <= digit_unit ? rest[k] : Doubles{};
      }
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

// Stores kIntLanes lines of one pair of terms.
template <Index kWidth>
void store_pair(Ints both, Index line, Index pair, Panels to) {
  constexpr Index kSideBySide = std::min(kWidth, kIntLanes);  // lanes, in a plane
  for (Index lane = 0; lane < kIntLanes; lane += kSideBySide) {
    std::memcpy(to.data + ((line + lane) / kWidth * to.stride) + (pair * kWidth) + ((line + lane) % kWidth),
                reinterpret_cast<const std::int32_t*>(&both) + lane, 4 * kSideBySide);
  }
}

// Each digit times its own residue adds up to under 2^53, and the nearest multiple of the modulus is taken from that.
template <class Store>
void reduce(const Digits& digits, int count, const double* residues, double modulus, const Store& store) {
  const double reciprocal = 1 / modulus;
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
      store(both, line, pair);
    }
  }
}

// There are too many planes for the processor to foresee where the next step writes.
template <Index kWidth>
void prefetch_next_step(Panels to) {
  for (Index line = 0; line < 4; ++line)
    Block::prefetch(to.data, (kWidth * kStep / 2) + (line * (kWidth == kTile ? kTile : to.stride)));
}

template <Index kWidth, bool kHasTwin>
void pack_panels(const Factor& factor, const Moduli& moduli, Range lines, Range terms, const Planes& planes,
                 Twin twin) {
  const int count = factor.operand.parts * factor.digits;
  const Index plane_size = Planes::plane_size(planes.lines, planes.terms);
  Digits digits;
  for_each_block(factor.operand, lines, terms, [&](const Block& block) {
    std::array<Longs, kVectors> scales{};
    for (Index index = 0; index < std::min(kTile, lines.stop - block.first_line); ++index) {
      scales[index / kLanes][index % kLanes] = factor.scale(block.first_line + index);
    }
    for (Index first = 0; first < block.terms.size(); first += kStep) {
      split(factor, block, first, scales, digits);
      const Panels start = planes.at(0, block.first_line, block.terms.first + first);
      const Panels twins_start = kHasTwin ? twin.planes->at(0, block.first_line, block.terms.first + first) : start;
      for (Index plane = 0; plane < moduli.planes(); ++plane) {
        const Panels own{start.data + (plane * plane_size), kWidth, start.stride};
        const Panels twins{twins_start.data + ((twin.is_conjugate ? plane ^ 1 : plane) * plane_size), kTile,
                           twins_start.stride};
        prefetch_next_step<kWidth>(own);
        if (kHasTwin) prefetch_next_step<kTile>(twins);
        reduce(digits, count, &factor.digit_residues[plane * count], moduli.of_plane[plane],
               [&](Ints both, Index line, Index pair) {
                 store_pair<kWidth>(both, line, pair, own);
                 if (kHasTwin) store_pair<kTile>(both, line, pair, twins);
               });
      }
    }
  });
}

inline void pack(const Factor& factor, const Moduli& moduli, Range lines, Range terms, const Planes& planes,
                 Twin twin) {
  const auto for_rows =
      twin.planes != nullptr ? pack_panels<kRowsSideBySide, true> : pack_panels<kRowsSideBySide, false>;
  (factor.operand.is_left ? for_rows : pack_panels<kTile, false>)(factor, moduli, lines, terms, planes, twin);
}
