// Work shared between the calling thread and borrowed ones.
#pragma once

#include <functional>

#include "operand.h"

namespace mixpert {

struct Team {
  Index size = 1;                                    // the calling thread included
  std::function<void(std::function<void()>)> start;  // asks for a function to run on another thread, at any later time

  // Calls task(index, member) for each index under `count`, with subnormal numbers kept. No two tasks that run at once
  // have the same member, which is under `size`. `cycles` is a guess at the whole work.
  //
  // The caller works too, and waits only for tasks that have begun. So it finishes even if no other thread is free.
  void run(Index count, double cycles, const std::function<void(Index, Index)>& task) const;
};

}  // namespace mixpert
