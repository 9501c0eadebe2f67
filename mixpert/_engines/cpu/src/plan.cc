#include "plan.h"

#include <functional>
#include <stdexcept>

#include "engine.h"

namespace mixpert {
namespace {

// A cut line's entries may have to be summed termwise, each at the cost of some 100 moduli.
constexpr Index kLinesPerCut = 64;

// A cut that keeps this many bits more than the result and the sum's length need settles nearly every dense entry.
constexpr int kSpareBits = 15;

// Stretches of terms. With fewer than the shortest, the sums take long to load and Strassen's method gains little.
// One that is already long grows only while it stays in the cache.
constexpr Index kShortestStretch = 512;
constexpr Index kLongStretch = 1024;
constexpr Index kCacheBytes = 4 << 20;

constexpr Index kScratchShare = 16;  // one part of the workspace in so many is left to Strassen's method

// Rounding at the lower scale moves each word by half a unit, and rounding at the full one by less.
double cut_error_of(const Operand& operand) {
  return operand.word_count * std::sqrt(static_cast<double>(operand.inner() * operand.parts));
}

struct Norms {
  Index largest;
  Index nearly_all;  // what all but the widest few lines are within
};

Norms norms_of(const Operand& operand) {
  std::vector<std::int32_t> norms(operand.norms, operand.norms + operand.lines());
  const auto few = norms.begin() + (operand.lines() / kLinesPerCut);
  std::nth_element(norms.begin(), few, norms.end(), std::greater<>());
  return {std::max(*std::max_element(norms.begin(), few + 1), 0), std::max(*few, 0)};
}

// Rough cycles for each term of the whole product.
bool is_quicker_termwise(const Operand& left, const Operand& right, const Result& result, int moduli) {
  const auto size = [](Index lines, Index unit) { return static_cast<double>(round_up(lines, unit)); };
  const double x = size(left.lines(), 1) * left.word_count * left.parts;
  const double y = size(right.lines(), 1) * right.word_count * right.parts;
  const double rounding = 300 * size(result.rows * result.columns * result.parts, 1) / size(left.inner(), 1);
  const double rows = size(left.lines(), kTile);
  const double columns = size(right.lines(), kTile);
  const double by_residues =
      moduli * result.parts * ((rows * columns / 25) + (0.8 * (rows + columns))) * size(left.inner(), kStep);
  return ((4 * x * y) + (8 * (x + y)) + rounding) * size(left.inner(), 1) < by_residues + 1e4;
}

}  // namespace

int prepared_moduli(const Operand& operand) {
  const Index one_modulus = prepared_plane_size(operand.lines(), operand.inner()) * operand.parts;
  const Index count = operand.planes_size / one_modulus;
  if (count < 1 || count > kMostModuli || count * one_modulus != operand.planes_size) {
    throw std::invalid_argument("the prepared planes do not have the size of their operand. Prepare it again");
  }
  return static_cast<int>(count);
}

Plan plan_product(const Operand& left, const Operand& right, const Result& result) {
  const Norms rows = norms_of(left);
  const Norms columns = norms_of(right);
  if (left.planes != nullptr || right.planes != nullptr) {
    const Operand& prepared = left.planes != nullptr ? left : right;
    const int count = prepared_moduli(prepared);
    if (prepared.parts != result.parts || count < moduli_for(rows.largest + columns.largest, result.parts)) {
      throw std::invalid_argument("the prepared planes cannot hold this product. Prepare the operand again");
    }
    return {count, rows.largest, columns.largest};
  }

  // Lines are held whole while that takes up to twice the bits with which a cut would settle dense entries.
  const int inner_bits = std::ilogb(static_cast<double>(left.inner() * result.parts));
  const Index enough = Index{(result.format.precision * result.word_count) + inner_bits + kSpareBits} * kBinade;
  const Index longest = std::min<Index>(2 * enough, (capacity(kMostModuli, result.parts) / 2) - (2 * kBinade));
  const auto wanted = [&](const Norms& x) { return x.nearly_all <= longest ? x.nearly_all : enough; };
  // A cut line's norm may pass the limit by the cut's error, so that takes room too.
  const auto room = [](const Operand& operand, const Norms& norms, Index limit) {
    const double norm = std::exp2(static_cast<double>(limit) / kBinade) + cut_error_of(operand);
    return limit >= norms.largest ? limit : static_cast<Index>(std::log2(norm) * kBinade) + 2;
  };
  Plan plan{0, wanted(rows), wanted(columns)};
  const Index needed = room(left, rows, plan.left_limit) + room(right, columns, plan.right_limit);
  plan.moduli = moduli_for(needed, result.parts);
  if (plan.moduli > kMostModuli || is_quicker_termwise(left, right, result, plan.moduli)) return {};

  // What the moduli hold beyond that spares more lines their cut. Raising a limit raises its room by no more.
  const Index spare = capacity(plan.moduli, result.parts) - needed;
  const Index for_rows =
      std::min(rows.largest - plan.left_limit, std::max(spare / 2, spare - (columns.largest - plan.right_limit)));
  plan.left_limit += for_rows;
  plan.right_limit = std::min(columns.largest, plan.right_limit + spare - for_rows);
  return plan;
}

Factor make_factor(const Operand& operand, const Moduli& moduli, Index limit) {
  if (limit > capacity(kMostModuli, moduli.parts)) throw std::invalid_argument("a norm is too large for any planes");
  // The digits of all words and parts, times residues within 2^12, must add up to under 2^53.
  const int bits = static_cast<int>(limit / kBinade) + 2;
  const auto digits_of = [bits](int digit_bits) { return (bits + digit_bits - 1) / digit_bits; };
  int digit_bits = 40;
  while (Index{operand.word_count} * ((operand.parts * digits_of(digit_bits)) - 1) << (digit_bits + 11) > Index{1}
                                                                                                              << 53)
    --digit_bits;
  const int digits = digits_of(digit_bits);
  return {operand, limit,      cut_error_of(operand),
          digits,  digit_bits, moduli.digit_residues(operand.parts, digits, digit_bits)};
}

Slab plan_slab(const Operand& left, const Operand& right, int planes, Index bytes, bool is_square) {
  bytes -= bytes / kScratchShare;
  const auto bytes_of = [&](const Slab& slab) {
    const Index rows = left.planes != nullptr ? 0 : Planes::plane_size(slab.rows, slab.terms);
    const Index columns = right.planes != nullptr ? 0 : Planes::plane_size(slab.columns, slab.terms);
    return Index{4} * planes * (rows + columns + Planes::plane_size(slab.rows, slab.columns));
  };
  // The next size down that cuts `whole` into equal pieces.
  const auto shorter = [](Index whole, Index size, Index unit) {
    const Index pieces = Range{0, whole}.pieces(size - unit);
    return round_up(Range{0, whole}.pieces(pieces), unit);
  };
  Slab slab{round_up(left.lines(), kTile), round_up(right.lines(), kTile),
            std::min(round_up(left.inner(), kStep), kShortestStretch)};
  while (bytes_of(slab) > bytes) {
    if (slab.rows >= slab.columns && slab.rows > kTile) {
      slab.rows = shorter(left.lines(), std::min(slab.rows, bytes), kTile);
      if (is_square) slab.columns = slab.rows;
    } else if (slab.columns > kTile) {
      slab.columns = shorter(right.lines(), std::min(slab.columns, bytes), kTile);
    } else {
      slab.terms -= kStep;
    }
  }
  while (slab.terms < left.inner()) {
    const Slab longer{slab.rows, slab.columns, std::min(2 * slab.terms, round_up(left.inner(), kStep))};
    if (bytes_of(longer) > (slab.terms >= kLongStretch ? std::min(bytes, kCacheBytes) : bytes)) break;
    slab = longer;
  }
  return slab;
}

}  // namespace mixpert
