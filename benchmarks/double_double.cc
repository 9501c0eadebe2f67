// A peer for double words: the product in vector double-double arithmetic, at 12 operations a term. It proves nothing.
// beyond_the_hardware.py compiles it for the machine at hand.
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

namespace {

#ifdef __AVX512F__
using Vector = double __attribute__((vector_size(64)));
Vector fused(Vector x, Vector y, Vector z) { return _mm512_fmadd_pd(x, y, z); }
#else
using Vector = double __attribute__((vector_size(32)));
Vector fused(Vector x, Vector y, Vector z) { return _mm256_fmadd_pd(x, y, z); }
#endif

constexpr std::size_t kLanes = sizeof(Vector) / sizeof(double);
constexpr std::size_t kRows = kLanes;      // as many sums as the registers hold
constexpr std::size_t kTermsPerFold = 64;  // a low word that grew for longer would lose digits

template <class Word>
struct Pair {
  Word high;
  Word low;
};

Vector spread(double x) { return x - Vector{}; }

Pair<Vector> two_sum(Vector x, Vector y) {
  const Vector sum = x + y;
  const Vector from_y = sum - x;
  return {sum, (x - (sum - from_y)) + (y - from_y)};
}

// kRows rows, side by side, times a strip of kLanes columns.
std::array<Pair<Vector>, kRows> tile(const Pair<double>* rows, const Pair<Vector>* strip, std::size_t inner) {
  std::array<Pair<Vector>, kRows> sums{};
  for (std::size_t first = 0; first < inner; first += kTermsPerFold) {
    for (std::size_t k = first; k < std::min(inner, first + kTermsPerFold); ++k) {
      const Pair<Vector> y = strip[k];
#pragma GCC unroll 8
      for (std::size_t row = 0; row < kRows; ++row) {
        const Vector x = spread(rows[(k * kRows) + row].high);
        const Vector product = x * y.high;
        const Vector lost =
            fused(spread(rows[(k * kRows) + row].low), y.high, fused(x, y.low, fused(x, y.high, -product)));
        const Pair<Vector> sum = two_sum(sums[row].high, product);
        sums[row].high = sum.high;
        sums[row].low += sum.low + lost;
      }
    }
#pragma GCC unroll 8
    for (std::size_t row = 0; row < kRows; ++row) sums[row] = two_sum(sums[row].high, sums[row].low);
  }
  return sums;
}

}  // namespace

// Each array is (2, n, n): the high words, and then the low ones. n is a multiple of 8.
extern "C" void multiply(std::size_t n, const double* a, const double* b, double* c) {
  static std::vector<Pair<Vector>> strips;  // kept, since fresh memory is slow
  strips.resize(n * n / kLanes);
#pragma omp parallel for
  for (std::size_t column = 0; column < n; column += kLanes) {
    for (std::size_t k = 0; k < n; ++k) {
      for (std::size_t lane = 0; lane < kLanes; ++lane) {
        strips[(column / kLanes * n) + k].high[lane] = b[(k * n) + column + lane];
        strips[(column / kLanes * n) + k].low[lane] = b[((n + k) * n) + column + lane];
      }
    }
  }
#pragma omp parallel for schedule(dynamic)
  for (std::size_t top = 0; top < n; top += kRows) {
    std::vector<Pair<double>> rows(kRows * n);
    for (std::size_t index = 0; index < rows.size(); ++index) {
      const std::size_t at = ((top + (index % kRows)) * n) + (index / kRows);
      rows[index] = {a[at], a[(n * n) + at]};
    }
    for (std::size_t column = 0; column < n; column += kLanes) {
      const auto sums = tile(rows.data(), &strips[column / kLanes * n], n);
      for (std::size_t index = 0; index < kRows * kLanes; ++index) {
        const std::size_t at = ((top + (index / kLanes)) * n) + column + (index % kLanes);
        c[at] = sums[index / kLanes].high[index % kLanes];
        c[(n * n) + at] = sums[index / kLanes].low[index % kLanes];
      }
    }
  }
}
