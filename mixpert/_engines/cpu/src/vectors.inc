// Vectors of kVectorBytes, and operands read into them. Like the other .inc files, this is included in the namespace
// of each kernel, and compiled for its instructions.

using Doubles = double __attribute__((vector_size(kVectorBytes)));
using Longs = std::int64_t __attribute__((vector_size(kVectorBytes)));
using Bits = std::uint64_t __attribute__((vector_size(kVectorBytes)));

constexpr Index kLanes = kVectorBytes / 8;
constexpr Index kIntLanes = kVectorBytes / 4;
constexpr Index kIntVectors = kTile / kIntLanes;
constexpr Index kVectors = kTile / kLanes;  // that hold one term of a tile's lines
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Added to a magnitude under 2^51, it leaves the nearest integer in the low bits, with ties to even.
constexpr double kShifter = 0x1.8p52;

inline Doubles nearest_integer(Doubles x) { return (x + kShifter) - kShifter; }
inline Doubles magnitude(Doubles x) { return (Doubles)((Bits)x << 1 >> 1); }
inline Longs exponent_field(Doubles x) { return (Longs)((Bits)x << 1 >> 53); }

// To `precision` bits, with ties to even.
inline Doubles shortened(Doubles x, int precision) {
  if (precision == 53) return x;
  const int dropped = 53 - precision;
  return (Doubles)(((Bits)x + ((std::uint64_t{1} << (dropped - 1)) - 1) + (((Bits)x >> dropped) & 1)) >>
                   dropped << dropped);
}

template <class Vector>
Vector larger(Vector x, Vector y) {
  return x > y ? x : y;
}

template <class Vector>
Vector smaller(Vector x, Vector y) {
  return x < y ? x : y;
}

// Lane i is lane `kSource(i)` of x followed by y.
template <Index (*kSource)(Index), class Vector, std::size_t... kLane>
Vector shuffled(Vector x, Vector y, std::index_sequence<kLane...> /*lanes*/) {
#ifdef __clang__
  return __builtin_shufflevector(x, y, kSource(kLane)...);
#else
  return __builtin_shuffle(x, y, Vector{kSource(kLane)...});
#endif
}

template <Index kSide, Index kRow>
constexpr Index lane_after_swap(Index lane) {
  return ((lane & kSide) != 0 ? lane - kSide + kLanes : lane) + (kRow * kSide);
}

// Swaps the squares on either side of each diagonal, from those of `kSide` lanes up.
template <Index kSide = 1>
void transpose(std::array<Longs, kLanes>& rows) {
#pragma GCC unroll 8
  for (Index row = 0; row < kLanes; ++row) {
    if ((row & kSide) != 0) continue;
    const Longs upper = rows[row];
    const Longs lower = rows[row + kSide];
    rows[row] = shuffled<lane_after_swap<kSide, 0>>(upper, lower, std::make_index_sequence<kLanes>{});
    rows[row + kSide] = shuffled<lane_after_swap<kSide, 1>>(upper, lower, std::make_index_sequence<kLanes>{});
  }
  if constexpr (2 * kSide < kLanes) transpose<2 * kSide>(rows);
}

template <class Float>
Doubles load(const Float* from) {
  Doubles x;
  for (Index lane = 0; lane < kLanes; ++lane) x[lane] = from[lane];
  return x;
}

// g++ fills and copies a whole array in pieces narrower than a vector, and the loads that follow then stall.
template <class Value, std::size_t kCount>
void fill(std::array<Value, kCount>& values, const Value& value) {
#pragma GCC unroll 16
  for (Value& each : values) each = value;
}

// A power of two as two factors. A product with it is exact unless it leaves the normal range.
struct Power {
  Doubles first;
  Doubles second;

  static Power of(Longs exponent) {
    const Bits fields = (Bits)larger(smaller(exponent + 2046, Longs{} + 4092), Longs{} + 2);
    return {(Doubles)(fields >> 1 << 52), (Doubles)((fields + 1) >> 1 << 52)};
  }

  [[nodiscard]] Doubles times(Doubles x) const { return x * first * second; }
};

// Some terms of kTile lines, for each word and part. Past the operand's edges it holds zeros.
struct Block {
  static constexpr Index kTerms = 32;
  using Array = std::array<std::array<Doubles, kVectors>, kTerms>;

  Index first_line;
  Range terms;
  std::array<Array, std::size_t{2} * kMostWords> arrays;

  template <class Float>
  void read(const Operand& operand, int array) {
    const Index lines = std::min(kTile, operand.lines() - first_line);
    const Index across = operand.line_stride();
    const Index along = operand.inner_stride();
    const Float* from = reinterpret_cast<const Float*>(operand.words[array / operand.parts]) + (array % operand.parts) +
                        (first_line * across) + (terms.first * along);
    auto* to = reinterpret_cast<double*>(&arrays[array]);
    const Index count = terms.size();
    if (lines < kTile || count % kStep != 0) std::fill_n(to, round_up(count, kStep) * kTile, 0.0);
    constexpr Index kAhead = 512 / sizeof(Float);
    if (operand.lines_are_rows && lines == kTile && count == kTerms && along == 1) {
      for (Index vector = 0; vector < kVectors; ++vector) {
        for (Index k = 0; k < kTerms; k += kLanes) {
          std::array<Longs, kLanes> square;
#pragma GCC unroll 8
          for (Index lane = 0; lane < kLanes; ++lane) {
            const Float* own = from + (((vector * kLanes) + lane) * across) + k;
            prefetch(own, kAhead);
            square[lane] = (Longs)load(own);
          }
          transpose(square);
#pragma GCC unroll 8
          for (Index lane = 0; lane < kLanes; ++lane) arrays[array][k + lane][vector] = (Doubles)square[lane];
        }
      }
    } else if (operand.lines_are_rows) {
      for (Index line = 0; line < lines; ++line, from += across) {
        for (Index k = 0; k < count * along; k += 64 / sizeof(Float)) prefetch(from, k + kAhead);
        for (Index k = 0; k < count; ++k) to[(k * kTile) + line] = from[k * along];
      }
    } else {
      for (Index k = 0; k < count; ++k, to += kTile) {
        for (Index line = 0; line < kTile * across; line += 64 / sizeof(Float))
          prefetch(from, (k * along) + line + (kTile * across));
        if (lines == kTile && across == 1) {
#pragma GCC unroll 8
          for (Index vector = 0; vector < kVectors; ++vector)
            arrays[array][k][vector] = load(from + (k * along) + (vector * kLanes));
        } else {
          for (Index line = 0; line < lines; ++line) to[line] = from[(k * along) + (line * across)];
        }
      }
    }
  }

  // By its address as a number, since it may lie past the array's end.
  template <class Element>
  static void prefetch(const Element* base, Index ahead) {
    const auto address = reinterpret_cast<std::uintptr_t>(base) + (ahead * sizeof(Element));
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
  }
};

// Calls `use` on each block of these lines and terms, in the order of memory.
template <class Use>
void for_each_block(const Operand& operand, Range lines, Range terms, const Use& use) {
  Block block;
  const Index across = lines.pieces(kTile);
  const Index along = terms.pieces(Block::kTerms);
  for (Index index = 0; index < across * along; ++index) {
    block.first_line = lines.first + (kTile * (operand.lines_are_rows ? index / along : index % across));
    block.terms = terms.piece(operand.lines_are_rows ? index % along : index / across, Block::kTerms);
    for (int array = 0; array < operand.word_count * operand.parts; ++array) {
      operand.is_double ? block.read<double>(operand, array) : block.read<float>(operand, array);
    }
    use(block);
  }
}
