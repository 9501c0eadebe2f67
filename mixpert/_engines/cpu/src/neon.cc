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

inline Ints add_products(Ints sums, Ints x, Ints y) {
  const int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)x), vget_low_s16((int16x8_t)y));
  return sums + (Ints)vpaddq_s32(low, vmull_high_s16((int16x8_t)x, (int16x8_t)y));
}

// Adds one term to a row of a tile. `kLane` of xs is that row's residue, and ys are those of the 16 columns.
template <int kLane>
void add_term(Ints* sums, int16x8_t xs, const std::array<int16x8_t, 2>& ys) {
  for (int half = 0; half < 2; ++half, sums += 2) {
    sums[0] = (Ints)vmlal_laneq_s16((int32x4_t)sums[0], vget_low_s16(ys[half]), xs, kLane);
    sums[1] = (Ints)vmlal_high_laneq_s16((int32x4_t)sums[1], ys[half], xs, kLane);
  }
}

// The loads take a pair's two terms apart, so every other instruction multiplies.
template <int... kRow>
void add_pair(Ints* sums, const std::int32_t* rows, const Ints* columns, std::integer_sequence<int, kRow...> /*all*/) {
  const int16x8_t xs = vld1q_s16(reinterpret_cast<const std::int16_t*>(rows));
  const int16x8x2_t low = vld2q_s16(reinterpret_cast<const std::int16_t*>(columns));
  const int16x8x2_t high = vld2q_s16(reinterpret_cast<const std::int16_t*>(columns + 2));
  (add_term<2 * kRow>(sums + (4 * kRow), xs, {low.val[0], high.val[0]}), ...);
  (add_term<(2 * kRow) + 1>(sums + (4 * kRow), xs, {low.val[1], high.val[1]}), ...);
}
#define MIXPERT_HAS_ADD_PAIR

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
