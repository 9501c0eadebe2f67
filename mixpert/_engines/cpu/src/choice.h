// Which kernels may run on this processor.
#pragma once

#include <vector>

#include "kernel.h"

namespace mixpert {

// From the slowest to the quickest: those whose instructions the processor has, and that give the portable kernel's
// bits on it in a trial of every stage.
const std::vector<const Kernel*>& usable_kernels();

}  // namespace mixpert
