#include "engine.h"

#include <vector>

#include "plan.h"
#include "strassen.h"
#include "symmetry.h"
#include "tasks.h"
#include "workspace.h"

namespace mixpert {
namespace {

constexpr std::int32_t kPacked = 2;          // ends a prepared matrix's planes. A new layout takes a new value
constexpr Index kTermwiseBytes = 4 << 20;    // for a whole team
constexpr Index kCountedColumns = 1024;      // in one task
constexpr double kCyclesWorthSharing = 3e7;  // a smaller matrix of a batch is left to one thread

Planes planes_at(std::int32_t* data, const Operand& operand, Range lines, Range terms) {
  return {data,
          operand.is_left ? kRowsSideBySide : kTile,
          round_up(lines.size(), kTile),
          round_up(terms.size(), kStep),
          lines.first,
          terms.first};
}

Planes prepared_planes(const Operand& operand) {
  return planes_at(operand.planes, operand, {0, operand.lines()}, {0, operand.inner()});
}

// Zero offsets only cost time.
Operand without_zero_offsets(Operand operand, Index batch) {
  const auto is_zero = [](std::int32_t offset) { return offset == 0; };
  if (operand.offsets != nullptr && std::all_of(operand.offsets, operand.offsets + (batch * operand.inner()), is_zero))
    operand.offsets = nullptr;
  return operand;
}

// The floats are packed again if the planes lack the mark, being blank or of another layout, or if they are not aligned
// as the kernels read them.
Operand usable(Operand operand) {
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(operand.planes) % (4 * kTile) == 0;
  if (operand.planes_size == 0 || !is_aligned || operand.planes[operand.planes_size - 1] != kPacked)
    operand.planes = nullptr;
  return without_zero_offsets(operand, 1);
}

Index termwise_bytes(const Engine& engine) {
  return std::min(engine.workspace_bytes / 4, kTermwiseBytes / engine.team.size);
}

// One product on its way through residues.
struct ByResidues {
  const Engine& engine;
  const Moduli& moduli;
  std::array<Factor, 2> factors;
  Symmetry symmetry;

  [[nodiscard]] bool is_triangle(Range rows, Range columns) const {
    return symmetry != Symmetry::kNone && rows.first == columns.first;
  }
  [[nodiscard]] bool is_mirrored(Range rows, Range columns) const {
    return symmetry != Symmetry::kNone && rows.first < columns.first;
  }

  // The planes of an operand that was not prepared are taken from `free`.
  std::array<Planes, 2> pack(const Sums& sums, Range terms, Scratch& free) const {
    const bool has_twin = is_triangle(sums.rows, sums.columns);
    std::array<Planes, 2> planes{};
    std::array<Grid, 2> tasks{};
    for (int side = 0; side < 2; ++side) {
      const Operand& operand = factors[side].operand;
      const Range lines = side == 0 ? sums.rows : sums.columns;
      const bool is_prepared = operand.planes != nullptr;
      planes[side] = is_prepared ? prepared_planes(operand) : planes_at(free.data, operand, lines, terms);
      if (!is_prepared) free.take(moduli.planes() * Planes::plane_size(planes[side].lines, planes[side].terms));
      const bool is_spared = is_prepared || (has_twin && side == 1);
      tasks[side] = packing_tasks(operand, lines, is_spared ? Range{0, 0} : terms, engine.team.size);
    }
    const Twin twin{has_twin ? &planes[1] : nullptr, symmetry == Symmetry::kHermitian};
    const double cycles = area(moduli.planes() * terms.size(), sums.rows.size() + sums.columns.size());
    engine.team.run(tasks[0].count() + tasks[1].count(), cycles, [&](Index task, Index) {
      const int side = task < tasks[0].count() ? 0 : 1;
      const Index own = task - (side * tasks[0].count());
      engine.kernel.pack(factors[side], moduli, tasks[side].rows_of(own), tasks[side].columns_of(own), planes[side],
                         twin);
    });
    return planes;
  }

