// The passes that sum up each line of an operand. Their references are `span`, `measure` and `_profile` in
// mixpert/_proof. Each lane follows one line.

constexpr int kNormBits = 15;
constexpr int kClipBits = 9;
constexpr int kLeadingBits = 6;

// A state for each vector of lines.
template <class State>
struct LineStates {
  Range lines;
  std::array<State, kMostPassedLines / kLanes> states{};

  // Calls `add(state, block, vector)` until it has had every term.
  template <class Add>
  void add_terms(const Operand& operand, const Add& add) {
    for_each_block(operand, lines, {0, operand.inner()}, [&](const Block& block) {
      for (Index vector = 0; vector < kVectors; ++vector)
        add(states[((block.first_line - lines.first) / kLanes) + vector], block, vector);
    });
  }

  // Calls `use(state, lane, line)`.
  template <class Use>
  void for_each_line(const Use& use) {
    for (Index index = 0; index < lines.size(); ++index)
      use(states[index / kLanes], index % kLanes, lines.first + index);
  }
};

// The value of a magnitude's highest bit that is set, and of its lowest.
inline Doubles highest_bit(Doubles x) { return (Doubles)((Bits)x >> 52 << 52); }
inline Doubles lowest_bit(Doubles x) { return x == highest_bit(x) ? x : x - (Doubles)((Bits)x & ((Bits)x - 1)); }

// Of an integer from 0 to 2^51.
inline Longs as_longs(Doubles x) { return (Longs)((Bits)(x + kShifter) << 13 >> 13); }

// The magnitudes above this count at term k: none if its offset is absent.
inline double uncounted(const Operand& operand, Index k) {
  return operand.offset(k) == kAbsent ? std::numeric_limits<double>::quiet_NaN() : 0;
}

// Of the operand's own type.
inline double least_normal(const Operand& operand) {
  return operand.is_double ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
}

// With `kept_bits`, a value's bits that far under its own top do not count. A line of several words *may overlap*
// unless each is the nearest float to itself plus the next, and none is subnormal.
template <bool kHasManyWords>
void span(const Operand& operand, Range lines, int kept_bits, const Fields& fields) {
  struct State {
    Doubles top;
    Doubles lowest = Doubles{} + kInfinity;
    Longs may_overlap;
  };
  const double kept_share = kept_bits > 0 ? std::ldexp(2.0, -kept_bits) : 0;
  const double least = least_normal(operand);
  const int precision = operand.is_double ? 53 : 24;
  const int parts = operand.parts;
  const int arrays = operand.word_count * parts;
  LineStates<State> found{lines};
  found.add_terms(operand, [&](State& kept, const Block& block, Index vector) {
    State own{kept.top, kept.lowest, kept.may_overlap};  // which can stay in registers
    for (Index k = 0; k < block.terms.size(); ++k) {
      Doubles largest = Doubles{} + least;
      Doubles lowest = Doubles{} + kInfinity;
      for (int array = 0; array < arrays; ++array) {
        const Doubles word = block.arrays[array][k][vector];
        const Doubles x = magnitude(word);
        const Longs is_nonzero = x != 0;
        largest = larger(largest, highest_bit(x));
        lowest = smaller(lowest, x > 0 ? lowest_bit(x) : Doubles{} + kInfinity);
        if (kHasManyWords) own.may_overlap |= is_nonzero & (x < least);
        if (!kHasManyWords || array < parts) continue;
        const Doubles above = block.arrays[array - parts][k][vector];
        own.may_overlap |= is_nonzero & (shortened(above + word, precision) - above != 0);
      }
      own.top = larger(own.top, largest);
      own.lowest = smaller(own.lowest, larger(largest * kept_share, lowest));
    }
    kept.top = own.top;
    kept.lowest = own.lowest;
    kept.may_overlap = own.may_overlap;
  });
  found.for_each_line([&](const State& own, Index lane, Index line) {
    const bool has_digits = own.top[lane] < kInfinity && own.lowest[lane] < kInfinity;
    const Index blank = own.top[lane] < kInfinity ? kAbsent : kNonFinite;
    fields.store(line, {has_digits ? std::ilogb(own.top[lane]) + 1 : blank,
                        has_digits ? -std::ilogb(own.lowest[lane]) : kAbsent, -own.may_overlap[lane]});
  });
}

