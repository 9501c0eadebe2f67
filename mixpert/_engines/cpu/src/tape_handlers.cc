// XLA's way to a tape. A call on one value is the whole cost of a step in a loop, so that case does the least.
#include <sys/mman.h>

#include "calls.h"
#include "player.h"

namespace mixpert {
namespace {

using Integers = ffi::Span<const std::int32_t>;
using Windows = ffi::Span<const std::int64_t>;

// An array holds one input or output of a tape, or two if it is complex.
struct Array {
  char* data;
  ffi::Span<const std::int64_t> shape;
  Index size;
  int parts;
};

Array checked(const Tape& tape, const ffi::AnyBuffer& buffer) {
  const ffi::DataType type = buffer.element_type();
  const bool is_real = type == (tape.is_double ? ffi::F64 : ffi::F32);
  require(is_real || type == (tape.is_double ? ffi::C128 : ffi::C64), "an array has another type than the tape");
  return {static_cast<char*>(buffer.untyped_data()), buffer.dimensions(), static_cast<Index>(buffer.element_count()),
          is_real ? 1 : 2};
}

Array argument(const Tape& tape, const ffi::RemainingArgs& arguments, std::size_t index) {
  const auto buffer = arguments.get<ffi::AnyBuffer>(index);
  require(buffer.has_value(), "an argument is missing");
  return checked(tape, *buffer);
}

Array result(const Tape& tape, const ffi::RemainingRets& results, std::size_t index) {
  auto buffer = results.get<ffi::AnyBuffer>(index);
  require(buffer.has_value(), "a result is missing");
  return checked(tape, **buffer);
}

// Calls `use(array, first float, number)` for each of the `count` inputs or outputs that the arrays must hold.
template <class Get, class Use>
void for_each_part(const Tape& tape, std::size_t arrays, Index count, const Get& get, const Use& use) {
  Index number = 0;
  for (std::size_t index = 0; index < arrays; ++index) {
    const Array array = get(index);
    require(number + array.parts <= count, "there are more arrays than the tape takes");
    for (int part = 0; part < array.parts; ++part) use(array, array.data + (part * tape.float_bytes()), number++);
  }
  require(number == count, "there are fewer arrays than the tape takes");
}

// A window has a start, a step and a size for each of the array's axes. mixpert/_words/window.py says what they mean.
View broadcast(const Tape& tape, const Array& array, char* first, const Array& to, const std::int64_t* window) {
  require(array.shape.size() <= to.shape.size(), "an argument does not broadcast to the results' shape");
  View view(first);
  Index stride = array.parts * tape.float_bytes();
  for (std::size_t back = 1; back <= to.shape.size(); ++back) {
    const Index size = to.shape[to.shape.size() - back];
    const bool has_axis = back <= array.shape.size();
    const Index length = has_axis ? array.shape[array.shape.size() - back] : 1;
    std::array<Index, 3> reach{0, 1, length};
    if (has_axis && window != nullptr) std::copy_n(window + (3 * (array.shape.size() - back)), 3, reach.begin());
    const auto [start, step, own] = reach;
    require(own == size || own == 1, "an argument does not broadcast to the results' shape");
    require(0 <= start && start < length && step > 0 && step <= length &&
                (step == 1 ? own <= length : own - 1 <= (length - 1 - start) / step),
            "a window leaves its array");
    view.advance(start * stride);
    own == size ? view.add_axis(size, step * stride, step == 1 ? length - start : View::kNever, length * stride)
                : view.add_axis(size, 0);
    stride *= length;
  }
  return view;
}

// A large result is often fresh memory, whose small pages would take longer to map than a short tape does to fill them.
void prefer_huge_pages([[maybe_unused]] char* data, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Index kHugePage = 2 << 20;
  const auto before = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(data) % kHugePage);
  if (bytes >= 2 * kHugePage) madvise(data + before, (bytes - before) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

// The last result is a spare one, which is not written. mixpert/_words/playing.py says why. There is a window for
// each input, or none at all.
ffi::Error play_windows(ffi::ThreadPool pool, ffi::RemainingArgs arguments, ffi::RemainingRets results,
                        std::string_view name, Integers code, Windows windows) {
  return with_errors_caught([&] {
    const Kernel& kernel = kernel_named(name);
    const Tape tape(code.begin(), static_cast<Index>(code.size()));
    const auto each_input = [&](const auto& use) {
      for_each_part(tape, arguments.size(), tape.inputs, [&](auto i) { return argument(tape, arguments, i); }, use);
    };
    const auto each_output = [&](const auto& use) {
      for_each_part(tape, results.size() - 1, tape.outputs, [&](auto i) { return result(tape, results, i); }, use);
    };
    const Array like = result(tape, results, 0);
    if (like.size > 0) {
      std::vector<View> views;
      views.reserve(tape.inputs + tape.outputs);
      std::size_t taken = 0;
      each_input([&](const Array& array, char* first, Index) {
        const std::int64_t* const window = windows.size() == 0 ? nullptr : windows.begin() + taken;
        taken += 3 * array.shape.size();
        require(window == nullptr || taken <= windows.size(), "a window is cut short");
        views.push_back(broadcast(tape, array, first, like, window));
      });
      each_output([&](const Array& array, char* first, Index) {
        require(array.shape == like.shape, "the results differ in shape");
        views.push_back(broadcast(tape, array, first, like, nullptr));
        if (first == array.data) prefer_huge_pages(first, array.size * array.parts * tape.float_bytes());
      });
      play_on_arrays(kernel, team_of(pool), tape, views, like.size);
    }
  });
}

ffi::Error play(ffi::ThreadPool pool, ffi::RemainingArgs arguments, ffi::RemainingRets results, std::string_view name,
                Integers code) {
  return play_windows(pool, arguments, results, name, code, {});
}

// The arrays are batches of matrices. Each pair (first, distance) of `sweeps` replaces every row i = first + 2 k
// distance by the tape's outputs, with the rows i - distance and i as its inputs.
ffi::Error combine_rows(ffi::ThreadPool pool, ffi::RemainingArgs arguments, ffi::RemainingRets results,
                        std::string_view name, Integers code, Integers sweeps) {
  return with_errors_caught([&] {
    const Kernel& kernel = kernel_named(name);
    const Tape tape(code.begin(), static_cast<Index>(code.size()));
    const auto count = static_cast<std::size_t>(tape.outputs);
    require(tape.inputs == 2 * tape.outputs && arguments.size() == count && results.size() == count,
            "the tape must make one row of two");
    const Array like = result(tape, results, 0);
    require(like.shape.size() == 3 && like.size > 0, "an array must be a batch of matrices, and not empty");
    for (std::size_t index = 0; index < count; ++index) {
      const Array from = argument(tape, arguments, index);
      const Array to = result(tape, results, index);
      require(from.parts == 1 && to.parts == 1 && from.shape == like.shape && to.shape == like.shape,
              "the arrays must be real, and of one shape");
      if (to.data != from.data) std::memcpy(to.data, from.data, like.size * tape.float_bytes());
    }

    const Index rows = like.shape[1];
    const Index row_bytes = like.shape[2] * tape.float_bytes();
    require(sweeps.size() % 2 == 0, "a sweep is cut short");
    for (std::size_t sweep = 0; sweep < sweeps.size(); sweep += 2) {
      const Index first = sweeps[sweep];
      const Index distance = sweeps[sweep + 1];
      require(distance > 0 && distance <= first && first < rows, "a sweep leaves the rows");
      const Index pairs = Range{first, rows}.pieces(2 * distance);
      std::vector<View> views;
      for (const Index row : {first - distance, first, first}) {
        for (std::size_t index = 0; index < count; ++index) {
          View& view = views.emplace_back(result(tape, results, index).data + (row * row_bytes));
          view.add_axis(like.shape[2], tape.float_bytes());
          view.add_axis(pairs, 2 * distance * row_bytes);
          view.add_axis(like.shape[0], rows * row_bytes);
        }
      }
      play_on_arrays(kernel, team_of(pool), tape, views, like.size / rows * pairs);
    }
  });
}

// The same as `play` for real arrays of one value, straight from XLA's C structures. It leaves all else, and each
// error, to that.
bool play_one_value(const XLA_FFI_CallFrame& frame) try {
  const XLA_FFI_Attrs& attributes = frame.attrs;
  if (frame.extension_start != nullptr || frame.stage != XLA_FFI_ExecutionStage_EXECUTE || attributes.size != 2 ||
      attributes.types[0] != XLA_FFI_AttrType_STRING || attributes.types[1] != XLA_FFI_AttrType_ARRAY)
    return false;
  const auto& name = *static_cast<const XLA_FFI_ByteSpan*>(attributes.attrs[0]);
  const auto& code = *static_cast<const XLA_FFI_Array*>(attributes.attrs[1]);
  if (code.dtype != XLA_FFI_DataType_S32) return false;
  const Tape tape(static_cast<const std::int32_t*>(code.data), static_cast<Index>(code.size));
  const auto value_of = [&](void* array) -> char* {
    const auto& buffer = *static_cast<const XLA_FFI_Buffer*>(array);
    const bool is_one = buffer.rank == 0 || std::count(buffer.dims, buffer.dims + buffer.rank, 1) == buffer.rank;
    const bool fits = buffer.dtype == (tape.is_double ? XLA_FFI_DataType_F64 : XLA_FFI_DataType_F32);
    return is_one && fits ? static_cast<char*>(buffer.data) : nullptr;
  };

  alignas(kNarrowTile) std::array<std::array<std::uint64_t, kNarrowTile / 8>, 1024> file;
  if (tape.inputs != frame.args.size || tape.outputs != frame.rets.size - 1 || tape.registers > Index{file.size()} ||
      tape.outputs == 0 || value_of(frame.rets.rets[0]) == nullptr)
    return false;
  const auto fill = [&file, is_double = tape.is_double](Index number, const char* from) {
    const std::uint64_t bits = is_double ? read<std::uint64_t>(from) : read<std::uint32_t>(from) * 0x1'0000'0001U;
    file[number] = {bits, bits};
  };
  for (Index input = 0; input < tape.inputs; ++input) {
    const char* const from = value_of(frame.args.args[input]);
    if (from == nullptr) return false;
    fill(input, from);
  }
  const Tape own = tape;  // which the compiler knows that no store to the registers changes
  for (Index k = 0; k < own.constants; ++k) fill(own.inputs + k, own.floats + (k * own.float_bytes()));
  kernel_named({name.ptr, name.len}).play(tape, kNarrowTile, file.data());
  for (Index output = 0; output < tape.outputs; ++output) {
    char* const to = value_of(frame.rets.rets[output]);
    if (to == nullptr) return false;
    const auto& from = file[tape.output_registers[output]];
    tape.is_double ? std::memcpy(to, &from, 8) : std::memcpy(to, &from, 4);
  }
  return true;
} catch (const std::exception&) {
  return false;
}

auto binding() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::ThreadPool>()
      .RemainingArgs()
      .RemainingRets()
      .Attr<std::string_view>("kernel")
      .Attr<Integers>("tape");
}

XLA_FFI_DEFINE_HANDLER(kPlay, play, binding());

}  // namespace
}  // namespace mixpert

#pragma GCC visibility push(default)

extern "C" XLA_FFI_Error* mixpert_play(XLA_FFI_CallFrame* frame) {
  return mixpert::play_one_value(*frame) ? nullptr : mixpert::kPlay(frame);
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(mixpert_play_windows, mixpert::play_windows,
                              mixpert::binding().Attr<mixpert::Windows>("windows"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(mixpert_combine_rows, mixpert::combine_rows,
                              mixpert::binding().Attr<mixpert::Integers>("sweeps"));

#pragma GCC visibility pop
