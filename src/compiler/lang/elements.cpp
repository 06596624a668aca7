// Subscripts, and reading and assigning elements and variables.
#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/print.hpp"
#include "compiler/lang/declarations.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/tracer.hpp"
#include "compiler/lang/types.hpp"
#include "compiler/lang/views.hpp"

namespace tilejit::lang {
namespace {

void check_subscript_count(const ir::Buffer& buffer, std::size_t count, Location where) {
  if (count != buffer->shape.size()) {
    fail_at(where, "{} takes one subscript for each of its {} dimensions, but has {} here.", describe(buffer),
            buffer->shape.size(), count);
  }
}

ir::Axis whole_axis(const ir::Buffer& buffer, std::size_t dim, Location where) {
  const auto extent = ir::as_integer(buffer->shape[dim]);
  if (!extent || *extent == 0) {
    fail_at(where,
            "a region's extents must be positive and known while tracing, but dimension {} of {} is {}. Take a "
            "slice(start, size) of it.",
            dim, describe(buffer), ir::to_string(buffer->shape[dim]));
  }
  return {.start = ir::integer(0), .size = static_cast<int>(*extent)};
}

/// Whether every iteration of a `Parallel` loop that gets as far as `scope`'s parent also runs `scope`.
bool always_runs(const Scope& scope) {
  if (scope.kind != ScopeKind::serial || scope.goes_on) return false;
  const auto start = ir::as_integer(scope.counters.front().start);
  const auto stop = ir::as_integer(scope.counters.front().stop);
  return start && stop && *start < *stop;
}

/// Refuses a store that several iterations of a `Parallel` loop are certain to make to one element.
void check_no_race(const Tracer& tracer, const ir::Store& store, Location where) {
  const Scope* loop = &tracer.scope();
  std::vector<ir::Var> counters;
  for (; loop->kind != ScopeKind::parallel; loop = loop->parent) {
    if (!always_runs(*loop)) return;
    counters.push_back(loop->counters.front().var);
  }
  for (const Counter& counter : loop->counters) counters.push_back(counter.var);

  for (const Counter& counter : loop->counters) {
    const auto may_follow_counter = [&](const ir::Expr& node) {
      if (node->buffer) return tracer.scope_of(node->buffer).depth >= loop->depth;
      if (!node->var || tracer.scope_of(node->var).depth < loop->depth) return false;
      return node->var == counter.var || std::ranges::find(counters, node->var) == counters.end();
    };
    const auto may_differ = [&](const ir::Expr& index) { return ir::any_node(index, may_follow_counter); };
    if (ir::as_integer(counter.stop) == 1 || std::ranges::any_of(store.indices, may_differ)) continue;
    fail_at(where,
            "this store to {} is a race: its position doesn't depend on index {} of the Parallel at {}, so {} "
            "iterations write each element. Combine values with reduce_sum, reduce_max or an atomic, or move the "
            "store out of that loop.",
            describe(store.buffer), &counter - loop->counters.data(), to_string(loop->where),
            ir::to_string(counter.stop));
  }
}

void assign(const Element& element, const Operand& value) {
  const Term target = Access::term(element);
  const ir::Buffer& buffer = target.node->buffer;
  Tracer& tracer = Tracer::current(target.where);
  tracer.check_visible(target.node, target.where);
  const ir::Store store{buffer, target.node->operands, to_type(buffer->dtype, term_of(value, target.where))};
  check_no_race(tracer, store, target.where);
  write_element(tracer, {buffer, store.indices}, store.value, target.where);
}

const ir::Buffer& buffer_of(const Variable& variable) {
  const ir::Buffer& buffer = Access::buffer(variable);
  if (!buffer) fail("an alloc_var was used after it was moved from. To swap two, go through an Expr.");
  return buffer;
}

Expr read(const Variable& variable, Location where) {
  return Access::expr(Tracer::current(where).read(buffer_of(variable), {}, where));
}

Variable& assign(Variable& variable, const Operand& value, Location where) {
  const ir::Buffer& buffer = buffer_of(variable);
  Tracer& tracer = Tracer::current(where);
  tracer.check_visible(buffer, where);
  const Scope* parallel = tracer.enclosing(ScopeKind::parallel);
  if (parallel != nullptr && tracer.scope_of(buffer).depth < parallel->depth) {
    fail_at(where,
            "{} is declared outside the Parallel at {}, whose iterations would race to assign it. Combine values with "
            "reduce_sum, reduce_max or an atomic, or declare it inside that loop.",
            describe(buffer), to_string(parallel->where));
  }
  tracer.emit(ir::Store{buffer, {}, to_type(buffer->dtype, term_of(value, where))}, where);
  return variable;
}

using Operator = Expr (*)(const Operand&, const Operand&);

void update(const Element& element, Operator combine, const Operand& value) {
  assign(element, combine({element, Access::term(element).where}, value));
}

Variable& update(Variable& variable, Operator combine, const Operand& value) {
  const Location where = term_of(value).where;
  return assign(variable, combine({variable, where}, value), where);
}

}  // namespace

Slice slice(const Operand& start, const Operand& size, const SliceOptions& options) {
  const Location where = term_of(start).where;
  return Access::slice(to_index(term_of(start), "a slice's start"), to_static_extent(term_of(size), "a slice's size"),
                       options.valid ? to_index(term_of(*options.valid, where), "a slice's valid count") : nullptr,
                       where);
}

Element Buffer::element(std::initializer_list<Operand> indices) const {
  const Location where = term_of(*indices.begin()).where;
  check_subscript_count(buffer_, indices.size(), where);
  std::vector<ir::Expr> position;
  for (const Operand& index : indices) position.push_back(to_index(term_of(index, where), "an index"));
  Tracer& tracer = Tracer::current(where);
  const ir::Expr load = tracer.read(buffer_, std::move(position), where);
  ir::Expr value = tracer.view_of(buffer_) != nullptr ? read_element(tracer, {buffer_, load->operands}, where) : load;
  if (const ir::Expr outside = outside_value(tracer, buffer_))
    value = ir::select(is_inside(tracer, {buffer_, load->operands}), value, outside);
  return Access::element(value == load ? Access::expr(load) : make_expr(value, where), load, where);
}

Region Buffer::region(std::initializer_list<Subscript> subscripts) const {
  const Subscript& first = *subscripts.begin();
  const Location where =
      std::holds_alternative<Slice>(first) ? std::get<Slice>(first).where_ : term_of(std::get<Operand>(first)).where;
  check_subscript_count(buffer_, subscripts.size(), where);
  ir::Region region{buffer_, {}};
  for (const Subscript& subscript : subscripts) {
    const auto* range = std::get_if<Slice>(&subscript);
    if (range == nullptr) {
      region.axes.push_back(
          {.start = to_index(term_of(std::get<Operand>(subscript), where), "an index"), .kept = false});
    } else if (range->indices_) {
      region.buffer = gathered(Tracer::current(where), region.buffer, count_of(region.axes), *range->indices_, where);
      const ir::Axis& listed = *std::ranges::find_if(range->indices_->axes, &ir::Axis::kept);
      region.axes.push_back({.start = ir::integer(0), .size = range->size_, .valid = listed.valid});
    } else if (range->start_) {
      region.axes.push_back({.start = range->start_, .size = range->size_, .valid = range->valid_});
    } else {
      region.axes.push_back(whole_axis(buffer_, region.axes.size(), where));
    }
  }
  return Access::region(std::move(region));
}

Region::Region(const Buffer& buffer, Location where) {
  ir::Region region{Access::buffer(buffer), {}};
  for (std::size_t dim = 0; dim < region.buffer->shape.size(); ++dim) {
    region.axes.push_back(whole_axis(region.buffer, dim, where));
  }
  region_ = std::make_shared<const ir::Region>(std::move(region));
}

Region::Region(const Element& origin) : is_origin_(true) {
  const ir::Expr load = Access::term(origin).node;
  ir::Region region{load->buffer, {}};
  for (const ir::Expr& index : load->operands) region.axes.push_back({.start = index, .kept = false});
  region_ = std::make_shared<const ir::Region>(std::move(region));
}

// Assignment records a store, and leaves the handle as it is.
// NOLINTBEGIN(misc-unconventional-assign-operator,bugprone-unhandled-self-assignment)
void Element::operator=(const Element& value) && { assign(*this, value); }
void Element::operator=(const Operand& value) && { assign(*this, value); }
void Element::operator+=(const Operand& value) && { update(*this, operator+, value); }
void Element::operator-=(const Operand& value) && { update(*this, operator-, value); }
void Element::operator*=(const Operand& value) && { update(*this, operator*, value); }
void Element::operator/=(const Operand& value) && { update(*this, operator/, value); }

// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it records a store, and changes no C++ object.
Variable& Variable::operator=(const Variable& other) { return *this = Operand(other, buffer_of(*this)->where); }
Variable& Variable::operator=(const Operand& value) { return assign(*this, value, term_of(value).where); }
// NOLINTEND(misc-unconventional-assign-operator,bugprone-unhandled-self-assignment)
Variable& Variable::operator+=(const Operand& value) { return update(*this, operator+, value); }
Variable& Variable::operator-=(const Operand& value) { return update(*this, operator-, value); }
Variable& Variable::operator*=(const Operand& value) { return update(*this, operator*, value); }
Variable& Variable::operator/=(const Operand& value) { return update(*this, operator/, value); }

Variable::operator Expr() const { return read(*this, buffer_of(*this)->where); }

Operand::Operand(const Variable& variable, Location where) : value_(read(variable, where)), where_(where) {}

Variable alloc_var(DType dtype, const Operand& initial, std::string_view name, Location where) {
  Tracer& tracer = Tracer::current(where);
  tracer.require_kernel("alloc_var", where);
  check_whole_bytes("an alloc_var", dtype, where);
  const ir::Buffer buffer = ir::make_buffer(tracer.name_or_next(name, "var"), dtype, ir::Space::local, {}, where);
  tracer.declare(buffer);
  Variable variable = Access::variable(buffer);
  assign(variable, initial, where);
  return variable;
}

}  // namespace tilejit::lang
