// The pass that `span` in the Python code defines. Each lane follows one line.

// With `kept_bits`, a value's bits that far under its own top do not count.
inline void span(const Operand& operand, Range lines, int kept_bits, const Spans& found) {
  const double least_normal =
      operand.is_double ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  const double kept_share = kept_bits > 0 ? std::ldexp(2.0, -kept_bits) : 0;
  std::array<Doubles, kMostSpannedLines / kLanes> tops{};
  std::array<Doubles, kMostSpannedLines / kLanes> lowest_bits{};
  lowest_bits.fill(Doubles{} + kInfinity);
  const auto add_vector = [&](const Block& block, Index vector) {
    const Index own = ((block.first_line - lines.first) / kLanes) + vector;
    Doubles top = tops[own];
    Doubles lowest_bit = lowest_bits[own];
    for (Index k = 0; k < block.terms.size(); ++k) {
      Doubles leading = Doubles{} + least_normal;
      Doubles lowest = Doubles{} + kInfinity;
      for (int array = 0; array < operand.word_count * operand.parts; ++array) {
        const Doubles x = magnitude(block.arrays[array][k][vector]);
        const auto power = (Doubles)((Bits)x >> 52 << 52);
        const Doubles last_bit = x == power ? x : x - (Doubles)((Bits)x & ((Bits)x - 1));
        leading = larger(leading, power);
        lowest = smaller(lowest, x >= operand.least ? last_bit : Doubles{} + kInfinity);
      }
      top = larger(top, leading);
      lowest_bit = smaller(lowest_bit, larger(leading * kept_share, lowest));
    }
    tops[own] = top;
    lowest_bits[own] = lowest_bit;
  };
  for_each_block(operand, lines, {0, operand.inner()}, [&](const Block& block) {
    for (Index vector = 0; vector < kVectors; ++vector) add_vector(block, vector);
  });
  for (Index index = 0; index < lines.size(); ++index) {
    const double top = tops[index / kLanes][index % kLanes];
    const double lowest_bit = lowest_bits[index / kLanes][index % kLanes];
    const bool has_digits = top < kInfinity && lowest_bit < kInfinity;
    const std::int32_t blank = top < kInfinity ? kAbsent : kNonFinite;
    found.tops[lines.first + index] = has_digits ? std::ilogb(top) + 1 : blank;
    found.scales[lines.first + index] = has_digits ? -std::ilogb(lowest_bit) : kAbsent;
  }
}
