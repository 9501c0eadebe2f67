#include "tape.h"

#include <stdexcept>

namespace mixpert {

void refuse(const char* reason) { throw std::invalid_argument(reason); }

Tape::Tape(const std::int32_t* data, Index size) {
  constexpr Index kHeader = 8;
  if (size < kHeader || *std::min_element(data, data + kHeader) < 0) refuse("the tape has no header");
  is_double = data[0] != 0;
  registers = data[1];
  inputs = data[2];
  constants = data[3];
  outputs = data[4];
  tables = data[5];
  length = data[6];
  float_count = data[7];
  const Index code = kHeader + outputs + (2 * tables);
  const Index first_float = code + ((length + 1) / 2);
  if (size != first_float + (float_count * float_bytes() / 4)) refuse("the tape's length is not that in its header");
  if (registers == 0 || registers > kMostRegisters || inputs + constants > registers || constants > float_count)
    refuse("the tape has too many registers, or too few");
  output_registers = data + kHeader;
  table_index = output_registers + outputs;
  instructions = reinterpret_cast<const char*>(data + code);
  floats = reinterpret_cast<const char*>(data + first_float);
  for (Index output = 0; output < outputs; ++output) {
    if (output_registers[output] < 0 || output_registers[output] >= registers) refuse("a register is out of range");
  }
}

Tape::Table Tape::table(Index number) const {
  constexpr Index kLongest = 1 << 22;  // a float32 holds each index
  if (number >= tables) refuse("a table is missing");
  const Table found{table_index[2 * number], table_index[(2 * number) + 1]};
  if (found.first < 0 || found.size < 1 || found.size > std::min(float_count - found.first, kLongest))
    refuse("a table leaves the tape");
  return found;
}

}  // namespace mixpert
