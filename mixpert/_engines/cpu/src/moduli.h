// The moduli, and the constants that turn integers into residues and residues back into integers.
//
// Each modulus is a prime. A complex product takes those at which -1 has a square root j. So x + iy becomes the two
// residues x + jy and x - jy, each of which multiplies on its own. A plane holds one residue of every value.
#pragma once

#include <vector>

#include "operand.h"

namespace mixpert {

constexpr int kMostModuli = 48;
constexpr int kLargestModulus = 8179;
constexpr Index kRun = 128;     // terms that an int32 can add up between folds
constexpr int kPlaceBits = 32;  // a place is a part of the product's integer
constexpr int kMostPlaces = ((13 * kMostModuli) + kPlaceBits - 1) / kPlaceBits;
constexpr int kMostDigits = kMostPlaces;  // a digit is a part of an operand's integer, and no shorter than a place

// The level under which a product's magnitude must stay for `count` moduli to hold it.
int capacity(int count, int parts);

// The fewest moduli whose capacity is at least `level`. It is over kMostModuli if there are none.
int moduli_for(Index level, int parts);

// What 2^16 leaves, by which a sum's upper half is folded onto its lower one.
constexpr int fold_of(int modulus) { return (((1 << 16) + (modulus / 2)) % modulus) - (modulus / 2); }

struct Moduli {
  int parts;  // of the product, and so the planes for each modulus
  int places;
  std::vector<int> of_plane;
  std::vector<int> imaginary_unit;  // for each plane, j or -j

  // With P the product of the moduli, a part of an entry is sum(residue * weight) - quotient * P. Here are, for each
  // part, the weights' places and then the weights over P, each for every plane.
  std::vector<double> weights;
  std::vector<double> whole;  // the places of P

  [[nodiscard]] int planes() const { return static_cast<int>(of_plane.size()); }

  // For each plane, part and digit of `digit_bits`, what the digit 1 leaves.
  [[nodiscard]] std::vector<double> digit_residues(int operand_parts, int digits, int digit_bits) const;

  static const Moduli& of(int count, int parts);
};

}  // namespace mixpert
