#include "player.h"

namespace mixpert {
namespace {

constexpr Index kMostNarrowPlays = 8;  // which take about as long as one wide one
constexpr Index kTilesInTask = 32;

// By its address as a number, since it may lie past the array's end.
void prefetch(const void* base, Index ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(base) + ahead));  // NOLINT
}

template <class Float>
void play_tiles(const Kernel& kernel, const Tape& tape, const std::vector<View>& views, Range values, Index tile_bytes,
                Float* file) {
  const Index lanes = tile_bytes / Index{sizeof(Float)};
  for (Index piece = 0; piece < values.pieces(lanes); ++piece) {
    const Range own = values.piece(piece, lanes);
    for (Index input = 0; input < tape.inputs; ++input) {
      Float* const tile = file + (input * lanes);
      views[input].copy<Float, true>(own.first, own.size(), tile);
      std::fill(tile + own.size(), tile + lanes, tile[0]);  // so that the spare lanes ask for no other steps
    }
    kernel.play(tape, tile_bytes, file);
    for (Index output = 0; output < tape.outputs; ++output) {
      Float* const tile = file + (tape.output_registers[output] * lanes);
      views[tape.inputs + output].copy<Float, false>(own.first, own.size(), tile);
    }
  }
}

template <class Float>
void play_all(const Kernel& kernel, const Team& team, const Tape& tape, const std::vector<View>& views, Index size) {
  struct alignas(64) Line {
    Line() {}  // NOLINT(modernize-use-equals-default): that would clear it
    std::array<Float, 64 / sizeof(Float)> values;
  };
  const Index tile_bytes = size * Index{sizeof(Float)} <= kMostNarrowPlays * kNarrowTile ? kNarrowTile : kWideTile;
  const Index lanes = tile_bytes / Index{sizeof(Float)};
  const auto play_on = [&](Range values, std::vector<Line>& lines) {
    const bool is_new = lines.empty();
    lines.resize(round_up(tape.registers * tile_bytes, sizeof(Line)) / sizeof(Line));
    auto* const file = reinterpret_cast<Float*>(lines.data());
    for (Index constant = 0; is_new && constant < tape.constants; ++constant)
      std::fill_n(file + ((tape.inputs + constant) * lanes), lanes,
                  read<Float>(tape.floats + (constant * sizeof(Float))));
    play_tiles(kernel, tape, views, values, tile_bytes, file);
  };

  // A tape's rare steps make up most of it, so this is a rough guess.
  const double cycles = static_cast<double>(size) * (static_cast<double>(tape.length) / 64 + 8);
  const Range all{0, size};
  const Index task = lanes * (size > 8 * team.size * lanes * kTilesInTask ? kTilesInTask : 2);
  std::vector<std::vector<Line>> files(size <= task ? 1 : team.size);
  if (size <= task) return play_on(all, files[0]);
  team.run(all.pieces(task), cycles,
           [&](Index index, Index member) { play_on(all.piece(index, task), files[member]); });
}

}  // namespace

void View::add_axis(Index size, Index stride, Index turn, Index back) {
  if (size == 1) return;
  Axis& last = axes_[std::max(rank_ - 1, 0)];
  if (rank_ > 0 && stride == last.size * last.stride && turn >= size && last.turn == kNever) {
    last.size *= size;
  } else {
    if (rank_ == kMostAxes) refuse("an array is broadcast along too many separate axes");
    axes_[rank_++] = {size, stride, turn < size ? turn : kNever, back};
  }
}

template <class Float, bool kIsInput>
void View::copy(Index first, Index count, Float* tile) const {
  std::array<Index, kMostAxes> place{};
  for (int axis = 0; axis < rank_; ++axis) {
    place[axis] = axis + 1 < rank_ ? first % axes_[axis].size : first;
    first = axis + 1 < rank_ ? first / axes_[axis].size : 0;
  }
  const Index step = axes_[0].stride / Index{sizeof(Float)};
  while (true) {
    Index offset = 0;
    for (int axis = 0; axis < rank_; ++axis)
      offset += (place[axis] * axes_[axis].stride) - (place[axis] >= axes_[axis].turn ? axes_[axis].back : 0);
    const Index stop = place[0] < axes_[0].turn ? std::min(axes_[0].turn, axes_[0].size) : axes_[0].size;
    const Index run = std::min(count, stop - place[0]);
    auto* const array = reinterpret_cast<Float*>(data_ + offset);
    if (step == 1) {
      std::memcpy(kIsInput ? tile : array, kIsInput ? array : tile, run * sizeof(Float));
      for (Index line = 0; line < run * Index{sizeof(Float)}; line += 64) prefetch(array, line + kWideTile);
    } else if (kIsInput && step == 0) {
      std::fill_n(tile, run, *array);
    } else {
      for (Index k = 0; k < run; ++k) kIsInput ? tile[k] = array[k * step] : array[k * step] = tile[k];
    }
    tile += run;
    count -= run;
    if (count == 0) return;
    place[0] += run;
    for (int axis = 0; place[axis] == axes_[axis].size; ++axis) {
      place[axis] = 0;
      ++place[axis + 1];
    }
  }
}

void play_on_arrays(const Kernel& kernel, const Team& team, const Tape& tape, const std::vector<View>& views,
                    Index size) {
  tape.is_double ? play_all<double>(kernel, team, tape, views, size) : play_all<float>(kernel, team, tape, views, size);
}

}  // namespace mixpert
