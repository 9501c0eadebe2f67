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
constexpr Index kMostPassedLines = 256;  // in one call of a kernel. Their values then stay in the second cache

// A matrix of residues. A panel is `width` lines side by side, so that a product reads it from end to end. Each int32
// holds two residues that are neighbours along a line.
struct Panels {
  std::int32_t* data;
  Index width;
  Index stride;  // from one panel to the next

  [[nodiscard]] Panels from(Index line, Index along) const {
    return {data + (line / width * stride) + (along / 2 * width), width, stride};
  }
};

// The product of some rows and columns of one plane. The lines of its sums are columns.
struct PlaneProduct {
  Panels left;
  Panels right;
  Panels sums;
  Index rows;
  Index columns;
  Index terms;
  int modulus;
  bool is_first;     // the sums start from zero, and are not read
  bool is_triangle;  // only the tiles on and under the diagonal are wanted
};

// An operand's panels for each modulus, from `first_line` and `first_term` on.
struct Planes {
  std::int32_t* data;
  Index width;
  Index lines;
  Index terms;
  Index first_line;
  Index first_term;

  static Index plane_size(Index lines, Index terms) { return (lines * terms / 2) + kTile; }  // not a power of two
  [[nodiscard]] Index panel_size() const { return width * terms / 2; }
  [[nodiscard]] Panels at(Index plane, Index line, Index term) const {
    return Panels{data + (plane * plane_size(lines, terms)), width, panel_size()}.from(line - first_line,
                                                                                       term - first_term);
  }
};

// The same residues in the panels of the other operand, where that is this one's transpose.
struct Twin {
  const Planes* planes;  // or null
  bool is_conjugate;     // which swaps the two planes of each modulus
};

// The residues of some of the product.
struct Sums {
  std::int32_t* data;
  Range rows;
  Range columns;

  [[nodiscard]] Index panel_size() const { return round_up(rows.size(), kTile) * kTile / 2; }
  [[nodiscard]] Index plane_size() const {
    return Planes::plane_size(round_up(rows.size(), kTile), round_up(columns.size(), kTile));
  }
  [[nodiscard]] Panels at(Index plane, Index row, Index column) const {
    return Panels{data + (plane * plane_size()), kTile, panel_size()}.from(column - columns.first, row - rows.first);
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

enum class Pass : std::uint8_t { kSpan, kMeasure, kMeasureAndClip, kProfile };

// What a pass finds. Each field has a value for each line, in an int64 if it `is_long`, and else in an int32.
struct Fields {
  static constexpr std::array kCounts{3, 4, 7, 3};  // for each pass
  struct Field {
    void* data;
    bool is_long;
  };

  std::array<Field, 7> fields;
  Index first_line;  // the matrix's own, among those of the batch

  void store(Index line, std::initializer_list<Index> values, int first_field = 0) const {
    const Field* field = &fields[first_field];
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
  Index least_halved;  // Strassen's method pays where the harmonic mean of a product's three sizes is at least this
  void (*run_pass)(Pass pass, const Operand& operand, Range lines, int kept_bits, const Fields& fields);
  void (*pack)(const Factor& factor, const Moduli& moduli, Range lines, Range terms, const Planes& planes, Twin twin);

  // Adds the product to its sums, term by term.
  void (*multiply)(const PlaneProduct& product);

  // Sets `to` to x plus or minus y, in so many lines of that length.
  void (*combine)(Panels to, Panels x, Panels y, bool subtracts, Index lines, Index length, int modulus);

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
#elif defined(__aarch64__)
extern const Kernel kNeon;
#endif

}  // namespace mixpert
