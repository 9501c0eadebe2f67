#include "moduli.h"

#include <cmath>
#include <map>
#include <mutex>
#include <utility>

namespace mixpert {
namespace {

using Primes = std::array<int, kMostModuli>;

// Just under 2^13 a fold is small, which leaves the products more room.
constexpr bool fits_a_run(int modulus) {
  const Index residue = (modulus / 2) + 3;  // packing may round a quotient the wrong way
  const Index fold = std::max(fold_of(modulus), -fold_of(modulus));
  return (kRun * residue * residue) + ((fold + 2) << 15) < Index{1} << 31;
}

constexpr Primes largest_primes(int parts) {
  Primes primes{};
  for (int found = 0, candidate = kLargestModulus; found < kMostModuli; candidate -= 2) {
    int divisor = 3;
    while (divisor * divisor <= candidate && candidate % divisor != 0) divisor += 2;
    if (divisor * divisor > candidate && fits_a_run(candidate) && (parts == 1 || candidate % 4 == 1))
      primes[found++] = candidate;
  }
  return primes;
}

constexpr std::array kPrimes{largest_primes(1), largest_primes(2)};
static_assert(kPrimes[0][0] == kLargestModulus && kLargestModulus < 1 << 13);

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
std::vector<std::uint64_t> long_product(const Primes& primes, int factor, int count, int left_out, int places) {
  std::vector<std::uint64_t> product(places);
  product[0] = factor;
  for (int index = 0; index < count; ++index) {
    std::uint64_t carry = 0;
    for (auto& place : product) {
      carry += place * (index == left_out ? 1 : primes[index]);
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
  const Primes& primes = kPrimes[parts - 1];
  const Index planes = Index{count} * parts;
  const auto whole = long_product(primes, 1, count, -1, places);
  Moduli made{parts, places, {}, {}, std::vector<double>(planes * parts * (places + 1)), {whole.begin(), whole.end()}};
  for (int plane = 0; plane < planes; ++plane) {
    const int own = plane / parts;
    const int prime = primes[own];
    const int root = parts == 2 ? root_of_minus_one(prime) : 0;
    const int unit = plane % parts == 0 ? root : prime - root;
    made.of_plane.push_back(prime);
    made.imaginary_unit.push_back(unit);
    int others = parts;  // the two planes of a complex value count each part twice
    for (int index = 0; index < count; ++index) others = index == own ? others : others * primes[index] % prime;
    for (int part = 0; part < parts; ++part) {
      const int factor = inverse(part == 0 ? others : others * unit % prime, prime);
      const auto weight = long_product(primes, factor, count, own, places);
      double* column = &made.weights[(planes * part * (places + 1)) + plane];
      for (int place = 0; place < places; ++place) column[place * planes] = static_cast<double>(weight[place]);
      column[places * planes] = static_cast<double>(factor) / prime;
    }
  }
  return made;
}

}  // namespace

int capacity(int count, int parts) {
  static const auto levels = [] {
    std::array<std::array<int, kMostModuli + 1>, 2> found{};
    for (int kind = 0; kind < 2; ++kind) {
      double bits = -1;  // for the sign
      for (int index = 0; index < kMostModuli; ++index) {
        bits += std::log2(kPrimes[kind][index]);
        found[kind][index + 1] = static_cast<int>(bits * kBinade) - 1;  // which keeps the quotient far from a tie
      }
    }
    return found;
  }();
  return levels[parts - 1][count];
}

int moduli_for(Index level, int parts) {
  int count = 1;
  while (count <= kMostModuli && capacity(count, parts) < level) ++count;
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
