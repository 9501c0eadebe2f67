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
};

template <class Float, Index kTileBytes>
void play_tile(const Tape& tape, void* file) {
  constexpr Index kBytes = std::min(kTileBytes, kVectorBytes);
  constexpr Index kLength = kTileBytes / kBytes;
  using L = Lanes<Float, kBytes>;
  using Floats = typename L::Floats;
  using Mask = typename L::Mask;

  // Adding this sets the top bit of each register's number that is too large.
  constexpr std::uint64_t kEach = 0x0001'0001'0001'0001;
  const std::uint64_t room = (kMostRegisters - tape.registers) * kEach;
  const char* const end = tape.instructions + (tape.length * sizeof(Instruction));
  for (const char* next = tape.instructions; next != end;) {
    const char* const own = next;
    next += sizeof(Instruction);
    const auto numbers = read<std::uint64_t>(own + offsetof(Instruction, registers));
    if (((numbers | (numbers + room)) & (kEach * kMostRegisters)) != 0) refuse("a register is out of range");
    const auto at = [&](Index place) {
      const Index number = read<std::uint16_t>(own + offsetof(Instruction, registers) + (2 * place));
      return static_cast<Floats*>(file) + (number * kLength);
    };
    const auto number = [&] { return Index{read<std::uint16_t>(own + offsetof(Instruction, number))}; };
    Floats* const a = at(0);
    Floats* const b = at(1);
    Floats* const c = at(2);
    Floats* const d = at(3);

// A result may take an operand's register, so each statement reads before it writes.
#define MIXPERT_EACH(...)                                              \
  _Pragma("GCC unroll 4") for (Index i = 0; i < kLength; ++i) {        \
    __VA_ARGS__;                                                       \
  }                                                                    \
  break

    switch (read<Operation>(own)) {
      // clang-format off
      case Operation::kAdd: MIXPERT_EACH(a[i] = b[i] + c[i]);
      case Operation::kSubtract: MIXPERT_EACH(a[i] = b[i] - c[i]);
      case Operation::kMultiply: MIXPERT_EACH(a[i] = L::flushed(b[i] * c[i]));
      case Operation::kScale: MIXPERT_EACH(a[i] = b[i] * c[i]);
      case Operation::kDivide: MIXPERT_EACH(a[i] = L::flushed(b[i] / c[i]));
      case Operation::kSqrt: MIXPERT_EACH(a[i] = L::root(b[i]));
      case Operation::kRound: MIXPERT_EACH(a[i] = L::rounded(b[i]));
      case Operation::kTwoSum: MIXPERT_EACH(
          const Floats x = c[i], y = d[i], sum = x + y, from_y = sum - x;
          a[i] = sum, b[i] = (x - (sum - from_y)) + (y - from_y));
      case Operation::kFastTwoSum: MIXPERT_EACH(
          const Floats x = c[i], y = d[i], sum = x + y;
          a[i] = sum, b[i] = (x - sum) + y);
      case Operation::kTwoProduct: MIXPERT_EACH(
          const Floats x = c[i], y = d[i], product = L::flushed(x * y);
          const Mask is_small = L::magnitude(x * y) < L::kFloor * L::kWhole * 2;
          a[i] = product, b[i] = L::unless(is_small, L::product_error(x, y, product)));
      case Operation::kAnd: MIXPERT_EACH(a[i] = (Floats)((Mask)b[i] & (Mask)c[i]));
      case Operation::kOr: MIXPERT_EACH(a[i] = (Floats)((Mask)b[i] | (Mask)c[i]));
      case Operation::kXor: MIXPERT_EACH(a[i] = (Floats)((Mask)b[i] ^ (Mask)c[i]));
      case Operation::kSelect: MIXPERT_EACH(a[i] = (Floats)(((Mask)b[i] & (Mask)c[i]) | (~(Mask)b[i] & (Mask)d[i])));
      case Operation::kLess: MIXPERT_EACH(a[i] = (Floats)(b[i] < c[i]));
      case Operation::kEqual: MIXPERT_EACH(a[i] = (Floats)(b[i] == c[i]));
      case Operation::kMinimum: MIXPERT_EACH(a[i] = b[i] < c[i] ? b[i] : c[i]);
      case Operation::kMaximum: MIXPERT_EACH(a[i] = b[i] > c[i] ? b[i] : c[i]);
      case Operation::kExponent: MIXPERT_EACH(a[i] = L::exponent(b[i]));
      case Operation::kPowerOfTwo: MIXPERT_EACH(a[i] = L::power_of_two(b[i]));
      case Operation::kOutside: MIXPERT_EACH(
          a[i] = (Floats)(L::is_under(b[i], c[i]) | ~(L::magnitude(b[i]) < d[i])));
      case Operation::kOverlaps: MIXPERT_EACH(
          a[i] = (Floats)((Mask)b[i] | (c[i] + d[i] != c[i]) | L::is_under(d[i], L::all(L::kFloor))));
      case Operation::kMove: MIXPERT_EACH(a[i] = b[i]);
      // clang-format on
      case Operation::kLookUp: {
        const Tape::Table table = tape.table(number());
        const char* const first = tape.floats + (table.first * sizeof(Float));
        MIXPERT_EACH(a[i] = L::looked_up(first, table.size, b[i]));
      }
      case Operation::kSkip: {
        const auto skipped = static_cast<Index>(number() * sizeof(Instruction));
        if (skipped > end - next) refuse("a skip leaves the tape");
        Mask any_set{};
        for (Index i = 0; i < kLength; ++i) any_set |= (Mask)a[i] | (Mask)b[i];
        std::uint64_t bits = 0;
        for (const std::uint64_t part : same_bits<std::array<std::uint64_t, kBytes / 8>>(any_set)) bits |= part;
        if (bits == 0) next += skipped;
        break;
      }
      default:
        refuse("an operation is unknown");
    }
#undef MIXPERT_EACH
  }
}

inline void play(const Tape& tape, Index tile_bytes, void* file) {
  if (tile_bytes == kNarrowTile) {
    tape.is_double ? play_tile<double, kNarrowTile>(tape, file) : play_tile<float, kNarrowTile>(tape, file);
  } else {
    tape.is_double ? play_tile<double, kWideTile>(tape, file) : play_tile<float, kWideTile>(tape, file);
  }
}
