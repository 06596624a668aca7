#include "compiler/ir/verify.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/math.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/signature.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::ir {
namespace {

bool is_tile(const Buffer& buffer) { return buffer->space == Space::shared || buffer->space == Space::fragment; }
bool has_type(const Expr& expr, DType dtype) { return expr && expr->dtype == dtype; }

/// How many threads share the fragment. One that no role uses may have any number.
int threads_holding(const Buffer& fragment, const Kernel& kernel, const layout::FragmentLayout& annotated) {
  for (const Stmt& stmt : kernel.body) {
    if (stmt.as<Role>() && effects_of(stmt).touched.contains(fragment)) return stmt.as<Role>()->threads;
  }
  return !kernel.body.empty() && kernel.body.back().as<Role>() ? layout::slot_count(annotated.threads) : kernel.threads;
}

class Verifier {
 public:
  explicit Verifier(const Program& program) : program_(program) {}

  void run() {
    if (program_.sm_count) bind(program_.sm_count);
    for (const Var& extent : program_.dynamics) {
      bind(extent);
      const auto gives_it = [&](const Parameter& parameter) {
        return parameter.tensor && std::ranges::count(parameter.declared()->shape, extent, &ExprNode::var) != 0;
      };
      require(std::ranges::any_of(program_.parameters, gives_it), "a dynamic extent is no tensor's extent");
    }
    for (const Parameter& parameter : program_.parameters) {
      require(!parameter.tensor != !parameter.scalar, "a parameter must be either a tensor or a scalar");
      parameter.scalar ? bind(parameter.scalar) : declare(parameter.tensor);
    }
    for (const Buffer& workspace : program_.workspaces) declare(workspace);
    for (const Buffer& memory : program_.addressed) declare(memory);
    for (const Kernel& kernel : program_.kernels) check(kernel);
  }

 private:
  void require(bool holds, std::string_view what) const {
    if (!holds) internal_error(fmt::format("{}: {}", tilejit::to_string(where_), what));
  }

  void bind(const Var& var) {
    require(var && ever_bound_.insert(var).second, "a variable is bound twice");
    visible_.insert(var);
    bound_.push_back(var);
  }

  void declare(const Buffer& global) {
    where_ = global->where;
    require(global->space == Space::global && globals_.insert(global).second, "a global is declared wrongly");
    require(!global->shape.empty() && count_of(global->shape) <= max_rank, "a global's rank is out of range");
    for (const Expr& extent : global->shape) check_launch_extent(extent);
  }

  void check_launch_extent(const Expr& extent) const {
    require(has_type(extent, DType::i32) && to_formula(extent, program_), "an extent isn't an i32 known at launch");
  }

  void check(const Kernel& kernel) {
    where_ = kernel.where;
    require(!kernel.grid.empty() && kernel.grid.size() <= 3 && kernel.grid.size() == kernel.block_indices.size(),
            "a grid must have one to three extents, and an index for each");
    require(kernel.threads > 0 && kernel.threads % layout::warp_size == 0, "a block must consist of whole warps");
    for (const Expr& extent : kernel.grid) check_launch_extent(extent);
    for (const Annotation& annotation : kernel.annotations) {
      const auto* digits = std::get_if<layout::FragmentLayout>(&annotation.layout);
      require(annotation.tile->space == (digits != nullptr ? Space::fragment : Space::shared),
              "an annotation is on the wrong kind of tile");
      require(digits == nullptr ||
                  (digits->shape == tile_shape(annotation.tile) &&
                   layout::find_defect(*digits, threads_holding(annotation.tile, kernel, *digits)).empty()),
              "an annotation is no layout of its fragment");
    }
    if (any_stmt(kernel.body, [](const Stmt& stmt) { return stmt.as<Role>() != nullptr; })) check_roles(kernel);
    check(kernel.body, kernel.block_indices);
  }

  void check_roles(const Kernel& kernel) const {
    int threads = 0;
    BufferSet in_registers;
    for (const Stmt& stmt : kernel.body) {
      if (threads == 0 && stmt.as<Let>()) continue;
      require(stmt.as<Role>() != nullptr, "a statement stands beside the roles");
      threads += stmt.as<Role>()->threads;
      for (const Buffer& buffer : effects_of(stmt).touched) {
        require(is_memory(buffer) || !in_registers.contains(buffer), "two roles share registers");
        in_registers.insert(buffer);
      }
    }
    require(threads == kernel.threads, "the roles' threads aren't the block's");
  }

  void check(const Block& block, const std::vector<Var>& counters = {}) {
    const std::size_t outer = bound_.size();
    for (const Var& counter : counters) {
      bind(counter);
      require(counter->dtype == DType::i32, "a loop variable isn't an i32");
    }
    for (const Stmt& stmt : block) {
      where_ = stmt.where();
      for_each_expr(stmt, [&](const Expr& expr) { check(expr); });
      std::visit([&](const auto& node) { check_node(node); }, stmt.node());
    }
    for (; bound_.size() > outer; bound_.pop_back()) visible_.erase(bound_.back());
  }

