// Entries found one term at a time, at a cost that does not depend on the range of the values.
#pragma once

#include <bitset>

#include "operand.h"

namespace mixpert {

constexpr Index kPatch = 128;

// Up to kPatch x kPatch entries of the result, with a mark on those that are still to be found.
struct Patch {
  Range rows;
  Range columns;
  bool is_triangle;  // only the tiles on and under its diagonal are wanted
  std::bitset<kPatch * kPatch> marks;

  [[nodiscard]] Index place(Index row, Index column) const {
    return ((row - rows.first) * kPatch) + column - columns.first;
  }
};

// Stores the marked entries, and holds about `bytes` meanwhile.
void sum_termwise(const Operand& left, const Operand& right, const Result& result, const Patch& patch, Index bytes);

}  // namespace mixpert
