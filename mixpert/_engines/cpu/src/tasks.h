// How each stage's work is cut into tasks.
#pragma once

#include <vector>

#include "kernel.h"

namespace mixpert {

inline double area(Index x, Index y) { return static_cast<double>(x) * static_cast<double>(y); }

// A rectangle in pieces.
struct Grid {
  Range rows;
  Range columns;
  Index height;
  Index width;

  [[nodiscard]] Index count() const { return rows.pieces(height) * columns.pieces(width); }
  [[nodiscard]] Range rows_of(Index task) const { return rows.piece(task % rows.pieces(height), height); }
  [[nodiscard]] Range columns_of(Index task) const { return columns.piece(task / rows.pieces(height), width); }
};

// The rows of this grid are lines, and its columns are terms. Each task reads long runs of memory.
Grid packing_tasks(const Operand& operand, Range lines, Range terms, Index threads);

struct MultiplyingTask {
  int plane;
  Range rows;
  Range columns;
};

// The first are large, for the sake of Strassen's method, and the last small, so that all threads end together.
// Of a triangle, each task is a square on the diagonal or lies under it.
std::vector<MultiplyingTask> multiplying_tasks(Range rows, Range columns, int planes, bool is_triangle, Index threads);

// Each is one patch, and a square if the rows and columns are the same.
Grid rebuilding_tasks(Range rows, Range columns, Index threads);

}  // namespace mixpert
