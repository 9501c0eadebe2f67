// Strassen's method, which multiplies matrices by 7 products of their halves and not 8. On residues it is exact.
#pragma once

#include "kernel.h"

namespace mixpert {

// What is left of a workspace, counted in int32.
struct Scratch {
  std::int32_t* data;
  Index size;

  std::int32_t* take(Index count) {
    size -= count;
    return std::exchange(data, data + count);
  }
};

// Adds the product to its sums, in as many levels as pay and as the scratch has room for.
void multiply_in_halves(const Kernel& kernel, const PlaneProduct& product, Scratch scratch);

}  // namespace mixpert
