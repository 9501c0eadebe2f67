// The product of two planes. The kernel gives `add_products`, and kRowsAtOnce rows of sums stay in its registers.

using SignedInts = std::int32_t __attribute__((vector_size(kVectorBytes)));
using Shorts = std::uint16_t __attribute__((vector_size(kVectorBytes)));
using Floats = float __attribute__((vector_size(kVectorBytes)));

constexpr Index kIntLanes = kVectorBytes / 4;
constexpr Index kIntVectors = kTile / kIntLanes;
constexpr Index kDepth = 512;  // terms of a panel of columns, which then fills half of the first cache
constexpr Index kRun = 128;    // terms between folds
static_assert((kRun * kLargestResidue * kLargestResidue) + ((Index{kLargestModulus / 2} + 2) << 15) < Index{1} << 31);

struct Modulus {
  std::uint32_t value;
  std::uint32_t fold;  // what 1 and 2^16 leave, as a pair
  float reciprocal;

  static Modulus of(int modulus) {
    const int residue = (((1 << 16) + (modulus / 2)) % modulus) - (modulus / 2);
    return {static_cast<std::uint32_t>(modulus), (static_cast<std::uint32_t>(residue) << 16) + 1,
            1 / static_cast<float>(modulus)};
  }

  // A sum with the same residue and a sixteenth of the size, from the two signed halves of one that was raised by 2^15.
  [[nodiscard]] Ints folded(Ints raised) const { return add_products(Ints{}, raised ^ 0x8000, Ints{} + fold); }

  // Its low 16 bits are a residue within 0.6 of the modulus.
  [[nodiscard]] Ints reduced(Ints sum) const {
    return sum - ((Ints)((__builtin_convertvector((SignedInts)sum, Floats) * reciprocal) + 0x1.8p23F) * value);
  }
};

// Winograd's inner product takes half of the multiplications:
//
//   x0 y0 + x1 y1  =  (x0 + y1)(x1 + y0) - x0 x1 - y0 y1.
//
// A line's excess is its own sum of x0 x1 over one run. The sums may wrap around on the way, since the true one fits.
template <Index kWidth>
using Excess = std::array<std::array<Ints, (kWidth + kIntLanes - 1) / kIntLanes>, kDepth / kRun>;

inline Ints add_halves(Ints x, Ints y) { return (Ints)((Shorts)x + (Shorts)y); }

// Past a narrow panel's width the lanes mean nothing. The gap after a plane keeps them in bounds.
template <Index kWidth>
void find_excess(const std::int32_t* panel, Index terms, Excess<kWidth>& excess) {
  using Unaligned = std::uint32_t __attribute__((vector_size(kVectorBytes), aligned(4)));
  for (Index run = 0; run * kRun < terms && kUsesWinograd; ++run) {
    typename Excess<kWidth>::value_type sums{};
    for (Index pairs = std::min(terms - (run * kRun), kRun) / 2; pairs > 0; pairs -= 2, panel += 2 * kWidth) {
      for (std::size_t vector = 0; vector < sums.size(); ++vector) {
        sums[vector] = add_products(sums[vector], reinterpret_cast<const Unaligned*>(panel)[vector],
                                    reinterpret_cast<const Unaligned*>(panel + kWidth)[vector]);
      }
    }
    excess[run] = sums;
  }
}

// What one call of the innermost loop reads: up to kDepth terms of a panel of rows or of columns.
template <Index kWidth>
struct Panel {
  const std::int32_t* data;
  Excess<kWidth> excess;
};

using RowSums = std::array<Ints, kRowsAtOnce * kIntVectors>;

inline void add_step(RowSums& sums, const std::int32_t* left, Index panel_size, const Ints* right) {
#pragma GCC unroll 2
  for (Index pair = 0; pair < kStep / 2; pair += 2, left += 2 * kRowsSideBySide, right += 2 * kIntVectors) {
#pragma GCC unroll 16
    for (Index index = 0; index < kRowsAtOnce * kIntVectors; ++index) {
      const Index row = index / kIntVectors;
      const std::int32_t* own = left + (row / kRowsSideBySide * panel_size) + (row % kRowsSideBySide);
      const Ints x0 = Ints{} + static_cast<std::uint32_t>(own[0]);
      const Ints x1 = Ints{} + static_cast<std::uint32_t>(own[kRowsSideBySide]);
      const Ints y0 = right[index % kIntVectors];
      const Ints y1 = right[kIntVectors + (index % kIntVectors)];
      sums[index] = kUsesWinograd ? add_products(sums[index], add_halves(x0, y1), add_halves(x1, y0))
                                  : add_products(add_products(sums[index], x0, y0), x1, y1);
    }
  }
}

