// The kernel for x86 with AVX-512 VNNI.
#ifdef __x86_64__
#include <immintrin.h>

#include "kernel.h"

namespace mixpert {

// Only what lies in this namespace gets the instructions, so no function that other files share does.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512vnni,avx512dq,avx512vl,avx512bw,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512vnni,avx512dq,avx512vl,avx512bw,fma")
#endif

namespace {

constexpr Index kVectorBytes = 64;
constexpr Index kRowsAtOnce = 8;
constexpr Index kPanelsAtOnce = 2;
constexpr bool kHasFusedMultiplyAdd = true;
using Ints = std::uint32_t __attribute__((vector_size(kVectorBytes)));

inline Ints add_products(Ints sums, Ints x, Ints y) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(y), "v"(x));  // with the intrinsic, g++ copies the sums at every use
  return sums;
}

template <class Vector>
Vector rounded_up(Vector x) {
  return _mm512_maskz_roundscale_pd(0xff, x, _MM_FROUND_CEIL);
}

template <class Vector>
bool any(Vector mask) {
  return _mm512_test_epi64_mask((__m512i)mask, (__m512i)mask) != 0;
}

#include "stages.inc"

}  // namespace

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace {

// Every processor with these two has the other extensions above.
bool has_vnni() { return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw"); }

// AMD's processors have twice as many units that add such vectors as multiply them. Intel's have no more.
bool has_amds_vnni() { return has_vnni() && __builtin_cpu_is("amd"); }

}  // namespace

const Kernel kVnni{"vnni", has_vnni, 800, run_pass, pack, multiply<false>, combine, rebuild, play};
const Kernel kVnniAmd{"vnni-amd", has_amds_vnni, 800, run_pass, pack, multiply<true>, combine, rebuild, play};

}  // namespace mixpert
#endif
