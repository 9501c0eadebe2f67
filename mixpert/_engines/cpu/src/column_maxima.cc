#include "column_maxima.h"

#include <cmath>

#include "long_sum.h"

namespace mixpert {
namespace {

constexpr Index kValuesInTask = 1 << 14;

bool is_exactly_over(const Words& x, const Words& y, LongSum& difference) {
  constexpr int kLowestPlace = -1074;
  constexpr std::int64_t kLead = std::int64_t{1} << 52;
  for (int term = 0; term < 2 * kMostWords; ++term) {
    const auto bits = same_bits<std::int64_t>(term < kMostWords ? x[term] : -y[term - kMostWords]);
    const int field = static_cast<int>(bits >> 52) & 0x7ff;
    const std::int64_t significand = (bits & (kLead - 1)) | (field != 0 ? kLead : 0);
    if (significand != 0) difference.add(significand, bits < 0 ? -1 : 1, std::max(field - 1, 0));
  }
  const bool is_over = difference.rounded(kLowestPlace, {53, -1022, 1024, false}, 1)[0] > 0;
  difference.clear();
  return is_over;
}

// The sums of words in floats settle nearly every comparison.
template <class Float>
Index largest_in(const Matrices& values, Index first, LongSum& difference) {
  Words best{};
  double best_sum = 0;
  double best_doubt = 0;
  Index place = 0;
  for (Index row = 0; row < values.rows; ++row) {
    const auto word = [&](int k) {
      return reinterpret_cast<const Float*>(values.words[k])[first + (row * values.columns)];
    };
    double sum = 0;
    double doubt = 0;
    for (int k = values.word_count - 1; k >= 0; --k) {
      sum += word(k);
      doubt += std::abs(word(k));
    }
    doubt *= 0x1p-50;
    if (row > 0 && sum + doubt < best_sum - best_doubt) continue;
    if (std::isnan(sum)) return row;
    Words own{};
    for (int k = 0; k < values.word_count; ++k) own[k] = word(k);
    const bool is_clear = std::isinf(sum) || std::isinf(best_sum) || sum - doubt > best_sum + best_doubt;
    if (row == 0 || (is_clear ? sum > best_sum : own != best && is_exactly_over(own, best, difference))) {
      best = own;
      best_sum = sum;
      best_doubt = std::isinf(sum) ? 0 : doubt;
      place = row;
    }
  }
  return place;
}

}  // namespace

void find_largest(const Team& team, const Matrices& values, Index batch, const Fields& places) {
  const Range lines{0, batch * values.columns};
  const Index lines_in_task = std::max<Index>(kValuesInTask / values.rows, 1);
  const double cycles = 4.0 * static_cast<double>(lines.size() * values.rows);
  std::vector<LongSum> differences(team.size);
  team.run(lines.pieces(lines_in_task), cycles, [&](Index task, Index member) {
    const Range own = lines.piece(task, lines_in_task);
    for (Index line = own.first; line < own.stop; ++line) {
      const Index first = (line / values.columns * values.rows * values.columns) + (line % values.columns);
      places.store(line,
                   {(values.is_double ? largest_in<double> : largest_in<float>)(values, first, differences[member])});
    }
  });
}

}  // namespace mixpert
