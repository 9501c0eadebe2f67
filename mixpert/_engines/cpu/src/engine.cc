#include "engine.h"

#include <sys/mman.h>

#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "plan.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace mixpert {
namespace {

// What one task takes.
constexpr Index kTaskColumns = 1024;
constexpr Index kTaskValues = 1 << 15;

constexpr std::int32_t kPacked = 1;          // ends a prepared matrix's planes. A new layout takes a new value
constexpr Index kTermwiseBytes = 4 << 20;    // for a whole team
constexpr double kCyclesWorthSharing = 3e7;  // a smaller matrix of a batch is left to one thread

// Fresh memory is slow, so one workspace is kept from call to call. Only the pages that have been used are resident.
class Workspace {
 public:
  explicit Workspace(Index bytes) {
    exchange();
    if (held_.bytes < bytes) {
      release();
      held_ = {::operator new(bytes, kHugePage), bytes};
#ifdef MADV_HUGEPAGE
      madvise(held_.data, bytes, MADV_HUGEPAGE);
#endif
    }
#ifdef __SANITIZE_ADDRESS__
    // The rest of a larger block would hide an overrun.
    ASAN_UNPOISON_MEMORY_REGION(held_.data, bytes);
    ASAN_POISON_MEMORY_REGION(static_cast<char*>(held_.data) + bytes, held_.bytes - bytes);
#endif
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    exchange();
    release();
  }

  [[nodiscard]] std::int32_t* data() const { return static_cast<std::int32_t*>(held_.data); }

 private:
  static constexpr std::align_val_t kHugePage{2 << 20};
  struct Memory {
    void* data = nullptr;
    Index bytes = 0;
  };

  void release() { ::operator delete(std::exchange(held_, {}).data, kHugePage); }
  void exchange() {
    static std::mutex mutex;
    static Memory kept;
    const std::scoped_lock lock(mutex);
    std::swap(held_, kept);
  }

  Memory held_;
};

double area(Index x, Index y) { return static_cast<double>(x) * static_cast<double>(y); }

// Cuts a rectangle into tasks.
struct Grid {
  Range rows;
  Range columns;
  Index height;
  Index width;

  [[nodiscard]] Index count() const { return rows.pieces(height) * columns.pieces(width); }
  [[nodiscard]] Range rows_of(Index task) const { return rows.piece(task % rows.pieces(height), height); }
  [[nodiscard]] Range columns_of(Index task) const { return columns.piece(task / rows.pieces(height), width); }

