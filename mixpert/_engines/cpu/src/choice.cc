#include "choice.h"

#include <random>

#include "engine.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace mixpert {
namespace {

// Every stage's results on ragged operands whose sums are long enough to be folded.
std::vector<double> trial(const Kernel& kernel) {
  constexpr Index kLines = 35;
  constexpr Index kInner = 285;
  std::mt19937_64 random;  // NOLINT: the same values each time
  std::vector<double> values(kLines * kInner);
  for (double& x : values)
    x = std::ldexp(static_cast<double>(static_cast<std::int64_t>(random())), -64 - static_cast<int>(random() % 8));
  const std::vector<std::int32_t> scales(kLines, 60);
  const std::vector<std::int32_t> norms(kLines, 64 * kBinade);
  const auto operand = [&](Index rows, Index columns) {
    const Matrices matrices{{reinterpret_cast<char*>(values.data())}, 1, 1, true, rows, columns};
    return Operand{matrices, rows == kLines, rows == kLines, nullptr, scales.data(), norms.data(), nullptr, 0};
  };
  const Operand left = operand(kLines, kInner);
  const Operand right = operand(kInner, kLines);

  Operand transposed = left;
  transposed.is_left = false;
  Operand of_two_words = left;
  of_two_words.words[1] = left.words[0] + (kInner * sizeof(double));
  of_two_words.word_count = 2;
  --of_two_words.rows;

  Kernel halving = kernel;
  halving.least_halved = 2 * kTile;
  const Engine engine{halving, {}, 8 * kLeastWorkspace};
  std::vector<double> results(2 * kLines * kLines);
  Result product{{{reinterpret_cast<char*>(results.data())}, 1, 1, true, kLines, kLines}, {53, -1022, 1024, false}};
  engine.multiply(left, right, 1, product);
  product.advance(1);
  engine.multiply(left, transposed, 1, product);
  for (const Pass pass : {Pass::kSpan, Pass::kMeasure, Pass::kMeasureAndClip, Pass::kProfile}) {
    Fields fields{};
    std::vector<Index> found(fields.fields.size() * kLines);
    for (std::size_t field = 0; field < fields.fields.size(); ++field)
      fields.fields[field] = {&found[field * kLines], true};
    engine.run_pass(pass, pass == Pass::kSpan ? of_two_words : left, 1, 0, fields);
    results.insert(results.end(), found.begin(), found.end());
  }
  return results;
}

}  // namespace

bool has_quicker_int8_units() {
#ifdef __x86_64__
  std::array<unsigned, 4> first{};
  std::array<unsigned, 4> second{};
  __get_cpuid_count(7, 0, first.data(), &first[1], &first[2], &first[3]);
  __get_cpuid_count(7, 1, second.data(), &second[1], &second[2], &second[3]);
  const bool has_amx = (first[3] & (1 << 25)) != 0;
  const bool has_256_bit_vnni = (second[0] & (1 << 4)) != 0;
  return has_amx || (has_256_bit_vnni && !kVnni.is_supported());
#else
  return true;
#endif
}

const std::vector<const Kernel*>& usable_kernels() {
  static const auto& usable = *new std::vector([] {  // never freed: a call may be running at exit
    std::vector found{&kPortable};
#ifdef __x86_64__
    const auto expected = trial(kPortable);
    for (const Kernel* kernel : {&kAvx2, &kVnni, &kVnniAmd}) {
      if (kernel->is_supported() && trial(*kernel) == expected) found.push_back(kernel);
    }
#elif defined(__aarch64__)
    if (trial(kNeon) == trial(kPortable)) found.push_back(&kNeon);
#endif
    return found;
  }());
  return usable;
}

}  // namespace mixpert
