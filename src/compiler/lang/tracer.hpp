// Records the program that a kernel function describes. Each thread has its own tracer while it runs `trace`.
#pragma once
#include <deque>
#include <string>
#include <unordered_map>

#include "compiler/lang/scope.hpp"

namespace tilejit::lang {

using Position = std::vector<ir::Expr>;

/// How a buffer that the user sees lies in another. No statement ever names such a buffer.
struct View {
  ir::Buffer parent;
  /// The parent's indices for the view's. If it is empty, the view has the parent's bits as another dtype.
  std::function<Position(const Position&)> place;
  ir::Buffer indices;        ///< What `place` reads, in a gather.
  bool is_declared = false;  ///< The user declared this with a packed dtype, and the parent holds its bytes.
  bool is_read_only = false;

  /// In registers each packed element has a byte to itself.
  bool is_unpacked() const { return is_declared && parent->space == ir::Space::fragment; }
};

class Tracer {
 public:
  /// Becomes this thread's tracer for as long as it lives.
  explicit Tracer(std::string name);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer();

  /// This thread's tracer. It is an error if there is none, or if a traced loop was left early.
  static Tracer& current(Location where);

  /// Notes that C++ left the scope's body early. Destructors call this, so the error comes at the next step.
  static void abandon(const Scope& scope) noexcept;

  ir::Program finish() &&;

  ir::Program& program() { return program_; }
  const Scope& scope() const { return *scope_; }

  /// The innermost open scope of this kind, or null.
  const Scope* enclosing(ScopeKind kind) const;
  void require_kernel(std::string_view what, Location where) const;
  /// For what all of a block's threads do together.
  void require_block_level(std::string_view what, Location where) const;

  /// Makes a name usable until the open scope ends.
  void declare(const ir::Var& var, Location where);
  void declare(const ir::Buffer& buffer);
  /// Numbers it among the open kernel's.
  ir::Channel declare(ir::ChannelNode channel);
  const std::vector<ir::Channel>& channels() const { return channels_; }
  /// Makes a name usable throughout the function.
  void declare_global(const ir::Var& var, Location where);
  void declare_global(const ir::Buffer& buffer);

  /// It is usable for as long as its parent is.
  ir::Buffer declare_view(ir::BufferNode shown, View view);
  /// Null for a buffer that has memory of its own.
  const View* view_of(const ir::Buffer& buffer) const;
  /// The buffer that has the memory.
  ir::Buffer root_of(ir::Buffer buffer) const;

  void check_visible(const ir::Expr& value, Location where) const;
  void check_visible(const ir::Buffer& buffer, Location where) const;
  void check_visible(const ir::Channel& channel, Location where) const;
  const Scope& scope_of(const ir::Var& var) const { return *declarations_.at(var).scope; }
  const Scope& scope_of(const ir::Buffer& buffer) const { return *declarations_.at(buffer).scope; }

  /// `name`, or if that is empty, "shared0", "shared1" and so on for the prefix "shared".
  std::string name_or_next(std::string_view name, std::string_view prefix);

  /// The first function of this name that the program called. Another source under that name is an error.
  std::shared_ptr<const ir::DeviceFunction> intern(const std::shared_ptr<const ir::DeviceFunction>& function,
                                                   Location where);

  /// A load that keeps the value which the element has at this point.
  ir::Expr read(const ir::Buffer& buffer, std::vector<ir::Expr> indices, Location where);

  /// `value`, or a variable that stands for it if it is large. Every tree stays small, however much is shared in it.
  ir::Expr bounded(ir::Expr value, Location where);

  /// A variable that stands for `value`, which is computed once, here.
  ir::Expr named(std::string name, ir::Expr value, Location where);

  /// Leaves the open scopes up to and including `outermost`.
  void leave(const Scope& outermost, Location where);

  /// Until `pop_write_mask`, stores and atomics on tensors are dropped where `mask` is false.
  void push_write_mask(ir::Expr mask) { write_masks_.push_back(std::move(mask)); }
  void pop_write_mask() { write_masks_.pop_back(); }

  /// Checks a statement and appends it to the open scope.
  void emit(ir::StmtNode node, Location where);

  /// Each of these opens a scope, which `close` must end. `header` is a `For`, a `Parallel`, an `If` or a `Role`.
  Scope& open_kernel(ir::Kernel kernel, Scope scope);
  Scope& open(ir::StmtNode header, Scope scope);
  Scope& open_else(const Scope& then_scope);
  void close(Scope& scope);

 private:
  struct Declaration {
    const Scope* scope;
    Location where;
  };

  Scope& push(Scope scope);
  void count_statement(Location where);
  void remember(const ir::Expr& key, ir::Expr value, Location where);
  void check_declared(const std::shared_ptr<const void>& name, std::string_view text, Location where) const;
  void order_dynamics();

  Tracer* outer_;
  ir::Program program_;
  std::deque<Scope> scopes_;
  Scope* scope_;
  const Scope* abandoned_ = nullptr;
  std::unordered_map<std::shared_ptr<const void>, Declaration> declarations_;
  std::unordered_map<std::string, int> name_counts_;
  std::unordered_map<std::string, std::shared_ptr<const ir::DeviceFunction>> functions_;
  std::unordered_map<ir::Buffer, View> views_;
  Snapshots snapshots_;
  WriteTimes writes_;
  std::vector<ir::Expr> write_masks_;
  int time_ = 0;
  int statements_ = 0;
  int named_nodes_ = 0;  ///< In the expressions that `bounded` has named.
  int tiles_ = 0;
  int exits_ = 0;                      ///< In the open kernel.
  std::vector<ir::Channel> channels_;  ///< Of the open kernel, events included.
};

/// Hands a computed value to the user.
Expr make_expr(ir::Expr value, Location where);

}  // namespace tilejit::lang