  void add_stretch(const Sums& sums, Range terms, Scratch free) const {
    const std::array planes = pack(sums, terms, free);
    const auto tasks = multiplying_tasks(sums.rows, sums.columns, moduli.planes(), is_triangle(sums.rows, sums.columns),
                                         engine.team.size);
    const Index share = free.size / engine.team.size / kTile * kTile;
    const double cycles = area(moduli.planes(), terms.size()) * area(sums.rows.size(), sums.columns.size()) / 25;
    engine.team.run(static_cast<Index>(tasks.size()), cycles, [&](Index task, Index member) {
      const auto [plane, rows, columns] = tasks[task];
      const PlaneProduct product{planes[0].at(plane, rows.first, terms.first),
                                 planes[1].at(plane, columns.first, terms.first),
                                 sums.at(plane, rows.first, columns.first),
                                 rows.size(),
                                 round_up(columns.size(), kTile),
                                 round_up(terms.size(), kStep),
                                 moduli.of_plane[plane],
                                 terms.first == 0,
                                 is_triangle(rows, columns)};
      multiply_in_halves(engine.kernel, product, {free.data + (member * share), share});
    });
  }

  void rebuild(const Sums& sums, const Result& result) const {
    const Grid tasks = rebuilding_tasks(sums.rows, sums.columns, engine.team.size);
    engine.team.run(tasks.count(), area(4 * sums.rows.size(), sums.columns.size()) * moduli.planes(),
                    [&](Index task, Index) {
                      const Range rows = tasks.rows_of(task);
                      const Range columns = tasks.columns_of(task);
                      if (is_mirrored(rows, columns)) return;
                      Patch patch{rows, columns, is_triangle(rows, columns), {}};
                      engine.kernel.rebuild(factors[0], factors[1], moduli, sums, result, patch);
                      sum_termwise(factors[0].operand, factors[1].operand, result, patch, termwise_bytes(engine));
                      if (symmetry != Symmetry::kNone) mirror(result, patch, symmetry);
                    });
  }
};

void multiply_termwise(const Engine& engine, const Operand& left, const Operand& right, const Result& result) {
  const Grid tasks = rebuilding_tasks({0, result.rows}, {0, result.columns}, engine.team.size);
  engine.team.run(tasks.count(), area(4, left.inner() + 100) * area(result.rows, result.columns),
                  [&](Index task, Index) {
                    Patch patch{tasks.rows_of(task), tasks.columns_of(task), false, {}};
                    patch.marks.set();
                    sum_termwise(left, right, result, patch, termwise_bytes(engine));
                  });
}

void multiply_matrices(const Engine& engine, const Operand& left, const Operand& right, const Result& result,
                       std::int32_t* workspace) {
  Plan plan = plan_product(left, right, result);
  if (plan.moduli == 0) {
    multiply_termwise(engine, left, right, result);
    return;
  }
  const Symmetry symmetry = symmetry_of(left, right, result);
  if (symmetry != Symmetry::kNone) plan.left_limit = plan.right_limit = std::min(plan.left_limit, plan.right_limit);
  const Moduli& moduli = Moduli::of(plan.moduli, result.parts);
  const ByResidues product{engine,
                           moduli,
                           {make_factor(left, moduli, plan.left_limit), make_factor(right, moduli, plan.right_limit)},
                           symmetry};
  const Slab slab = plan_slab(left, right, moduli.planes(), engine.workspace_bytes, symmetry != Symmetry::kNone);
  const Grid slabs{{0, result.rows}, {0, result.columns}, slab.rows, slab.columns};
  const Range terms{0, left.inner()};
  for (Index index = 0; index < slabs.count(); ++index) {
    const Sums sums{workspace, slabs.rows_of(index), slabs.columns_of(index)};
    if (product.is_mirrored(sums.rows, sums.columns)) continue;
    Scratch free{workspace, engine.workspace_bytes / 4};
    free.take(moduli.planes() * sums.plane_size());
    for (Index stretch = 0; stretch < terms.pieces(slab.terms); ++stretch)
      product.add_stretch(sums, terms.piece(stretch, slab.terms), free);
    product.rebuild(sums, result);
  }
}

}  // namespace

void Engine::run_pass(Pass pass, const Operand& operand, Index batch, int kept_bits, const Fields& fields) const {
  const Operand plain = without_zero_offsets(operand, batch);
  const Range lines{0, operand.lines()};
  const Index share = round_up(lines.pieces(Range{0, 2 * team.size}.pieces(batch)), kTile);
  const Index size = std::min(share, operand.lines_are_rows ? 2 * kTile : kMostPassedLines);
  team.run(batch * lines.pieces(size), 4 * area(batch * lines.size(), operand.inner()), [&](Index task, Index) {
    const Index matrix = task / lines.pieces(size);
    const Fields own{fields.fields, matrix * lines.size()};
    kernel.run_pass(pass, plain.matrix(matrix), lines.piece(task % lines.pieces(size), size), kept_bits, own);
  });
}

void Engine::count_under(const std::int16_t* levels, Index batch, Index rows, Index columns, const std::int32_t* limits,
                         std::int32_t* counts) const {
  const Grid grid{{0, batch}, {0, columns}, 1, kCountedColumns};
  team.run(grid.count(), area(batch * rows, columns) / 2, [&](Index task, Index) {
    const Index matrix = grid.rows_of(task).first;
    const Range own = grid.columns_of(task);
    std::int32_t* to = counts + (matrix * columns);
    std::fill(to + own.first, to + own.stop, 0);
    for (Index row = matrix * rows; row < (matrix + 1) * rows; ++row) {
      const std::int32_t limit = limits[row];
      for (Index column = own.first; column < own.stop; ++column)
        to[column] += levels[(row * columns) + column] < limit ? 1 : 0;
    }
  });
}

void Engine::prepare(const Operand& operand, Index batch) const {
  const Moduli& moduli = Moduli::of(prepared_moduli(operand), operand.parts);
  const Grid grid = packing_tasks(operand, {0, operand.lines()}, {0, operand.inner()}, team.size);
  std::fill_n(operand.planes, batch * operand.planes_size, 0);  // for the gaps between planes
  for (Index index = 1; index <= batch; ++index) operand.planes[(index * operand.planes_size) - 1] = kPacked;
  team.run(batch * grid.count(), area(batch, operand.planes_size), [&](Index task, Index) {
    const Operand matrix = operand.matrix(task / grid.count());
    const Factor factor =
        make_factor(matrix, moduli, std::max(*std::max_element(matrix.norms, matrix.norms + matrix.lines()), 0));
    kernel.pack(factor, moduli, grid.rows_of(task % grid.count()), grid.columns_of(task % grid.count()),
                prepared_planes(matrix), {});
  });
}

void Engine::multiply(const Operand& left, const Operand& right, Index batch, const Result& result) const {
  const Workspace workspace(workspace_bytes);
  const double cycles = 1e4 + (area(result.rows, result.columns) * area(result.word_count, left.inner() + 100) / 2);
  const bool is_shared =
      batch == 1 || (cycles > kCyclesWorthSharing && batch < 8 * team.size) || cycles > 100 * kCyclesWorthSharing;
  const Team members{is_shared ? 1 : std::min(team.size, workspace_bytes / kLeastWorkspace), team.start};
  const Engine each{kernel, is_shared ? team : Team{},
                    workspace_bytes / kLeastWorkspace / members.size * kLeastWorkspace};
  members.run(batch, cycles * area(1, batch), [&](Index index, Index member) {
    Result own = result;
    own.advance(index);
    multiply_matrices(each, usable(left.matrix(index)), usable(right.matrix(index)), own,
                      workspace.data() + (member * each.workspace_bytes / 4));
  });
}

}  // namespace mixpert
