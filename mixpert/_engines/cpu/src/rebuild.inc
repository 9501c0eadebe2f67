// Residues to floats. The integer is found exactly, in places, and doubles round it wherever they can prove the result.

// One value for each entry of a few rows of a tile. Eight vectors keep the arithmetic units busy.
constexpr Index kRebuiltRows = std::max<Index>(8 / kVectors, 2);
constexpr Index kEntries = kRebuiltRows * kVectors;
template <class Vector>
using PerEntry = std::array<Vector, kEntries>;

using Places = std::array<PerEntry<Doubles>, kMostPlaces + 1>;
using Residues = std::array<PerEntry<Doubles>, std::size_t{2} * kMostModuli>;

inline void read_residues(const std::int32_t* pairs, int planes, const Sums& sums, Residues& residues) {
  const Index next_panel = sums.panel_size();
  const Index next_plane = sums.plane_size();
  for (int plane = 0; plane < planes; ++plane, pairs += next_plane) {
    auto* to = reinterpret_cast<double*>(&residues[plane]);
    for (Index first = 0; first < kRebuiltRows / 2 * kTile; first += kTile, to += 2 * kTile) {
      Block::prefetch(pairs, next_panel + first);
      for (Index column = 0; column < kTile; ++column) {
        to[column] = static_cast<std::int32_t>(static_cast<std::uint32_t>(pairs[first + column]) << 16) >> 16;
        to[kTile + column] = pairs[first + column] >> 16;
      }
    }
  }
}

// The integer is the sum of its places. Place t is a multiple of 2^(32 t), and at most half of the next one's unit.
inline void find_places(const Moduli& moduli, int part, const Residues& residues, Places& places) {
  const double* weight = &moduli.weights[Index{part} * (moduli.places + 1) * moduli.planes()];
  for (int place = 0; place <= moduli.places; ++place) {
    PerEntry<Doubles> sums;
    fill(sums, Doubles{});
    for (int plane = 0; plane < moduli.planes(); ++plane, ++weight) {
      for (Index entry = 0; entry < kEntries; ++entry) sums[entry] += residues[plane][entry] * *weight;
    }
#pragma GCC unroll 16
    for (Index entry = 0; entry < kEntries; ++entry) places[place][entry] = sums[entry];
  }
  PerEntry<Doubles>& quotients = places[moduli.places];
  for (Doubles& quotient : quotients) quotient = nearest_integer(quotient);
  PerEntry<Doubles> carries;
  fill(carries, Doubles{});
  double unit = 1;
  for (int place = 0; place < moduli.places; ++place, unit *= 0x1p32) {
    for (Index entry = 0; entry < kEntries; ++entry) {
      const Doubles total = places[place][entry] - (quotients[entry] * moduli.whole[place]) + carries[entry];
      carries[entry] = place + 1 < moduli.places ? nearest_integer(total * 0x1p-32) : Doubles{};
      places[place][entry] = (total - (carries[entry] * 0x1p32)) * unit;
    }
  }
}

// Entries on their way to floats.
struct Rounding {
  PerEntry<Doubles> errors;  // by which the exact integers may differ from the places
  PerEntry<Longs> exponents;
  PerEntry<Longs> doubts;  // set near a tie, and outside the normal range
  std::array<PerEntry<Doubles>, kMostWords> words;
};

inline void round_places(const Places& places, int count, const Result& result, Rounding& own) {
  const Format format = result.format;
  Places rest;
  PerEntry<Doubles> heads;
  fill(heads, Doubles{});
  for (Index entry = 0; entry < kEntries; ++entry) own.doubts[entry] = own.exponents[entry] > -kPoisoned;
  for (int word = 0; word < result.word_count; ++word) {
    // Each place is under the head's last bit that is set, so two subtractions give what an addition lost.
    PerEntry<Doubles> tails;
    fill(tails, Doubles{});
    for (int place = count - 1; place >= 0; --place) {
      const PerEntry<Doubles>& terms = word == 0 ? places[place] : rest[place];
      for (Index entry = 0; entry < kEntries; ++entry) {
        const Doubles sum = heads[entry] + terms[entry];
        rest[place][entry] = terms[entry] - (sum - heads[entry]);
        tails[entry] += rest[place][entry];
        heads[entry] = sum;
      }
    }
    for (Index entry = 0; entry < kEntries; ++entry) {
      // The slack covers the roundings in the tail, and for a narrower type that of the addition below.
      const Doubles head = heads[entry];
      Doubles slack = (magnitude(tails[entry]) * 0x1p-45) + own.errors[entry];
      if (format.precision < 53) slack += (Doubles)((Longs)(magnitude(head) * 0x1p-50) & (slack != 0));
      const Doubles nearest = shortened(head + (tails[entry] - slack), format.precision);
      const Longs leading = exponent_field(nearest) + own.exponents[entry] - 1023;
      const Longs is_nonzero = nearest != 0;
      own.doubts[entry] |= (shortened(head + (tails[entry] + slack), format.precision) != nearest) |
                           (is_nonzero & ((leading <= format.min_exponent) | (leading >= format.max_exponent)));
      own.words[word][entry] = (Doubles)(((Bits)nearest + ((Bits)own.exponents[entry] << 52)) & (Bits)is_nonzero);
      heads[entry] = head - nearest;
    }
  }
}

