// The arrays of an exact product. A line is a row of the left operand or a column of the right one.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace mixpert {

using Index = std::int64_t;

constexpr int kMostWords = 4;

// As in the Python code.
constexpr std::int32_t kAbsent = -(1 << 14);    // an exponent or an offset that stands for zero
constexpr std::int32_t kNonFinite = 1 << 20;    // the top of a line with Inf or NaN
constexpr std::int32_t kPoisoned = -(1 << 19);  // a scale under this marks such a line
constexpr int kBinade = 4096;                   // the level of x is kBinade * log2(x)

struct Range {
  Index first;
  Index stop;

  [[nodiscard]] Index size() const { return stop - first; }
  [[nodiscard]] Index pieces(Index length) const { return (size() + length - 1) / length; }
  [[nodiscard]] Range piece(Index index, Index length) const {
    return {first + (index * length), std::min(stop, first + ((index + 1) * length))};
  }
};

inline Index round_up(Index x, Index unit) { return (x + unit - 1) / unit * unit; }

template <class To, class From>
To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class Value>
Value read(const char* unaligned) {
  Value value;
  std::memcpy(&value, unaligned, sizeof value);
  return value;
}

// Row-major matrices, one after another. A value is the sum of its words, and a complex word has two parts.
struct Matrices {
  std::array<char*, kMostWords> words;
  int word_count;
  int parts;
  bool is_double;  // or else the parts are floats
  Index rows;
  Index columns;

  void advance(Index matrices) {
    for (int word = 0; word < word_count; ++word)
      words[word] += matrices * rows * columns * parts * (is_double ? 8 : 4);
  }
};

// It stands for integers: the sum over each value's words of rint(word * 2^(scale + offset)).
struct Operand : Matrices {
  bool is_left;
  bool lines_are_rows;          // in memory: on the left, or else on the right as a transpose
  const std::int32_t* offsets;  // for each k, or null for zeros
  const std::int32_t* scales;   // for each line
  const std::int32_t* norms;    // for each line, a level at or above that of its integers' 2-norm
  std::int32_t* planes;         // the residues of a prepared operand, or null
  Index planes_size;            // for each matrix

  [[nodiscard]] Index lines() const { return lines_are_rows ? rows : columns; }
  [[nodiscard]] Index inner() const { return lines_are_rows ? columns : rows; }
  [[nodiscard]] Index line_stride() const { return parts * (lines_are_rows ? columns : 1); }
  [[nodiscard]] Index inner_stride() const { return parts * (lines_are_rows ? 1 : columns); }
  [[nodiscard]] Index offset(Index k) const { return offsets != nullptr ? offsets[k] : 0; }

  [[nodiscard]] Operand matrix(Index index) const {
    const auto moved = [index](auto* array, Index size) { return array != nullptr ? array + (index * size) : array; };
    Operand own = *this;
    own.advance(index);
    own.offsets = moved(offsets, inner());
    own.scales = moved(scales, lines());
    own.norms = moved(norms, lines());
    own.planes = moved(planes, planes_size);
    return own;
  }
};

// A floating-point type. Its normal magnitudes run from 2^min_exponent to under 2^max_exponent.
struct Format {
  int precision;
  int min_exponent;
  int max_exponent;
  bool saturates;  // a magnitude of up to 2^max_exponent gives the largest float, and not Inf
};

using Words = std::array<double, kMostWords>;

// Each word is the value of `format` nearest to what the words before it leave.
struct Result : Matrices {
  Format format;

  void store(Index row, Index column, int part, const Words& values) const {
    const Index at = (((row * columns) + column) * parts) + part;
    for (int word = 0; word < word_count; ++word) {
      if (is_double) {
        reinterpret_cast<double*>(words[word])[at] = values[word];
      } else {
        reinterpret_cast<float*>(words[word])[at] = static_cast<float>(values[word]);
      }
    }
  }
};

}  // namespace mixpert