struct Measured {
  Longs largest;  // the bits of the largest magnitude, with no offset
  Longs top = Longs{} + (Index{kAbsent} * (1 << kLeadingBits));
  Longs nonzeros;
  Longs exponents;     // the sum of their fields
  Longs finest_scale;  // at which the lifted significands are whole
  Longs clip_depth;
  Doubles clip;
  Longs total;
  Longs squares;
  Longs clipped_total;
  Longs clipped_squares;
};

// The operand's parts and whether it has offsets are constants here, which saves a third of the time.
template <int kParts, bool kHasOffsets>
struct Measuring {
  static void add_exponents(const Operand& operand, Measured& own, const Block& block, Index vector) {
    Longs largest = own.largest;
    Longs top = own.top;
    Longs nonzeros = own.nonzeros;
    Longs exponents = own.exponents;
    const auto least = (Longs)(Doubles{} + least_normal(operand));
    const auto half_least = (Doubles)(least - (Index{1} << 52));  // which has a subnormal value's field
    for (int part = 0; part < kParts; ++part) {
      for (Index k = 0; k < block.terms.size(); ++k) {
        const Doubles x = magnitude(block.arrays[part][k][vector]);
        const Longs counts = x > (kHasOffsets ? uncounted(operand, block.terms.first + k) : 0);
        const Index offset = kHasOffsets ? operand.offsets[block.terms.first + k] : 0;
        largest = larger(largest, (Longs)x);
        if (kHasOffsets) {
          const auto leading = (Longs)((Bits)larger(x, (Doubles)least) >> (52 - kLeadingBits));
          top = counts ? larger(top, leading + (offset * (1 << kLeadingBits))) : top;
        }
        nonzeros -= counts;
        exponents += ((Longs)((Bits)larger(x, half_least) >> 52) + offset) & counts;
      }
    }
    own.largest = largest;
    own.top = top;
    own.nonzeros = nonzeros;
    own.exponents = exponents;
  }

  // What the first pass found of a line becomes what the second one needs.
  static void settle(const Operand& operand, Measured& own, Index lane) {
    const auto largest = same_bits<double>(Index{own.largest[lane]});
    const Index count = own.nonzeros[lane];
    const Index least_top = std::ilogb(least_normal(operand)) + 1;
    int exponent = 0;
    const bool is_near_a_power = std::frexp(std::isfinite(largest) ? largest : 0, &exponent) >= 127.0 / 128;
    const Index lift = std::max<Index>(least_top - 1 - exponent, 0);
    Index top = exponent + (is_near_a_power ? 1 : 0);
    if (kHasOffsets) top = ((own.top[lane] + 1) >> kLeadingBits) - 1022 + std::min<Index>(top - least_top, 0);
    if (count == 0) top = kAbsent;
    own.top[lane] = std::isfinite(largest) ? top : kNonFinite;
    own.finest_scale[lane] = lift + (operand.is_double ? 1075 : 150);

    const Index sixteenths = (count * ((Index{1} << 36) / (operand.inner() * kParts)) >> 32) + 11;
    const Index exponents = own.exponents[lane] - ((1023 + lift) * count);
    const Index divisor = std::max<Index>(count, 1);
    own.clip_depth[lane] = ((-16 * exponents) - (sixteenths * divisor)) / divisor;
    own.clip[lane] = static_cast<double>((32 - (own.clip_depth[lane] & 15)) << (kClipBits - 5));
  }

  template <bool kClips>
  static void add_sizes(const Operand& operand, Measured& own, const Block& block, Index vector) {
    const Longs size_scale = kNormBits - own.top;
    const Longs clip_scale = kClipBits + (own.clip_depth >> 4);
    std::array powers{Power::of(size_scale), Power::of(smaller(clip_scale, own.finest_scale))};
    std::array<Doubles, 4> sums{};  // of so few terms, they are exact
    for (Index k = 0; k < block.terms.size(); ++k) {
      if (kHasOffsets) {
        const Index offset = operand.offsets[block.terms.first + k];
        if (offset == kAbsent) continue;
        powers = {Power::of(size_scale + offset), Power::of(smaller(clip_scale + offset, own.finest_scale))};
      }
      Doubles larger_part{};
      for (int part = 0; part < kParts; ++part) {
        const Doubles x = magnitude(block.arrays[part][k][vector]);
        const Doubles size =
            rounded_up(larger(powers[0].times(x), smaller(x, Doubles{} + 1)));  // 1 even after an underflow
        sums[0] += size;
        sums[1] += size * size;
        larger_part = part == 0 ? x : larger(larger_part, x);
      }
      if (!kClips) continue;
      const Doubles negated = rounded_up(-smaller(powers[1].times(larger_part), own.clip));
      sums[2] -= negated;
      sums[3] += negated * negated;
    }
    own.total += as_longs(sums[0]);
    own.squares += as_longs(sums[1]);
    own.clipped_total += as_longs(sums[2]);
    own.clipped_squares += as_longs(sums[3]);
  }
};

