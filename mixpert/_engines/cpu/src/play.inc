// Plays a tape on one tile. No result depends on whether subnormal numbers are flushed, or on the kernel.

template <class Float, Index kBytes>
struct Lanes {
  using Integer = std::conditional_t<sizeof(Float) == 8, std::int64_t, std::int32_t>;
  typedef Float Floats __attribute__((vector_size(kBytes)));                            // NOLINT(modernize-use-using)
  typedef Integer Mask __attribute__((vector_size(kBytes)));                            // NOLINT(modernize-use-using)
  typedef std::make_unsigned_t<Integer> Unsigned __attribute__((vector_size(kBytes)));  // NOLINT(modernize-use-using)

  static constexpr int kCount = kBytes / sizeof(Float);
  static constexpr int kPrecision = std::numeric_limits<Float>::digits;
  static constexpr int kBias = std::numeric_limits<Float>::max_exponent - 1;
  static constexpr Float kWhole = Integer{1} << (kPrecision - 1);  // from here on, every float is a whole number
  static constexpr Float kFloor = std::numeric_limits<Float>::min() * kWhole * 2;
  static constexpr Integer kSign = std::numeric_limits<Integer>::min();

  static Floats all(Float x) { return x - Floats{}; }
  static Floats magnitude(Floats x) { return (Floats)((Mask)x & ~kSign); }
  static Floats unless(Mask mask, Floats x) { return (Floats)(~mask & (Mask)x); }
  static Floats flushed(Floats x) { return unless(magnitude(x) < kFloor, x); }

  // Only NaN gives `low`.
  static Floats clamped(Floats x, Float low, Float high) {
    const Floats raised = x > low ? x : all(low);
    return raised < high ? raised : all(high);
  }

  static Floats rounded(Floats x) {
    const Floats size = magnitude(x);
    return (Floats)((Mask)(size < kWhole ? (size + kWhole) - kWhole : size) | ((Mask)x & kSign));
  }

  static Floats root(Floats x) {
    Floats found;
    for (int lane = 0; lane < kCount; ++lane) found[lane] = std::sqrt(x[lane]);
    return found;
  }

  static Floats upper_half(Floats x) {
    constexpr Integer kUnit = Integer{1} << ((kPrecision + 1) / 2);
    return (Floats)((Mask)((Unsigned)x + (kUnit / 2)) & -kUnit);
  }

  // x * y - product, which is exact in either form.
  static Floats product_error(Floats x, Floats y, Floats product) {
    if constexpr (kHasFusedMultiplyAdd) {
      Floats error;
      for (int lane = 0; lane < kCount; ++lane) error[lane] = std::fma(x[lane], y[lane], -product[lane]);
      return error;
    } else {
      const Floats a = upper_half(x);
      const Floats b = upper_half(y);
      return (((a * b - product) + a * (y - b)) + (x - a) * b) + (x - a) * (y - b);
    }
  }

  static Floats exponent(Floats x) {
    const Unsigned field = (Unsigned)magnitude(x) >> (kPrecision - 1);
    return (Floats)(field | (Unsigned)all(kWhole)) - (kWhole + kBias);
  }

  static Floats power_of_two(Floats exponent) {
    return (Floats)((Unsigned)(clamped(exponent, -kBias, kBias) + (kWhole + kBias)) << (kPrecision - 1));
  }

  static Floats looked_up(const char* table, Index size, Floats index) {
    const Mask places = (Mask)(clamped(index, 0, static_cast<Float>(size - 1)) + kWhole) - (Mask)all(kWhole);
    Floats found;
    for (int lane = 0; lane < kCount; ++lane) {
      Float value;
      std::memcpy(&value, table + (places[lane] * sizeof value), sizeof value);
      found[lane] = value;
    }
    return found;
  }

  // By the bits, since a comparison of floats may take a subnormal number for zero. Zero wraps round to the largest.
  static Mask is_under(Floats x, Floats limit) {
    return (Mask)((Unsigned)magnitude(x) + ~kSign) < (Mask)((Unsigned)limit + ~kSign);
  }

