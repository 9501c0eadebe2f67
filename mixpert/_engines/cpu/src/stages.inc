// Every stage of a kernel. Before this, a kernel defines:
//
//   kVectorBytes, and Ints, a vector of that many bytes of uint32
//   kRowsAtOnce and kPanelsAtOnce, how many rows and panels of columns have their sums in its registers
//   kHasFusedMultiplyAdd, whether std::fma is one instruction
//   add_products(sums, x, y), which reads each lane of x and y as two int16 and adds both products to that of the sums
//   rounded_up(x), the ceiling of a vector of doubles
//   any(mask), for a vector of int64
//   MIXPERT_HAS_ADD_PAIR and add_pair, if it has a quicker way to add two terms to a whole tile

// clang-format off: the order matters
#include "vectors.inc"
#include "passes.inc"
#include "pack.inc"
#include "multiply.inc"
#include "rebuild.inc"
#include "play.inc"
// clang-format on
