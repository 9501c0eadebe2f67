#include "tasks.h"

namespace mixpert {
namespace {

constexpr Index kTasksPerThread = 8;
constexpr Index kMostPackedValues = 1 << 15;
constexpr Index kFewestPackedValues = 1 << 12;
constexpr Index kLongestSide = 1024;  // of a product. The halves of a longer one would leave the caches
constexpr Index kShortestSide = 4 * kTile;

// The side of so many equal pieces, which halves into whole tiles.
Index side_of(Range whole, Index pieces) { return round_up(whole.pieces(pieces), 2 * kTile); }

}  // namespace

Grid packing_tasks(const Operand& operand, Range lines, Range terms, Index threads) {
  const Index values =
      std::clamp(lines.size() * terms.size() / (kTasksPerThread * threads), kFewestPackedValues, kMostPackedValues);
  const Index across =
      std::min(round_up(lines.size(), kTile), operand.lines_are_rows ? kTile : values / 128 / kTile * kTile);
  return {lines, terms, across, round_up(values / across, 4 * kStep)};
}

std::vector<MultiplyingTask> multiplying_tasks(Range rows, Range columns, int planes, bool is_triangle, Index threads) {
  std::vector<MultiplyingTask> tasks;
  Index down = rows.pieces(kLongestSide);
  Index across = columns.pieces(kLongestSide);
  for (int plane = 0; plane < planes; ++plane) {
    // No task is more than half of what is left for each thread.
    const Index fewest = Range{0, (is_triangle ? 4 : 2) * (threads - 1)}.pieces(planes - plane);
    while (down * across < fewest && std::max(side_of(rows, down), side_of(columns, across)) > kShortestSide) {
      const bool halves_rows = side_of(rows, down) >= side_of(columns, across);
      down *= halves_rows ? 2 : 1;
      across *= !halves_rows || is_triangle ? 2 : 1;
    }
    const Grid grid{rows, columns, side_of(rows, down), side_of(columns, across)};
    for (Index task = 0; task < grid.count(); ++task) {
      if (!is_triangle || grid.rows_of(task).first >= grid.columns_of(task).first)
        tasks.push_back({plane, grid.rows_of(task), grid.columns_of(task)});
    }
  }
  return tasks;
}

Grid rebuilding_tasks(Range rows, Range columns, Index threads) {
  Grid grid{rows, columns, kPatch, kPatch};
  while (grid.count() < kTasksPerThread * (threads - 1) && grid.width > kTile) grid.height = grid.width /= 2;
  return grid;
}

}  // namespace mixpert
