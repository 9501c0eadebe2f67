#include "strassen.h"

// NOLINTBEGIN(misc-no-recursion)
namespace mixpert {
namespace {

constexpr Index kLeastHalvedTriangle = 512;

// The sums of its halves then cost less than the product that they save.
bool is_worth_halving(const Kernel& kernel, Index rows, Index columns, Index terms) {
  const auto inverse = [](Index size) { return 1 / static_cast<double>(size); };
  return std::min({rows, columns, terms}) >= 2 * kTile &&
         inverse(rows) + inverse(columns) + inverse(terms) <= 3 * inverse(kernel.least_halved);
}

PlaneProduct part_of(const PlaneProduct& whole, Range rows, Range columns, Range terms) {
  return {whole.left.from(rows.first, terms.first),
          whole.right.from(columns.first, terms.first),
          whole.sums.from(columns.first, rows.first),
          rows.size(),
          columns.size(),
          terms.size(),
          whole.modulus,
          whole.is_first && terms.first == 0,
          whole.is_triangle && rows.first == columns.first};
}

Index size_of(Index lines, Index length) { return lines * length / 2; }

// Winograd's form of the method, with m rows, n columns and k terms in a half.
void seven_products(const Kernel& kernel, const PlaneProduct& whole, Index m, Index n, Index k, Scratch scratch) {
  const auto taken = [&](Index width, Index lines, Index length) {
    return Panels{scratch.take(size_of(lines, length)), width, size_of(width, length)};
  };
  const Panels x = taken(kRowsSideBySide, m, k);
  const Panels y = taken(kTile, n, k);
  const Panels z = taken(kTile, n, m);
  const auto [a11, a12, a21, a22] =
      std::array{whole.left, whole.left.from(0, k), whole.left.from(m, 0), whole.left.from(m, k)};
  const auto [b11, b12, b21, b22] =
      std::array{whole.right, whole.right.from(n, 0), whole.right.from(0, k), whole.right.from(n, k)};
  const auto [c11, c12, c21, c22] =
      std::array{whole.sums, whole.sums.from(n, 0), whole.sums.from(0, m), whole.sums.from(n, m)};

  constexpr bool kPlus = false;
  constexpr bool kMinus = true;
  const auto set_x = [&](Panels p, bool sign, Panels q) { kernel.combine(x, p, q, sign, m, k, whole.modulus); };
  const auto set_y = [&](Panels p, bool sign, Panels q) { kernel.combine(y, p, q, sign, n, k, whole.modulus); };
  const auto add_product = [&](Panels to, Panels p, Panels q, bool is_first) {
    multiply_in_halves(kernel, {p, q, to, m, n, k, whole.modulus, is_first, false}, scratch);
  };
  const auto add_z = [&](Panels to, Panels to_what) { kernel.combine(to, to_what, z, kPlus, n, m, whole.modulus); };

  // The first product belongs to c12 and c22. Where those start from zero, c22 holds it for both.
  set_x(a21, kPlus, a22);
  set_y(b12, kMinus, b11);
  add_product(whole.is_first ? c22 : z, x, y, true);
  if (!whole.is_first) {
    add_z(c12, c12);
    add_z(c22, c22);
  }

  add_product(c11, a12, b21, whole.is_first);
  add_product(z, a11, b11, true);
  add_z(c11, c11);
  set_x(x, kMinus, a11);
  set_y(b22, kMinus, y);
  add_product(z, x, y, false);
  add_z(c12, whole.is_first ? c22 : c12);

  set_x(a12, kMinus, x);
  add_product(c12, x, b22, false);
  set_y(b21, kMinus, y);
  add_product(c21, a22, y, whole.is_first);

  set_x(a11, kMinus, a21);
  set_y(b22, kMinus, b12);
  add_product(z, x, y, false);
  add_z(c21, c21);
  add_z(c22, c22);
}

}  // namespace

void multiply_in_halves(const Kernel& kernel, const PlaneProduct& product, Scratch scratch) {
  const Index m = product.rows / kTile * kTile / 2;
  const Index n = product.columns / (2 * kTile) * kTile;
  const Index k = product.terms / (2 * kStep) * kStep;
  const Range terms{0, product.terms};
  const auto multiply = [&](Range rows, Range columns, Range own) {
    if (std::min({rows.size(), columns.size(), own.size()}) > 0)
      multiply_in_halves(kernel, part_of(product, rows, columns, own), scratch);
  };
  if (product.is_triangle && product.rows >= kLeastHalvedTriangle) {
    multiply({0, n}, {0, n}, terms);
    multiply({n, product.rows}, {0, n}, terms);
    multiply({n, product.rows}, {n, product.columns}, terms);
  } else if (!product.is_triangle && is_worth_halving(kernel, 2 * m, 2 * n, 2 * k) &&
             size_of(m + n, k) + size_of(m, n) <= scratch.size) {
    seven_products(kernel, product, m, n, k, scratch);
    // The edges that do not halve into whole tiles.
    multiply({0, 2 * m}, {0, 2 * n}, {2 * k, product.terms});
    multiply({0, 2 * m}, {2 * n, product.columns}, terms);
    multiply({2 * m, product.rows}, {0, product.columns}, terms);
  } else {
    kernel.multiply(product);
  }
}

}  // namespace mixpert
// NOLINTEND(misc-no-recursion)
