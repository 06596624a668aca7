#include "runtime/artifact/binding.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/math.hpp"
#include "runtime/artifact/classify.hpp"
#include "runtime/artifact/geometry.hpp"
#include "runtime/artifact/numbers.hpp"
#include "runtime/artifact/overlap.hpp"

namespace tilejit {
namespace {

static_assert(Dims::capacity == max_rank);

constexpr std::int64_t unbound = -1;

template <class... Args>
[[noreturn]] [[gnu::cold]] void reject(const Signature& signature, const ParameterSpec& spec,
                                       fmt::format_string<Args...> text, Args&&... args) {
  fail("{}: argument {} {}", signature.name, spec.name, fmt::format(text, std::forward<Args>(args)...));
}

[[noreturn]] void reject_count(const Signature& signature, std::size_t given, bool without_outputs) {
  std::string names;
  int count = 0;
  for (const ParameterSpec& spec : signature.parameters) {
    if (!without_outputs || !is_output(spec)) names += (count++ > 0 ? ", " : "") + spec.name;
  }
  fail("{}{} takes {} argument{} ({}) but was given {}.", signature.name, without_outputs ? ": apply" : "", count,
       count == 1 ? "" : "s", names, given);
}

/// The dynamic extent that stands alone as `extent`, or -1.
int dynamic_of(const Signature& signature, const Formula& extent) {
  const bool alone = extent.steps.size() == 1 && extent.steps[0].code == Formula::Code::value;
  return alone && extent.steps[0].operand < count_of(signature.dynamics) ? static_cast<int>(extent.steps[0].operand)
                                                                         : -1;
}

Bits scalar_of(const Signature& signature, const ParameterSpec& spec, const Argument& argument) {
  const auto* number = std::get_if<Number>(&argument);
  if (number == nullptr) reject(signature, spec, "is a tensor, but must be a number ({}).", spec.dtype);
  const auto bits = fit_number(number->bits(), number->dtype(), spec.dtype);
  if (!bits) {
    reject(signature, spec, "is {}, which {} can't hold.", number_text(number->bits(), number->dtype()), spec.dtype);
  }
  return *bits;
}

/// Checkpoints and most frameworks have only bytes for these dtypes.
bool stands_for(const TensorView& view, DType dtype) {
  return view.dtype() == DType::u8 && (is_packed(dtype) || dtype == DType::e8m0);
}

[[noreturn]] void reject_type(const Signature& signature, const ParameterSpec& spec, const TensorView* view) {
  if (view == nullptr) reject(signature, spec, "is a number, but must be a tensor.");
  if (view->dtype() != spec.dtype && !stands_for(*view, spec.dtype))
    reject(signature, spec, "is {}, but must be {}.", view->dtype(), spec.dtype);
  reject(signature, spec, "has shape {}, but must have rank {}.", to_string(view->shape()), spec.shape.size());
}

/// In the parameter's elements.
inline std::int64_t extent_of(const ParameterSpec& spec, const TensorView& view, int dim) {
  const bool counts_bytes = view.dtype() != spec.dtype && dim + 1 == view.shape().size();
  return counts_bytes ? view.shape()[dim] * elements_in_byte(spec.dtype) : view.shape()[dim];
}

const TensorView& view_of(const Signature& signature, const ParameterSpec& spec, const Argument& argument) {
  const auto* view = std::get_if<TensorView>(&argument);
  if (view == nullptr || (view->dtype() != spec.dtype && !stands_for(*view, spec.dtype)) ||
      view->shape().size() != count_of(spec.shape)) {
    reject_type(signature, spec, view);
  }
  return *view;
}

/// Records the launch-time values that argument `index` decides.
void learn_values(const Signature& signature, std::size_t index, const Argument& argument, LaunchValues& values) {
  const ParameterSpec& spec = signature.parameters[index];
  std::int64_t& own = values[signature.dynamics.size() + index];
  own = 0;
  if (spec.is_scalar) {
    if (!is_float(spec.dtype)) own = static_cast<std::int64_t>(scalar_of(signature, spec, argument));
    return;
  }
  const TensorView& view = view_of(signature, spec, argument);
  for (int dim = 0; dim < view.shape().size(); ++dim) {
    const int dynamic = dynamic_of(signature, spec.shape[dim]);
    if (dynamic < 0 || values[dynamic] != unbound) continue;
    values[dynamic] = extent_of(spec, view, dim);
    if (values[dynamic] > std::numeric_limits<std::int32_t>::max())
      reject(signature, spec, "has rows of {} elements; split them in two.", values[dynamic]);
  }
}

Dims shape_of(const ParameterSpec& spec, std::span<const std::int64_t> values) {
  Dims shape;
  for (const Formula& extent : spec.shape) shape.push_back(evaluate(extent, values));
  return shape;
}

/// For a tensor that tilejit allocates.
Dims checked_shape_of(const Signature& signature, const ParameterSpec& spec, std::span<const std::int64_t> values) {
  try {
    const Dims shape = shape_of(spec, values);
    element_count(shape);
    return shape;
  } catch (const Error& error) {
    fail("{}: can't allocate {}: {}", signature.name, spec.name, error.what());
  }
}

[[noreturn]] void reject_shape(const Signature& signature, const ParameterSpec& spec, const TensorView& view,
                               std::span<const std::int64_t> values) {
  std::string dynamics;
  for (std::size_t i = 0; i < signature.dynamics.size(); ++i) {
    dynamics +=
        fmt::format("{} {} = {}", i == 0 ? ", since the arguments give" : ",", signature.dynamics[i], values[i]);
  }
  reject(signature, spec, "has shape {}, but must have {}{}{}.", to_string(view.shape()),
         to_string(shape_of(spec, values)), view.dtype() != spec.dtype ? fmt::format(" of {}", spec.dtype) : "",
         dynamics);
}

void check_shape(const Signature& signature, const ParameterSpec& spec, const TensorView& view,
                 std::span<const std::int64_t> values) {
  int dim = 0;
  for (const Formula& extent : spec.shape) {
    if (extent_of(spec, view, dim++) != evaluate(extent, values)) reject_shape(signature, spec, view, values);
  }
}

/// Whether the view's class already shows that `check_memory` would pass.
bool is_plainly_fit(const ParameterSpec& spec, const TensorView& view, const BoundArgument& bound,
                    const ViewClass& view_class) {
  return view.fault() == nullptr && (!spec.written || (view.writable() && bound.row_major)) && view_class.mappable &&
         view_class.alignment > 0 && view_class.alignment >= spec.alignment;
}

[[gnu::noinline]] void check_memory(const Signature& signature, const ParameterSpec& spec, const TensorView& view,
                                    const BoundArgument& bound) {
  const Dims &shape = view.shape(), &strides = view.strides();
  bool empty = false;
  auto low_bits = reinterpret_cast<std::uintptr_t>(view.data());
  std::int64_t last_stride = 1;
  for (int dim = 0; dim < shape.size(); ++dim) {
    empty |= shape[dim] == 0;
    if (shape[dim] < 2) continue;
    if (dim == shape.size() - 1) {
      last_stride = strides[dim];
    } else {
      low_bits |= static_cast<std::uintptr_t>(bound.strides[dim]) *
                  static_cast<std::uintptr_t>(size_of(storage_type(spec.dtype)));
    }
  }
  if (view.fault() != nullptr) reject(signature, spec, "{}.", view.fault());
  if (spec.written && !view.writable()) reject(signature, spec, "is written, but was made from a const pointer.");
  if (empty) return;
  if (spec.written && overlaps_itself(spec, bound)) {
    reject(signature, spec, "is written, but its strides {} make elements overlap; give each its own place.",
           to_string(strides));
  }
  if (spec.contiguous && last_stride != 1) {
    reject(signature, spec, "is declared contiguous, but its last stride is {}.", last_stride);
  }
  if (spec.alignment > 0 && low_bits % static_cast<std::uintptr_t>(spec.alignment) != 0) {
    reject(signature, spec, "is declared aligned to {} bytes, but its address {} or its strides {} are not.",
           spec.alignment, view.data(), to_string(strides));
  }
}

[[gnu::noinline]] void check_sharing(const Signature& signature, std::span<const BoundArgument> arguments) {
  const auto& specs = signature.parameters;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    if (!specs[i].written) continue;
    for (std::size_t other = 0; other < specs.size(); ++other) {
      if (other == i) continue;
      const bool same = same_view(specs[i], arguments[i], specs[other], arguments[other]);
      const bool exclusive = specs[i].exclusive || specs[other].exclusive;
      if (same ? !exclusive : !overlap(specs[i], arguments[i], specs[other], arguments[other])) continue;
      reject(signature, specs[i], "is written and overlaps {}; pass {}separate memory.", specs[other].name,
             exclusive ? "" : "the very same view, or ");
    }
  }
}

[[gnu::noinline]] void check_apart(const Signature& signature, const ParameterSpec& spec, const BoundArgument& argument,
                                   void* workspace, std::size_t bytes) {
  static const ParameterSpec raw{.dtype = DType::u8, .shape = std::vector<Formula>(1)};
  BoundArgument memory;
  bind_view(workspace, raw.dtype, {static_cast<std::int64_t>(bytes)}, {1}, memory);
  if (overlap(spec, argument, raw, memory)) reject(signature, spec, "overlaps the workspace; pass separate memory.");
}

void check_clusters(const Signature& signature, std::span<const std::int64_t> values) {
  for (const auto& [formula, cluster] : signature.clustered) {
    const std::int64_t extent = evaluate(formula, values);
    if (extent < 1 || extent % cluster == 0) continue;
    fail(
        "{}: with these arguments a grid's first extent is {}, which its cluster of {} doesn't divide; round the "
        "extent up to a multiple of {}.",
        signature.name, extent, cluster, cluster);
  }
}

}  // namespace

