#pragma once
#include <deque>
#include <functional>
#include <unordered_map>
#include <vector>

#include "compiler/ir/program.hpp"
#include "inspect/sim/cooperative_grid.hpp"
#include "inspect/sim/interpreter/array.hpp"
#include "inspect/sim/interpreter/independence.hpp"
#include "inspect/sim/interpreter/lockstep.hpp"
#include "inspect/sim/interpreter/roles.hpp"
#include "inspect/sim/term.hpp"

namespace tilejit::sim {

/// A statement, ready to run.
using Runner = std::function<void(Frame&)>;

/// An integer or boolean that decides what the program does, and so must be defined.
class Decision {
 public:
  Decision(Term term, const Origins& origins, std::string_view use, const Location& where)
      : term_(std::move(term)), origins_(&origins), use_(use), where_(where) {}

  std::int64_t operator()(Frame& frame) const {
    const Value value = term_(frame);
    if (!value.defined()) fail_at(where_, "{}", origins_->explain(value.origin, use_));
    return value.integer();
  }

 private:
  Term term_;
  const Origins* origins_;
  std::string_view use_;
  Location where_;
};

/// One element of an array.
struct Element {
  const Array* array;
  std::vector<Decision> indices;
  Independence* independence;
  Independence::Use use;
  Location where;

  /// Its offset, or `Array::outside`.
  std::int64_t locate(Frame& frame) const;
};

/// What each of the blocks that run together has to itself.
struct BlockState {
  using Tiles = std::unordered_map<const ir::BufferNode*, Array>;
  Tiles tiles;
  std::deque<Tiles> held_tiles;  ///< For each role, those of the channels' slots that it holds.
  Roles roles;
};

/// What the statements of one call are compiled against, and refer to while they run.
class Context {
 public:
  Context(const ir::Program& program, const BoundCall& call);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  TermCompiler& terms() { return terms_; }
  const Origins& origins() const { return origins_; }
  const std::vector<Argument>& arguments() const { return arguments_; }
  Independence& independence() { return independence_; }
  Lockstep& lockstep() { return lockstep_; }

  std::optional<CooperativeGrid>& grid() { return grid_; }
  Visibility& visibility() { return visibility_; }

  /// Forgets who wrote what, and watches the memory that this kernel both reads and writes.
  void begin_kernel(const ir::Kernel& kernel);

  /// Statements that are compiled from now on act on a block of their own.
  BlockState& add_block() { return blocks_.emplace_back(); }
  Roles& roles() { return blocks_.back().roles; }

  /// Statements that are compiled from now on are the block's next role's.
  void add_role() { blocks_.back().held_tiles.emplace_back(); }
  int role() const { return static_cast<int>(blocks_.back().held_tiles.size()) - 1; }
  /// From now on, this role's accesses to a channel's tile go to a copy of its own.
  Array& own_copy(const ir::Buffer& tile);

  const Array& array(const ir::Buffer& buffer);
  Decision decision(const ir::Expr& expr, std::string_view use);
  Element element(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices, Independence::Use use);

 private:
  Term compile_load(const ir::Expr& expr);

  Origins origins_;
  std::vector<Argument> arguments_;
  std::unordered_map<const ir::BufferNode*, Array> globals_;
  std::deque<BlockState> blocks_;
  Independence independence_;
  Lockstep lockstep_;
  std::optional<CooperativeGrid> grid_;  ///< While all of a kernel's blocks run side by side.
  Visibility visibility_;
  TermCompiler terms_;
};

}  // namespace tilejit::sim
