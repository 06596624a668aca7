// Layout annotations, device functions and printing.
#include <fmt/format.h>

#include "compiler/ir/names.hpp"
#include "compiler/lang/bounds.hpp"
#include "compiler/lang/control.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/limits.hpp"
#include "compiler/lang/regions.hpp"
#include "compiler/lang/types.hpp"
#include "compiler/lang/views.hpp"
#include "compiler/layout/api/access.hpp"

namespace tilejit::lang {
namespace {

/// The kernel that gets an annotation, once the tile is known to be of the right kind and to have none.
ir::Kernel& kernel_to_annotate(std::string_view name, const ir::Buffer& tile, ir::Space space, Location where) {
  const Operation operation(name, where);
  operation.tracer.check_visible(tile, where);
  if (tile->space != space) {
    fail_at(where,
            "{}: {} is the wrong kind of tile. A fragment takes digits or a ThreadLayout, and a shared tile a "
            "MemoryLayout or annotate_swizzle.",
            name, describe(tile));
  }
  ir::Kernel& kernel = operation.tracer.program().kernels.back();
  if (const auto earlier = std::ranges::find(kernel.annotations, tile, &ir::Annotation::tile);
      earlier != kernel.annotations.end()) {
    fail_at(where, "{}: {} was already annotated at {}. Remove one of the two.", name, describe(tile),
            to_string(earlier->where));
  }
  return kernel;
}

ir::Buffer annotated(const Tile& tile, Location where) {
  return storage_of(Tracer::current(where), Access::buffer(tile), "an annotation", where);
}

void check_same_shape(const ir::Buffer& tile, const std::vector<int>& shape, Location where) {
  if (shape == ir::tile_shape(tile)) return;
  fail_at(where, "annotate_layout: the layout is {}, unlike {}. Give them one shape.", fmt::join(shape, "x"),
          describe(tile));
}

void annotate_fragment(const ir::Buffer& tile, const layout::FragmentLayout& digits, Location where) {
  ir::Kernel& kernel = kernel_to_annotate("annotate_layout", tile, ir::Space::fragment, where);
  check_same_shape(tile, digits.shape, where);
  const Scope* role = Tracer::current(where).enclosing(ScopeKind::role);
  const int threads = role != nullptr ? role->threads : kernel.threads;
  if (const std::string defect = layout::find_defect(digits, threads); !defect.empty()) {
    fail_at(where, "annotate_layout: these digits are no layout of {} for {} threads: {}.", describe(tile), threads,
            defect);
  }
  kernel.annotations.push_back({tile, layout::canonical(digits), where});
}

void check_word_type(std::string_view function, DType dtype, Location where) {
  check_dtype(dtype, where);
  if (bits_of(dtype) < 32) {
    fail_at(where, "device function {} can't take or return {}. Use a type of 32 or 64 bits.", function, dtype);
  }
}

/// Opens a serial loop for each dimension that `position` still lacks, and prints the element there.
void print_elements(const Operation& operation, std::string_view label, const ir::Region& region,
                    std::vector<ir::Expr> position) {
  Tracer& tracer = operation.tracer;
  const std::vector<int> shape = ir::shape_of(region);
  if (position.size() == shape.size()) {
    return operation.only_if(is_valid(region, position), [&] {
      position.push_back(operation.read(region, position));
      tracer.emit(ir::Print{std::string(label), position}, operation.where);
    });
  }
  Scope& loop = open_serial(tracer, ir::integer(0), ir::integer(shape[position.size()]), operation.where);
  detail::Iteration iteration(loop);
  position.push_back(ir::ref(loop.counters.front().var));
  print_elements(operation, label, region, std::move(position));
  ++iteration;
}

void emit_line(std::string_view name, const detail::Label& label, std::initializer_list<Operand> values,
               ir::Expr expected) {
  Tracer& tracer = Tracer::current(label.where);
  tracer.require_kernel(name, label.where);
  if (values.size() > max_printed_values) {
    fail_at(label.where, "{} takes at most {} values, but has {}. Split it.", name, max_printed_values, values.size());
  }
  ir::Print line{std::string(label.text), {}, std::move(expected)};
  for (const Operand& value : values) line.values.push_back(term_of(value).node);
  tracer.emit(std::move(line), label.where);
}

}  // namespace

void annotate_layout(const Tile& fragment, const FragmentLayout& layout, Location where) {
  annotate_fragment(annotated(fragment, where), tilejit::detail::with_digits(fragment.shape(), layout), where);
}

void annotate_layout(const Tile& fragment, const ThreadLayout& layout, Location where) {
  annotate_fragment(annotated(fragment, where), tilejit::detail::LayoutAccess::of(layout), where);
}

void annotate_layout(const Tile& shared, const MemoryLayout& layout, Location where) {
  const ir::Buffer tile = annotated(shared, where);
  ir::Kernel& kernel = kernel_to_annotate("annotate_layout", tile, ir::Space::shared, where);
  check_same_shape(tile, layout.shape(), where);
  const layout::StridedLayout& places = tilejit::detail::LayoutAccess::of(layout);
  if (const std::string overlap = layout::find_overlap(places); !overlap.empty()) {
    fail_at(where, "annotate_layout: {} can't hold {}: {}.", layout.to_string(), describe(tile), overlap);
  }
  kernel.annotations.push_back({tile, layout::as_shared(places, size_of(tile->dtype)), where});
}

void annotate_swizzle(const Tile& shared, int bytes, Location where) {
  const ir::Buffer tile = annotated(shared, where);
  ir::Kernel& kernel = kernel_to_annotate("annotate_swizzle", tile, ir::Space::shared, where);
  if (bytes != 0 && bytes != 32 && bytes != 64 && bytes != 128) {
    fail_at(where, "annotate_swizzle: there is no swizzle of {} bytes. Use 0, 32, 64 or 128.", bytes);
  }
  if (const int row = ir::tile_shape(tile).back() * size_of(tile->dtype); bytes != 0 && row % bytes != 0) {
    fail_at(where, "annotate_swizzle: a row of {} has {} bytes, which {} doesn't divide. Use a narrower swizzle.",
            describe(tile), row, bytes);
  }
  kernel.annotations.push_back({tile, bytes, where});
}

DeviceFunction::DeviceFunction(std::string name, std::string source, DType result, std::vector<DType> parameters,
                               HostFunction on_host, Location where)
    : result_(result), parameters_(std::move(parameters)) {
  if (!ir::is_identifier(name) || source.find(name) == std::string::npos) {
    fail_at(where, "\"{}\" can't name this device function. Give the identifier that its source defines.", name);
  }
  check_word_type(name, result_, where);
  for (const DType dtype : parameters_) check_word_type(name, dtype, where);
  function_ = std::make_shared<const ir::DeviceFunction>(
      ir::DeviceFunction{std::move(name), std::move(source), std::move(on_host)});
}

Expr DeviceFunction::call(std::initializer_list<Operand> arguments, Location where) const {
  if (arguments.size() != 0) where = term_of(*arguments.begin()).where;
  if (arguments.size() != parameters_.size()) {
    fail_at(where, "device function {} has {} parameters, but is given {} here.", function_->name, parameters_.size(),
            arguments.size());
  }
  std::vector<ir::Expr> operands;
  for (const Operand& argument : arguments) {
    operands.push_back(to_type(parameters_[operands.size()], term_of(argument, where)));
  }
  return make_expr(ir::call(Tracer::current(where).intern(function_, where), result_, std::move(operands)), where);
}

void detail::print_values(const Label& label, std::initializer_list<Operand> values) {
  emit_line("print", label, values, nullptr);
}

void detail::expect_with_values(const Operand& condition, const Label& message, std::initializer_list<Operand> values) {
  emit_line("expect", message, values, to_condition(term_of(condition)));
}

void print(const detail::Label& label, const Region& region) {
  const Operation operation("print of a region", label.where);
  const ir::Region elements = operation.region(Access::box(region));
  check_tile_region(elements, operation.tracer.scope(), label.where);
  print_elements(operation, label.text, elements, {});
}

}  // namespace tilejit::lang
