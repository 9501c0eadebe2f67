// XLA's way to the engine's products and sums. Each handler checks its arrays, and turns an exception into an error.
#include <stdexcept>

#include "calls.h"
#include "column_maxima.h"
#include "column_sums.h"
#include "engine.h"

namespace mixpert {
namespace {

bool has_shape(const ffi::AnyBuffer& buffer, std::initializer_list<Index> shape) {
  return std::equal(shape.begin(), shape.end(), buffer.dimensions().begin(), buffer.dimensions().end());
}

// Hands out a call's arguments, results and attributes, each checked as it is taken.
class Call {
 public:
  Call(ffi::ThreadPool pool, ffi::RemainingArgs arguments, ffi::RemainingRets results, ffi::Dictionary attributes)
      : pool_(pool), arguments_(arguments), results_(results), attributes_(attributes) {}

  [[nodiscard]] Index batch() const { return batch_; }

  [[nodiscard]] int integer(const std::string& name, Index least, Index most) const {
    const auto value = attributes_.get<std::int64_t>(name);
    if (!value.has_value() || *value < least || *value > most)
      throw std::invalid_argument(name + " is missing or out of range");
    return static_cast<int>(*value);
  }

  [[nodiscard]] bool flag(const std::string& name) const { return integer(name, 0, 1) == 1; }

  // Call this last: it also checks that no array is left over.
  Engine engine() {
    require(taken_ == arguments_.size() && given_ == results_.size(), "there are too many arrays");
    const auto name = attributes_.get<std::string_view>("kernel");
    Kernel kernel = kernel_named(name.has_value() ? *name : "");
    if (const Index given = integer("least_halved", 0, 1 << 30); given > 0) kernel.least_halved = given;
    return {kernel, team_of(pool_, integer("threads", 0, 1 << 10)),
            integer("workspace_bytes", kLeastWorkspace, 1 << 30)};
  }

  ffi::AnyBuffer next(bool is_result) {
    require(is_result ? given_ < results_.size() : taken_ < arguments_.size(), "an array is missing");
    if (is_result) {
      auto result = results_.get<ffi::AnyBuffer>(given_++);
      require(result.has_value(), "a result is not an array");
      return **result;
    }
    const auto argument = arguments_.get<ffi::AnyBuffer>(taken_++);
    require(argument.has_value(), "an argument is not an array");
    return *argument;
  }

  Matrices matrices(int words, bool is_result) {
    const ffi::AnyBuffer first = next(is_result);
    const auto shape = first.dimensions();
    const ffi::DataType type = first.element_type();
    require(type == ffi::F32 || type == ffi::F64 || type == ffi::C64 || type == ffi::C128,
            "a word must be float32, float64 or complex");
    require(shape.size() == 3 && first.element_count() > 0, "a word must be a batch of matrices, and not empty");
    require(batch_ == 0 || batch_ == shape[0], "the batches differ");
    batch_ = shape[0];
    Matrices found{
        {},       words,   type == ffi::C64 || type == ffi::C128 ? 2 : 1, type == ffi::F64 || type == ffi::C128,
        shape[1], shape[2]};
    for (int word = 0; word < words; ++word) {
      const ffi::AnyBuffer own = word == 0 ? first : next(is_result);
      require(own.element_type() == type && has_shape(own, {batch_, found.rows, found.columns}),
              "the words of a value differ in shape or type");
      found.words[word] = static_cast<char*>(own.untyped_data());
    }
    return found;
  }

  std::int32_t* integers(Index length) {
    const ffi::AnyBuffer buffer = next(false);
    require(buffer.element_type() == ffi::S32 && has_shape(buffer, {batch_, length}),
            "an array of integers has the wrong shape or type");
    return static_cast<std::int32_t*>(buffer.untyped_data());
  }