// What the rounding needs of a patch's rows or columns.
struct PatchLines {
  std::array<Longs, kPatch / kLanes> scales{};
  std::array<Doubles, kPatch / kLanes> cut_errors{};
  std::array<Doubles, kPatch / kLanes> norms{};  // with room for the cut's error, and for the roundings of the error

  PatchLines(const Factor& factor, Range lines) {
    const double limit = std::exp2(static_cast<double>(factor.limit) / kBinade);
    for (Index index = 0; index < lines.size(); ++index) {
      const Index level = factor.operand.norms[lines.first + index];
      const auto own = same_bits<double>((1024 + std::clamp<Index>(level / kBinade, 0, 1000)) << 52);
      scales[index / kLanes][index % kLanes] = factor.scale(lines.first + index);
      cut_errors[index / kLanes][index % kLanes] = factor.cut(lines.first + index) > 0 ? factor.cut_error : 0;
      norms[index / kLanes][index % kLanes] = level < 0 ? 0 : (std::min(own, limit) + factor.cut_error) * 1.001;
    }
  }
};

template <class Float>
void store_row(const Result& result, int word, Index row, Range columns, int part, const Doubles* vectors) {
  Float* to =
      reinterpret_cast<Float*>(result.words[word]) + (((row * result.columns) + columns.first) * result.parts) + part;
  const auto* from = reinterpret_cast<const double*>(vectors);
  if (result.parts == 1 && columns.size() == kTile) {
    // NOLINTNEXTLINE(modernize-use-using)
    typedef Float Floats __attribute__((vector_size(kLanes * sizeof(Float)), aligned(sizeof(Float))));
    for (Index line = 0; line < kTile; line += 64 / sizeof(Float)) Block::prefetch(to, kTile + line);
#pragma GCC unroll 8
    for (Index vector = 0; vector < kVectors; ++vector)
      reinterpret_cast<Floats*>(to)[vector] = __builtin_convertvector(vectors[vector], Floats);
  } else {
    for (Index column = 0; column < columns.size(); ++column)
      to[column * result.parts] = static_cast<Float>(from[column]);
  }
}

// Rounds the doubtful entries of one row with integers, or else marks them.
inline void settle(const Places& places, int count, Index row, Range columns, const Result& result, Rounding& own,
                   Patch& patch, LongSum& sum) {
  for (Index index = 0; index < columns.size(); ++index) {
    const Index entry = (row % kRebuiltRows * kVectors) + (index / kLanes);
    const Index lane = index % kLanes;
    if (own.doubts[entry][lane] == 0) continue;
    if (own.errors[entry][lane] != 0 || own.exponents[entry][lane] > -kPoisoned) {
      patch.marks.set(patch.place(row, columns.first + index));
      continue;
    }
    sum.clear();
    double unit = 1;
    for (int place = 0; place < count; ++place, unit *= 0x1p-32) {
      sum.add(static_cast<std::int64_t>(places[place][entry][lane] * unit), 1, place * kPlaceBits);
    }
    const Words words = sum.rounded(own.exponents[entry][lane], result.format, result.word_count);
    for (int word = 0; word < result.word_count; ++word) own.words[word][entry][lane] = words[word];
  }
}

inline void rebuild(const Factor& left, const Factor& right, const Moduli& moduli, const Sums& sums,
                    const Result& result, Patch& patch) {
  const PatchLines rows(left, patch.rows);
  const PatchLines columns(right, patch.columns);
  Residues residues;
  Places places;
  Rounding rounding;
  LongSum sum;

  const auto finish = [&](Range few, Range own) {
    for (Index entry = 0; entry < kEntries; ++entry) {
      const auto row = static_cast<std::size_t>(few.first - patch.rows.first + (entry / kVectors));
      const Index vector = ((own.first - patch.columns.first) / kLanes) + (entry % kVectors);
      rounding.errors[entry] = (rows.cut_errors[row / kLanes][row % kLanes] * columns.norms[vector]) +
                               (rows.norms[row / kLanes][row % kLanes] * columns.cut_errors[vector]);
      rounding.exponents[entry] = -rows.scales[row / kLanes][row % kLanes] - columns.scales[vector];
    }
    for (int part = 0; part < result.parts; ++part) {
      find_places(moduli, part, residues, places);
      round_places(places, moduli.places, result, rounding);
      Longs doubts{};
      for (const Longs& each : rounding.doubts) doubts |= each;
      for (Index row = few.first; row < few.stop; ++row) {
        if (any(doubts)) settle(places, moduli.places, row, own, result, rounding, patch, sum);
        for (int word = 0; word < result.word_count; ++word) {
          const Doubles* values = &rounding.words[word][row % kRebuiltRows * kVectors];
          result.is_double ? store_row<double>(result, word, row, own, part, values)
                           : store_row<float>(result, word, row, own, part, values);
        }
      }
    }
  };

  for (Index panel = 0; panel < patch.columns.pieces(kTile); ++panel) {
    const Range own = patch.columns.piece(panel, kTile);
    const Range wanted{patch.is_triangle ? own.first : patch.rows.first, patch.rows.stop};
    const std::int32_t* pairs = sums.at(0, wanted.first, own.first).data;
    for (Index piece = 0; piece < wanted.pieces(kRebuiltRows); ++piece, pairs += kRebuiltRows / 2 * kTile) {
      read_residues(pairs, moduli.planes(), sums, residues);
      finish(wanted.piece(piece, kRebuiltRows), own);
    }
  }
}
