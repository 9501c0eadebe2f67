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

constexpr Index kHelpers = 8;
constexpr double kCyclesPerThread = 6e4;             // with less work than this, a thread wakes too late to help
constexpr std::chrono::microseconds kPatience{200};  // a sleeping caller would wake later than most last tasks end

// A helper may start after the call has returned, so it shares this and touches `team` and `task` only if an index is
// left.
struct Shared : std::enable_shared_from_this<Shared> {
  Index count = 0;
  Index members = 0;
  const Team* team = nullptr;
  const std::function<void(Index, Index)>* task = nullptr;
  std::atomic<Index> next{0};
  std::atomic<Index> finished{0};
  std::mutex mutex;
  std::condition_variable all_finished;
  std::exception_ptr failure;

  // Each member wakes a few more. One that woke them all would start its own work late.
  void wake_helpers(Index member) {
    for (Index helper = (kHelpers * member) + 1; helper < std::min((kHelpers * (member + 1)) + 1, members); ++helper) {
      try {
        team->start([self = shared_from_this(), helper] { self->work(helper); });
      } catch (const std::bad_alloc&) {
        return;  // those that have started still use `task`, so the work goes on with them
      }
    }
  }

  void work(Index member) {
    Index index = next++;
    if (index >= count) return;
    wake_helpers(member);
    std::fenv_t callers;
    std::fegetenv(&callers);
    std::fesetenv(FE_DFL_ENV);
    for (; index < count; index = next++) {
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
  shared->team = this;
  shared->members = std::min({size, count, static_cast<Index>(std::min(cycles / kCyclesPerThread, 1e6))});
  shared->work(0);

  const auto is_finished = [&] { return shared->finished == count; };
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!is_finished() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  std::unique_lock lock(shared->mutex);
  shared->all_finished.wait(lock, is_finished);
  if (shared->failure) std::rethrow_exception(shared->failure);
}

}  // namespace mixpert
