// A tape is a run of steps on floats that is played on many values at once. mixpert/_words/tape.py writes them.
//
// A register holds one tile of values. The inputs come first, then the constants, and then those for the steps' own
// use.
#pragma once

#include <array>
#include <cstdint>

#include "operand.h"

namespace mixpert {

// mixpert/_words/lanes.py says what each does.
// clang-format off
enum Operation : std::uint8_t {
  kAdd, kSubtract, kMultiply, kScale, kAnd, kOr, kXor, kLess, kEqual, kMinimum, kMaximum,
  kTwoSum, kFastTwoSum, kTwoProduct, kSelect, kOutside, kOverlaps,
  kNot, kAbs, kInverse, kSqrt, kRound, kExponent, kPowerOfTwo, kMove, kConstant,
};
// clang-format on

// A routine is a fixed run of steps, compiled so that its values stay in the processor's registers. They are numbered:
// its operands, and then two for each step. Its last steps give its results.
struct Routine {
  int operands;
  int results;
  int first_step;
  int steps;
};

struct Step {
  int operation;
  int x;
  int y;
  int z;
};

// An instruction is a few uint16, of which the first is one of these, or 4 plus a routine's number:
//
//   kSkip, mask, high, low     passes over `high * 65536 + low` uint16, unless a lane of the mask is set
//   kLookUp, result, index, table
//   kCall, high, low           passes over as many, to a subroutine, which calls no other
//   kReturn                    goes back to after the call. Outside one, it ends the tape
//   a routine, its results, its operands
enum Code : std::uint8_t { kSkip, kLookUp, kCall, kReturn };

constexpr Index kWideTile = 1024;  // bytes. Most tapes' registers then fit the first cache
constexpr Index kNarrowTile = 16;  // for a few values
constexpr Index kMostRegisters = 1 << 16;

// A view of the integers that a call brings. Its parts are checked here, and each instruction as it is played.
struct Tape {
  Tape(const std::int32_t* data, Index size);

  // A row of the index of tables.
  struct Table {
    std::int32_t first;
    std::int32_t size;
  };

  [[nodiscard]] Table table(Index number) const;
  [[nodiscard]] const char* end() const { return instructions + (2 * length); }
  [[nodiscard]] Index float_bytes() const { return is_double ? 8 : 4; }

  bool is_double;
  Index registers;
  Index inputs;
  Index constants;
  Index outputs;
  Index tables;
  Index length;  // of the instructions, in uint16
  Index float_count;
  const std::int32_t* output_registers;
  const std::int32_t* table_index;
  const char* instructions;
  const char* floats;  // the constants, and then the tables
};

[[noreturn]] void refuse(const char* reason);

}  // namespace mixpert
