#include "moduli.h"

#include <cmath>
#include <map>
#include <mutex>
#include <utility>

namespace mixpert {
namespace {

constexpr std::array<int, kMostModuli> kPrimes = [] {
  std::array<int, kMostModuli> primes{};
  for (int found = 0, candidate = kLargestModulus; found < kMostModuli; candidate -= 4) {
    int divisor = 3;
    while (divisor * divisor <= candidate && candidate % divisor != 0) divisor += 2;
    if (divisor * divisor > candidate) primes[found++] = candidate;
  }
  return primes;
}();
static_assert(kLargestModulus % 4 == 1 && kLargestModulus < 1 << 13);

int power(int base, int exponent, int prime) {
  int result = 1;
  for (; exponent > 0; exponent /= 2, base = base * base % prime)
    result = exponent % 2 == 1 ? result * base % prime : result;
  return result;
}

int inverse(int x, int prime) { return power(x, prime - 2, prime); }

int root_of_minus_one(int prime) {
  int base = 2;
  while (power(base, (prime - 1) / 2, prime) == 1) ++base;
  return power(base, (prime - 1) / 4, prime);
}

// The places of `factor` times the first `count` primes, less the one at `left_out`.
std::vector<std::uint64_t> long_product(int factor, int count, int left_out, int places) {
  std::vector<std::uint64_t> product(places);
  product[0] = factor;
  for (int index = 0; index < count; ++index) {
    std::uint64_t carry = 0;
    for (auto& place : product) {
      carry += place * (index == left_out ? 1 : kPrimes[index]);
      place = carry & ((1ULL << kPlaceBits) - 1);
      carry >>= kPlaceBits;
    }
    product.back() += carry << kPlaceBits;
  }
  return product;
}

Moduli make_moduli(int count, int parts) {
  // The last place may hold 2 bits more: 96 weights of 34 bits, times residues under 2^12.3, add up to under 2^53.
  const int places = ((13 * count) - 2 + kPlaceBits - 1) / kPlaceBits;
  const Index planes = Index{count} * parts;
  const auto whole = long_product(1, count, -1, places);
  Moduli made{parts, places, {}, {}, std::vector<double>(planes * parts * (places + 1)), {whole.begin(), whole.end()}};
  for (int plane = 0; plane < planes; ++plane) {
    const int own = plane / parts;
    const int prime = kPrimes[own];
    const int unit = plane % parts == 0 ? root_of_minus_one(prime) : prime - root_of_minus_one(prime);
    made.of_plane.push_back(prime);
    made.imaginary_unit.push_back(unit);
    int others = parts;  // the two planes of a complex value count each part twice
    for (int index = 0; index < count; ++index) others = index == own ? others : others * kPrimes[index] % prime;
    for (int part = 0; part < parts; ++part) {
      const int factor = inverse(part == 0 ? others : others * unit % prime, prime);
      const auto weight = long_product(factor, count, own, places);
      double* column = &made.weights[(planes * part * (places + 1)) + plane];
      for (int place = 0; place < places; ++place) column[place * planes] = static_cast<double>(weight[place]);
      column[places * planes] = static_cast<double>(factor) / prime;
    }
  }
  return made;
}

}  // namespace

int capacity(int count) {
  static const auto levels = [] {
    std::array<int, kMostModuli + 1> found{};
    double bits = -1;  // for the sign
    for (int index = 0; index < kMostModuli; ++index) {
      bits += std::log2(kPrimes[index]);
      found[index + 1] = static_cast<int>(bits * kBinade) - 1;  // which keeps the quotient far from a tie
    }
    return found;
  }();
  return levels[count];
}

int moduli_for(Index level) {
  int count = 1;
  while (count <= kMostModuli && capacity(count) < level) ++count;
  return count;
}

std::vector<double> Moduli::digit_residues(int operand_parts, int digits, int digit_bits) const {
  std::vector<double> residues;
  for (int plane = 0; plane < planes(); ++plane) {
    const int prime = of_plane[plane];
    for (int part = 0; part < operand_parts; ++part) {
      Index residue = part == 0 ? 1 : imaginary_unit[plane];
      for (int digit = 0; digit < digits; ++digit, residue = (residue << digit_bits) % prime) {
        residues.push_back(static_cast<double>(2 * residue > prime ? residue - prime : residue));
      }
    }
  }
  return residues;
}

const Moduli& Moduli::of(int count, int parts) {
  static std::mutex mutex;
  static auto& made = *new std::map<std::pair<int, int>, Moduli>;  // never freed: a call may be running at exit
  const std::scoped_lock lock(mutex);
  auto found = made.find({count, parts});
  if (found == made.end()) found = made.emplace(std::pair{count, parts}, make_moduli(count, parts)).first;
  return found->second;
}

}  // namespace mixpert
