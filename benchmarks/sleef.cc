// A peer for double words: SLEEF's 113-bit functions, on all cores, with operands and results kept in its own vectors.
// wide_numbers.py compiles it for the machine at hand.
#include <sleefquad.h>

#include <cstddef>
#include <cstring>
#include <string_view>
#include <vector>

namespace {

#ifdef __AVX512F__
using Quads = Sleef_quadx8;
using Doubles = __m512d;
#define OWN(name, accuracy) Sleef_##name##q8_##accuracy##avx512f
#else
using Quads = Sleef_quadx4;
using Doubles = __m256d;
#define OWN(name, accuracy) Sleef_##name##q4_##accuracy##avx2
#endif

std::vector<Quads> x, y, results;

template <class Function>
void each(Function function) {
#pragma omp parallel for
  for (std::size_t i = 0; i < x.size(); ++i) results[i] = function(x[i], y[i]);
}

}  // namespace

extern "C" void load(std::size_t count, const double* first, const double* second) {
  for (auto [from, to] : {std::pair{first, &x}, {second, &y}, {first, &results}}) {
    to->resize(count * sizeof(double) / sizeof(Doubles));
    for (Quads& quads : *to) {
      Doubles doubles;
      std::memcpy(&doubles, from, sizeof doubles);
      quads = OWN(cast_from_double, )(doubles);
      from += sizeof doubles / sizeof(double);
    }
  }
}

// Returns the first result.
extern "C" double apply(const char* text) {
  const std::string_view name = text;
  if (name == "+") each(OWN(add, u05));
  if (name == "*") each(OWN(mul, u05));
  if (name == "/") each(OWN(div, u05));
  if (name == "sqrt") each([](Quads a, Quads) { return OWN(sqrt, u05)(a); });
  if (name == "exp") each([](Quads a, Quads) { return OWN(exp, u10)(a); });
  if (name == "log") each([](Quads a, Quads) { return OWN(log, u10)(a); });
  if (name == "sin") each([](Quads a, Quads) { return OWN(sin, u10)(a); });
  if (name == "cos") each([](Quads a, Quads) { return OWN(cos, u10)(a); });
  return OWN(cast_to_double, )(results[0])[0];
}
