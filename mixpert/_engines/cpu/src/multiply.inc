// The product of two planes. The kernel gives `add_products`, and kRowsAtOnce rows of sums stay in its registers.

using SignedInts = std::int32_t __attribute__((vector_size(kVectorBytes)));
using Shorts = std::uint16_t __attribute__((vector_size(kVectorBytes)));
using Floats = float __attribute__((vector_size(kVectorBytes)));

constexpr Index kHeight = 256;  // rows, whose panels then stay in the second cache
constexpr Index kDepth = 512;   // terms of a panel of columns, which then fills half of the first cache

struct Modulus {
  std::uint32_t value;
  std::uint32_t fold;  // what 1 and 2^16 leave, as a pair
  float reciprocal;

  static Modulus of(int modulus) {
    return {static_cast<std::uint32_t>(modulus), (static_cast<std::uint32_t>(fold_of(modulus)) << 16) + 1,
            1 / static_cast<float>(modulus)};
  }

  // A sum with the same residue and a sixteenth of the size, from the two signed halves of one that was raised by 2^15.
  [[nodiscard]] Ints folded(Ints raised) const { return add_products(Ints{}, raised ^ 0x8000, Ints{} + fold); }

  // Its low 16 bits are a residue within 0.6 of the modulus.
  [[nodiscard]] Ints reduced(Ints sum) const {
    return sum - ((Ints)((__builtin_convertvector((SignedInts)sum, Floats) * reciprocal) + 0x1.8p23F) * value);
  }
};

// Winograd's inner product trades half of the multiplications for additions:
//
//   x0 y0 + x1 y1  =  (x0 + y1)(x1 + y0) - x0 x1 - y0 y1.
//
// A line's excess is its own sum of x0 x1 over one run. The sums may wrap around on the way, since the true one fits.
// Of the panels of columns that are multiplied at once only the first uses it, so that every vector unit has work.
template <Index kWidth>
using Excess = std::array<std::array<Ints, (kWidth + kIntLanes - 1) / kIntLanes>, kDepth / kRun>;

inline Ints add_halves(Ints x, Ints y) { return (Ints)((Shorts)x + (Shorts)y); }

// Past a narrow panel's width the lanes mean nothing. The gap after a plane keeps them in bounds.
template <Index kWidth>
void find_excess(const std::int32_t* panel, Index terms, Excess<kWidth>& excess) {
  using Unaligned = std::uint32_t __attribute__((vector_size(kVectorBytes), aligned(4)));
  for (Index run = 0; run * kRun < terms; ++run) {
    typename Excess<kWidth>::value_type sums{};
    for (Index pairs = std::min(terms - (run * kRun), kRun) / 2; pairs > 0; pairs -= 2, panel += 2 * kWidth) {
      for (std::size_t vector = 0; vector < sums.size(); ++vector) {
        sums[vector] += add_products(Ints{}, reinterpret_cast<const Unaligned*>(panel)[vector],
                                     reinterpret_cast<const Unaligned*>(panel + kWidth)[vector]);
      }
    }
    excess[run] = sums;
  }
}

// What one call of the innermost loop reads: up to kDepth terms of some panels of rows or of columns.
template <Index kWidth>
struct Strip {
  const std::int32_t* data;
  Index stride;                  // from one panel to the next
  const Excess<kWidth>* excess;  // of each panel of rows, or of the first panel of columns
};

using RowStrip = Strip<kRowsSideBySide>;
using ColumnStrip = Strip<kTile>;

// The sums that stay in the registers: kRowsAtOnce rows, each with a vector for every kIntLanes columns.
template <Index kPanels, bool kWinograd>
struct Tile {
  static constexpr Index kWidth = kPanels * kIntVectors;
  static constexpr bool uses_winograd(Index index) { return kWinograd && index % kWidth < kIntVectors; }

  using Rows = std::array<const std::int32_t*, (kRowsAtOnce + kRowsSideBySide - 1) / kRowsSideBySide>;
  using Columns = std::array<const Ints*, kPanels>;
  using Vectors = std::array<Ints, kRowsAtOnce * kWidth>;

