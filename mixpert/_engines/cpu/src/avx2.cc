// The kernel for x86 with AVX2.
#ifdef __x86_64__
#include <immintrin.h>

#include "kernel.h"

namespace mixpert {

// Only what lies in this namespace gets the instructions, so no function that other files share does.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif

namespace {

constexpr Index kVectorBytes = 32;
constexpr Index kRowsAtOnce = 4;
constexpr Index kPanelsAtOnce = 1;
constexpr bool kHasFusedMultiplyAdd = true;
using Ints = std::uint32_t __attribute__((vector_size(kVectorBytes)));

inline Ints add_products(Ints sums, Ints x, Ints y) {
  sums += (Ints)_mm256_madd_epi16((__m256i)x, (__m256i)y);
  asm("" : "+x"(sums));  // or the compiler adds the products to each other first, and runs out of registers
  return sums;
}

template <class Vector>
Vector rounded_up(Vector x) {
  return _mm256_ceil_pd(x);
}

template <class Vector>
bool any(Vector mask) {
  return _mm256_movemask_pd((__m256d)mask) != 0;
}

#include "stages.inc"

}  // namespace

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const Kernel kAvx2{"avx2",  [] { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); },
                   400,     run_pass,
                   pack,    multiply<true>,
                   combine, rebuild,
                   play};

}  // namespace mixpert
#endif
