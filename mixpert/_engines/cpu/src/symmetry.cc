#include "symmetry.h"

#include <cmath>

namespace mixpert {
namespace {

constexpr Index kSide = 16;  // of a square that is read along its rows and its columns at once

// Calls visit(row, column) in squares, until it returns false.
template <class Visit>
bool for_all(Range rows, Range columns, const Visit& visit) {
  for (Index first_row = rows.first; first_row < rows.stop; first_row += kSide) {
    for (Index first = columns.first; first < columns.stop; first += kSide) {
      bool goes_on = true;
      for (Index row = first_row; row < std::min(first_row + kSide, rows.stop); ++row) {
        for (Index column = first; column < std::min(first + kSide, columns.stop); ++column)
          goes_on &= visit(row, column);
      }
      if (!goes_on) return false;
    }
  }
  return true;
}

template <class Float>
bool have_same_lines(const Operand& left, const Operand& right, bool conjugates) {
  for (int array = 0; array < left.word_count * left.parts; ++array) {
    const int part = array % left.parts;
    const Float* x = reinterpret_cast<const Float*>(left.words[array / left.parts]) + part;
    const Float* y = reinterpret_cast<const Float*>(right.words[array / left.parts]) + part;
    const Float sign = conjugates && part == 1 ? -1 : 1;
    if (x == y && sign > 0 && left.lines_are_rows == right.lines_are_rows) continue;
    const auto is_same = [&](Index line, Index k) {
      return x[(line * left.line_stride()) + (k * left.inner_stride())] ==
             sign * y[(line * right.line_stride()) + (k * right.inner_stride())];
    };
    if (!for_all({0, left.lines()}, {0, left.inner()}, is_same)) return false;
  }
  return true;
}

// A value that underflows keeps its sign, and an exact zero has none. So only the second has a known conjugate.
bool may_underflow(const Operand& operand, Format format) {
  return -2 * Index{*std::max_element(operand.scales, operand.scales + operand.lines())} < format.min_exponent;
}

template <class Float>
void mirror_floats(const Result& result, const Patch& patch, bool conjugates) {
  const Index parts = result.parts;
  const Index stride = result.columns * parts;
  for (int array = 0; array < result.word_count * parts; ++array) {
    Float* values = reinterpret_cast<Float*>(result.words[array / parts]) + (array % parts);
    const bool negates = conjugates && array % parts == 1;
    for_all(patch.columns, patch.rows, [&](Index row, Index column) {
      if (row >= column) return true;
      const Float x = values[(column * stride) + (row * parts)];
      values[(row * stride) + (column * parts)] = negates && x != 0 && !std::isnan(x) ? -x : x;
      return true;
    });
  }
}

}  // namespace

Symmetry symmetry_of(const Operand& left, const Operand& right, const Result& result) {
  const auto are_same = [](const std::int32_t* x, const std::int32_t* y, Index count) {
    return x == nullptr || y == nullptr ? x == y : std::equal(x, x + count, y);
  };
  const bool are_alike = left.lines() == right.lines() && left.word_count == right.word_count &&
                         left.parts == right.parts && left.is_double == right.is_double && left.planes == nullptr &&
                         right.planes == nullptr && are_same(left.scales, right.scales, left.lines()) &&
                         are_same(left.norms, right.norms, left.lines()) &&
                         are_same(left.offsets, right.offsets, left.inner());
  if (!are_alike) return Symmetry::kNone;
  const auto compare = left.is_double ? have_same_lines<double> : have_same_lines<float>;
  if (compare(left, right, false)) return Symmetry::kSymmetric;
  const bool is_hermitian = left.parts == 2 && !may_underflow(left, result.format) && compare(left, right, true);
  return is_hermitian ? Symmetry::kHermitian : Symmetry::kNone;
}

void mirror(const Result& result, const Patch& patch, Symmetry symmetry) {
  (result.is_double ? mirror_floats<double> : mirror_floats<float>)(result, patch, symmetry == Symmetry::kHermitian);
}

}  // namespace mixpert
