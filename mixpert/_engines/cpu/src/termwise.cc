// Only the terms near an entry's largest are summed at first. The others are bounded, and are summed only if that bound
// leaves the rounding in doubt.
#include "termwise.h"

#include <cmath>
#include <limits>
#include <stdexcept>
#include <vector>

#include "long_sum.h"

namespace mixpert {
namespace {

constexpr int kSignificandBits = 53;
constexpr int kBias = 64;                     // keeps the position of a nonzero integer's significand above zero
constexpr std::int16_t kNoPosition = -16000;  // of a zero: negative beside any other, and two still fit an int16
constexpr int kSpareBits = 16;                // with no cancellation, about one entry in 2^16 is left in doubt
constexpr Index kStretch = 4096;
static_assert(kStretch <= LongSum::kMostBetweenCarries);

constexpr Index kLanes = 8;
using Positions = std::int16_t __attribute__((vector_size(2 * kLanes)));

// For each mask of four lanes, the numbers of those that are set, as four int16.
constexpr std::array<std::uint64_t, 16> kSetLanes = [] {
  std::array<std::uint64_t, 16> lists{};
  for (unsigned mask = 0; mask < 16; ++mask) {
    for (int lane = 3; lane >= 0; --lane)
      lists[mask] = (mask >> lane & 1) != 0 ? lists[mask] << 16 | lane : lists[mask];
  }
  return lists;
}();
constexpr std::uint64_t kEachLane = 0x0001000100010001;
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

// A stretch of one line's integers. For each word and part, they are significand * 2^(position - kBias).
struct Integers {
  Index line = -1;
  Index first = -1;
  Index vectors = 0;  // for each word and part
  std::vector<std::int64_t> significands;
  std::vector<Positions> positions;

  void set(Index at, double value, Index scale) {
    const auto bits = same_bits<std::int64_t>(value);
    const Index field = (bits >> 52) & 2047;
    std::int64_t significand = (bits & ((std::int64_t{1} << 52) - 1)) | (static_cast<std::int64_t>(field != 0) << 52);
    const Index exponent = std::max<Index>(field, 1) - 1075 + scale;
    if (exponent < 0) {  // to the nearest integer, with ties to even
      const Index dropped = std::min<Index>(-exponent, kSignificandBits + 1);
      significand += (std::int64_t{1} << (dropped - 1)) - 1 + ((significand >> dropped) & 1);
      significand = significand >> dropped << dropped;
    }
    if (significand == 0) return;
    if (exponent + kBias >= LongSum::kPositions / 2) throw std::invalid_argument("a scale is too large for its line");
    significands[at] = bits < 0 ? -significand : significand;
    positions[at / kLanes][at % kLanes] = static_cast<std::int16_t>(exponent + kBias);
  }

  template <class Float>
  void read(const Operand& operand, Range terms) {
    for (int array = 0; array < operand.word_count * operand.parts; ++array) {
      const Float* values = reinterpret_cast<const Float*>(operand.words[array / operand.parts]) +
                            (line * operand.line_stride()) + (array % operand.parts);
      for (Index k = terms.first; k < terms.stop; ++k) {
        const double value = values[k * operand.inner_stride()];
        if (value == 0) continue;
        set((array * vectors * kLanes) + k - first, value, operand.scales[line] + operand.offset(k));
      }
    }
  }

  void hold(const Operand& operand, Index wanted_line, Range terms) {
    if (line == wanted_line && first == terms.first) return;
    line = wanted_line;
    first = terms.first;
    vectors = terms.pieces(kLanes);
    positions.assign(vectors * operand.word_count * operand.parts, Positions{} + kNoPosition);
    significands.resize(positions.size() * kLanes);
    operand.is_double ? read<double>(operand, terms) : read<float>(operand, terms);
  }
};

int largest_lane(Positions x) {
  const auto lanes = same_bits<std::array<std::int16_t, kLanes>>(x);
  return *std::max_element(lanes.begin(), lanes.end());
}

Positions larger(Positions x, Positions y) { return x > y ? x : y; }

int highest_position(const Positions* xs, const Positions* ys, Index vectors) {
  Positions highest{};
  for (Index index = 0; index < vectors; ++index) highest = larger(highest, xs[index] + ys[index]);
  return largest_lane(highest);
}

// Adds the terms of one array of each line whose position is at least `threshold`.
template <int kSign>
void add_terms(LongSum& sum, const Integers& row, Index row_array, const Integers& column, Index column_array,
               int threshold) {
  const Positions* xs = &row.positions[row_array * row.vectors];
  const Positions* ys = &column.positions[column_array * row.vectors];
  const std::int64_t* left = &row.significands[row_array * row.vectors * kLanes];
  const std::int64_t* right = &column.significands[column_array * row.vectors * kLanes];
  // The terms are listed first, since a branch for each could not be predicted.
  std::array<std::uint16_t, kStretch> chosen;
  Index count = 0;
  Positions highest{};
  Positions depth{};  // of the lowest, under kPositions
  for (Index index = 0; index < row.vectors; ++index) {
    const Positions positions = xs[index] + ys[index];
    const Positions is_chosen = positions >= static_cast<std::int16_t>(threshold);
    const auto halves = same_bits<std::array<std::uint64_t, 2>>(is_chosen);
    if ((halves[0] | halves[1]) == 0) continue;
    highest = larger(highest, positions);
    depth = larger(depth, (LongSum::kPositions - (positions & is_chosen)) & is_chosen);
    for (Index half = 0; half < 2; ++half) {
      const std::uint64_t flags = halves[half] & kEachLane;
      const std::uint64_t indices =
          kSetLanes[(flags * 0x0001000200040008) >> 48] + (kEachLane * ((index * kLanes) + (4 * half)));
      std::memcpy(&chosen[count], &indices, sizeof indices);
      count += static_cast<Index>((flags * kEachLane) >> 48);
    }
  }
  const auto* x_positions = reinterpret_cast<const std::int16_t*>(xs);
  const auto* y_positions = reinterpret_cast<const std::int16_t*>(ys);
  const auto add = [&](Index index, Index copy) {
    const Index k = chosen[index];
    sum.add_within(kSign * left[k], right[k], x_positions[k] + y_positions[k], copy);
  };
  if (count == 0) return;
  sum.reach(LongSum::kPositions - largest_lane(depth), largest_lane(highest));
  for (; count >= LongSum::kCopies; count -= LongSum::kCopies) {
    for (Index copy = 0; copy < LongSum::kCopies; ++copy) add(count - 1 - copy, copy);
  }
  for (Index copy = 0; copy < count; ++copy) add(copy, copy);
}

class Summer {
 public:
  Summer(const Operand& left, const Operand& right, const Result& result)
      : left_(left),
        right_(right),
        result_(result),
        terms_(left.inner() * left.word_count * right.word_count * result.parts),
        count_bits_(std::ilogb(static_cast<double>(terms_)) + 1) {}

