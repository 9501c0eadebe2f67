// The kernel for 64-bit Arm, all of whose processors have NEON.
#ifdef __aarch64__
#include <arm_neon.h>

#include "kernel.h"

namespace mixpert {
namespace {

constexpr Index kVectorBytes = 16;
constexpr Index kRowsAtOnce = 4;
constexpr Index kPanelsAtOnce = 1;
constexpr bool kHasFusedMultiplyAdd = true;
using Ints = std::uint32_t __attribute__((vector_size(kVectorBytes)));

// The rows of a tile share the two halves of y, so nearly every instruction multiplies.
inline Ints add_products(Ints sums, Ints x, Ints y) {
  const int32x4_t with_first = vmlal_laneq_s16((int32x4_t)sums, vmovn_s32((int32x4_t)y), (int16x8_t)x, 0);
  return (Ints)vmlal_laneq_s16(with_first, vshrn_n_s32((int32x4_t)y, 16), (int16x8_t)x, 1);
}

template <class Vector>
Vector rounded_up(Vector x) {
  return (Vector)vrndpq_f64((float64x2_t)x);
}

template <class Vector>
bool any(Vector mask) {
  return vmaxvq_u32((uint32x4_t)mask) != 0;
}

#include "stages.inc"

}  // namespace

const Kernel kNeon{"neon", [] { return true; }, 400, run_pass, pack, multiply<false>, combine, rebuild, play};

}  // namespace mixpert
#endif