  // Of two results, the second is `lost`.
  template <int kOperation>
  [[gnu::always_inline]] static Floats step(Floats x, Floats y, Floats z, Floats& lost) {
    // clang-format off
    switch (kOperation) {
      case kAdd: return x + y;
      case kSubtract: return x - y;
      case kMultiply: return flushed(x * y);
      case kScale: return x * y;
      case kAnd: return (Floats)((Mask)x & (Mask)y);
      case kOr: return (Floats)((Mask)x | (Mask)y);
      case kXor: return (Floats)((Mask)x ^ (Mask)y);
      case kLess: return (Floats)(x < y);
      case kEqual: return (Floats)(x == y);
      case kMinimum: return x < y ? x : y;
      case kMaximum: return x > y ? x : y;
      case kTwoSum: return lost = (x - ((x + y) - ((x + y) - x))) + (y - ((x + y) - x)), x + y;
      case kFastTwoSum: return lost = (x - (x + y)) + y, x + y;
      case kTwoProduct:
        lost = unless(magnitude(x * y) < kFloor * kWhole * 2, product_error(x, y, flushed(x * y)));
        return flushed(x * y);
      case kSelect: return (Floats)(((Mask)x & (Mask)y) | (~(Mask)x & (Mask)z));
      case kOutside: return (Floats)(is_under(x, y) | ~(magnitude(x) < z));
      case kOverlaps: return (Floats)((Mask)x | (y + z != y) | is_under(z, all(kFloor)));
      case kNot: return (Floats)(~(Mask)x);
      case kAbs: return magnitude(x);
      case kInverse: return 1 / x;
      case kSqrt: return root(x);
      case kRound: return rounded(x);
      case kExponent: return exponent(x);
      case kPowerOfTwo: return power_of_two(x);
      default: return x;
    }
    // clang-format on
  }
};

// Each function plays the instruction whose numbers start at `code`, and returns the next one.
template <class Float, Index kTileBytes>
struct Player {
  static constexpr Index kBytes = std::min(kTileBytes, kVectorBytes);
  static constexpr Index kLength = kTileBytes / kBytes;
  using L = Lanes<Float, kBytes>;
  using Floats = typename L::Floats;
  using Table = Routines<Float>;

  static Index number(const char* code, Index place) { return read<std::uint16_t>(code + (2 * place)); }

  // The first kRegisters of its kNumbers name these.
  template <int kRegisters, int kNumbers = kRegisters>
  [[gnu::always_inline]] static auto registers(const Tape& tape, const char* code, Floats* file) {
    if (tape.end() - code < Index{2} * kNumbers) refuse("an instruction is cut short");
    std::array<Floats*, kRegisters> found;
#pragma GCC unroll 16
    for (int place = 0; place < kRegisters; ++place) {
      if (number(code, place) >= tape.registers) refuse("a register is out of range");
      found[place] = file + (number(code, place) * kLength);
    }
    return found;
  }

  static const char* jump(const Tape& tape, const char* code) {
    if (tape.end() - code < 4) refuse("an instruction is cut short");
    const Index skipped = 2 * ((number(code, 0) << 16) + number(code, 1));
    if (skipped > tape.end() - (code + 4)) refuse("a skip leaves the tape");
    return code + 4 + skipped;
  }

  static const char* skip(const Tape& tape, const char* code, Floats* file) {
    const auto [mask] = registers<1, 3>(tape, code, file);
    const char* const target = jump(tape, code + 2);
    typename L::Mask any_set{};
    for (Index i = 0; i < kLength; ++i) any_set |= (typename L::Mask)mask[i];
    std::uint64_t bits = 0;
    for (const std::uint64_t part : same_bits<std::array<std::uint64_t, kBytes / 8>>(any_set)) bits |= part;
    if (bits != 0) {
      asm("");  // a branch lets the processor go on before it knows the mask
      return code + 6;
    }
    return target;
  }

  static const char* look_up(const Tape& tape, const char* code, Floats* file) {
    const auto [result, index] = registers<2, 3>(tape, code, file);
    const Tape::Table table = tape.table(number(code, 2));
    const char* const first = tape.floats + (table.first * sizeof(Float));
    for (Index i = 0; i < kLength; ++i) result[i] = L::looked_up(first, table.size, index[i]);
    return code + 6;
  }