template <class Loops>
void measure(const Operand& operand, Range lines, bool clips, const Fields& fields) {
  LineStates<Measured> found{lines};
  found.add_terms(operand, [&](Measured& own, const Block& block, Index vector) {
    Loops::add_exponents(operand, own, block, vector);
  });
  found.for_each_line([&](Measured& own, Index lane, Index) { Loops::settle(operand, own, lane); });
  found.add_terms(operand, [&](Measured& own, const Block& block, Index vector) {
    if (clips) Loops::template add_sizes<true>(operand, own, block, vector);
    if (!clips) Loops::template add_sizes<false>(operand, own, block, vector);
  });
  found.for_each_line([&](const Measured& own, Index lane, Index line) {
    fields.store(line, {own.top[lane], own.nonzeros[lane], own.total[lane], own.squares[lane]});
    if (clips) fields.store(line, {own.clip_depth[lane], own.clipped_total[lane], own.clipped_squares[lane]}, 4);
  });
}

// The operand comes on the other side, so each lane follows one k. Inf and NaN lie only at absent offsets.
inline void profile(const Operand& operand, Range lines, const Fields& fields) {
  constexpr Index kRaise = 53;  // binades, which give a subnormal value an exponent field of its own
  struct State {
    Longs weight = Longs{} + kAbsent;
    Longs depth = Longs{} + kAbsent;
    Longs total;
    Longs count;
  };
  LineStates<State> found{lines};
  found.add_terms(operand, [&](State& own, const Block& block, Index vector) {
    for (Index k = 0; k < block.terms.size(); ++k) {
      const Index offset = operand.offset(block.terms.first + k) - 1023 - kRaise;
      Longs highest{};
      for (int part = 0; part < operand.parts; ++part) {
        const Doubles given = magnitude(block.arrays[part][k][vector]);
        const Longs counts = given > uncounted(operand, block.terms.first + k);
        const Longs is_small = given < 1;
        const Doubles x = is_small ? given * static_cast<double>(Index{1} << kRaise) : given;
        const Longs field = exponent_field(x) + (kRaise & ~is_small);
        // The lowest bit of a tiny value is subnormal, so it is found in a value from 1 to 2.
        const auto significand = (Doubles)(((Bits)x << 12 >> 12) | (Bits)(Doubles{} + 1));
        const Longs lowest = field + exponent_field(lowest_bit(significand)) - 1023;
        highest = larger(highest, field & counts);
        own.depth = counts ? larger(own.depth, -offset - lowest) : own.depth;
      }
      own.weight = highest != 0 ? larger(own.weight, highest + offset) : own.weight;
      own.total += (highest + offset) & (highest != 0);
      own.count -= highest != 0;
    }
  });
  found.for_each_line([&](const State& own, Index lane, Index line) {
    fields.store(line, {own.weight[lane], own.total[lane] / std::max<Index>(own.count[lane], 1), own.depth[lane]});
  });
}

inline void run_pass(Pass pass, const Operand& operand, Range lines, int kept_bits, const Fields& fields) {
  if (pass == Pass::kSpan) (operand.word_count > 1 ? span<true> : span<false>)(operand, lines, kept_bits, fields);
  if (pass == Pass::kProfile) profile(operand, lines, fields);
  if (pass != Pass::kMeasure && pass != Pass::kMeasureAndClip) return;
  const std::array kinds{measure<Measuring<1, false>>, measure<Measuring<1, true>>, measure<Measuring<2, false>>,
                         measure<Measuring<2, true>>};
  kinds[(2 * (operand.parts - 1)) + (operand.offsets != nullptr ? 1 : 0)](operand, lines, pass == Pass::kMeasureAndClip,
                                                                          fields);
}
