// The statements that the tracer records. Outside `Parallel` a statement runs once for the whole block.
#pragma once
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/channel.hpp"
#include "compiler/ir/expr.hpp"
#include "compiler/ir/operands.hpp"
#include "compiler/ir/ordering.hpp"
#include "compiler/layout/fragment_layout.hpp"

namespace tilejit::ir {

class Stmt;
using Block = std::vector<Stmt>;

/// One dimension of a region.
struct Axis {
  Expr start;
  int size = 1;
  bool kept = true;  ///< False for a plain index, which is no dimension of the region's shape.
  Expr valid;        ///< If set, positions from `start + valid` on count as outside the buffer.
};

/// A box in a buffer, with one axis for each of the buffer's dimensions.
struct Region {
  Buffer buffer;
  std::vector<Axis> axes;
};

/// Binds `var` for the rest of the enclosing block.
struct Let {
  Var var;
  Expr value;

  static void operands(auto& self, const auto& visit) {
    visit(self.value);
    visit(self.var);
  }
};

/// `value` has the buffer's dtype. A store outside a global is dropped.
struct Store {
  Buffer buffer;
  std::vector<Expr> indices;
  Expr value;

  static void operands(auto& self, const auto& visit) {
    visit(self.buffer, self.indices, Use::write);
    visit(self.value);
  }
};

/// `op` is add, min, max or exchange, on a global or shared buffer. `previous`, if set, is bound as by a `Let`; outside
/// a global it is 0.
struct Atomic {
  Op op;
  Buffer buffer;
  std::vector<Expr> indices;
  Expr value;
  Var previous;
  Ordering order;  ///< For the whole block or role. The tracer puts only relaxed atomics inside `Parallel`.
  /// Leaves it to other blocks to raise the element to `value`, and waits for that. An exchange waits for `expected`.
  bool waits = false;
  Expr expected;  ///< If set, an exchange takes place only where the element has these bits.

  static void operands(auto& self, const auto& visit) {
    visit(self.buffer, self.indices, Use::update);
    visit(self.value);
    visit(self.expected);
    visit(self.previous);
  }
};

/// What one of `lang::Flags` holds while it is raised. Any other bits mean lowered, so a workspace needs no clearing.
inline constexpr Bits raised_flag = 0x7a3f'c1d9'5e86'b247;

/// Prints one line: the label and the values, separated by spaces.
struct Print {
  std::string label;
  std::vector<Expr> values;
  Expr expected;  ///< If set, nothing is printed. Where it is false, the line is the CPU devices' error.

  static void operands(auto& self, const auto& visit) {
    visit(self.expected);
    for (auto& value : self.values) visit(value);
  }
};

/// Runs over [start, stop), which are evaluated once. Two or more `stages` prefetch copies, and one
/// lets TMA make them.
struct For {
  Var var;
  Expr start;
  Expr stop;
  int stages = 0;
  Block body;
  /// If set, a boolean local that guards all of the body. So the loop can end after an iteration that leaves it false,
  /// though no pass needs to know.
  Buffer goes_on;

  static void operands(auto& self, const auto& visit) {
    visit(self.start);
    visit(self.stop);
    visit(self.goes_on, Use::read);
    visit(self.var);
    visit(self.body);
  }
};

struct If {
  Expr condition;
  Block then_body;
  Block else_body;

  static void operands(auto& self, const auto& visit) {
    visit(self.condition);
    visit(self.then_body);
    visit(self.else_body);
  }
};

/// The regions have the same shape. The whole source is read before any of the target is written.
struct Copy {
  Region source;
  Region target;
  Expr pad;  ///< What a read outside the source gives, in the target's dtype. Never null.
  bool allow_tma = true;
  Expr read_once;     ///< A boolean, or null for false.
  Location where;     ///< Its own, which a statement that joins several copies can't give.
  bool adds = false;  ///< Atomically, to a global. Only a loop of atomics has such an origin.

  static void regions(auto& self, const auto& visit) {
    visit(self.source, Use::read);
    visit(self.target, self.adds ? Use::update : Use::write);
  }
  static void operands(auto& self, const auto& visit) {
    regions(self, visit);
    visit(self.pad);
    visit(self.read_once);
  }
};

/// Independent iterations. The body holds only `Let`, `Store`, `Atomic`, `Print`, `For` and `If`.
struct Parallel {
  std::vector<Var> vars;
  std::vector<int> extents;
  Block body;
  std::string label;                             ///< The tile operation that this loop spells out, if any.
  std::optional<Copy> origin;                    ///< Set by the passes where that operation is a copy.
  std::optional<layout::FragmentLayout> layout;  ///< Set by the passes.
  bool shuffles =
      false;  ///< Set by the passes: it is one store of a fragment's element, which a lane of the warp holds.

  static void operands(auto& self, const auto& visit) {
    for (auto& var : self.vars) visit(var);
    visit(self.body);
  }
};

/// A part of a kernel that runs beside the others, on threads of its own. A kernel with roles has a body of `Let`s and
/// then roles, and no fragment or local that two of them touch.
struct Role {
  std::string name;
  int threads = 0;
  Block body;

  static void operands(auto& self, const auto& visit) { visit(self.body); }
};

Region whole(const Buffer& buffer);
bool is_whole(const Region& region);
bool has_valid(const Region& region);

/// The sizes of the kept axes.
std::vector<int> shape_of(const Region& region);

/// The buffer's indices for a position in the region's shape.
std::vector<Expr> indices_at(const Region& region, const std::vector<Expr>& position);

}  // namespace tilejit::ir
