#include "column_sums.h"

#include <cmath>
#include <limits>
#include <vector>

#include "long_sum.h"

namespace mixpert {
namespace {

constexpr Index kTermsInTask = 1 << 14;

// Each term is under 2^61 in its bin, so no count of them needs a carry. Inf and NaN are added apart.
struct Sum {
  LongSum finite;
  double others = 0;

  template <class Float>
  void add(const Float* terms, Range rows, Index stride) {
    constexpr std::int64_t kLead = std::int64_t{1} << 52;
    int lowest = LongSum::kPositions;
    int highest = 0;
    for (Index row = rows.first; row < rows.stop; ++row) {
      const double term = terms[row * stride];
      const auto bits = same_bits<std::int64_t>(term);
      const int field = static_cast<int>(bits >> 52) & 0x7ff;
      if (field == 0x7ff) {
        others += term;
      } else if (term != 0) {
        const int position = std::max(field - 1, 0);
        const std::int64_t sign = bits >> 63;
        const std::int64_t significand = (bits & (kLead - 1)) | (field != 0 ? kLead : 0);
        finite.add_within((significand ^ sign) - sign, 1, position, row & (LongSum::kCopies - 1));
        lowest = std::min(lowest, position);
        highest = std::max(highest, position);
      }
    }
    if (lowest <= highest) finite.reach(lowest, highest);
  }

  // A line is one part of one column of one matrix.
  void add(const Matrices& terms, Index line, Range rows) {
    const Index width = terms.columns * terms.parts;
    const Index first = (line / width * terms.rows * width) + (line % width);
    for (int word = 0; word < terms.word_count; ++word) {
      if (terms.is_double) {
        add(reinterpret_cast<const double*>(terms.words[word]) + first, rows, width);
      } else {
        add(reinterpret_cast<const float*>(terms.words[word]) + first, rows, width);
      }
    }
  }

  void move_to(const Result& result, Index line) {
    constexpr int kLowestPlace = -1074;
    const Words words = others == 0 ? finite.rounded(kLowestPlace, result.format, result.word_count)
                                    : Words{std::isnan(others) ? std::numeric_limits<double>::quiet_NaN() : others};
    result.store(0, line / result.parts, static_cast<int>(line % result.parts), words);
    finite.clear();
    others = 0;
  }

  void move_to(Sum& total) {
    total.finite.add(finite);
    total.others += others;
    finite.clear();
    others = 0;
  }
};

}  // namespace

void sum_columns(const Team& team, const Matrices& terms, Index batch, const Result& result) {
  const Range lines{0, batch * terms.columns * terms.parts};
  const Range rows{0, terms.rows};
  const double cycles = (5.0 * static_cast<double>(rows.size()) + 100) * terms.word_count;  // for one line
  const Index lines_in_task = std::max<Index>(kTermsInTask / (rows.size() + 20), 1);
  const bool shares_rows = rows.size() > kTermsInTask && lines.size() < 4 * team.size;
  std::vector<Sum> sums(shares_rows ? team.size : std::min(team.size, lines.pieces(lines_in_task)));
  if (!shares_rows) {
    team.run(lines.pieces(lines_in_task), cycles * static_cast<double>(lines.size()), [&](Index task, Index member) {
      const Range own = lines.piece(task, lines_in_task);
      for (Index line = own.first; line < own.stop; ++line) {
        sums[member].add(terms, line, rows);
        sums[member].move_to(result, line);
      }
    });
    return;
  }
  for (Index line = 0; line < lines.size(); ++line) {
    team.run(rows.pieces(kTermsInTask), cycles,
             [&](Index task, Index member) { sums[member].add(terms, line, rows.piece(task, kTermsInTask)); });
    team.run(1, 0, [&](Index /*task*/, Index /*member*/) {  // in which subnormal numbers are kept
      for (Index member = 1; member < team.size; ++member) sums[member].move_to(sums[0]);
      sums[0].move_to(result, line);
    });
  }
}

}  // namespace mixpert