  void check(const Expr& expr) const {
    for_each_node(expr, [&](const Expr& node) {
      require(!node->var || visible_.contains(node->var), "a variable is used outside its scope");
      require(node->op != Op::warp_uniform, "warp_uniform belongs to the thread IR");
      if (node->op == Op::load) check_element(node->buffer, node->operands);
    });
  }

  void check_element(const Buffer& buffer, const std::vector<Expr>& indices) const {
    require(buffer->space != Space::global || globals_.contains(buffer), "a global is undeclared");
    require((buffer->space == Space::local) == buffer->shape.empty(), "only a local has no dimensions");
    require(!is_packed(buffer->dtype), "a packed buffer is accessed by its elements");
    require(indices.size() == buffer->shape.size(), "an access has the wrong rank");
    for (const Expr& index : indices) require(has_type(index, DType::i32), "an index isn't an i32");
  }

  void check_region(const Region& region) const {
    require(!in_parallel_, "a tile operation stands inside Parallel");
    std::vector<Expr> starts;
    for (const Axis& axis : region.axes) {
      starts.push_back(axis.start);
      require(axis.kept ? axis.size >= 1 : axis.size == 1, "an axis has the wrong size");
      require(!axis.valid || axis.valid->dtype == DType::i32, "a valid count isn't an i32");
    }
    check_element(region.buffer, starts);
    require(!shape_of(region).empty(), "a region has no dimensions");
  }

  void check_node(const Let& let) {
    bind(let.var);
    require(has_type(let.value, let.var->dtype), "a variable's value has another type");
  }

  void check_node(const Store& store) const {
    check_element(store.buffer, store.indices);
    require(has_type(store.value, store.buffer->dtype), "a stored value has another type than its buffer");
  }

  void check_node(const Atomic& atomic) {
    check_node(Store{atomic.buffer, atomic.indices, atomic.value});
    require(atomic.op == Op::add || atomic.op == Op::min || atomic.op == Op::max || atomic.op == Op::exchange,
            "there is no such atomic");
    require(!atomic.expected || (atomic.op == Op::exchange && has_type(atomic.expected, atomic.buffer->dtype)),
            "an atomic's expected value is misplaced");
    require(atomic.buffer->space == Space::global || atomic.buffer->space == Space::shared,
            "an atomic is on registers");
    require(!atomic.order || atomic.buffer->space == Space::global, "a flag isn't global");
    require(!atomic.waits || (atomic.order.acquires && !atomic.previous), "a wait has a result or doesn't acquire");
    if (atomic.previous) check_node(Let{atomic.previous, atomic.value});
  }

  void check_node(const Print& print) const {
    require(!print.expected || has_type(print.expected, DType::boolean), "an expectation isn't a boolean");
  }

  void check_node(const For& loop) {
    require(has_type(loop.start, DType::i32) && has_type(loop.stop, DType::i32), "a loop's bound isn't an i32");
    check(loop.body, {loop.var});
  }

  void check_node(const If& branch) {
    require(has_type(branch.condition, DType::boolean), "a condition isn't a boolean");
    check(branch.then_body);
    check(branch.else_body);
  }

  void check_node(const Parallel& loop) {
    require(!in_parallel_, "Parallel loops nest");
    require(!loop.vars.empty() && loop.vars.size() == loop.extents.size() && std::ranges::min(loop.extents) >= 1,
            "a Parallel loop needs a positive extent for each variable");
    in_parallel_ = true;
    check(loop.body, loop.vars);
    in_parallel_ = false;
  }

  void check_node(const Copy& copy) const {
    check_region(copy.source);
    check_region(copy.target);
    require(shape_of(copy.source) == shape_of(copy.target), "a copy's shapes differ");
    require(has_type(copy.pad, copy.target.buffer->dtype), "a copy's pad has another type than its target");
  }

  void check_node(const TileOperation auto& operation) const {
    visit_operands(operation, [&](const Region& region, Use /*use*/) {
      check_region(region);
      require(is_tile(region.buffer) && !has_valid(region), "an operand isn't a plain region of a tile");
    });
    operation.check([&](bool holds, std::string_view what) { require(holds, what); });
  }

  void check_node(const Role& role) {
    require(!in_role_, "roles nest");
    require(role.threads > 0 && role.threads % layout::warp_size == 0, "a role must consist of whole warps");
    in_role_ = true;
    check(role.body);
    in_role_ = false;
  }

  void check_node(const ChannelOperation auto& operation) const {
    require(operation.channel->written_by_role && in_role_ && !in_parallel_, "a channel's operation is misplaced");
  }

  void check_node(const ScheduledNode auto& /*node*/) const {
    require(false, "a traced program holds a scheduled statement");
  }

  const Program& program_;
  Location where_;
  std::unordered_set<Buffer> globals_;
  std::unordered_set<Var> ever_bound_;
  std::unordered_set<Var> visible_;
  std::vector<Var> bound_;  ///< The visible ones, outermost first.
  bool in_parallel_ = false;
  bool in_role_ = false;
};

}  // namespace

void verify(const Program& program) { Verifier(program).run(); }

}  // namespace tilejit::ir
