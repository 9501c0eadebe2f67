// Products of a matrix and its own transpose, of which one triangle gives the other.
#pragma once

#include "operand.h"
#include "termwise.h"

namespace mixpert {

enum class Symmetry : std::uint8_t { kNone, kSymmetric, kHermitian };

// By the operands' values, wherever they lie in memory. Other operands mostly differ in their first few values.
Symmetry symmetry_of(const Operand& left, const Operand& right, const Result& result);

// Copies the patch's entries that lie under the diagonal to their places above it.
void mirror(const Result& result, const Patch& patch, Symmetry symmetry);

}  // namespace mixpert