  // Where the sum at `index`, of an even row, is stored with that of the next row.
  static Ints& pair_of(Index index, std::int32_t* stored, Index stride) {
    const Index vector = index % kWidth;
    auto* panel = reinterpret_cast<Ints*>(stored + (vector / kIntVectors * stride));
    return panel[(index / kWidth / 2 * kIntVectors) + (vector % kIntVectors)];
  }

  static void add_step(Vectors& sums, const Rows& rows, const Columns& columns) {
#ifdef MIXPERT_HAS_ADD_PAIR
#pragma GCC unroll 4
    for (Index pair = 0; pair < kStep / 2; ++pair) {
      add_pair(sums.data(), rows[0] + (pair * kRowsSideBySide), columns[0] + (pair * kIntVectors),
               std::make_integer_sequence<int, kRowsAtOnce>{});
    }
#else
#pragma GCC unroll 2
    for (Index pair = 0; pair < kStep / 2; pair += 2) {
#pragma GCC unroll 16
      for (Index index = 0; index < kRowsAtOnce * kWidth; ++index) {
        const Index row = index / kWidth;
        const Index vector = index % kWidth;
        const std::int32_t* xs = rows[row / kRowsSideBySide] + (row % kRowsSideBySide);
        const Ints* ys = columns[vector / kIntVectors];
        const Ints x0 = Ints{} + static_cast<std::uint32_t>(xs[pair * kRowsSideBySide]);
        const Ints x1 = Ints{} + static_cast<std::uint32_t>(xs[(pair + 1) * kRowsSideBySide]);
        const Ints y0 = ys[(pair * kIntVectors) + (vector % kIntVectors)];
        const Ints y1 = ys[((pair + 1) * kIntVectors) + (vector % kIntVectors)];
        sums[index] = uses_winograd(index) ? add_products(sums[index], add_halves(x0, y1), add_halves(x1, y0))
                                           : add_products(add_products(sums[index], x0, y0), x1, y1);
      }
    }
#endif
  }

  // Meanwhile it fetches a little of the next panels of columns, from `ahead` values into each.
  [[gnu::noinline]] static void multiply(const RowStrip& left, const ColumnStrip& right, Index terms, Modulus modulus,
                                         bool is_first, std::int32_t* stored, Index stride, Index ahead) {
    Vectors sums;
#pragma GCC unroll 16
    for (Index index = 0; index < kRowsAtOnce * kWidth; ++index) {
      const Ints both = is_first ? Ints{} : pair_of(index, stored, stride);
      sums[index] = (Ints)((SignedInts)(index / kWidth % 2 == 0 ? both << 16 : both) >> 16);
      if (index / kWidth % 2 == 0) Block::prefetch(&pair_of(index, stored, stride), kPanels * stride / kIntLanes);
    }
    Rows rows;
    Columns columns;
    for (std::size_t panel = 0; panel < rows.size(); ++panel) rows[panel] = left.data + (panel * left.stride);
    for (Index panel = 0; panel < kPanels; ++panel)
      columns[panel] = reinterpret_cast<const Ints*>(right.data + (panel * right.stride));
    for (Index run = 0;; ++run) {
      for (Index line = 0; line < kRowsAtOnce / 2; ++line, ahead += kTile) {
        for (Index panel = 0; panel < kPanels; ++panel)
          Block::prefetch(right.data, ((kPanels + panel) * right.stride) + ahead);
      }
      for (Index steps = std::min(terms, kRun) / kStep; steps > 0; --steps) {
        add_step(sums, rows, columns);
        // Hidden from the compiler, the addresses stay in registers. Or else it keeps offsets on the stack.
        for (auto& panel : rows) {
          panel += kRowsSideBySide * kStep / 2;
          asm("" : "+r"(panel));
        }
        for (auto& panel : columns) {
          panel += kIntVectors * kStep / 2;
          asm("" : "+r"(panel));
        }
      }
      terms -= kRun;
      const std::uint32_t raise = terms > 0 ? 0x8000 : 0;
#pragma GCC unroll 16
      for (Index index = 0; index < kRowsAtOnce * kWidth; ++index) {
        const Index row = index / kWidth;
        sums[index] += raise - (uses_winograd(index) ? (*right.excess)[run][index % kWidth] : Ints{});
        if (uses_winograd(index)) sums[index] -= left.excess[row / kRowsSideBySide][run][0][row % kRowsSideBySide];
      }
      if (terms <= 0) break;
#pragma GCC unroll 16
      for (Ints& sum : sums) sum = modulus.folded(sum);
    }
#pragma GCC unroll 16
    for (Index index = 0; index < kRowsAtOnce * kWidth; ++index) {
      if (index / kWidth % 2 == 1) continue;
      pair_of(index, stored, stride) =
          (modulus.reduced(sums[index]) & 0xffff) | (modulus.reduced(sums[index + kWidth]) << 16);
    }
  }
};

