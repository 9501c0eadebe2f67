// Checks the engine where Python cannot run it: on Arm in an emulator, and under the thread sanitizer.
// Products are checked against 128-bit integers, and passes and tapes against the portable kernel on one thread.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <random>
#include <thread>

#include "choice.h"
#include "column_sums.h"
#include "engine.h"
#include "player.h"

namespace mixpert {
namespace {

std::mt19937_64 generator;
int checks = 0;

void check(bool holds, const Kernel& kernel, const char* what) {
  ++checks;
  if (holds) return;
  std::printf("%s: wrong %s, in check %d\n", kernel.name.data(), what, checks);
  std::fflush(stdout);
  std::_Exit(1);
}

// What the kernel under test has been asked for, since a plain product would give the same bits.
Kernel watched;
std::atomic<bool> has_found_triangle;
std::atomic<bool> has_combined;

Kernel watching(const Kernel& kernel) {
  Kernel own = watched = kernel;
  own.multiply = [](const PlaneProduct& product) {
    if (product.is_triangle) has_found_triangle.store(true, std::memory_order_relaxed);
    watched.multiply(product);
  };
  own.combine = [](auto... arguments) {
    has_combined.store(true, std::memory_order_relaxed);
    watched.combine(arguments...);
  };
  return own;
}

// Real threads, any of which may start after the call that asked for it has returned.
class Threads {
 public:
  ~Threads() {
    for (std::thread& thread : threads_) thread.join();
  }

  Team team(Index size) {
    return {size, [this](std::function<void()> work) {
              const std::scoped_lock lock(mutex_);
              threads_.emplace_back(std::move(work));
            }};
  }

 private:
  std::mutex mutex_;
  std::vector<std::thread> threads_;
};

// A batch of matrices of integers, whose lines are rows.
template <class Float>
struct Lines {
  static constexpr int kBits = sizeof(Float) == 8 ? 45 : 15;
  Index count;
  Index inner;
  int parts;
  std::vector<Float> values;
  std::vector<std::int32_t> scales;
  std::vector<std::int32_t> norms;

  Lines(Index batch, Index count, Index inner, int parts)
      : count(count),
        inner(inner),
        parts(parts),
        values(batch * count * inner * parts),
        scales(batch * count),
        norms(batch * count, (kBits + 6) * kBinade) {
    for (Float& x : values) x = static_cast<Float>(static_cast<std::int64_t>(generator()) >> (63 - kBits));
  }

  Operand operand(bool is_left) {
    const Matrices words{{reinterpret_cast<char*>(values.data())}, 1, parts, sizeof(Float) == 8, count, inner};
    return {words, is_left, true, nullptr, scales.data(), norms.data(), nullptr, 0};
  }

