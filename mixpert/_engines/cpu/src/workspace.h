// The memory that holds a product's residues.
#pragma once

#include <sys/mman.h>

#include <mutex>
#include <new>
#include <utility>

#include "operand.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace mixpert {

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

}  // namespace mixpert
