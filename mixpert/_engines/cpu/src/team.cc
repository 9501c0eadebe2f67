#include "team.h"

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <thread>

namespace mixpert {
namespace {

constexpr double kCyclesPerThread = 6e4;             // with less work than this, a thread wakes too late to help
constexpr std::chrono::microseconds kPatience{200};  // a sleeping caller would wake later than most last tasks end

// A helper may start after the call has returned, so it shares this and touches `task` only if an index is left.
struct Shared {
  Index count = 0;
  const std::function<void(Index, Index)>* task = nullptr;
  std::atomic<Index> next{0};
  std::atomic<Index> finished{0};
  std::mutex mutex;
  std::condition_variable all_finished;
  std::exception_ptr failure;

  void work(Index member) {
    std::fenv_t callers;
    std::fegetenv(&callers);
    std::fesetenv(FE_DFL_ENV);
    for (Index index = next++; index < count; index = next++) {
      try {
        (*task)(index, member);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        failure = std::current_exception();
      }
      if (++finished == count) {
        const std::scoped_lock lock(mutex);
        all_finished.notify_one();
      }
    }
    std::fesetenv(&callers);
  }
};

}  // namespace

void Team::run(Index count, double cycles, const std::function<void(Index, Index)>& task) const {
  const auto shared = std::make_shared<Shared>();
  shared->count = count;
  shared->task = &task;
  const Index members = std::min({size, count, static_cast<Index>(std::min(cycles / kCyclesPerThread, 1e6))});
  for (Index member = 1; member < members; ++member) {
    try {
      start([shared, member] { shared->work(member); });
    } catch (const std::bad_alloc&) {
      break;  // those that have started still use `task`, so the work goes on with them
    }
  }
  shared->work(0);

  const auto is_finished = [&] { return shared->finished == count; };
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!is_finished() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  std::unique_lock lock(shared->mutex);
  shared->all_finished.wait(lock, is_finished);
  if (shared->failure) std::rethrow_exception(shared->failure);
}

}  // namespace mixpert
