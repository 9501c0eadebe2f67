// Exact sums of words along an axis.
#pragma once

#include "operand.h"
#include "team.h"

namespace mixpert {

// The words nearest to the sum of each column of a batch of matrices. Each matrix of the result has one row.
void sum_columns(const Team& team, const Matrices& terms, Index batch, const Result& result);

}  // namespace mixpert
