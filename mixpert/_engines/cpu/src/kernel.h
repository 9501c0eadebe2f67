// A kernel is the engine's vector code, compiled for one set of instructions. All kernels give the same bits.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "long_sum.h"
#include "moduli.h"
#include "operand.h"
#include "routines.h"
#include "termwise.h"

namespace mixpert {

constexpr Index kTile = 16;  // lines are padded to a multiple of this
constexpr Index kStep = 8;   // and their terms to a multiple of this
constexpr Index kRowsSideBySide = 4;
constexpr Index kMostMultipliedRows = 256;  // in one call of a kernel. Their panels then stay in the second cache
constexpr Index kMostPassedLines = 256;     // likewise

// An operand as residues, from `first_line` and `first_term` on. Each int32 holds those of two neighbouring terms.
// A panel is `width` lines side by side, so that a product reads it from end to end.
struct Planes {
  std::int32_t* data;
  Index width;
  Index lines;
  Index terms;
  Index first_line;
  Index first_term;

  static Index plane_size(Index lines, Index terms) { return (lines * terms / 2) + kTile; }  // not a power of two
  [[nodiscard]] Index panel_size() const { return width * terms / 2; }
  [[nodiscard]] std::int32_t* at(Index plane, Index line, Index term) const {
    return data + (plane * plane_size(lines, terms)) + ((line - first_line) * terms / 2) +
           ((term - first_term) / 2 * width);
  }
};

// The residues of some of the product, in panels of kTile columns. Each int32 holds those of two neighbouring rows.
struct Sums {
  std::int32_t* data;
  Range rows;
  Range columns;

  [[nodiscard]] Index panel_size() const { return round_up(rows.size(), kTile) * kTile / 2; }
  [[nodiscard]] Index plane_size() const {
    return Planes::plane_size(round_up(rows.size(), kTile), round_up(columns.size(), kTile));
  }
  [[nodiscard]] std::int32_t* at(Index plane, Index row, Index column) const {
    return data + (plane * plane_size()) + ((column - columns.first) / kTile * panel_size()) +
           ((row - rows.first) / 2 * kTile);
  }
};

// An operand as the residues see it. A line whose norm is over the limit is cut: it is rounded at a lower scale.
struct Factor {
  const Operand& operand;
  Index limit;       // a level
  double cut_error;  // what a cut can move a line by, in the 2-norm and in units of its new integers
  int digits;
  int digit_bits;
  std::vector<double> digit_residues;

  [[nodiscard]] Index cut(Index line) const {
    return operand.norms != nullptr ? std::max<Index>(operand.norms[line] - limit + kBinade - 1, 0) / kBinade : 0;
  }
  [[nodiscard]] Index scale(Index line) const { return operand.scales[line] - cut(line); }
};

enum class Pass : std::uint8_t { kSpan, kMeasure, kProfile };

// What a pass finds. Each field has a value for each line, in an int64 if it `is_long`, and else in an int32.
struct Fields {
  static constexpr std::array kCounts{2, 7, 3};  // for each pass
  struct Field {
    void* data;
    bool is_long;
  };

  std::array<Field, 7> fields;
  Index first_line;  // the matrix's own, among those of the batch

  void store(Index line, std::initializer_list<Index> values) const {
    const Field* field = fields.data();
    for (const Index value : values) {
      if (field->is_long) {
        static_cast<Index*>(field->data)[first_line + line] = value;
      } else {
        static_cast<std::int32_t*>(field->data)[first_line + line] = static_cast<std::int32_t>(value);
      }
      ++field;
    }
  }
};

struct Kernel {
  std::string_view name;  // of a literal, so a zero follows it
  bool (*is_supported)();
  void (*run_pass)(Pass pass, const Operand& operand, Range lines, int kept_bits, const Fields& fields);
  void (*pack)(const Factor& factor, const Moduli& moduli, Range lines, Range terms, const Planes& planes);

  // Adds the products of these terms to the sums, which start from zero at term 0.
  void (*multiply)(const Planes& left, const Planes& right, int plane, int modulus, Range rows, Range columns,
                   Range terms, const Sums& sums);

  // Stores the patch's entries, and marks those whose rounding a cut has left in doubt.
  void (*rebuild)(const Factor& left, const Factor& right, const Moduli& moduli, const Sums& sums, const Result& result,
                  Patch& patch);

  // Plays a tape on the registers in `file`, which are wide tiles or narrow ones.
  void (*play)(const Tape& tape, Index tile_bytes, void* file);
};

extern const Kernel kPortable;
#ifdef __x86_64__
extern const Kernel kAvx2;
extern const Kernel kVnni;
extern const Kernel kVnniAmd;
#endif

}  // namespace mixpert