  Words entry(Index row, Index column, int part, Integers& held_column) {
    if (std::min(left_.scales[row], right_.scales[column]) < kPoisoned)
      return {std::numeric_limits<double>::quiet_NaN()};
    const auto rounded = [&] {
      const Index exponent = -Index{left_.scales[row]} - right_.scales[column] - (Index{2} * kBias);
      return sum_.rounded(exponent, result_.format, result_.word_count);
    };
    const int window = (result_.format.precision * result_.word_count) + count_bits_ + kSpareBits;
    const int threshold = sum_down_to(window, row, column, part, held_column);
    if (threshold == 0) return rounded();
    // Rounding keeps order, so if the two ends of the bound round alike, so does all between them.
    const int bound = threshold + count_bits_;
    constexpr std::int64_t kLargest = std::int64_t{1} << kSignificandBits;
    sum_.add(-kLargest, kLargest, bound - 1);
    const Words lower = rounded();
    sum_.add(kLargest, kLargest, bound);
    using Bits = std::array<std::int64_t, kMostWords>;
    if (same_bits<Bits>(lower) == same_bits<Bits>(rounded())) return lower;
    sum_down_to(LongSum::kPositions, row, column, part, held_column);
    return rounded();
  }

 private:
  // Sums the terms within `window` positions of the highest so far. Those left out lie under the returned position.
  int sum_down_to(int window, Index row, Index column, int part, Integers& held_column) {
    sum_.clear();
    int threshold = 0;
    const Range inner{0, left_.inner()};
    for (Index stretch = 0; stretch < inner.pieces(kStretch); ++stretch) {
      held_row_.hold(left_, row, inner.piece(stretch, kStretch));
      held_column.hold(right_, column, inner.piece(stretch, kStretch));
      const Index vectors = held_row_.vectors;
      for (Index x = 0; x < Index{left_.word_count} * left_.parts; ++x) {
        const Index right_part = part ^ (x % left_.parts);
        if (right_part == right_.parts) continue;
        if (x < left_.parts) {  // the first words are the largest
          const int highest = highest_position(&held_row_.positions[x * vectors],
                                               &held_column.positions[right_part * vectors], vectors);
          threshold = std::max(threshold, highest - window);
        }
        for (Index y = right_part; y < Index{right_.word_count} * right_.parts; y += right_.parts) {
          (part == 0 && right_part == 1 ? add_terms<-1> : add_terms<1>)(sum_, held_row_, x, held_column, y, threshold);
          if (terms_ > LongSum::kMostBetweenCarries) sum_.carry();
        }
      }
    }
    return threshold;
  }

  const Operand& left_;
  const Operand& right_;
  const Result& result_;
  Index terms_;
  int count_bits_;
  Integers held_row_;
  LongSum sum_;
};

}  // namespace

void sum_termwise(const Operand& left, const Operand& right, const Result& result, const Patch& patch, Index bytes) {
  if (patch.marks.none()) return;
  const Index column_bytes = std::min(left.inner(), kStretch) * right.word_count * right.parts * (8 + 2);
  const Index held = std::clamp<Index>(bytes / column_bytes, 1, patch.columns.size());
  std::vector<Integers> held_columns(held);
  Summer summer(left, right, result);
  for (Index group = 0; group < patch.columns.pieces(held); ++group) {
    const Range columns = patch.columns.piece(group, held);
    for (Index row = patch.rows.first; row < patch.rows.stop; ++row) {
      for (Index column = columns.first; column < columns.stop; ++column) {
        for (int part = 0; part < result.parts && patch.marks[patch.place(row, column)]; ++part) {
          result.store(row, column, part, summer.entry(row, column, part, held_columns[column - columns.first]));
        }
      }
    }
  }
}

}  // namespace mixpert