  // Whether threads would wait long for the last task, when there are so many grids.
  [[nodiscard]] bool is_too_coarse_for(const Team& team, Index grids) const {
    const double largest = area(std::min(height, rows.size()), std::min(width, columns.size()));
    return area(grids * rows.size(), columns.size()) < largest * area(8, team.size - 1);
  }
};

// Each task reads long runs of memory.
Grid packing_tasks(const Operand& operand, Range lines, Range terms) {
  const Index across = std::min(round_up(lines.size(), kTile), operand.is_left ? 4 * kTile : 16 * kTile);
  return {lines, terms, across, round_up(kTaskValues / across, 4 * kStep)};
}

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

// The floats are packed again if the planes lack the mark, being blank or of another layout, or if they are not aligned
// as the kernels read them. Zero offsets only cost time.
Operand usable(Operand operand) {
  const auto is_zero = [](std::int32_t offset) { return offset == 0; };
  if (operand.offsets != nullptr && std::all_of(operand.offsets, operand.offsets + operand.inner(), is_zero))
    operand.offsets = nullptr;
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(operand.planes) % (4 * kTile) == 0;
  if (operand.planes_size == 0 || !is_aligned || operand.planes[operand.planes_size - 1] != kPacked)
    operand.planes = nullptr;
  return operand;
}

// Packs the operands that were not prepared, and adds their product to the sums.
void add_stretch(const Engine& engine, const std::array<Factor, 2>& factors, const Moduli& moduli, Range terms,
                 const Sums& sums, std::int32_t* free) {
  std::array<Planes, 2> planes{};
  std::array<Grid, 2> packing{};
  for (int side = 0; side < 2; ++side) {
    const Operand& operand = factors[side].operand;
    const Range lines = side == 0 ? sums.rows : sums.columns;
    const bool is_prepared = operand.planes != nullptr;
    planes[side] = is_prepared ? prepared_planes(operand) : planes_at(free, operand, lines, terms);
    packing[side] = packing_tasks(operand, lines, is_prepared ? Range{0, 0} : terms);
    free += is_prepared ? 0 : moduli.planes() * Planes::plane_size(planes[side].lines, planes[side].terms);
  }
  const double plane_terms = area(moduli.planes(), terms.size());
  const auto pack = [&](Index task, Index) {
    const int side = task < packing[0].count() ? 0 : 1;
    const Index own = task - (side * packing[0].count());
    engine.kernel.pack(factors[side], moduli, packing[side].rows_of(own), packing[side].columns_of(own), planes[side]);
  };
  engine.team.run(packing[0].count() + packing[1].count(),
                  plane_terms * area(1, sums.rows.size() + sums.columns.size()), pack);

  Grid grid{sums.rows, sums.columns, kMostMultipliedRows, kTaskColumns};
  while (grid.is_too_coarse_for(engine.team, moduli.planes()) && grid.width > 4 * kTile) grid.width /= 2;
  const auto multiply = [&](Index task, Index) {
    const auto plane = static_cast<int>(task / grid.count());
    const Index own = task % grid.count();
    engine.kernel.multiply(planes[0], planes[1], plane, moduli.of_plane[plane], grid.rows_of(own), grid.columns_of(own),
                           terms, sums);
  };
  engine.team.run(grid.count() * moduli.planes(), plane_terms * area(sums.rows.size(), sums.columns.size()) / 25,
                  multiply);
}

// Calls `start` on each patch, and then sums termwise what it marked.
template <class Start>
void finish(const Engine& engine, const Operand& left, const Operand& right, const Result& result, Range rows,
            Range columns, double cycles, const Start& start) {
  Grid grid{rows, columns, kPatch, kPatch};
  while (grid.is_too_coarse_for(engine.team, 1) && grid.width > kTile)
    (grid.height < grid.width ? grid.width : grid.height) /= 2;
  engine.team.run(grid.count(), cycles * area(rows.size(), columns.size()), [&](Index task, Index) {
    Patch patch{grid.rows_of(task), grid.columns_of(task), {}};
    start(patch);
    sum_termwise(left, right, result, patch, std::min(engine.workspace_bytes / 4, kTermwiseBytes / engine.team.size));
  });
}

void multiply_matrices(const Engine& engine, const Operand& left, const Operand& right, const Result& result,
                       std::int32_t* workspace) {
  const Plan plan = plan_product(left, right, result);
  const Range rows{0, left.lines()};
  const Range columns{0, right.lines()};
  const Range terms{0, left.inner()};
  if (plan.moduli == 0) {
    finish(engine, left, right, result, rows, columns, area(4, terms.size() + 100),
           [](Patch& patch) { patch.marks.set(); });
    return;
  }
  const Moduli& moduli = Moduli::of(plan.moduli, result.parts);
  const std::array factors{make_factor(left, moduli, plan.left_limit), make_factor(right, moduli, plan.right_limit)};
  const Slab slab = plan_slab(left, right, moduli.planes(), engine.workspace_bytes);
  const Grid slabs{rows, columns, slab.rows, slab.columns};
  for (Index index = 0; index < slabs.count(); ++index) {
    const Sums sums{workspace, slabs.rows_of(index), slabs.columns_of(index)};
    for (Index stretch = 0; stretch < terms.pieces(slab.terms); ++stretch) {
      add_stretch(engine, factors, moduli, terms.piece(stretch, slab.terms), sums,
                  workspace + (moduli.planes() * sums.plane_size()));
    }
    finish(engine, left, right, result, sums.rows, sums.columns, area(4, moduli.planes()),
           [&](Patch& patch) { engine.kernel.rebuild(factors[0], factors[1], moduli, sums, result, patch); });
  }
}

}  // namespace

void Engine::run_pass(Pass pass, const Operand& operand, Index batch, int kept_bits, const Fields& fields) const {
  const Range lines{0, operand.lines()};
  const Index share = round_up(lines.pieces(Range{0, 2 * team.size}.pieces(batch)), kTile);
  const Index size = std::min(share, operand.is_left ? 2 * kTile : kMostPassedLines);
  team.run(batch * lines.pieces(size), 4 * area(batch * lines.size(), operand.inner()), [&](Index task, Index) {
    const Index matrix = task / lines.pieces(size);
    const Fields own{fields.fields, matrix * lines.size()};
    kernel.run_pass(pass, usable(operand.matrix(matrix)), lines.piece(task % lines.pieces(size), size), kept_bits, own);
  });
}

void Engine::count_under(const std::int16_t* levels, Index batch, Index rows, Index columns, const std::int32_t* limits,
                         std::int32_t* counts) const {
  const Grid grid{{0, batch}, {0, columns}, 1, kTaskColumns};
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
  const Grid grid = packing_tasks(operand, {0, operand.lines()}, {0, operand.inner()});
  std::fill_n(operand.planes, batch * operand.planes_size, 0);  // for the gaps between planes
  for (Index index = 1; index <= batch; ++index) operand.planes[(index * operand.planes_size) - 1] = kPacked;
  team.run(batch * grid.count(), area(batch, operand.planes_size), [&](Index task, Index) {
    const Operand matrix = operand.matrix(task / grid.count());
    const Factor factor =
        make_factor(matrix, moduli, std::max(*std::max_element(matrix.norms, matrix.norms + matrix.lines()), 0));
    kernel.pack(factor, moduli, grid.rows_of(task % grid.count()), grid.columns_of(task % grid.count()),
                prepared_planes(matrix));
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
