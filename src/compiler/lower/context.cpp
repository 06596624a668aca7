#include "compiler/lower/context.hpp"

#include <algorithm>
#include <utility>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"

namespace tilejit::lower {

using namespace ir;

namespace {

/// Registers can't hold the elements of a longer nest, and the CUDA compiler would take minutes over it.
constexpr std::int64_t max_unrolled_copies = 512;

/// The most copies that unrolling makes of any one statement.
std::int64_t unrolled_copies(const thread::Block& block) {
  std::int64_t most = 1;
  for (const thread::Stmt& stmt : block) {
    if (const auto* loop = std::get_if<thread::For>(&stmt.node)) {
      const std::int64_t iterations = loop->unroll == thread::Unroll::fully ? as_integer(loop->stop).value_or(1) : 1;
      most = std::max(most, iterations * unrolled_copies(loop->body));
    } else if (const auto* branch = std::get_if<thread::If>(&stmt.node)) {
      most = std::max({most, unrolled_copies(branch->then_body), unrolled_copies(branch->else_body)});
    }
  }
  return most;
}

}  // namespace

Context::Context(const passes::Schedule& schedule, std::vector<Buffer> arguments, thread::Kernel& kernel)
    : schedule_(&schedule),
      arguments_(std::move(arguments)),
      kernel_(kernel),
      block_(&kernel.body),
      where_(schedule.kernel.where) {}

void Context::enter_group(const passes::Schedule& group, Expr thread) {
  schedule_ = &group;
  thread_ = std::move(thread);
  warp_ = nullptr;
  registers_.clear();
}

Expr Context::lane() const { return thread_ % layout::warp_size; }

Expr Context::uniform_warp() {
  if (!warp_) warp_ = bind("warp", ir::apply(Op::warp_uniform, {thread_ / layout::warp_size}));
  return warp_;
}

void Context::emit(thread::StmtNode node) {
  if (auto* assign = std::get_if<thread::Assign>(&node); assign && wgmma_sums_.contains(assign->target.array))
    assign->zeroes_wgmma_sum =
        assign->value->op == Op::constant && assign->value->dtype == DType::f32 && assign->value->bits == 0;
  block_->push_back({std::move(node), where_});
}

void Context::barrier() {
  for (int team = 0; team < schedule_->kernel.teams; ++team) {
    when(schedule_->team ? equal(ref(schedule_->team), integer(team)) : boolean(true), [&] {
      emit(thread::Barrier{schedule_->group.barrier + team, schedule_->kernel.threads, waits_apart()});
    });
  }
}

void Context::check(const Expr& condition, std::string message) {
  const Expr simple = simplify(condition);
  if (!is_true(simple)) emit(thread::Check{simple, std::move(message)});
}

thread::Block Context::capture(const std::function<void()>& body) {
  thread::Block captured;
  thread::Block* const outer = std::exchange(block_, &captured);
  const Location where = where_;
  const Expr warp = warp_;
  body();
  block_ = outer;
  where_ = where;
  warp_ = warp;
  return captured;
}

void Context::when(const Expr& condition, const std::function<void()>& body) {
  const Expr simple = simplify(condition);
  if (is_true(simple)) {
    body();
  } else if (!is_false(simple)) {
    emit(thread::If{simple, capture(body), {}});
  }
}

void Context::repeat(std::string name, int count, const std::function<void(const Expr&)>& body, thread::Unroll unroll) {
  if (count == 1) {
    body(integer(0));
  } else if (count > 1) {
    const Var var = make_index(std::move(name), count);
    thread::Block iteration = capture([&] { body(ref(var)); });
    if (count * unrolled_copies(iteration) > max_unrolled_copies) unroll = thread::Unroll::never;
    emit(thread::For{var, integer(0), integer(count), unroll, std::move(iteration)});
  }
}

Expr Context::bind(std::string name, const Expr& value) {
  Expr simple = simplify(value);
  if (simple->operands.empty()) return simple;
  const Var var = make_var_for(std::move(name), simple);
  emit(thread::Let{var, simple});
  return ref(var);
}

Buffer Context::declare(std::string name, DType dtype, int count) {
  Buffer array = make_buffer(std::move(name), dtype, Space::local, {count}, where_);
  emit(thread::Declare{array});
  return array;
}

void Context::declare_registers(const Buffer& buffer, bool holds_wgmma_sums, bool cleared_by_wgmma) {
  const int count = buffer->space == Space::fragment ? layout::slot_count(fragment_layout(buffer).registers) : 1;
  registers_[buffer] = make_buffer(buffer->name, buffer->dtype, Space::local, {count}, buffer->where);
  if (holds_wgmma_sums) wgmma_sums_.insert(registers_[buffer]);
  emit(thread::Declare{registers_[buffer], cleared_by_wgmma});
}

Buffer Context::declare_fragment(std::string name, DType dtype, const layout::FragmentLayout& layout) {
  Buffer fragment = make_buffer(std::move(name), dtype, Space::fragment, layout.shape, where_);
  own_layouts_[fragment] = layout;
  declare_registers(fragment);
  return fragment;
}

const layout::FragmentLayout& Context::fragment_layout(const Buffer& buffer) const {
  const auto own = own_layouts_.find(buffer);
  return own != own_layouts_.end() ? own->second : schedule_->fragment_layouts.at(buffer);
}

int Context::count_twins(const ir::Gemm& gemm) {
  std::vector<Buffer>& sums =
      twins_[{gemm.a.buffer->space == Space::shared ? gemm.a.buffer : nullptr, gemm.b.buffer, gemm.transpose_b}];
  if (std::ranges::count(sums, gemm.c.buffer) == 0) sums.push_back(gemm.c.buffer);
  return static_cast<int>(std::ranges::find(sums, gemm.c.buffer) - sums.begin());
}

int Context::argument_of(const Buffer& tensor) const {
  return static_cast<int>(std::ranges::find(arguments_, tensor) - arguments_.begin());
}

const thread::Parameter& Context::parameter(KernelParameter source, const thread::Parameter& if_new) {
  auto& sources = kernel_.plan.parameters;
  const auto found = std::ranges::find_if(sources, [&](const KernelParameter& other) {
    return other.kind == source.kind && other.index == source.index && other.dim == source.dim;
  });
  if (found != sources.end()) return kernel_.parameters[found - sources.begin()];
  if (count_of(sources) >= max_kernel_parameters) {
    fail_at(where_, "this kernel needs more than {} pointers, strides and scalars. Use fewer tensors.",
            max_kernel_parameters);
  }
  sources.push_back(source);
  return kernel_.parameters.emplace_back(if_new);
}

void Context::use_pointer(const Buffer& tensor) {
  if (tensor->fixed_strides.empty())
    parameter({KernelParameter::Kind::pointer, argument_of(tensor)}, {.buffer = tensor});
}

Expr Context::stride(const Buffer& tensor, int dim) {
  if (!tensor->fixed_strides.empty()) return integer(tensor->fixed_strides[dim], DType::i64);
  const ViewClass& view = schedule_->views.at(tensor);
  const DType dtype = view.wide ? DType::i64 : DType::i32;
  if (view.alignment != 0 && dim + 1 == count_of(tensor->shape)) return integer(1, dtype);
  const Var var = make_var(fmt::format("{}_stride{}", tensor->name, dim), dtype);
  return ref(parameter({KernelParameter::Kind::stride, argument_of(tensor), dim}, {.var = var}).var);
}

int Context::tensor_map(const Buffer& tensor, std::vector<int> box, int swizzle_bytes) {
  const TensorMapRecipe recipe{argument_of(tensor), size_of(tensor->dtype), std::move(box), swizzle_bytes};
  auto& recipes = kernel_.plan.tensor_maps;
  const int index = static_cast<int>(std::ranges::find(recipes, recipe) - recipes.begin());
  if (index == count_of(recipes)) recipes.push_back(recipe);
  parameter({KernelParameter::Kind::tensor_map, index}, {.mapped = tensor->name});
  return index;
}

}  // namespace tilejit::lower
