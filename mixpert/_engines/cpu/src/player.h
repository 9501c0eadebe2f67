// Plays a tape on whole arrays. It throws std::bad_alloc or std::invalid_argument.
#pragma once

#include <vector>

#include "kernel.h"
#include "team.h"

namespace mixpert {

// Where the floats of one input or output lie, in the order in which they are played.
class View {
 public:
  static constexpr int kMostAxes = 8;
  static constexpr Index kNever = Index{1} << 62;

  explicit View(char* data) : data_(data) {}

  // The last axis is added first. A stride is in bytes. From the place `turn` on, the axis lies `back` bytes earlier.
  void add_axis(Index size, Index stride, Index turn = kNever, Index back = 0);

  void advance(Index bytes) { data_ += bytes; }

  // Copies `count` floats from number `first` on, into a tile or out of it.
  template <class Float, bool kIsInput>
  void copy(Index first, Index count, Float* tile) const;

 private:
  struct Axis {
    Index size = 1;
    Index stride = 0;
    Index turn = kNever;
    Index back = 0;
  };

  char* data_;
  int rank_ = 0;
  std::array<Axis, kMostAxes> axes_;
};

// The views are the inputs' and then the outputs', of `size` values each.
void play_on_arrays(const Kernel& kernel, const Team& team, const Tape& tape, const std::vector<View>& views,
                    Index size);

}  // namespace mixpert