  [[nodiscard]] __int128 at(Index line, Index k, int part) const {
    return part < parts ? static_cast<std::int64_t>(values[(((line * inner) + k) * parts) + part]) : 0;
  }
};

// Two words hold each entry exactly. With no columns, the right operand is the left one's adjoint.
template <class Float>
void check_product(const Engine& engine, Index batch, Index rows, Index inner, Index columns, int parts) {
  Lines<Float> a(batch, rows, inner, parts);
  Lines<Float> b = columns > 0 ? Lines<Float>(batch, columns, inner, parts) : a;
  for (std::size_t at = 1; columns == 0 && parts == 2 && at < b.values.size(); at += 2) b.values[at] *= -1;
  std::vector<Float> high(batch * rows * b.count * parts);
  std::vector<Float> low(high.size());
  using Limits = std::numeric_limits<Float>;
  const Matrices words{{reinterpret_cast<char*>(high.data()), reinterpret_cast<char*>(low.data())},
                       2,
                       parts,
                       sizeof(Float) == 8,
                       rows,
                       b.count};
  engine.multiply(a.operand(true), b.operand(false), batch,
                  {words, {Limits::digits, Limits::min_exponent - 1, Limits::max_exponent, false}});

  bool is_right = true;
  for (std::size_t at = 0; at < high.size(); ++at) {
    const int part = static_cast<int>(at % parts);
    const Index row = static_cast<Index>(at) / parts / b.count;
    const Index column = (row / rows * b.count) + (static_cast<Index>(at) / parts % b.count);
    __int128 sum = 0;
    for (Index k = 0; k < inner; ++k)
      sum += (a.at(row, k, 0) * b.at(column, k, part)) +
             ((part == 0 ? -1 : 1) * a.at(row, k, 1) * b.at(column, k, 1 - part));
    is_right &=
        high[at] == static_cast<Float>(sum) && static_cast<__int128>(high[at]) + static_cast<__int128>(low[at]) == sum;
  }
  check(is_right, engine.kernel, "product");
  check(has_found_triangle.exchange(false) == (columns == 0), engine.kernel, "choice of a triangle");
}

std::vector<double> spread_values(Index count) {
  std::vector<double> values(count);
  for (double& x : values) x = std::ldexp(static_cast<double>(generator()), -84 + static_cast<int>(generator() % 40));
  return values;
}

void check_passes(const Engine& engine) {
  constexpr Index kSide = 333;
  std::vector<double> values = spread_values(kSide * kSide);
  const Matrices words{{reinterpret_cast<char*>(values.data())}, 1, 1, true, kSide, kSide};
  for (const Pass pass : {Pass::kSpan, Pass::kMeasure, Pass::kMeasureAndClip, Pass::kProfile}) {
    for (const bool lines_are_rows : {false, true}) {
      const auto found_by = [&](const Engine& own) {
        Fields fields{};
        std::vector<Index> found(fields.fields.size() * kSide);
        for (std::size_t field = 0; field < fields.fields.size(); ++field)
          fields.fields[field] = {&found[field * kSide], true};
        own.run_pass(pass, {words, true, lines_are_rows, nullptr, nullptr, nullptr, nullptr, 0}, 1, 0, fields);
        return found;
      };
      check(found_by(engine) == found_by({kPortable, {}, 0}), engine.kernel, "pass");
    }
  }
  const auto sums_by = [&](const Team& team) {
    std::vector<double> sums(kSide);
    sum_columns(team, words, 1,
                {{{reinterpret_cast<char*>(sums.data())}, 1, 1, true, 1, kSide}, {53, -1022, 1024, false}});
    return sums;
  };
  check(sums_by(engine.team) == sums_by({}), engine.kernel, "sum");
}

// A tape of one instruction for each routine.
void check_tapes(const Engine& engine) {
  constexpr Index kSize = 40001;
  std::vector<double> values = spread_values(kSize + 16);
  int number = 4;
  for (const Routine& routine : Routines<double>::kRoutines) {
    const int registers = routine.operands + routine.results;
    std::vector<std::uint16_t> code{static_cast<std::uint16_t>(number++)};
    for (int index = 0; index < registers; ++index) code.push_back((routine.operands + index) % registers);
    std::vector<std::int32_t> data{1, registers, routine.operands, 0, routine.results, 0, 1 + registers, 0};
    for (int index = routine.operands; index < registers; ++index) data.push_back(index);
    code.push_back(0);
    for (std::size_t at = 0; at + 1 < code.size(); at += 2) data.push_back(code[at] | (code[at + 1] << 16));

    const auto played_by = [&](const Engine& own) {
      std::vector<std::int64_t> bits(routine.results * kSize);
      std::vector<View> views;
      for (int index = 0; index < routine.operands; ++index)
        views.emplace_back(reinterpret_cast<char*>(&values[index]));
      for (int index = 0; index < routine.results; ++index)
        views.emplace_back(reinterpret_cast<char*>(&bits[index * kSize]));
      for (View& view : views) view.add_axis(kSize, 8);
      play_on_arrays(own.kernel, own.team, {data.data(), static_cast<Index>(data.size())}, views, kSize);
      return bits;
    };
    check(played_by(engine) == played_by({kPortable, {}, 0}), engine.kernel, "tape");
  }
}

void check_kernel(const Kernel& given) {
  Kernel kernel = watching(given);
  Threads threads;
  for (const Index least_halved : {Index{1} << 20, 2 * kTile}) {
    kernel.least_halved = least_halved;
    const Engine roomy{kernel, threads.team(least_halved == 2 * kTile ? 2 : 12), 16 << 20};
    for (const Engine& engine : {roomy, Engine{kernel, threads.team(3), 4 * kLeastWorkspace}}) {
      check_product<double>(engine, 1, 150, 601, 99, 1);
      check_product<float>(engine, 1, 131, 77, 170, 2);
      check_product<float>(engine, 1, 290, 70, 0, 1);
      check_product<double>(engine, 1, 141, 45, 0, 2);
      check_product<double>(engine, 40, 21, 37, 18, 1);
    }
    check(has_combined.exchange(false) == (least_halved == 2 * kTile), kernel, "choice of Strassen's method");
  }
  const Engine engine{kernel, threads.team(4), kLeastWorkspace};
  check_passes(engine);
  check_tapes(engine);
  std::printf("%s passed\n", kernel.name.data());
}

}  // namespace
}  // namespace mixpert

int main() {
#ifdef __aarch64__
  mixpert::check_kernel(*mixpert::usable_kernels().back());
#else
  mixpert::check_kernel(mixpert::kPortable);  // the kernels share all that concerns threads
#endif
}