  // One for each line, or one for all.
  std::int32_t* norms(Index lines) {
    const ffi::AnyBuffer buffer = next(false);
    const bool is_shared = buffer.dimensions().size() == 0;
    require(buffer.element_type() == ffi::S32 && (is_shared || has_shape(buffer, {batch_, lines})),
            "the norms have the wrong shape or type");
    auto* given = static_cast<std::int32_t*>(buffer.untyped_data());
    return is_shared ? shared_norms_.emplace_back(batch_ * lines, *given).data() : given;
  }

  // A batch of matrices of int16.
  ffi::AnyBuffer levels() {
    const ffi::AnyBuffer buffer = next(false);
    require(buffer.element_type() == ffi::S16 && buffer.dimensions().size() == 3,
            "the levels have the wrong shape or type");
    batch_ = buffer.dimensions()[0];
    return buffer;
  }

  Fields::Field field(Index lines) {
    const ffi::AnyBuffer buffer = next(true);
    const bool is_long = buffer.element_type() == ffi::S64;
    require((is_long || buffer.element_type() == ffi::S32) && has_shape(buffer, {batch_, lines}),
            "a field has the wrong shape or type");
    return {buffer.untyped_data(), is_long};
  }

  // Its words, and any offsets.
  Operand operand(const std::string& prefix, bool is_left) {
    const Matrices words = matrices(integer(prefix + "words", 1, kMostWords), false);
    Operand found{words, is_left, flag(prefix + "lines_are_rows"), nullptr, nullptr, nullptr, nullptr, 0};
    require(found.inner() <= Index{1} << 30, "the inner size is above 2**30");
    if (flag(prefix + "has_offsets")) found.offsets = integers(found.inner());
    return found;
  }

  // Then also its scales, its norms and any planes.
  Operand scaled_operand(const std::string& prefix, bool is_left, bool has_planes, bool are_results) {
    Operand found = operand(prefix, is_left);
    found.scales = integers(found.lines());
    found.norms = norms(found.lines());
    if (!has_planes) return found;
    const ffi::AnyBuffer planes = next(are_results);
    found.planes = static_cast<std::int32_t*>(planes.untyped_data());
    found.planes_size = static_cast<Index>(planes.element_count()) / batch_;
    require(planes.element_type() == ffi::S32 && has_shape(planes, {batch_, found.planes_size}),
            "the planes have the wrong shape or type");
    return found;
  }

