// Takes the place of vnni.cc in the sanitized build, on a processor without VNNI. It has those kernels' vectors and
// tiles, with plain loops for their own instructions.
#include "kernel.h"

#pragma GCC diagnostic ignored "-Wpsabi"

namespace mixpert {
namespace {

constexpr Index kVectorBytes = 64;
constexpr Index kRowsAtOnce = 8;
constexpr Index kPanelsAtOnce = 2;
constexpr bool kHasFusedMultiplyAdd = true;
using Ints = std::uint32_t __attribute__((vector_size(kVectorBytes)));

inline Ints add_products(Ints sums, Ints x, Ints y) {
  const auto xs = same_bits<std::array<std::int16_t, 32>>(x);
  const auto ys = same_bits<std::array<std::int16_t, 32>>(y);
  for (int half = 0; half < 32; ++half) sums[half / 2] += xs[half] * ys[half];
  return sums;
}

template <class Vector>
Vector rounded_up(Vector x) {
  for (int lane = 0; lane < 8; ++lane) x[lane] = std::ceil(x[lane]);
  return x;
}

template <class Vector>
bool any(Vector mask) {
  return same_bits<std::array<Index, 8>>(mask) != std::array<Index, 8>{};
}

#include "stages.inc"

}  // namespace

const Kernel kVnni{"vnni", [] { return true; }, 2 * kTile, run_pass, pack, multiply<false>, combine, rebuild, play};
const Kernel kVnniAmd{"vnni-amd", [] { return true; }, 2 * kTile, run_pass, pack, multiply<true>, combine, rebuild,
                      play};

}  // namespace mixpert