// `upcoming` is memory to fetch a little at a time meanwhile.
inline void multiply_rows(const Panel<kRowsSideBySide>& left, Index panel_size, const Panel<kTile>& right, Index terms,
                          Modulus modulus, bool is_first, Ints* stored, const std::int32_t* upcoming, Index fetched) {
  RowSums sums;
#pragma GCC unroll 16
  for (Index index = 0; index < kRowsAtOnce / 2 * kIntVectors; ++index) {
    const Ints both = is_first ? Ints{} : stored[index];
    const Index even = index + (index / kIntVectors * kIntVectors);
    sums[even] = (Ints)((SignedInts)(both << 16) >> 16);
    sums[even + kIntVectors] = (Ints)((SignedInts)both >> 16);
  }
  const std::int32_t* xs = left.data;
  const auto* ys = reinterpret_cast<const Ints*>(right.data);
  for (Index run = 0;; ++run) {
    for (Index line = 0; line < kRowsAtOnce / 2; ++line, fetched += kTile) Block::prefetch(upcoming, fetched);
    for (Index steps = std::min(terms, kRun) / kStep; steps > 0; --steps) {
      add_step(sums, xs, panel_size, ys);
      xs += kRowsSideBySide * kStep / 2;
      ys += kIntVectors * kStep / 2;
    }
    terms -= kRun;
    const std::uint32_t raise = terms > 0 ? 0x8000 : 0;
#pragma GCC unroll 16
    for (Index index = 0; index < kRowsAtOnce * kIntVectors; ++index) {
      sums[index] += raise - (kUsesWinograd ? right.excess[run][index % kIntVectors] : Ints{});
      if (kUsesWinograd) sums[index] -= left.excess[run][0][index / kIntVectors];
    }
    if (terms <= 0) break;
#pragma GCC unroll 16
    for (Ints& sum : sums) sum = modulus.folded(sum);
  }
#pragma GCC unroll 16
  for (Index index = 0; index < kRowsAtOnce / 2 * kIntVectors; ++index) {
    const Index even = index + (index / kIntVectors * kIntVectors);
    stored[index] = (modulus.reduced(sums[even]) & 0xffff) | (modulus.reduced(sums[even + kIntVectors]) << 16);
  }
}

inline void multiply(const Planes& left, const Planes& right, int plane, int modulus, Range rows, Range columns,
                     Range terms, const Sums& sums) {
  static_assert(!kUsesWinograd || kRowsAtOnce == kRowsSideBySide);
  const Modulus own = Modulus::of(modulus);
  const Index groups = rows.pieces(kRowsAtOnce);
  const Index next_sums = sums.panel_size();
  std::array<Panel<kRowsSideBySide>, kMostMultipliedRows / kRowsAtOnce> row_panels;
  Panel<kTile> column_panel;
  for (Index piece = 0; piece < terms.pieces(kDepth); ++piece) {
    const Range deep = terms.piece(piece, kDepth);
    const Index depth = round_up(deep.size(), kStep);
    for (Index group = 0; group < groups; ++group) {
      const Index row = rows.first + (group * kRowsAtOnce);
      row_panels[group].data = left.at(plane, row - (row % kRowsSideBySide), deep.first) + (row % kRowsSideBySide);
      find_excess<kRowsSideBySide>(row_panels[group].data, depth, row_panels[group].excess);
    }
    for (Index column = columns.first; column < columns.stop; column += kTile) {
      column_panel.data = right.at(plane, column, deep.first);
      find_excess<kTile>(column_panel.data, depth, column_panel.excess);
      std::int32_t* stored = sums.at(plane, rows.first, column);
      for (Index group = 0; group < groups; ++group, stored += kRowsAtOnce / 2 * kTile) {
        for (Index line = 0; line < kRowsAtOnce / 2; ++line) Block::prefetch(stored, next_sums + (line * kTile));
        multiply_rows(row_panels[group], left.panel_size(), column_panel, depth, own, deep.first == 0,
                      reinterpret_cast<Ints*>(stored), column_panel.data,
                      right.panel_size() + (group * kRowsAtOnce * depth * kTile / 2 / kMostMultipliedRows));
      }
    }
  }
}