  // Value k of vector v is values[k][v]. The vectors' steps take turns, so that one runs while another waits.
  template <int kStep, int kResult, class Values>
  [[gnu::always_inline]] static void take(Values& values) {
    constexpr Step kOwn = Table::kSteps[kStep];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < std::extent_v<Values, 1>; ++v) {
      if constexpr (kOwn.operation == kConstant) {
        values[kResult][v] = (Floats)(typename L::Mask{} + static_cast<typename L::Integer>(Table::kConstants[kOwn.x]));
      } else {
        values[kResult][v] = L::template step<kOwn.operation>(values[kOwn.x][v], values[kOwn.y][v], values[kOwn.z][v],
                                                              values[kResult + 1][v]);
      }
    }
  }

  template <int kRoutine, class Values, int... kSteps>
  [[gnu::always_inline]] static void take_all(Values& values, std::integer_sequence<int, kSteps...> /*steps*/) {
    constexpr Routine kOwn = Table::kRoutines[kRoutine];
    (take<kOwn.first_step + kSteps, kOwn.operands + (2 * kSteps)>(values), ...);
  }

  // A result may take an operand's register, so all are read before any is written.
  template <int kRoutine>
  static const char* routine(const Tape& tape, const char* code, Floats* file) {
    constexpr Routine kOwn = Table::kRoutines[kRoutine];
    constexpr int kValues = kOwn.operands + (2 * kOwn.steps);
    constexpr int kAtOnce = std::min<Index>(kLength, kOwn.steps < 5 ? 4 : 2);
    const auto own = registers<kOwn.results + kOwn.operands>(tape, code, file);
    for (Index first = 0; first < kLength; first += kAtOnce) {
      // NOLINTNEXTLINE(modernize-avoid-c-arrays): a template would drop the vectors' attribute
      Floats values[kValues][kAtOnce];
#pragma GCC unroll 64
      for (int k = 0; k < kOwn.operands * kAtOnce; ++k)
        values[k / kAtOnce][k % kAtOnce] = own[kOwn.results + (k / kAtOnce)][first + (k % kAtOnce)];
      take_all<kRoutine>(values, std::make_integer_sequence<int, kOwn.steps>{});
#pragma GCC unroll 64
      for (int k = 0; k < kOwn.results * kAtOnce; ++k)
        own[k / kAtOnce][first + (k % kAtOnce)] = values[kValues - (2 * (kOwn.results - (k / kAtOnce)))][k % kAtOnce];
    }
    return code + (2 * own.size());
  }

  template <int... kRoutines>
  static void play(const Tape& tape, void* file, std::integer_sequence<int, kRoutines...> /*routines*/) {
    static constexpr std::array kRoutineTable{routine<kRoutines>...};
    auto* const tiles = static_cast<Floats*>(file);
    const char* after_call = nullptr;
    for (const char* code = tape.instructions; code != nullptr && code != tape.end();) {
      const auto own = static_cast<std::size_t>(number(code, 0));
      code += 2;
      if (own > kReturn) {
        if (own - kReturn > kRoutineTable.size()) refuse("an instruction is unknown");
        code = kRoutineTable[own - kReturn - 1](tape, code, tiles);
      } else if (own == kSkip) {
        code = skip(tape, code, tiles);
      } else if (own == kLookUp) {
        code = look_up(tape, code, tiles);
      } else if (own == kCall) {
        if (after_call != nullptr) refuse("a subroutine calls another");
        after_call = std::min(code + 4, tape.end());
        code = jump(tape, code);
      } else {
        code = std::exchange(after_call, nullptr);
      }
    }
  }
};

template <class Float, Index kTileBytes>
void play_tile(const Tape& tape, void* file) {
  Player<Float, kTileBytes>::play(tape, file, std::make_integer_sequence<int, Routines<Float>::kRoutines.size()>{});
}

inline void play(const Tape& tape, Index tile_bytes, void* file) {
  if (tile_bytes == kNarrowTile) {
    tape.is_double ? play_tile<double, kNarrowTile>(tape, file) : play_tile<float, kNarrowTile>(tape, file);
  } else {
    tape.is_double ? play_tile<double, kWideTile>(tape, file) : play_tile<float, kWideTile>(tape, file);
  }
}
