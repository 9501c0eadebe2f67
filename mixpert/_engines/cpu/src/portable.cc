// The kernel for any processor, and the reference for the others.
#include "kernel.h"

namespace mixpert {
namespace {

constexpr Index kVectorBytes = 16;
constexpr Index kRowsAtOnce = 2;
constexpr Index kPanelsAtOnce = 1;
#ifdef FP_FAST_FMA
constexpr bool kHasFusedMultiplyAdd = true;
#else
constexpr bool kHasFusedMultiplyAdd = false;
#endif
using Ints = std::uint32_t __attribute__((vector_size(kVectorBytes)));

inline Ints add_products(Ints sums, Ints x, Ints y) {
  using Signed = std::int32_t __attribute__((vector_size(kVectorBytes)));
  const auto upper = [](Ints pairs) { return (Ints)((Signed)pairs >> 16); };
  return sums + (upper(x << 16) * upper(y << 16)) + (upper(x) * upper(y));
}

template <class Vector>
Vector rounded_up(Vector x) {
  return Vector{std::ceil(x[0]), std::ceil(x[1])};
}

template <class Vector>
bool any(Vector mask) {
  return (mask[0] | mask[1]) != 0;
}

#include "stages.inc"

}  // namespace

const Kernel kPortable{"portable", [] { return true; }, 200, run_pass, pack, multiply<false>, combine, rebuild, play};

}  // namespace mixpert
