#pragma once
#include <optional>

#include "compiler/thread/module.hpp"

namespace tilejit::explain {

/// One side of an instruction for which each thread gives an address.
struct MemoryAccess {
  enum class Kind : std::uint8_t { load, store, matrix, async_copy, atomic };
  Kind kind;
  std::string opcode;
  thread::Address address;
  int bytes = 0;
  ir::Expr guard;  ///< May be null.
  int lanes = 32;  ///< The first so many give addresses.
};

/// For cp.async, the shared side.
std::optional<MemoryAccess> memory_access_of(const thread::Stmt& stmt);

/// Visits every statement, a parent before its children.
void for_each_instruction(const thread::Block& block, const std::function<void(const thread::Stmt&)>& visit);

}  // namespace tilejit::explain
