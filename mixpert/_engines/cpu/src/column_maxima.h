// The place of the largest value along an axis, by exact comparisons of words.
#pragma once

#include "kernel.h"
#include "team.h"

namespace mixpert {

// For each column of a batch of real matrices, the first row that holds NaN, or else the first with its largest value.
void find_largest(const Team& team, const Matrices& values, Index batch, const Fields& places);

}  // namespace mixpert
