// Which kernels may run on this processor.
#pragma once

#include <vector>

#include "kernel.h"

namespace mixpert {

// From the slowest to the quickest: those whose instructions the processor has, and that give the portable kernel's
// bits on it in a trial of every stage.
const std::vector<const Kernel*>& usable_kernels();

// Whether the processor has instructions for INT8 sums of products that XLA uses, and no kernel here does.
bool has_quicker_int8_units();

}  // namespace mixpert