Binding::Binding(const Signature& signature, std::span<const Argument> arguments, int sm_count)
    : signature_(&signature),
      parameter_count_(signature.parameters.size()),
      count_(parameter_count_ + signature.workspaces.size()),
      value_count_(signature.dynamics.size() + parameter_count_ + 1) {
  if (count_ > max_parameters || signature.dynamics.size() > max_dynamics) internal_error("a signature is too long");
  if (arguments.size() != parameter_count_) reject_count(signature, arguments.size(), false);

  // Only a dynamic extent or a scalar can make one argument's shape depend on a later one.
  const std::span values(values_.data(), value_count_);
  if (!signature.dynamics.empty() || std::ranges::any_of(signature.parameters, &ParameterSpec::is_scalar)) {
    std::fill_n(values_.begin(), signature.dynamics.size(), unbound);
    for (std::size_t i = 0; i < parameter_count_; ++i) learn_values(signature, i, arguments[i], values_);
  } else {
    std::ranges::fill(values, 0);
  }
  values.back() = sm_count;

  const ParameterSpec* spec = signature.parameters.data();
  BoundArgument* bound = arguments_.data();
  ViewClass* view_class = classes_.data();
  bool may_share_memory = false;
  for (const Argument& argument : arguments) {
    if (spec->is_scalar) {
      *view_class = {};
      bound->data = nullptr;
      bound->bounds = {};
      bound->scalar = scalar_of(signature, *spec, argument);
    } else {
      const TensorView& view = view_of(signature, *spec, argument);
      check_shape(signature, *spec, view, values);
      *view_class = bind_view(view.data(), view.dtype(), view.shape(), view.strides(), *bound);
      if (!is_plainly_fit(*spec, view, *bound, *view_class)) check_memory(signature, *spec, view, *bound);
      for (const BoundArgument* earlier = arguments_.data(); earlier != bound; ++earlier) {
        may_share_memory |= earlier->bounds.meets(bound->bounds);
      }
    }
    ++spec, ++bound, ++view_class;
  }
  if (may_share_memory) {
    check_sharing(signature, arguments_);
    mark_same_views(signature, arguments_, classes_);
  }
  check_clusters(signature, values);
  if (count_ > parameter_count_) bind_workspaces(signature);
}