 private:
  ffi::ThreadPool pool_;
  ffi::RemainingArgs arguments_;
  ffi::RemainingRets results_;
  ffi::Dictionary attributes_;
  std::size_t taken_ = 0;
  std::size_t given_ = 0;
  Index batch_ = 0;
  std::vector<std::vector<std::int32_t>> shared_norms_;
};

// A pass needs to know how the lines lie in memory, and not their side.
template <Pass kPass>
void run_pass(Call& call) {
  const Operand operand = call.operand("", true);
  require(kPass == Pass::kSpan || operand.word_count == 1, "this pass takes one word");
  Fields fields{};
  for (int field = 0; field < Fields::kCounts[static_cast<int>(kPass)]; ++field)
    fields.fields[field] = call.field(operand.lines());
  const int kept_bits = kPass == Pass::kSpan ? call.integer("kept_bits", 0, 1000) : 0;
  call.engine().run_pass(kPass, operand, call.batch(), kept_bits, fields);
}

void count_under(Call& call) {
  const ffi::AnyBuffer levels = call.levels();
  const Index rows = levels.dimensions()[1];
  const Index columns = levels.dimensions()[2];
  const std::int32_t* limits = call.integers(rows);
  const Fields::Field counts = call.field(columns);
  require(!counts.is_long, "the counts must be int32");
  call.engine().count_under(static_cast<const std::int16_t*>(levels.untyped_data()), call.batch(), rows, columns,
                            limits, static_cast<std::int32_t*>(counts.data));
}

void prepare(Call& call) {
  const Operand operand = call.scaled_operand("", call.flag("is_left"), true, true);
  call.engine().prepare(operand, call.batch());
}

void multiply(Call& call) {
  const Operand left = call.scaled_operand("left_", true, call.flag("left_has_planes"), false);
  const Operand right = call.scaled_operand("right_", false, call.flag("right_has_planes"), false);
  const Matrices words = call.matrices(call.integer("words", 1, kMostWords), true);
  const int most = words.is_double ? 1024 : 128;
  const Format format{call.integer("precision", 1, words.is_double ? 53 : 24),
                      call.integer("min_exponent", 2 - most, 0), call.integer("max_exponent", 1, most),
                      call.flag("saturates")};
  require(left.inner() == right.inner() && words.rows == left.lines() && words.columns == right.lines(),
          "the shapes do not make a product");
  require(words.parts >= std::max(left.parts, right.parts), "a complex product needs a complex result");
  require(left.planes == nullptr || right.planes == nullptr, "only one operand can be prepared");
  require(format.precision == 53 || format.precision <= 24, "the precision must be 53, or at most 24");
  call.engine().multiply(left, right, call.batch(), {words, format});
}

void sum(Call& call) {
  const Matrices terms = call.matrices(call.integer("terms", 1, kMostWords), false);
  const Matrices words = call.matrices(call.integer("words", 1, kMostWords), true);
  require(words.rows == 1 && words.columns == terms.columns && words.parts == terms.parts &&
              words.is_double == terms.is_double,
          "the sums have the wrong shape or type");
  const Format format = words.is_double ? Format{53, -1022, 1024, false} : Format{24, -126, 128, false};
  sum_columns(call.engine().team, terms, call.batch(), {words, format});
}

void largest(Call& call) {
  const Matrices values = call.matrices(call.integer("words", 1, kMostWords), false);
  require(values.parts == 1, "complex values have no order");
  const Fields places{{call.field(values.columns)}, 0};
  find_largest(call.engine().team, values, call.batch(), places);
}

template <void (*kRun)(Call&)>
ffi::Error handle(ffi::ThreadPool pool, ffi::RemainingArgs arguments, ffi::RemainingRets results,
                  ffi::Dictionary attributes) {
  return with_errors_caught([&] {
    Call call(pool, arguments, results, attributes);
    kRun(call);
  });
}

auto binding() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs(); }

}  // namespace
}  // namespace mixpert

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(mixpert_span, mixpert::handle<mixpert::run_pass<mixpert::Pass::kSpan>>,
                              mixpert::binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(mixpert_measure, mixpert::handle<mixpert::run_pass<mixpert::Pass::kMeasure>>,
                              mixpert::binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(mixpert_measure_and_clip,
                              mixpert::handle<mixpert::run_pass<mixpert::Pass::kMeasureAndClip>>, mixpert::binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(mixpert_profile, mixpert::handle<mixpert::run_pass<mixpert::Pass::kProfile>>,
                              mixpert::binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(mixpert_count_under, mixpert::handle<mixpert::count_under>, mixpert::binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(mixpert_prepare, mixpert::handle<mixpert::prepare>, mixpert::binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(mixpert_multiply, mixpert::handle<mixpert::multiply>, mixpert::binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(mixpert_sum, mixpert::handle<mixpert::sum>, mixpert::binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(mixpert_largest, mixpert::handle<mixpert::largest>, mixpert::binding());

extern "C" {

// The sources' digest, and the version of jaxlib whose headers were used.
const char* mixpert_build() { return MIXPERT_BUILD; }

// Null past the last.
const char* mixpert_kernel(int index) {
  try {
    return mixpert::usable_kernels().at(index)->name.data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
  } catch (const std::exception&) {
    return nullptr;
  }
}

bool mixpert_has_quicker_int8_units() { return mixpert::has_quicker_int8_units(); }

std::int64_t mixpert_planes_size(std::int64_t lines, std::int64_t inner, std::int64_t parts, std::int64_t level) {
  return parts * mixpert::moduli_for(level, static_cast<int>(parts)) * mixpert::prepared_plane_size(lines, inner);
}
}

#pragma GCC visibility pop
