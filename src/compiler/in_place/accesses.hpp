// Every access of a traced program to some tensors, with the loops and branches around it.
#pragma once
#include <deque>
#include <unordered_map>

#include "compiler/ir/effects.hpp"

namespace tilejit::passes::in_place {

/// Runs over [start, stop).
struct Counter {
  ir::Var var;
  ir::Expr start;
  ir::Expr stop;
};

/// The body of a kernel, a loop, a branch or a role. A region is a loop of its own.
struct Frame {
  enum class Kind : std::uint8_t { blocks, parallel, serial, branch, role };
  Kind kind;
  const ir::Stmt* statement = nullptr;  ///< Of a branch; both arms have the same.
  std::vector<Counter> counters;
  ir::Expr condition;  ///< Null if there is none.
};

/// Where a step of the program stands.
struct Place {
  std::vector<const Frame*> frames;  ///< Outermost first.
  int time = 0;                      ///< Steps are numbered in the order written.
};

struct Access {
  ir::Buffer tensor;
  std::vector<ir::Expr> indices;
  bool writes = false;
  Place place;
  Location where;
};

struct Signals {
  std::vector<Place> sets;
  std::vector<Place> waits;
};

/// A variable has one value each time that its frame runs.
struct Definition {
  const Frame* frame;
  ir::Expr value;  ///< Null for a counter, and for what can't be known.
};

/// The expressions here load only from tensors that no longer change, so they mean the same wherever they are
/// evaluated.
struct Accesses {
  std::vector<Access> all;
  std::unordered_map<ir::Channel, Signals> signals;
  std::unordered_map<ir::Var, Definition> definitions;  ///< Of all but the launch-time values.
  std::deque<Frame> frames;
};

/// `tensors` all count as changing. An atomic is a read and a write.
Accesses find_accesses(const ir::Program& program, const ir::BufferSet& tensors);

}  // namespace tilejit::passes::in_place
