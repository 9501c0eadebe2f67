// How one product is found. No choice here changes a bit of the result.
#pragma once

#include "kernel.h"

namespace mixpert {

struct Plan {
  int moduli;        // 0 if every entry is summed termwise
  Index left_limit;  // the level to which the residues hold each operand's norms
  Index right_limit;
};

Plan plan_product(const Operand& left, const Operand& right, const Result& result);

// The count of moduli in a prepared operand's planes.
int prepared_moduli(const Operand& operand);

Factor make_factor(const Operand& operand, const Moduli& moduli, Index limit);

// The most of the product, and of its terms, whose residues are held at once.
struct Slab {
  Index rows;
  Index columns;
  Index terms;
};

Slab plan_slab(const Operand& left, const Operand& right, int planes, Index bytes, bool is_square);

}  // namespace mixpert
