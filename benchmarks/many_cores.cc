// How the CPU engine would share a product of order 1024 between 64 threads, measured on one.
//
//   src=mixpert/_engines/cpu/src
//   g++ -std=c++17 -O3 -I $src benchmarks/many_cores.cc $(ls $src/*.cc | grep -v 'handlers\|team') && ./a.out
//
// It takes the place of team.cc, times each task, and gives it to the thread that would be free first. That leaves out
// the time to wake a thread, and any wait for memory that the threads share.
#include <chrono>
#include <cstdio>
#include <numeric>
#include <random>

#include "choice.h"
#include "engine.h"

namespace mixpert {
namespace {

constexpr Index kOrder = 1024;
constexpr Index kThreads = 64;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// For each stage, the least time of each of its tasks over the turns.
std::vector<std::vector<double>> stages;
std::size_t stage = 0;
double seconds_in_stages = 0;

void report(const char* name, int words, bool is_double, int norm_bits) {
  std::mt19937_64 random;
  std::normal_distribution<double> normal;
  std::array<std::vector<double>, 6> arrays;  // two words each of a, b and the result
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    arrays[index].resize(kOrder * kOrder);
    for (double& x : arrays[index]) {
      const std::array floats{static_cast<float>(normal(random)), static_cast<float>(normal(random))};
      x = is_double ? std::ldexp(normal(random), index % 2 == 0 ? 0 : -60) : same_bits<double>(floats);
    }
  }
  const std::vector<std::int32_t> scales(kOrder, norm_bits - 6);
  const std::vector<std::int32_t> norms(kOrder, norm_bits * kBinade);
  const auto matrices = [&](int first, int count) {
    return Matrices{{reinterpret_cast<char*>(arrays[first].data()), reinterpret_cast<char*>(arrays[first + 1].data())},
                    count,
                    1,
                    is_double,
                    kOrder,
                    kOrder};
  };
  const auto operand = [&](bool is_left, int count) {
    return Operand{
        matrices(is_left ? 0 : 2, count), is_left, is_left, nullptr, scales.data(), norms.data(), nullptr, 0};
  };
  std::vector<Index> measured(kOrder);
  Fields fields{};
  fields.fields.fill({measured.data(), true});
  const Format format = is_double ? Format{53, -1022, 1024, false} : Format{24, -126, 128, false};
  const Engine engine{*usable_kernels().back(), {kThreads, {}}, 120 << 20};

  stages.clear();
  double serial = 1;
  for (int turn = 0; turn < 5; ++turn) {
    stage = 0;
    seconds_in_stages = 0;
    const double start = now();
    for (const bool is_left : {true, false}) engine.run_pass(Pass::kMeasureAndClip, operand(is_left, 1), 1, 0, fields);
    engine.multiply(operand(true, words), operand(false, words), 1, {matrices(4, words), format});
    serial = std::min(serial, now() - start - seconds_in_stages);
  }

  double total = serial;
  double shared = serial;
  std::printf("%s\n  tasks in each stage:", name);
  for (const std::vector<double>& tasks : stages) {
    std::array<double, kThreads> busy{};
    for (const double seconds : tasks) *std::min_element(busy.begin(), busy.end()) += seconds;
    total += std::accumulate(tasks.begin(), tasks.end(), 0.0);
    shared += *std::max_element(busy.begin(), busy.end());
    std::printf(" %zu", tasks.size());
  }
  std::printf("\n  %.0f ms, of which %.3f%% is serial. 64 threads could be %.0f times as fast\n", 1e3 * total,
              100 * serial / total, total / shared);
}

}  // namespace

void Team::run(Index count, double /*cycles*/, const std::function<void(Index, Index)>& task) const {
  if (size == 1) return task(0, 0);  // the batch, of one matrix
  const double start = now();
  if (stage >= stages.size()) stages.resize(stage + 1);
  std::vector<double>& least = stages[stage++];
  least.resize(count, 1);
  for (Index index = 0; index < count; ++index) {
    const double before = now();
    task(index, 0);
    least[index] = std::min(least[index], now() - before);
  }
  seconds_in_stages += now() - start;
}

}  // namespace mixpert

int main() {
  mixpert::report("Float32, tol=1e-6", 1, false, 31);
  mixpert::report("Double words", 2, true, 116);
}