template <bool kWinograd>
void multiply_block(const PlaneProduct& product, Range rows, Range terms) {
  static_assert(!kWinograd || kRowsAtOnce % kRowsSideBySide == 0);
  const Modulus modulus = Modulus::of(product.modulus);
  const Panels xs = product.left.from(rows.first, terms.first);
  const bool is_first = product.is_first && terms.first == 0;
  std::array<Excess<kRowsSideBySide>, kHeight / kRowsSideBySide> row_excess;
  Excess<kTile> column_excess;
  for (Index panel = 0; kWinograd && panel < rows.size() / kRowsSideBySide; ++panel)
    find_excess<kRowsSideBySide>(xs.data + (panel * xs.stride), terms.size(), row_excess[panel]);
  const auto multiply_columns = [&](auto tile, Index column) {
    const ColumnStrip ys{product.right.from(column, terms.first).data, product.right.stride, &column_excess};
    if (kWinograd) find_excess<kTile>(ys.data, terms.size(), column_excess);
    const Panels sums = product.sums.from(column, rows.first);
    const Index first = product.is_triangle ? std::max<Index>(column - rows.first, 0) : 0;
    const Index ahead_per_row = terms.size() * kTile / 2 / rows.size();
    for (Index row = first; row < rows.size(); row += kRowsAtOnce) {
      const Index panel = row / kRowsSideBySide;
      tile.multiply({xs.data + (panel * xs.stride) + (row % kRowsSideBySide), xs.stride, &row_excess[panel]}, ys,
                    terms.size(), modulus, is_first, sums.data + (row / 2 * kTile), sums.stride, row * ahead_per_row);
    }
  };
  const Index columns = product.is_triangle ? round_up(rows.stop, kTile) : product.columns;
  Index column = 0;
  for (; column + (kPanelsAtOnce * kTile) <= columns; column += kPanelsAtOnce * kTile)
    multiply_columns(Tile<kPanelsAtOnce, kWinograd>{}, column);
  for (; kPanelsAtOnce > 1 && column < columns; column += kTile) multiply_columns(Tile<1, kWinograd>{}, column);
}

template <bool kWinograd>
void multiply(const PlaneProduct& product) {
  const Range rows{0, round_up(product.rows, kRowsAtOnce)};
  const Range terms{0, product.terms};
  for (Index down = 0; down < rows.pieces(kHeight); ++down) {
    for (Index deep = 0; deep < terms.pieces(kDepth); ++deep)
      multiply_block<kWinograd>(product, rows.piece(down, kHeight), terms.piece(deep, kDepth));
  }
}

// Residues within 0.75 of the modulus give one within half of it.
inline void combine(Panels to, Panels x, Panels y, bool subtracts, Index lines, Index length, int modulus) {
  using Signed = std::int16_t __attribute__((vector_size(kVectorBytes)));
  const Signed whole = Signed{} + static_cast<std::int16_t>(modulus);
  const Signed half = whole >> 1;
  const Index vectors = length / 2 * to.width / kIntLanes;
  for (Index panel = 0; panel < lines / to.width; ++panel) {
    const auto* xs = reinterpret_cast<const Signed*>(x.data + (panel * x.stride));
    const auto* ys = reinterpret_cast<const Signed*>(y.data + (panel * y.stride));
    auto* sums = reinterpret_cast<Signed*>(to.data + (panel * to.stride));
    for (Index index = 0; index < vectors; ++index) {
      Block::prefetch(xs + index, x.stride / kIntLanes);
      Block::prefetch(ys + index, y.stride / kIntLanes);
      const Signed sum = subtracts ? xs[index] - ys[index] : xs[index] + ys[index];
      sums[index] = sum - ((sum > half) & whole) + ((sum < -half) & whole);
    }
  }
}
