// A tape is a run of steps on floats that is played on many values at once. mixpert/_words/tape.py writes them.
//
// A register holds one tile of values. The inputs come first, then the constants, and then those for the steps' own use.
#pragma once

#include <array>
#include <cstdint>

#include "operand.h"

namespace mixpert {

// mixpert/_words/lanes.py says what each does. A skip passes over some steps unless a lane of its two masks is set.
enum class Operation : std::uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kScale,
  kDivide,
  kSqrt,
  kRound,
  kTwoSum,
  kFastTwoSum,
  kTwoProduct,
  kAnd,
  kOr,
  kXor,
  kSelect,
  kLess,
  kEqual,
  kMinimum,
  kMaximum,
  kExponent,
  kPowerOfTwo,
  kLookUp,
  kOutside,
  kOverlaps,
  kMove,
  kSkip,
};

struct Instruction {
  Operation operation;
  std::uint8_t unused;
  std::uint16_t number;                    // of the table to look in, or of the steps to skip
  std::array<std::uint16_t, 4> registers;  // the results', and then the operands'
};

constexpr Index kWideTile = 1024;  // bytes. Most tapes' registers then fit the first cache
constexpr Index kNarrowTile = 16;  // for a few values
constexpr Index kMostRegisters = 1 << 15;

// A view of the integers that a call brings. Its parts are checked here, and each instruction as it is played.
struct Tape {
  Tape(const std::int32_t* data, Index size);

  // A row of the index of tables.
  struct Table {
    std::int32_t first;
    std::int32_t size;
  };

  [[nodiscard]] Table table(Index number) const;
  [[nodiscard]] Index float_bytes() const { return is_double ? 8 : 4; }

  bool is_double;
  Index registers;
  Index inputs;
  Index constants;
  Index outputs;
  Index tables;
  Index length;
  Index float_count;
  const std::int32_t* output_registers;
  const std::int32_t* table_index;
  const char* instructions;
  const char* floats;  // the constants, and then the tables
};

[[noreturn]] void refuse(const char* reason);

}  // namespace mixpert
