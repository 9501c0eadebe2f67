// What the engine does, each for a batch of matrices. It throws std::bad_alloc or std::invalid_argument.
#pragma once

#include "kernel.h"
#include "team.h"

namespace mixpert {

constexpr Index kLeastWorkspace = 128 << 10;  // holds one tile with the most planes

struct Engine {
  Kernel kernel;
  Team team;
  Index workspace_bytes;  // for residues. A larger product is found in slabs

  void run_pass(Pass pass, const Operand& operand, Index batch, int kept_bits, const Fields& fields) const;

  // Counts, in each column, the levels that are under their row's limit.
  void count_under(const std::int16_t* levels, Index batch, Index rows, Index columns, const std::int32_t* limits,
                   std::int32_t* counts) const;

  // Fills the operand's planes. Their size sets the count of moduli.
  void prepare(const Operand& operand, Index batch) const;

  // The exact product of the operands' integers, over the lines' scales and rounded once.
  void multiply(const Operand& left, const Operand& right, Index batch, const Result& result) const;
};

// The int32 of one plane of a prepared operand.
inline Index prepared_plane_size(Index lines, Index inner) {
  return Planes::plane_size(round_up(lines, kTile), round_up(inner, kStep));
}

}  // namespace mixpert