void Binding::bind_workspaces(const Signature& signature) {
  const std::span values(values_.data(), value_count_);
  for (std::size_t i = parameter_count_; i < count_; ++i) {
    const ParameterSpec& spec = signature.workspaces[i - parameter_count_];
    const Dims shape = checked_shape_of(signature, spec, values);
    classes_[i] = bind_view(nullptr, spec.dtype, shape, dense_strides(shape), arguments_[i]);
    arguments_[i].scalar = workspace_bytes_;  // Its offset, until it is placed.
    workspace_bytes_ += round_up<std::size_t>(byte_count(shape, spec.dtype), allocation_alignment);
  }
}

void Binding::place_workspaces(void* memory) {
  const auto first = reinterpret_cast<std::uintptr_t>(memory);
  for (std::size_t i = 0; i < parameter_count_; ++i) {
    if (arguments_[i].bounds.meets({first, first + workspace_bytes_}))
      check_apart(*signature_, signature_->parameters[i], arguments_[i], memory, workspace_bytes_);
  }
  for (std::size_t i = parameter_count_; i < count_; ++i) {
    arguments_[i].data = static_cast<std::byte*>(memory) + std::exchange(arguments_[i].scalar, 0);
  }
}

std::vector<Dims> output_shapes(const Signature& signature, std::span<const Argument> inputs, int sm_count) {
  const auto& specs = signature.parameters;
  const auto outputs = static_cast<std::size_t>(std::ranges::count_if(specs, is_output));
  if (inputs.size() + outputs != specs.size()) reject_count(signature, inputs.size(), true);

  LaunchValues values{};
  std::fill_n(values.begin(), signature.dynamics.size(), unbound);
  values[signature.dynamics.size() + specs.size()] = sm_count;
  for (std::size_t i = 0, next = 0; i < specs.size(); ++i) {
    if (!is_output(specs[i])) learn_values(signature, i, inputs[next++], values);
  }
  for (std::size_t i = 0; i < signature.dynamics.size(); ++i) {
    if (values[i] != unbound) continue;
    fail("{}: no input of apply gives the extent {}; allocate the outputs and pass every argument instead.",
         signature.name, signature.dynamics[i]);
  }
  std::vector<Dims> shapes;
  for (const ParameterSpec& spec : specs) {
    if (is_output(spec)) shapes.push_back(checked_shape_of(signature, spec, values));
  }
  return shapes;
}

}  // namespace tilejit
