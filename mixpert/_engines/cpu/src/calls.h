// What all of XLA's handlers share.
#pragma once

#include <exception>
#include <new>
#include <string>
#include <string_view>

#include "choice.h"
#include "team.h"
#include "xla/ffi/api/ffi.h"

namespace mixpert {

namespace ffi = xla::ffi;

inline void require(bool condition, const char* otherwise) {
  if (!condition) refuse(otherwise);
}

inline const Kernel& kernel_named(std::string_view name) {
  for (const Kernel* kernel : usable_kernels()) {
    if (kernel->name == name) return *kernel;
  }
  refuse("this processor cannot run the kernel that the program was compiled for");
}

// With all of XLA's threads, unless `threads` names a count.
inline Team team_of(ffi::ThreadPool& pool, Index threads = 0) {
  return {threads > 0 ? threads : std::max<Index>(pool.num_threads(), 1),
          [&pool](std::function<void()> work) { pool.Schedule(std::move(work)); }};
}

template <class Run>
ffi::Error with_errors_caught(const Run& run) {
  try {
    run();
    return ffi::Error::Success();
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted,
            "mixpert's CPU engine ran out of memory. Free some, or split the product."};
  } catch (const std::exception& error) {
    return ffi::Error::InvalidArgument(std::string("mixpert's CPU engine refused a call: ") + error.what() + ".");
  }
}

}  // namespace mixpert
