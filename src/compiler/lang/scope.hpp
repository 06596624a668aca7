// A kernel while it is being traced: a tree of scopes, and where in it each value was taken.
#pragma once
#include <algorithm>
#include <unordered_map>
#include <vector>

#include "base/error.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/lang/access.hpp"

namespace tilejit::lang {

using detail::Scope;

/// A statement whose nested blocks are still empty, and the scopes that will fill them.
struct Step {
  ir::Stmt stmt;
  int time = 0;  ///< Steps are numbered in the order traced, from 1.
  const Scope* body = nullptr;
  const Scope* else_body = nullptr;
};

/// A loop variable and the half-open range that it runs over.
struct Counter {
  ir::Var var;
  ir::Expr start;
  ir::Expr stop;
  bool is_block_index = false;
};

enum class ScopeKind : std::uint8_t { function, kernel, role, parallel, serial, branch };

struct detail::Scope {
  ScopeKind kind = ScopeKind::function;
  std::string_view keyword;  ///< As the user spelled it, such as "Pipelined".
  Location where;
  std::vector<Counter> counters;
  ir::Expr condition;  ///< What holds within a branch.
  int threads = 0;     ///< Of a role.

  ir::Buffer
      goes_on;  ///< Set once a `Break` or a `Return` can leave it: a boolean local that says it hasn't been left.
  mutable std::optional<Error>
      fault;  ///< An access outside a tile, which stands unless an exit from this loop follows.
  Scope* parent = nullptr;
  int depth = 0;
  bool is_open = true;
  int end_time = 0;  ///< Of the last step within it.
  std::vector<Step> steps;
};

/// A value that belongs to the place where it was built: a load, or an expression too large to repeat.
struct Snapshot {
  ir::Expr value;
  const Scope* scope = nullptr;
  std::size_t position = 0;  ///< How many of the scope's steps come before it.
  int time = 0;              ///< Of the last step before it.
  int height = 0;            ///< Greater than that of any snapshot within `value`.
  Location where;
};

/// Keyed by the node that the user holds: the load itself, or the variable that stands for a large expression.
using Snapshots = std::unordered_map<ir::Expr, Snapshot>;

/// For each buffer, the times of the steps that write it, in order.
class WriteTimes {
 public:
  void add(const ir::Buffer& buffer, int time) { times_[key(buffer)].push_back(time); }

  /// Across a `set` or a `wait`, another role may write any memory.
  void add_event(int time) { event_times_.push_back(time); }

  /// Whether a write has a time in (after, until].
  bool any(const ir::Buffer& buffer, int after, int until) const {
    const auto is_within = [&](const std::vector<int>& times) {
      const auto next = std::ranges::upper_bound(times, after);
      return next != times.end() && *next <= until;
    };
    const auto found = times_.find(key(buffer));
    return (found != times_.end() && is_within(found->second)) || (ir::is_memory(buffer) && is_within(event_times_));
  }

 private:
  /// Any two globals may turn out to be the same memory.
  static ir::Buffer key(const ir::Buffer& buffer) { return buffer->space == ir::Space::global ? nullptr : buffer; }

  std::unordered_map<ir::Buffer, std::vector<int>> times_;
  std::vector<int> event_times_;
};

}  // namespace tilejit::lang
